"""Texts that belong together: pairs, perhaps with negatives or with a score."""

import re
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from typing import Any

from keras_bert_layers.data.cells import as_text, parsed
from keras_bert_layers.data.names import LABEL, MATCHING, is_number
from keras_bert_layers.data.roles import Roles
from keras_bert_layers.data.table import Record, Table
from keras_bert_layers.errors import InputError, argument, first_few

SCORES = re.compile("score|similarity|rating|stars|relevance|评分")  # in a column's name
QUERIES = {"query", "anchor", "question"}
NO_NEGATIVE = ""  # for a row whose list of them is empty


def one_pair_each(table: Table, roles: Roles, records: Iterable[Record]) -> Iterator[Record]:
    """A row with lists of positives or negatives becomes as many rows as its longer list."""
    found = roles.columns.keys()
    if "negative" in found and ("label" in found or "text_pair" not in found):
        raise InputError(
            f"{table.origin.name}: {argument('negative')} goes with {argument('text_pair')} and no "
            "scores. An embedder learns from negatives or from scores, so remove one column."
        )
    columns = [roles.columns[role] for role in ("text_pair", "negative") if role in roles.columns]
    for line, cells in records:
        lists = {column: _listed(cells[column]) for column in columns}
        first = {(text := roles.columns["text"]): [cells[text]]} if lists else {}
        for column, texts in (first | lists).items():
            if not texts and column == roles.columns.get("negative"):
                lists[column] = [NO_NEGATIVE]
            elif not texts or any(isinstance(text, str) and not text.strip() for text in texts):
                raise table.origin.error(line, f"{table.describe(column)} is empty.")
        count = max(map(len, lists.values()), default=1)
        each = {column: list(islice(cycle(texts), count)) for column, texts in lists.items()}
        for n in range(count):
            yield line, [each[c][n] if c in each else cell for c, cell in enumerate(cells)]


def as_labelled_pairs(table: Table) -> Table:
    """For a reranker: each positive becomes a row with the label 1, and each negative with 0.

    A table with labels of its own, or with no queries and such texts, stays as it is.
    """
    positive, negative = (table.find(*MATCHING[role][0]) for role in ("text_pair", "negative"))
    labelled, queries = {*table.keys} & set[str]().union(*LABEL), {*table.keys} & QUERIES
    if positive is None or negative is None or labelled or not queries:
        return table
    texts = (text for cells in table.sample for text in _listed(cells[positive]))
    if not any(isinstance(x, str) and len(x) > len("false") and not is_number(x) for x in texts):
        return table

    def rows() -> Iterator[Record]:
        for line, cells in table.rows:
            for column, label in (positive, "1"), (negative, "0"):
                for text in _listed(cells[column]):
                    if isinstance(text, str) and not text.strip():
                        raise table.origin.error(line, f"{table.describe(column)} is empty.")
                    row = list(cells)
                    row[positive], row[negative] = text, label
                    yield line, row

    return Table(table.origin, table.names, rows(), {"text_pair": positive, "label": negative})


def _listed(cell: Any) -> list[Any]:
    """A cell's texts. In CSV, a list of them is written out as JSON or Python would."""
    found = parsed(cell) if cell != "[]" else []
    if isinstance(found, list | tuple) and (found is cell or all(type(x) is str for x in found)):
        return list(found)
    return [cell]


def check_scores(table: Table, roles: Roles, cells: Iterable[object], declared: bool) -> None:
    """As scores, NLI's 0, 1 and 2 would pull contradictions together. A name may say otherwise."""
    text, label = (table.keys[roles.columns[role]] for role in ("text", "label"))
    found = {as_text(cell).strip().removesuffix(".0") for cell in cells}
    marks = text != "premise" and (found <= {"0", "1"} or found <= {"-1", "1"})
    whole = all(cell.lstrip("-").isdecimal() for cell in found)
    if whole and not (declared or marks or SCORES.search(label)):
        raise InputError(
            f"{table.origin.name}: the labels {first_few(sorted(found), 10)} may be classes, and "
            "an embedder would take a higher number for a closer pair. If they are such scores, "
            f"name their column with {argument('label')}."
        )
