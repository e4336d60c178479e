"""Reading a BEIR folder, or TREC's judgements beside tables of ids and texts."""

import logging
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from keras_bert_layers.data.cells import as_text
from keras_bert_layers.data.documents import joined
from keras_bert_layers.data.names import (
    DOCUMENT_IDS,
    GRADES,
    ID_NAMES,
    QUERY_IDS,
    TEXT_NAMES,
    is_number,
    name_key,
)
from keras_bert_layers.data.source import InputFile
from keras_bert_layers.data.table import MISSING, Reading, Table
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.io.places import PathLike, Place, entries, place_of
from keras_bert_layers.io.progress import progress
from keras_bert_layers.io.remote import Url
from keras_bert_layers.workflows.search.collection import Collection

logger = logging.getLogger(__name__)

CORPUS, QUERIES = ("corpus", "collection", "documents", "docs"), ("queries", "topics")
QRELS = "qrels"
ENDINGS = {"gz", "txt", "tsv", "csv", "trec", "json", "jsonl", "ndjson", "parquet", "xlsx"}
# The splits that suit each use, in order of preference. That of a plain `qrels.txt` has no name.
SPLITS = {
    "train": ("train", ""),
    "dev": ("dev", "validation", "valid", "val", ""),
    "test": ("test", "dev", "validation", "valid", "val", ""),
}
MOST_MISSING = 10  # judged documents that a small corpus may lack, if it is only scored on
TREC_LINE = re.compile(r"\s*(\S+)\s+Q?\d+(?:\.\d+)?\s+(\S+)\s+(\S+)\s*")
BARE_LINE = re.compile(r"\s*(\S+)\s+(\S+)\s+([+-]?\d[\d.]*)\s*")

Open = Callable[[InputFile], Table]


def find_judgements(path: PathLike | Url, reading: Reading) -> Place | None:
    """The file of judgements that a folder holds or a path names. None for any other data."""
    place = place_of(path)
    if not place.is_dir():
        if not _is_beside_corpus(place):
            return None
        if reading.split is not None:
            raise InputError(f"{path} is one split already, so {argument('split')} has no use.")
        return place
    if not (files := _judgements_in(place)):
        return None
    by_split = {
        split: [x for x in files if _split_of(x) == split] for split in map(_split_of, files)
    }
    choices = SPLITS[reading.use] if reading.split is None else [_split_of(place / reading.split)]
    found = next((by_split[split] for split in choices if split in by_split), [])
    if len(found) != 1:
        listed = first_few([x.name for x in found or files], 10)
        raise InputError(
            f"{path} has {'several files of' if found else 'no'} judgements for "
            f"{choices[0]!r}. It has {listed}. Give the path of the one that you mean."
        )
    return found[0]


def searched_files(path: PathLike | Url) -> list[Place]:
    """The tables and all the judgements in or beside a path. Any other data has none."""
    place = place_of(path)
    home = _home_of(place) if _is_beside_corpus(place) else place
    found = _judgements_in(home)
    if not found:
        return []
    return [*found, *_called(home, CORPUS), *_called(home, QUERIES)]


def _is_beside_corpus(file: Place) -> bool:
    named = QRELS in (*_words(file), file.parent.name.lower())
    return named and file.is_file() and bool(_called(_home_of(file), CORPUS))


def _judgements_in(folder: Place) -> list[Place]:
    inside = [x for x in _shown(folder) if QRELS in _words(x)] if folder.is_dir() else []
    return [file for x in inside for file in (_shown(x) if x.is_dir() else [x])]


def read_collection(qrels: Place, reading: Reading, open_file: Open) -> Collection:
    """Read every file once, so that any fault shows before a model runs."""
    if stray := [*reading.columns, *(x for x in ("labels", "keep") if getattr(reading, x))]:
        raise InputError(f"{qrels} holds judgements, so {argument(stray[0])} has no use.")
    home, split, origin = _home_of(qrels), _split_of(qrels), InputFile(qrels, reading.encoding)
    files = [_one_of(home, CORPUS, split), _one_of(home, QUERIES, split)]
    corpus, asked = (InputFile(file, reading.encoding) for file in files)
    grades, lines = dict[str, dict[str, int]](), dict[str, int]()
    first_judged = dict[str, int]()
    for line, query, document, grade in _judgements(origin, open_file):
        if grades.setdefault(query, {}).setdefault(document, grade) != grade:
            cause = f"{quote(document)} has another grade for {quote(query)} further up."
            raise origin.error(line, cause)
        lines.setdefault(query, line)
        first_judged.setdefault(document, line)
    if not any(grade > 0 for own in grades.values() for grade in own.values()):
        raise InputError(f"{qrels} judges no document to be relevant, by a grade above 0.")

    queries = {key: text for key, text in _checked(asked, open_file, titled=False) if key in grades}
    _require(origin, "query", lines, queries, asked)
    if blank := [key for key, text in queries.items() if not text.strip()]:
        raise origin.error(lines[blank[0]], f"in {asked.name}, {quote(blank[0])} has no text.")
    judged, own, spaced, size = {}, set(), [key for key in queries if len(key.split()) > 1], 0
    for key, text in _checked(corpus, open_file, titled=True):
        size += 1
        if key in first_judged:
            judged[key] = text
        if key in queries and text.endswith(queries[key]) and key not in grades[key]:
            own.add(key)
        if not spaced and len(key.split()) > 1:
            spaced.append(key)
    missing = [key for key in first_judged if key not in judged]
    if reading.use == "train" or not _are_few(len(missing), len(first_judged)):
        _require(origin, "document", first_judged, judged, corpus)
    if missing:
        logger.warning(
            "%s: %d of the judged documents are not in %s, so no search can find them: %s.",
            *(origin.name, len(missing), corpus.name, first_few([*map(quote, missing)])),
        )
    logger.info("%s judges %d queries, on a corpus of %d documents.", qrels, len(queries), size)
    documents = partial(_documents, corpus, open_file)
    found = {key: queries[key] for key in grades}, grades, lines, judged, documents, size
    return Collection(origin, *found, [*files, qrels], frozenset(own), next(iter(spaced), None))


def _are_few(missing: int, judged: int) -> bool:
    """More would show that the corpus is cut short, or is another one."""
    return missing <= max(MOST_MISSING, judged / 100) and 2 * missing < judged


def _judgements(source: InputFile, open_file: Open) -> Iterator[tuple[int, str, str, int]]:
    """Each one's line, query, document and grade."""
    first = next(filter(str.strip, source.preview_lines), "") if _is_text(source) else ""
    if form := next((x for x in (TREC_LINE, BARE_LINE) if x.fullmatch(first)), None):
        rows = _spaced_lines(source, form)
    else:
        table = open_file(source)
        named = (table.find(*keys) for keys in (QUERY_IDS, DOCUMENT_IDS, GRADES))
        columns = [column for column in named if column is not None]
        if _is_bare(table, 3):
            columns = [0, 1, 2]
        if len(columns) < 3:
            raise InputError(
                f"{source.name} must have the columns query-id, corpus-id and score; or TREC's "
                f"four, as in 'q1 0 d7 1'. Its columns are: {table.listing() or 'none'}."
            )
        rows = ((n, [as_text(cells[c]).strip() for c in columns]) for n, cells in table.rows)
    for line, (asked, found, grade) in rows:
        if not (is_number(grade) and (value := float(grade.replace(",", "."))).is_integer()):
            raise source.error(line, f"a grade is a whole number, not {quote(grade)}.")
        yield line, asked, found, int(value)


def _spaced_lines(source: InputFile, form: re.Pattern[str]) -> Iterator[tuple[int, Sequence[str]]]:
    for number, line in enumerate(source.lines(), 1):
        if found := form.fullmatch(line):
            yield number, found.groups()
        elif line.strip():
            raise source.error(number, f"{quote(line.strip())} is unlike the first judgement.")


def _columns(table: Table, titled: bool) -> tuple[int, int, int | None]:
    """Those of the id, the text and any title."""
    key, text = table.find(*ID_NAMES), table.find(*TEXT_NAMES)
    if _is_bare(table, 2):
        key, text = 0, 1
    if key is None or text is None:
        raise InputError(
            f"{table.origin.name} must have the columns _id and text; or just those two, with no "
            f"header. Its columns are: {table.listing() or 'none'}."
        )
    return key, text, table.find("title") if titled else None


def _texts(table: Table, titled: bool) -> Iterator[tuple[int, str, str]]:
    """Each row's line, id and text. A document's title goes before its text, as in BEIR."""
    key, text, title = _columns(table, titled)
    for line, cells in table.rows:
        whole = joined(table, line, cells, [text] if title is None else [title, text])
        if cells[key] is MISSING or not (name := as_text(cells[key]).strip()):
            raise table.origin.error(line, f"{table.describe(key)} is empty.")
        yield line, name, whole


def _documents(corpus: InputFile, open_file: Open) -> Iterator[tuple[str, str]]:
    return ((key, text) for _, key, text in _texts(open_file(corpus), titled=True))


def _checked(source: InputFile, open_file: Open, titled: bool) -> Iterator[tuple[str, str]]:
    """Each id and text. It then raises if an id came twice, and keeps only eight bytes of each."""
    table, hashes = open_file(source), array("q")
    used = _columns(table, titled)
    left = (n for n, name in enumerate(table.names) if name and n not in used)
    if unused := [n for n in left if any(cells[n] for cells in table.sample)]:
        logger.info("%s: not used: %s.", source.name, table.describe(*unused))
    rows = progress(f"Reading {source.path.name}", _texts(table, titled), unit="lines")
    for _, key, text in rows:
        hashes.append(hash(key))
        yield key, text
    values, counts = np.unique(hashes, return_counts=True)
    suspects, seen = set(values[counts > 1].tolist()), dict[str, int]()
    for line, key, _ in _texts(open_file(source), titled) if suspects else ():
        if hash(key) in suspects and seen.setdefault(key, line) != line:
            raise source.error(line, f"the id {quote(key)} is also on {source.unit} {seen[key]}.")


def _require(
    origin: InputFile, kind: str, lines: dict[str, int], found: dict[str, str], table: InputFile
) -> None:
    if unknown := [key for key in lines if key not in found]:
        more = f" Nor are {len(unknown) - 1:,} more that are judged." if unknown[1:] else ""
        cause = f"the {kind} {quote(unknown[0])} is not in {table.name}.{more}"
        raise origin.error(lines[unknown[0]], cause)


def _one_of(home: Place, names: Sequence[str], split: str) -> Place:
    """The table with one of these names. Of several, the one that is named for the split."""
    files = _called(home, names)
    own = [file for file in files if "".join(_words(file)[1:]) == split]
    plain = [file for file in files if not _words(file)[1:]]
    if len(found := own or plain or files) != 1:
        has = f"has {first_few([x.name for x in found])}" if found else "has none"
        raise InputError(f"{home} must have one table called {' or '.join(names)}, and {has}.")
    return found[0]


def _is_bare(table: Table, width: int) -> bool:
    """Whether it has no header, and so many columns beside any empty ones at its end."""
    further = (cell for cells in table.sample for cell in cells[width:])
    return len(table.names) >= width and not (any(table.names) or any(further))


def _is_text(source: InputFile) -> bool:
    return source.suffix not in (".parquet", ".xlsx")


def _shown(folder: Place) -> list[Place]:
    return sorted((x for x in entries(folder) if not x.name.startswith((".", "__", "~$"))), key=str)


def _called(folder: Place, names: Sequence[str]) -> list[Place]:
    """The files whose names start with one of these words; or with none such, have one."""
    files = [x for x in _shown(folder) if not x.is_dir()]
    starting = [x for x in files if set(_words(x)[:1]) & {*names}]
    return starting or [x for x in files if set(_words(x)) & {*names} and QRELS not in _words(x)]


def _home_of(qrels: Place) -> Place:
    qrels = qrels if isinstance(qrels, Url) or qrels.parent.name else qrels.absolute()
    return qrels.parent.parent if qrels.parent.name.lower() == QRELS else qrels.parent


def _words(place: Place) -> list[str]:
    words = re.findall(r"\d+|[^\d._ -]+", place.name.lower())
    return [word for word in words if word not in ENDINGS]


def _split_of(qrels: Place) -> str:
    return name_key("".join(word for word in _words(qrels) if word != QRELS))
