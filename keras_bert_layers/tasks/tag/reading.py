"""A table's entities in any layout: spans, a sentence on each row, or a word on each row."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from keras_bert_layers.data import names, spans
from keras_bert_layers.data.cells import as_text, is_absent, is_null, not_a_text, parsed
from keras_bert_layers.data.contents import Contents
from keras_bert_layers.data.formats.conll import Tags, tags_of
from keras_bert_layers.data.roles import Roles
from keras_bert_layers.data.source import SkippedRows
from keras_bert_layers.data.table import MISSING, Record, Table
from keras_bert_layers.errors import InputError, argument, quote
from keras_bert_layers.tasks.qa.reading import Found
from keras_bert_layers.text.sentences import HAS_CHINESE

logger = logging.getLogger(__name__)

LONGEST = 1000  # words, beyond which a file with one sentence must have lost its breaks

Sentence = tuple[int, list[str], Tags, Sequence[Any]]  # its line, words, tags and cells


def with_entities(
    table: Table, roles: Roles, records: Iterable[Record], offsets: str | None, skipped: SkippedRows
) -> Iterator[Found]:
    """Rows of `text` whose `label` is a tuple of entities, or of `words` whose is `Tags`."""
    text, label = (roles.columns[role] for role in ("text", "label"))
    records, words, tags = list(records), Contents(table, text), Contents(table, label)
    if tags.holds_spans or not (words.holds_lists or any(_items(x) for x in tags.cells)):
        found = _with_spans(table, text, label, records, offsets, skipped)
    elif offsets:
        raise InputError(
            f"{table.origin.name} has words and tags, so {argument('offsets')} has no use."
        )
    else:
        lone = not words.holds_lists and all(len(_items(x[label])) < 2 for _, x in records)
        read = _word_on_each_row if lone else _sentence_on_each_row
        sentences = _without_positions(table, list(read(table, text, label, records)))
        found = ((n, {"words": words, "label": tags}, cells) for n, words, tags, cells in sentences)
    weight = roles.columns.get("sample_weight")
    for line, row, cells in found:
        yield line, row | ({} if weight is None else {"sample_weight": cells[weight]}), cells


def _with_spans(
    table: Table,
    text: int,
    label: int,
    records: list[Record],
    offsets: str | None,
    skipped: SkippedRows,
) -> Iterator[Found]:
    rows, verdict = [], table.find("answer")
    for line, cells in records:
        body, given = cells[text], cells[label]
        body = as_text(body) if isinstance(body, bytes) else body
        if not isinstance(body, str):
            raise table.origin.error(line, f"{table.describe(text)} {not_a_text(body)}")
        if given is MISSING and verdict is not None and cells[verdict] == "accept":
            given = []  # Prodigy leaves out an empty list
        if is_absent(given):
            skipped.add("nobody has annotated them, which [] would show", line, body)
            continue
        try:
            rows.append((line, body, list(spans.parse(parsed(given))), cells))
        except (TypeError, ValueError) as error:
            shapes = "[start, end, type], or an object with those three"
            cause = f"each entity must be {shapes}. These are not: {quote(given)}."
            raise table.origin.error(line, cause) from error
    if "label" in table.roles:  # given as a keyword, so as Python counts
        offsets = offsets or "code-points"
    doccano = table.keys[label] in ("label", "labels") or "start_offset" in str(table.sample[:20])
    counting = spans.counting_of(table.origin, [row[1:3] for row in rows], offsets, doccano)
    for line, body, given, cells in rows:
        found = {span: spans.entity_of(body, span) for span in counting.offsets(body, given)}
        if lost := [span for span, entity in found.items() if entity is None]:
            cause = "the offsets of an entity do not match the text"
            skipped.add(cause, line, lost[0].text or (lost[0].start, lost[0].end, lost[0].type))
            continue
        entities = sorted({*filter(None, found.values())}, key=lambda e: (e.start, e.end, e.type))
        yield line, {"text": body, "label": tuple(entities)}, cells


def _items(cell: Any) -> Sequence[Any]:
    """A list, one as Python or JSON print it, or the parts of a text between its spaces."""
    if isinstance(cell, Tags):
        return cell.names
    if isinstance(value := parsed(cell), list | tuple):
        return value
    if not isinstance(cell, str):
        return [] if cell is MISSING or is_null(cell) else [cell]
    if "," in cell and all(map(names.ENTITY_TAG.fullmatch, tags := re.split(", ?", cell))):
        return tags
    return cell.split("\x02") if "\x02" in cell else [x for x in re.split("[ \t]", cell) if x]


def _sentence_on_each_row(
    table: Table, word: int, tag: int, records: list[Record]
) -> Iterator[Sentence]:
    origin = table.origin
    for line, cells in records:
        if any(cells[column] is MISSING or is_null(cells[column]) for column in (word, tag)):
            raise origin.error(line, "the list of tokens or of tags is missing.")
        text, words, tags = cells[word], _items(cells[word]), _items(cells[tag])
        if isinstance(text, str) and len(words) != len(tags) == len(text):  # by character
            words = list(text)
        if len(words) != len(tags):
            raise origin.error(line, f"there are {len(words)} tokens but {len(tags)} tags.")
        if any(isinstance(item, list | tuple | dict) for item in (*words, *tags)):
            raise origin.error(line, "tokens and tags must be plain values, one for each word.")
        lines = cells[tag].lines if isinstance(cells[tag], Tags) else [line] * len(words)
        if words:
            yield line, [*map(as_text, words)], tags_of(origin, words, tags, lines), cells
        else:
            logger.warning("%s: skipped a sentence with no tokens.", origin.at(line))


def _word_on_each_row(
    table: Table, word: int, tag: int, records: list[Record]
) -> Iterator[Sentence]:
    """A sentence ends where its number changes, which only its first row need have; or at a gap."""
    found = (table.find(key) for key in (*names.SENTENCES, "docid", "documentid"))
    numbers = [column for column in found if column not in (None, word, tag)]
    rows, last = [], records[0][0]
    current: object = None
    for line, cells in records:
        number = tuple("" if cells[c] is MISSING else as_text(cells[c]) for c in numbers)
        current = number if number and number[0] else current
        current = line if not numbers and line > last + 1 else current
        rows.append((current, line, as_text(cells[word]), cells[tag], cells))
        last = line
    if len(rows) > 1 and any(" " in row[2].strip() for row in rows[:2]) and not numbers:
        raise InputError(
            f"{table.origin.name} has one label for each text, not a tag for each word. To learn "
            "those, train a classifier."
        )
    if len(rows) > LONGEST and rows[-1][0] is None:
        raise InputError(
            f"{table.origin.name} has a word on each row, and nothing that ends a sentence. Its "
            f"columns are {table.listing()}: name one sentence_id, or put an empty row after each "
            f"sentence. {argument('text')} picks the words."
        )
    for _, group in groupby(rows, lambda row: row[0]):
        _, lines, words, tags, every = zip(*group, strict=True)
        marks = ["" if mark is MISSING else mark for mark in tags]
        yield lines[0], list(words), tags_of(table.origin, words, marks, lines), every[0]


def _without_positions(table: Table, sentences: list[Sentence]) -> list[Sentence]:
    """Some Chinese sets put a number after each character: its place in its word."""
    words = [word for _, sentence, _, _ in sentences for word in sentence]
    numbered = all(len(word) > 1 and word[-1].isdecimal() for word in words)
    usual = sum(word[1:].isdecimal() for word in words) > len(words) / 2
    if not (numbered and usual and any(map(HAS_CHINESE, words))):
        return sentences
    logger.info("%s: the number after each character is left out.", table.origin.name)
    for _, sentence, _, _ in sentences:
        sentence[:] = [re.sub(r"(?<=.)\d+$", "", word) for word in sentence]
    return sentences
