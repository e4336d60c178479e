"""Inferring from label cells whether a task is multi-class, multi-label or a regression."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from keras_bert_layers.data.names import is_number
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError, argument, quote
from keras_bert_layers.tasks.classify.label_cells import (
    SEPARATOR,
    THOUSANDS,
    distinct_cells,
    is_list,
    key_of,
    number_of,
    numeral,
    separator_of,
    split,
)
from keras_bert_layers.tasks.classify.options import MULTI_CLASS, MULTI_LABEL, REGRESSION

MEANINGS = {MULTI_CLASS: "one class", MULTI_LABEL: "several labels", REGRESSION: "a score"}


class _Cells:
    """The label cells of some rows, none of which is a list.

    Attributes:
        written: each row's cell as it is.
        keys: each row's cell in the form in which cells are compared.
        first_row: for each distinct key, the first row that has it.
        joined: the distinct keys that have a separator, such as a comma.
    """

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.written: list[str] = rows["label"]
        self.keys = [numeral(cell) for cell in self.written]
        self.first_row = {key: row for row, key in reversed(list(enumerate(self.keys)))}
        self.joined = [key for key in reversed(self.first_row) if len(split(key)) > 1]

    def undecided(self, key: str, one: str, other: str) -> InputError:
        """Return the error for a cell that has two readings, each a kind or a phrase."""
        readings = []
        for reading in (one, other):
            if reading in MEANINGS:
                reading = f"{MEANINGS[reading]} ({argument('kind', reading)})"
            readings.append(reading)
        cause = f"{quote(key)} could be {' or '.join(readings)}."
        return self.rows.error(self.first_row[key], cause)


def infer_kind(rows: Rows) -> str:
    """Return the one kind that the labels can mean. Raises if they could mean two."""
    if any(map(is_list, distinct_cells(rows))):
        return MULTI_LABEL
    if rows.names:
        return MULTI_CLASS
    cells = _Cells(rows)
    kind = _kind_of_numbers(cells)
    if kind:
        return kind
    if cells.joined:
        return _kind_of_joined(cells)
    separator = separator_of(cells.first_row)
    if separator != SEPARATOR:
        key = next(key for key in cells.keys if len(split(key, separator)) > 1)
        raise cells.undecided(key, MULTI_CLASS, MULTI_LABEL)
    return MULTI_CLASS


def _kind_of_numbers(cells: _Cells) -> str | None:
    """Return the kind that numbers show, or None if they may as well be read as names."""
    joined = cells.joined
    all_thousands = bool(joined) and all(map(THOUSANDS.fullmatch, joined))
    if all_thousands and re.search(r",0|\.", "".join(joined)):
        return REGRESSION  # no label's number starts with 0

    # A few cells such as "n/a" among fractions are reported as bad scores, not made classes.
    count = len(cells.keys)
    numbers = [key for key in cells.keys if is_number(key)]
    if len(numbers) <= count / 2 or not all(map(is_number, joined)):
        return None
    if any("," not in key and number_of(key) % 1 for key in numbers):
        return REGRESSION
    if joined:
        kind = _kind_of_commas(joined, cells.first_row)
        if kind is None:
            raise cells.undecided(joined[0], REGRESSION, MULTI_LABEL)
        return kind
    if len(cells.first_row) > max(20, count / 4):
        raise cells.undecided(cells.keys[0], REGRESSION, MULTI_CLASS)
    if 0.9 * count <= len(numbers) < count:
        word = next(key for key in cells.keys if not is_number(key))
        raise cells.undecided(word, "a mistake, among labels that are numbers,", MULTI_CLASS)
    return None


def _kind_of_commas(joined: Sequence[str], keys: Collection[str]) -> str | None:
    """Tell whether cells such as "4,27" are decimals or pairs of label ids, if they show it."""
    pairs = [key.split(",") for key in joined]
    for first, second in pairs:
        # No list of ids has a sign, a leading zero or one id twice.
        are_digits = first.isdecimal() and second.isdecimal()
        has_leading_zero = len(second) > 1 and second.startswith("0")
        if not are_digits or has_leading_zero or first == second:
            return REGRESSION
    # Fractions do not always exceed their whole part, nor turn up as whole values themselves.
    seconds = {second for _, second in pairs}
    ascending = all(float(first) < float(second) for first, second in pairs)
    also_alone = sum(second in keys for second in seconds)
    if ascending and also_alone >= max(3, len(seconds) / 2):
        return MULTI_LABEL
    return None


def _kind_of_joined(cells: _Cells) -> str:
    """Tell whether cells with separators join several labels, or are names with punctuation."""
    parts: Counter[str] = Counter()
    for key in cells.joined:
        parts.update(set(map(key_of, split(key))))
    if any(_joins_known_labels(cells, key) for key in cells.joined):
        return MULTI_LABEL
    if all(map(str.isdecimal, parts)):
        return MULTI_LABEL
    part_recurs = bool(parts.keys() & cells.first_row) or max(parts.values()) > 1
    if part_recurs or len(cells.joined) == len(cells.first_row):
        raise cells.undecided(cells.joined[0], MULTI_CLASS, MULTI_LABEL)
    return MULTI_CLASS  # a name such as "Arts, culture"


def _joins_known_labels(cells: _Cells, key: str) -> bool:
    """Whether the parts of a cell also stand alone in other cells."""
    stand_alone = [key_of(part) in cells.first_row for part in split(key)]
    # A comma and a space are also punctuation, as in "Yes, partly", so then all the parts must.
    if re.search(", |，", cells.written[cells.first_row[key]]):
        return all(stand_alone)
    return any(stand_alone)
