"""Which layout a file of tags or entities has, and those with a record or a row for each text."""

import ast
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby, pairwise, repeat
from typing import Any

from keras_bert_layers.data import conll, spans
from keras_bert_layers.data.conll import TAG_KEYS, WORD_KEYS, Sentence, sentence_of
from keras_bert_layers.data.delimited import SAMPLE, read_delimited
from keras_bert_layers.data.header import MAX_TITLE_ROWS, filled, named_header
from keras_bert_layers.data.json_records import Record
from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.records import fields_of, has_records, read_records
from keras_bert_layers.data.sheets import as_text, is_workbook, read_workbook
from keras_bert_layers.data.source import Source
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.io.places import PathLike

logger = logging.getLogger(__name__)

WORDS, TAGS = (*WORD_KEYS, "texta"), (*TAG_KEYS, "wordlabels")
SENTENCE_KEYS = ("sentenceid", "sentid", "sentenceidx", "sentenceno", "sentencenumber", "sentence")
ITEM = r"""'(?:[^'\\]|\\.)*'|"[^"]*"|\d+\b"""
NUMPY = re.compile(rf"\[(?:\s*(?:{ITEM}))+\s*\]")  # which prints an array with no commas
KNOWN = {*WORDS, *TAGS, *SENTENCE_KEYS, *spans.LISTS}


def read_tagged(
    path: PathLike | Source, *, text: str | None = None, label: str | None = None
) -> list[Sentence] | list[spans.Annotated]:
    """Words with tags, or texts with spans. `text` and `label` are columns' names or numbers."""
    source = path if isinstance(path, Source) else Source(path)
    records = list(read_records(source)) if has_records(source) else _table(source, text, label)
    if records is None:
        return conll.checked(source, list(conll.from_columns(source, text, label)))
    if not records:
        raise InputError(f"{source.name} has no sentences.")
    keys = _keys(records[0][1], text, label)
    if keys is None or not _are_tags(records, *keys):
        return spans.annotated(source, records, text, label)
    logger.info("%s: words from %r, tags from %r.", source.name, *keys)
    names = {name_key(name): name for name in records[0][1] if name not in keys}
    lone = all(len(_items(row.get(keys[1]))) < 2 for _, row in _objects(records))
    if lone and not isinstance(records[0][1][keys[0]], list):
        number = [names[key] for key in (*SENTENCE_KEYS, "docid", "documentid") if key in names]
        found = _word_on_each_row(source, records, *keys, number)
    else:
        found = _sentence_on_each_row(source, records, *keys)
    return conll.checked(source, list(found))


def _table(source: Source, *flags: str | None) -> list[Record] | None:
    """The rows of a table whose header says that it is not plain CoNLL columns."""
    known = KNOWN | {name_key(flag) for flag in flags if flag and not flag.isdecimal()}
    if is_workbook(source):
        rows = read_workbook(source, known)
    else:
        lines = [*filter(str.strip, source.preview_lines[:MAX_TITLE_ROWS]), ""]
        for first, second in pairwise(lines):
            delimiter = max("\t,;", key=first.count)
            if len(known & (keys := {*map(name_key, first.split(delimiter))})) > 1:
                words = len(second.replace("\x02", " ").split())
                break
        else:
            return None
        special = keys & {*SENTENCE_KEYS, *spans.LISTS[:4]}
        if delimiter == "\t" and words == len(keys) and not special:
            return None
        rows = read_delimited(source, delimiter)
    kept = [row for row in rows if filled(row[1])]
    (_, names), *body = kept[named_header(kept[:SAMPLE], known) :] or [(0, [])]
    for line, cells in body:
        if filled(cells[len(names) :]):
            raise source.error(line, f"expected {len(names)} cells, found {quote(cells)}.")
    return [(line, dict(zip(names, chain(row, repeat("")), strict=False))) for line, row in body]


def _objects(records: Sequence[Record]) -> Iterator[Record]:
    return ((line, row) for line, row in records if isinstance(row, dict))


def _keys(first: Any, text: str | None, label: str | None) -> tuple[str, str] | None:
    """The names of the words and of the tags, if the first record has both."""
    if not isinstance(first, dict):
        return None
    names = {name_key(name): name for name in first}
    names |= {str(number): name for number, name in enumerate(first, 1)}

    def best(given: str | None, usual: Sequence[str], taken: str | None = None) -> str | None:
        keys = usual if given is None else [name_key(given)]
        found = (names[key] for key in keys if key in names and names[key] != taken)
        return max(found, key=lambda name: isinstance(first[name], list), default=None)

    word = best(text, WORDS)
    tag = best(label, TAGS, word)
    return None if word is None or tag is None else (word, tag)


def _are_tags(records: Sequence[Record], word: str, tag: str) -> bool:
    """Spans are lists of lists or of objects, or in CLUENER an object."""
    cells = (row.get(tag) for _, row in _objects(records))
    first: Any = next((item for cell in cells for item in _items(cell)), {})
    words = records[0][1][word]
    given_words = isinstance(words, list) and not any(isinstance(x, dict) for x in words)
    return given_words or not isinstance(first, list | tuple | dict)


def _items(cell: Any) -> list[Any]:
    """A list, one as Python or JSON print it, or the parts of a text between its spaces."""
    if isinstance(cell, list):
        return cell
    if not isinstance(cell, str):
        return [] if cell is None else [cell]
    if re.match(r"\s*\[\s*['\"\d\[({\]]|\s*\{", cell):
        with suppress(ValueError, SyntaxError, RecursionError):
            if NUMPY.fullmatch(cell):
                return [ast.literal_eval(item) for item in re.findall(ITEM, cell)]
            value = ast.literal_eval(cell.strip())
            return value if isinstance(value, list) else [value]
    if "," in cell and all(map(conll.ENTITY_TAG.fullmatch, tags := re.split(", ?", cell))):
        return tags
    return cell.split("\x02") if "\x02" in cell else [x for x in re.split("[ \t]", cell) if x]


def _sentence_on_each_row(
    source: Source, records: Sequence[Record], word: str, tag: str
) -> Iterator[Sentence]:
    for line, record in records:
        fields = fields_of(source, line, record)
        text, marks = (fields.get(name_key(key)) for key in (word, tag))
        if text is None or marks is None:
            raise source.error(line, "the list of tokens or of tags is missing.")
        words, tags = _items(text), _items(marks)
        if isinstance(text, str) and len(words) != len(tags) == len(text):  # by character
            words = list(text)
        if len(words) != len(tags):
            raise source.error(line, f"there are {len(words)} tokens but {len(tags)} tags.")
        if any(isinstance(item, list | dict) for item in words + tags):
            raise source.error(line, "tokens and tags must be plain values, one for each word.")
        if words:
            yield sentence_of(source, words, tags, [line] * len(words))
        else:
            logger.warning("%s: skipped a sentence with no tokens.", source.at(line))


def _word_on_each_row(
    source: Source, records: Sequence[Record], word: str, tag: str, number: list[str]
) -> Iterator[Sentence]:
    """A sentence ends where its number changes, which only its first row need have; or at a gap."""
    rows, last = [], records[0][0]
    current: object = None
    for line, record in _objects(records):
        found = tuple(as_text(record.get(key)) for key in number)
        current = found if found and found[0] else current
        current = line if not number and line > last + 1 else current
        rows.append((current, line, record.get(word), record.get(tag)))
        last = line
    if len(records) > 1 and any(" " in str(row[2]).strip() for row in rows[:2]) and not number:
        raise InputError(
            f"{source.name} has one label for each text, not a tag for each word. To learn those, "
            "train a classifier."
        )
    if len(rows) > conll.LONGEST and rows[-1][0] is None:
        raise InputError(
            f"{source.name} has a word on each row, and nothing that ends a sentence. Its columns "
            f"are {first_few([*map(quote, records[0][1])], 20)}: name one sentence_id, or put an "
            f"empty row after each sentence. {argument('text')} picks the words."
        )
    for _, group in groupby(rows, lambda row: row[0]):
        _, lines, words, tags = zip(*group, strict=True)
        yield sentence_of(source, words, tags, lines)
