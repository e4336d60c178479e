"""Reading a BEIR folder, or TREC's judgements (qrels) beside tables of ids and texts."""

import logging
import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from keras_bert_layers.data.cells import MISSING, as_text
from keras_bert_layers.data.formats.json_records import is_json, read_json
from keras_bert_layers.data.formats.records import from_records
from keras_bert_layers.data.formats.sheets import is_parquet, is_workbook
from keras_bert_layers.data.names import GRADES, TEXT_NAMES, is_number, name_key
from keras_bert_layers.data.opening import DatasetReader, open_file
from keras_bert_layers.data.schema import LabelReader, Schema
from keras_bert_layers.data.source import InputFile
from keras_bert_layers.data.table import Reading, Table
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.io.places import PathLike, Place, entries, place_of
from keras_bert_layers.io.progress import progress
from keras_bert_layers.io.remote import Url
from keras_bert_layers.workflows.search.collection import Collection, JudgedTable, Judgement

logger = logging.getLogger(__name__)

# Words in the names of files.
CORPUS = ("corpus", "collection", "documents", "docs")
QUERIES = ("queries", "topics")
QRELS = "qrels"
ENDINGS = {"gz", "txt", "tsv", "csv", "trec", "json", "jsonl", "ndjson", "parquet", "xlsx"}
# The splits that suit each purpose, best first. That of a plain `qrels.txt` has no name.
SPLITS = {
    "train": ("train", ""),
    "dev": ("dev", "validation", "valid", "val", ""),
    "test": ("test", "dev", "validation", "valid", "val", ""),
}

# Names of columns, best first.
DOCUMENT_IDS = ("docid", "documentid", "corpusid", "pid", "docno", "passageid")
QUERY_IDS = ("queryid", "qid", "query", "topic", "topicid")
ID_NAMES = ("id", *DOCUMENT_IDS, "queryid", "qid")
HEADER_NAMES = {*ID_NAMES, *TEXT_NAMES, *QUERY_IDS, *GRADES, "title"}

MOST_MISSING = 10  # judged documents that a small corpus may lack, if it is only scored on
TREC_LINE = re.compile(r"\s*(\S+)\s+Q?\d+(?:\.\d+)?\s+(\S+)\s+(\S+)\s*")
BARE_LINE = re.compile(r"\s*(\S+)\s+(\S+)\s+([+-]?\d[\d.]*)\s*")


class _Grades(NamedTuple):
    """A file of judgements, with the line on which each id first stands."""

    by_query: dict[str, dict[str, int]]
    query_lines: dict[str, int]
    document_lines: dict[str, int]


# Finding the files.


def find_judgements(path: PathLike | Url, reading: Reading) -> Place | None:
    """Return the file of judgements that a folder holds or a path names, or None for other data."""
    place = place_of(path)
    if not place.is_dir():
        if not _is_beside_corpus(place):
            return None
        if reading.split is not None:
            raise InputError(f"{path} is one split already, so {argument('split')} has no use.")
        return place
    files = _judgements_in(place)
    if not files:
        return None
    splits = SPLITS[reading.purpose]
    if reading.split is not None:
        splits = (_split_of(place / reading.split),)
    for split in splits:
        found = [file for file in files if _split_of(file) == split]
        if found:
            break
    if len(found) != 1:
        listed = first_few([file.name for file in found or files], 10)
        raise InputError(
            f"{path} has {'several files of' if found else 'no'} judgements for "
            f"{splits[0]!r}. It has {listed}. Give the path of the one that you mean."
        )
    return found[0]


def collection_files(path: PathLike | Url) -> list[Place]:
    """Return the corpus, the queries and all the judgements in or beside a path, if it has any."""
    place = place_of(path)
    home = _home_of(place) if _is_beside_corpus(place) else place
    found = _judgements_in(home)
    if not found:
        return []
    return [*found, *_called(home, CORPUS), *_called(home, QUERIES)]


def _is_beside_corpus(file: Place) -> bool:
    is_named_so = QRELS in _words(file) or file.parent.name.lower() == QRELS
    return is_named_so and file.is_file() and bool(_called(_home_of(file), CORPUS))


def _judgements_in(folder: Place) -> list[Place]:
    if not folder.is_dir():
        return []
    files = []
    for entry in _shown(folder):
        if QRELS in _words(entry):
            files += _shown(entry) if entry.is_dir() else [entry]
    return files


def _one_of(home: Place, names: Sequence[str], split: str) -> Place:
    """Return the table with one of these names; or of several, the one named for the split."""
    files = _called(home, names)
    of_split = [file for file in files if "".join(_words(file)[1:]) == split]
    plain = [file for file in files if not _words(file)[1:]]
    found = of_split or plain or files
    if len(found) != 1:
        listed = first_few([file.name for file in found]) or "none"
        raise InputError(
            f"{home} must have one table called {' or '.join(names)}, and has {listed}."
        )
    return found[0]


def _called(folder: Place, names: Sequence[str]) -> list[Place]:
    """Return the files whose names start with one of these words; or failing that, have one."""
    words = {file: _words(file) for file in _shown(folder) if not file.is_dir()}
    starting = [file for file, own in words.items() if own and own[0] in names]
    if starting:
        return starting
    return [file for file, own in words.items() if set(own) & set(names) and QRELS not in own]


def _shown(folder: Place) -> list[Place]:
    shown = (entry for entry in entries(folder) if not entry.name.startswith((".", "__", "~$")))
    return sorted(shown, key=str)


def _home_of(qrels: Place) -> Place:
    """Return the folder that has the corpus."""
    if not isinstance(qrels, Url) and not qrels.parent.name:
        qrels = qrels.absolute()
    if qrels.parent.name.lower() == QRELS:
        return qrels.parent.parent
    return qrels.parent


def _words(place: Place) -> list[str]:
    words = re.findall(r"\d+|[^\d._ -]+", place.name.lower())
    return [word for word in words if word not in ENDINGS]


def _split_of(qrels: Place) -> str:
    return name_key("".join(word for word in _words(qrels) if word != QRELS))


# Reading them.


def open_judgements(qrels: Place, schema: Schema, reading: Reading) -> Table:
    """Open a file of judgements as the table of its judged pairs."""
    collection = _read_collection(qrels, reading)
    return JudgedTable(collection, schema, training=reading.purpose == "train")


def _read_collection(qrels: Place, reading: Reading) -> Collection:
    """Read every file once, so that any fault shows before a model runs."""
    _refuse_columns(qrels, reading)
    origin = InputFile(qrels, reading.encoding)
    files = [_one_of(_home_of(qrels), names, _split_of(qrels)) for names in (CORPUS, QUERIES)]
    corpus, query_file = (InputFile(file, reading.encoding) for file in files)
    grades = _read_grades(origin)
    queries = _read_queries(query_file, origin, grades)

    judged = {}
    own_documents = set()
    spaced_id = next(filter(_has_space, queries), None)
    size = 0
    for key, text in _checked_texts(corpus, titled=True):
        size += 1
        if key in grades.document_lines:
            judged[key] = text
        if key in queries and text.endswith(queries[key]) and key not in grades.by_query[key]:
            own_documents.add(key)
        if not spaced_id and _has_space(key):
            spaced_id = key
    _check_missing(origin, corpus, grades.document_lines, judged, reading)
    logger.info("%s judges %d queries, on a corpus of %d documents.", qrels, len(queries), size)
    return Collection(
        origin=origin,
        queries={key: queries[key] for key in grades.by_query},
        grades=grades.by_query,
        lines=grades.query_lines,
        judged=judged,
        documents=partial(_documents, corpus),
        size=size,
        files=[*files, qrels],
        own_documents=frozenset(own_documents),
        spaced_id=spaced_id,
    )


def _refuse_columns(qrels: Place, reading: Reading) -> None:
    given = {**reading.columns, "labels": reading.labels, "keep": reading.keep}
    for name, value in given.items():
        if value or name in reading.columns:
            raise InputError(f"{qrels} holds judgements, so {argument(name)} has no use.")


def _has_space(key: str) -> bool:
    return len(key.split()) > 1


def _read_grades(file: InputFile) -> _Grades:
    grades = _Grades({}, {}, {})
    for line, query, document, grade in _judgements(file):
        own = grades.by_query.setdefault(query, {})
        if own.setdefault(document, grade) != grade:
            cause = f"{quote(document)} has another grade for {quote(query)} further up."
            raise file.error(line, cause)
        grades.query_lines.setdefault(query, line)
        grades.document_lines.setdefault(document, line)
    if not any(max(own.values()) > 0 for own in grades.by_query.values()):
        raise InputError(f"{file.name} judges no document to be relevant, by a grade above 0.")
    return grades


def _read_queries(file: InputFile, origin: InputFile, grades: _Grades) -> dict[str, str]:
    """Return the texts of the judged queries, by id."""
    every = _checked_texts(file, titled=False)
    queries = {key: text for key, text in every if key in grades.by_query}
    _require_all(origin, "query", grades.query_lines, queries, file)
    for key, text in queries.items():
        if not text.strip():
            raise origin.error(
                grades.query_lines[key], f"in {file.name}, {quote(key)} has no text."
            )
    return queries


def _check_missing(
    origin: InputFile,
    corpus: InputFile,
    lines: Mapping[str, int],
    judged: Mapping[str, str],
    reading: Reading,
) -> None:
    """A corpus that is only scored on may lack a few judged documents. More show a wrong corpus."""
    missing = [key for key in lines if key not in judged]
    are_few = len(missing) <= max(MOST_MISSING, len(lines) / 100) and 2 * len(missing) < len(lines)
    if reading.purpose == "train" or not are_few:
        _require_all(origin, "document", lines, judged, corpus)
    if missing:
        logger.warning(
            "%s: %d of the judged documents are not in %s, so no search can find them: %s.",
            *(origin.name, len(missing), corpus.name, first_few([*map(quote, missing)])),
        )


def _require_all(
    origin: InputFile,
    kind: str,
    lines: Mapping[str, int],
    found: Mapping[str, str],
    table: InputFile,
) -> None:
    """Raise if an id that was judged on one of the `lines` was not `found` in its table."""
    unknown = [key for key in lines if key not in found]
    if not unknown:
        return
    cause = f"the {kind} {quote(unknown[0])} is not in {table.name}."
    if len(unknown) > 1:
        cause += f" Nor are {len(unknown) - 1:,} more that are judged."
    raise origin.error(lines[unknown[0]], cause)


def _judgements(file: InputFile) -> Iterator[Judgement]:
    pattern = _pattern_of_lines(file)
    rows = _spaced_lines(file, pattern) if pattern else _table_of_judgements(file)
    for line, (query, document, grade) in rows:
        value = float(grade.replace(",", ".")) if is_number(grade) else None
        if value is None or not value.is_integer():
            raise file.error(line, f"a grade is a whole number, not {quote(grade)}.")
        yield Judgement(line, query, document, int(value))


def _pattern_of_lines(file: InputFile) -> re.Pattern[str] | None:
    """Return the pattern of a file whose judgements are separated by spaces, with no header."""
    if file.suffix in (".parquet", ".xlsx"):
        return None
    first = next(filter(str.strip, file.preview_lines), "")
    return next((pattern for pattern in (TREC_LINE, BARE_LINE) if pattern.fullmatch(first)), None)


def _spaced_lines(file: InputFile, pattern: re.Pattern[str]) -> Iterator[tuple[int, Sequence[str]]]:
    for number, line in enumerate(file.lines(), 1):
        found = pattern.fullmatch(line)
        if found:
            yield number, found.groups()
        elif line.strip():
            raise file.error(number, f"{quote(line.strip())} is unlike the first judgement.")


def _table_of_judgements(file: InputFile) -> Iterator[tuple[int, Sequence[str]]]:
    table = _open_with_ids(file)
    named = (table.find(*keys) for keys in (QUERY_IDS, DOCUMENT_IDS, GRADES))
    columns = [column for column in named if column is not None]
    if _is_bare(table, 3):
        columns = [0, 1, 2]
    if len(columns) < 3:
        raise InputError(
            f"{file.name} must have the columns query-id, corpus-id and score; or TREC's "
            f"four, as in 'q1 0 d7 1'. Its columns are: {table.listing() or 'none'}."
        )
    for line, cells in table.rows:
        yield line, [as_text(cells[column]).strip() for column in columns]


def _open_with_ids(file: InputFile) -> Table:
    """Open a corpus, its queries or their judgements. With no header, column 1 is an id."""
    if not (is_workbook(file) or is_parquet(file)) and is_json(file):
        return from_records(file, read_json(file), Reading(), rare=["title"])
    # A schema with no label would keep empty rows.
    schema = Schema(("id", "text"), label=LabelReader())
    return open_file(file, schema, Reading({"id": "1"}), HEADER_NAMES)


def _is_bare(table: Table, width: int) -> bool:
    """Whether a table has no header, and so many columns beside any empty ones at its end."""
    if any(table.names) or len(table.names) < width:
        return False
    return not any(any(cells[width:]) for cells in table.sample)


def _columns(table: Table, titled: bool) -> tuple[int, list[int]]:
    """Return the column of the ids, and those of the text. As in BEIR, a title goes first."""
    if _is_bare(table, 2):
        return 0, [1]
    ids = table.find(*ID_NAMES)
    text = table.find(*TEXT_NAMES)
    if ids is None or text is None:
        raise InputError(
            f"{table.origin.name} must have the columns _id and text; or just those two, with no "
            f"header. Its columns are: {table.listing() or 'none'}."
        )
    title = table.find("title")
    if titled and title is not None:
        return ids, [title, text]
    return ids, [text]


def _texts(table: Table, titled: bool) -> Iterator[tuple[int, str, str]]:
    """Yield each row's line, id and text."""
    ids, parts = _columns(table, titled)
    for line, cells in table.rows:
        text = table.joined_text(line, cells, parts)
        key = as_text(cells[ids]).strip()
        if cells[ids] is MISSING or not key:
            raise table.origin.error(line, f"{table.describe(ids)} is empty.")
        yield line, key, text


def _documents(corpus: InputFile) -> Iterator[tuple[str, str]]:
    return ((key, text) for _, key, text in _texts(_open_with_ids(corpus), titled=True))


def _checked_texts(file: InputFile, titled: bool) -> Iterator[tuple[str, str]]:
    """Yield each id and text, and then raise if an id came twice. It holds 8 bytes for each."""
    table = _open_with_ids(file)
    _log_unused_columns(table, titled)
    hashes = array("q")
    for _, key, text in progress(f"Reading {file.path.name}", _texts(table, titled), unit="lines"):
        hashes.append(hash(key))
        yield key, text
    values, counts = np.unique(hashes, return_counts=True)
    suspects = set(values[counts > 1].tolist())
    if not suspects:
        return
    seen: dict[str, int] = {}
    for line, key, _ in _texts(_open_with_ids(file), titled):
        if hash(key) in suspects and seen.setdefault(key, line) != line:
            raise file.error(line, f"the id {quote(key)} is also on {file.unit} {seen[key]}.")


def _log_unused_columns(table: Table, titled: bool) -> None:
    ids, parts = _columns(table, titled)
    unused = []
    for column, name in enumerate(table.names):
        if name and column not in (ids, *parts) and any(cells[column] for cells in table.sample):
            unused.append(column)
    if unused:
        logger.info("%s: not used: %s.", table.origin.name, table.describe(*unused))


READER = DatasetReader(
    description="a folder that has judgements, in qrels",
    find=find_judgements,
    open=open_judgements,
    files=collection_files,
)
