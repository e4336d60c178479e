"""Texts that belong together: pairs, perhaps with negatives or with a score."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice
from typing import Any

from keras_bert_layers.data.cells import as_text, is_absent, parsed
from keras_bert_layers.data.documents import as_document
from keras_bert_layers.data.roles import Roles
from keras_bert_layers.data.source import SkippedRows
from keras_bert_layers.data.table import Record, Table
from keras_bert_layers.errors import InputError, argument, first_few, quote

SCORES = re.compile("score|similarity|rating|stars|relevance|评分")  # in a column's name
NO_NEGATIVE = ""  # for a row whose list of them is empty

Match = tuple[int, Sequence[Any], list[Any], list[Any]]  # a line, its cells, positives, negatives


def one_pair_each(
    roles: Roles, records: Iterable[Record], skipped: SkippedRows
) -> Iterator[Record]:
    """A row with lists becomes a row for each item, with one text in each column of texts."""
    if "text_pair" not in roles.columns:
        return iter(records)
    if "negative" not in roles.columns:
        return _pairs(roles, records)
    matches = _without_false_negatives(roles, records, skipped)
    if roles.schema.label == "classes":
        return _labelled(roles, matches)
    return _triplets(roles, matches)


def _pairs(roles: Roles, records: Iterable[Record]) -> Iterator[Record]:
    """A list of labels or scores goes with the list of texts, item by item."""
    table = roles.table
    second = roles.columns["text_pair"]
    label = roles.columns.get("label")
    for line, cells in records:
        marks: Any = None
        if label is not None:
            marks = parsed(cells[label])
        listed = isinstance(marks, list | tuple) and _is_list(cells[second])
        if roles.schema.label == "classes" and not listed:
            yield line, cells
            continue
        texts = _positives(roles, line, cells)
        if listed and len(marks) != len(texts):
            raise table.origin.error(
                line,
                f"{table.describe(second)} has {len(texts)} texts, and "
                f"{table.describe(*roles.labels)} has {len(marks)} values. Give one for each text.",
            )
        for number, text in enumerate(texts):
            row = list(cells)
            row[second] = text
            if listed:
                row[roles.labels[0]] = marks[number]
            yield line, row


def _triplets(roles: Roles, matches: Iterable[Match]) -> Iterator[Record]:
    """As many rows as the longer list has texts."""
    for line, cells, positives, negatives in matches:
        pairs = zip(cycle(positives), cycle(negatives or [NO_NEGATIVE]))
        for positive, negative in islice(pairs, max(len(positives), len(negatives))):
            row = list(cells)
            row[roles.columns["text_pair"]] = positive
            row[roles.columns["negative"]] = negative
            yield line, row


def _labelled(roles: Roles, matches: Iterable[Match]) -> Iterator[Record]:
    """For a reranker: a row for each text, whose label takes the place of the negatives."""
    for line, cells, positives, negatives in matches:
        for label, texts in ("1", positives), ("0", negatives):
            for text in texts:
                row = list(cells)
                row[roles.columns["text_pair"]] = text
                row[roles.columns["negative"]] = label
                yield line, row


def _without_false_negatives(
    roles: Roles, records: Iterable[Record], skipped: SkippedRows
) -> Iterator[Match]:
    """A text that any row pairs with a query is no negative of that query."""
    first = roles.columns["text"]
    rows = [(line, cells, _positives(roles, line, cells)) for line, cells in records]
    matching = defaultdict[str, set[str]](set)
    for _, cells, positives in rows:
        matching[as_text(cells[first]).strip()].update(as_text(x).strip() for x in positives)
    for line, cells, positives in rows:
        negatives = []
        for text in _negatives(roles, line, cells):
            if as_text(text).strip() in matching[as_text(cells[first]).strip()]:
                skipped.add("these negatives are also positives of their queries", line, text)
            else:
                negatives.append(text)
        yield line, cells, positives, negatives


def _positives(roles: Roles, line: int, cells: Sequence[Any]) -> list[Any]:
    """A reranker can learn from a query that has only negatives, and an embedder cannot."""
    first = roles.columns["text"]
    second = roles.columns["text_pair"]
    if isinstance(cells[first], str) and not cells[first].strip():
        raise _empty(roles.table, line, first)
    texts = _texts(roles.table, line, cells, second)
    if not texts and roles.schema.label != "classes":
        raise _empty(roles.table, line, second)
    return texts


def _negatives(roles: Roles, line: int, cells: Sequence[Any]) -> list[Any]:
    """Of several columns, a row need not fill all."""
    columns = roles.all_of("negative")
    filled = [column for column in columns if not is_absent(cells[column])] or columns
    return [text for column in filled for text in _texts(roles.table, line, cells, column)]


def _texts(table: Table, line: int, cells: Sequence[Any], column: int) -> list[Any]:
    """A cell's texts or documents. In CSV, a list is written out as JSON or Python would."""
    cell = cells[column]
    items = parsed(cell) if _is_list(cell) else [cell]
    texts = []
    for item in items:
        text = as_document(item)
        if isinstance(text, str) and not text.strip():
            raise _empty(table, line, column)
        if isinstance(text, dict) and text:
            raise table.origin.error(
                line,
                f"{table.describe(column)} holds the record {quote(item)}, where a text or a "
                "record with a 'text' should be.",
            )
        texts.append(text)
    return texts


def _is_list(cell: Any) -> bool:
    """A text may well look like a list of numbers."""
    found = parsed(cell)
    if not isinstance(found, list | tuple):
        return False
    return found is cell or all(isinstance(item, str | dict) for item in found)


def _empty(table: Table, line: int, column: int) -> InputError:
    return table.origin.error(line, f"{table.describe(column)} is empty.")


def check_scores(table: Table, roles: Roles, cells: Iterable[object]) -> None:
    """As scores, NLI's 0, 1 and 2 would pull contradictions together. A name may say otherwise."""
    text, label = (table.keys[roles.columns[role]] for role in ("text", "label"))
    found = {as_text(cell).strip().removesuffix(".0") for cell in cells}
    marks = text != "premise" and (found <= {"0", "1"} or found <= {"-1", "1"})
    whole = all(cell.lstrip("-").isdecimal() for cell in found)
    if whole and not ("label" in roles.named or marks or SCORES.search(label)):
        raise InputError(
            f"{table.origin.name}: the labels {first_few(sorted(found), 10)} may be classes, and "
            "an embedder would take a higher number for a closer pair. If they are such scores, "
            f"name their column with {argument('label')}."
        )
