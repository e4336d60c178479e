"""From label cells to a model's label names, and to its targets."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from collections.abc import Set as AbstractSet
from itertools import chain
from typing import Any

import numpy as np

from keras_bert_layers.data.cells import Label
from keras_bert_layers.data.names import is_number
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.tasks.classify.kinds import infer_kind
from keras_bert_layers.tasks.classify.label_cells import (
    THOUSANDS,
    distinct_cells,
    key_of,
    number_of,
    numeral,
    separator_of,
    spelling,
    split,
)
from keras_bert_layers.tasks.classify.options import KINDS, MULTI_CLASS, MULTI_LABEL, REGRESSION

log = logging.getLogger(__name__)


MISSING = re.compile(r"[-–—?.]+|#?n/?a|nan|null|<na>|\\n")


def infer_targets(data: Rows, kind: str | None = None) -> tuple[str, tuple[str, ...]]:
    """Return the kind of task, inferred unless given, and its sorted label names."""
    _check(data, kind)
    if data.names and kind == REGRESSION:
        raise InputError(f"{data.origin.name} has named labels, and regression takes scores.")
    chosen = kind or infer_kind(data)
    names: tuple[str, ...] = ()
    if chosen == REGRESSION:
        scores = _scores(data)
        rows: list[Any] = scores.tolist()
        found = f"scores from {scores.min():g} to {scores.max():g}"
    else:
        names = tuple(data.names.values()) or _names(data, chosen)
        rows = [tuple(map(names.__getitem__, row)) for row in label_indices(data, chosen, names)]
        counts = Counter(dict.fromkeys(names, 0))
        counts.update(chain.from_iterable(rows))
        found = f"{len(names):,} labels: {_with_counts(counts)}"
    origin = "" if kind else f" Inferred from the labels; {argument('kind')} overrides it."
    log.info(
        "%s: %s rows, %s, with %s.%s", data.origin.name, f"{len(rows):,}", chosen, found, origin
    )
    _review(data, chosen, rows)
    return chosen, names


def _with_counts(counts: Counter[str]) -> str:
    return first_few([f"{quote(name)} {count:,}" for name, count in counts.most_common()], 30)


def used_labels(data: Rows, kind: str, whole: Collection[str]) -> dict[str, str]:
    """Return each label's spelling, by its key. Cells in `whole` are names, and are not split."""
    used = chain.from_iterable(labels for _, labels in _rows(data, kind, whole))
    return {key_of(label): spelling(label) for label in used}


def rows_with_known_labels(data: Rows, names: Sequence[str]) -> list[int]:
    """Return the multi-class rows whose label is one of the names, or its index."""
    _check(data, MULTI_CLASS)
    labels = [label for _, (label,) in _rows(data, MULTI_CLASS)]
    used = set(map(key_of, labels))
    keys = used if are_indices(used, names) else set(map(key_of, names))
    if keys.isdisjoint(used):
        raise InputError(
            f"{data.origin.name} has none of the model's labels: {first_few(names, 30)}. If it "
            f"numbers them, name the numbers with {argument('labels')}."
        )
    for row, label in enumerate(labels):
        if key_of(label) not in keys and MISSING.fullmatch(key_of(label)):
            raise data.error(row, f"{quote(label)} looks like a missing label. Delete the row.")
    others = Counter(spelling(label) for label in labels if key_of(label) not in keys)
    if others:
        message = "%s: the model lacks these labels, so their rows are ones to decline: %s."
        log.warning(message, data.origin.name, _with_counts(others))
    return [row for row, label in enumerate(labels) if key_of(label) in keys]


def are_indices(used: AbstractSet[str], names: Sequence[str]) -> bool:
    """Whether a file's labels can only be the indices of a model's."""
    return used <= set(map(str, range(len(names)))) and not any(map(is_number, names))


def _review(data: Rows, kind: str, labels: Sequence[Any]) -> None:
    """Show the first rows as they were understood, and question what cannot be meant."""
    name = data.origin.name
    columns = [data[role] for role in ("text", "text_pair") if data.get(role)]
    texts = list(zip(*columns, strict=True))
    for line, text, label in zip(data.lines[:3], texts, labels, strict=False):
        if kind == REGRESSION:
            shown = f"{label:g}"
        else:
            shown = first_few([quote(part) for part in label]) or "none"
        log.info("  %s %d: %s -> %s", data.origin.unit, line, " + ".join(map(quote, text)), shown)

    distinct = set(labels)
    if len(distinct) < 2:
        raise InputError(
            f"{name} has the same labels on every row. Is {argument('label')} the right column?"
        )
    if kind != REGRESSION:
        label_count = len(set(chain.from_iterable(distinct)))
        if label_count > max(0.8 * len(texts), 8):
            _question(data, "label", f"{name} has {label_count} labels for {len(texts)} rows.")
    if kind == MULTI_LABEL and all(len(row) == 1 for row in distinct):
        log.warning("%s: no row has several labels. Commas can join them.", name)
    text_count = len(set(texts))
    if text_count <= min(len(texts) / 2, 12):
        _question(
            data, "text", f"{name} has only {text_count} distinct texts in {len(texts)} rows."
        )


def _question(data: Rows, role: str, oddity: str) -> None:
    """Warn of a column that looks wrong, or refuse it if it was only guessed."""
    if role in data.guessed:
        raise InputError(f"{oddity} Name the right column with {argument(role)}.")
    log.warning("%s Is %s the right column?", oddity, argument(role))


def encode_targets(data: Rows, kind: str, names: Sequence[str]) -> list[Any]:
    """Return for each row a class's index, a list of labels' indices, or a score."""
    _check(data, kind)
    if kind == REGRESSION:
        return _scores(data).tolist()
    rows = label_indices(data, kind, names)
    if kind == MULTI_CLASS:
        return [index for (index,) in rows]
    return rows


def label_indices(data: Rows, kind: str, names: Sequence[str]) -> list[list[int]]:
    """Return the indices of each row's labels among the names, in order."""
    index = {key_of(name): position for position, name in enumerate(names)}
    exact = {name: position for position, name in enumerate(names)}  # a model may have A and a
    parsed = _parsed_cells(data, kind, index)
    used = set(map(key_of, chain.from_iterable(parsed.values())))
    if used and are_indices(used, names):
        index = {str(position): position for position in range(len(names))}
        mapping = first_few([f"{position} is {name}" for position, name in enumerate(names)])
        log.info("%s: the labels are taken as indices: %s.", data.origin.name, mapping)

    def find(row: int, label: str) -> int:
        position = exact.get(label.strip(), index.get(key_of(label)))
        if position is None:
            known = first_few(names, 30)
            raise data.error(row, f"the label {quote(label)} is not one of the model's: {known}.")
        return position

    indices = {}
    for cell, row in distinct_cells(data).items():
        indices[cell] = sorted({find(row, label) for label in parsed[cell]})
    return [list(indices[cell]) for cell in data["label"]]


def _check(data: Rows, kind: str | None) -> None:
    if kind is not None and kind not in KINDS:
        raise InputError(f"{argument('kind')} is one of {', '.join(KINDS)}, not {kind!r}.")
    for cell, row in distinct_cells(data).items():
        labels = [cell] if isinstance(cell, str) else cell
        if not all(map(spelling, labels)):
            hint = " Write [] for a row that has none." if kind == MULTI_LABEL else ""
            raise data.error(row, f"the label is empty.{hint}")


def _rows(
    data: Rows, kind: str, whole: Collection[str] = ()
) -> Iterator[tuple[int, Sequence[str]]]:
    """Yield each row's index and labels."""
    parsed = _parsed_cells(data, kind, whole)
    return enumerate(parsed[cell] for cell in data["label"])


def _parsed_cells(data: Rows, kind: str, whole: Collection[str]) -> dict[Label, Sequence[str]]:
    """Return the labels in each distinct cell. Cells in `whole` are names, and are not split."""
    cells = distinct_cells(data)
    separator = separator_of(cells, whole) if kind == MULTI_LABEL else None
    parsed: dict[Label, Sequence[str]] = {}
    for cell, row in cells.items():
        if isinstance(cell, tuple):
            if kind != MULTI_LABEL and len(cell) != 1:
                raise data.error(row, f"{kind} takes one label a row, not {quote(list(cell))}.")
            parsed[cell] = cell
        elif separator and key_of(cell) not in whole:
            parsed[cell] = split(cell, separator)
        else:
            parsed[cell] = [cell]
    return parsed


class _Spellings:
    """How a file spells its labels. Each attribute is by a label's key.

    Attributes:
        counts: how often each spelling occurs.
        shown: the spellings for a message, which keep 1.1 and 1.10 apart as they may be two codes.
        lines: where the label first occurs.
    """

    def __init__(self, data: Rows, kind: str) -> None:
        self.origin = data.origin
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.shown: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self.lines: dict[str, int] = {}
        for row, labels in _rows(data, kind):
            for label in labels:
                key = key_of(label)
                spelled = spelling(label)
                self.counts[key][spelled] += 1
                self.shown[key][label.strip() if "." in spelled else spelled] = None
                self.lines.setdefault(key, data.lines[row])

    def commonest(self, key: str) -> str:
        counts = self.counts[key]
        return max(sorted(counts), key=counts.__getitem__)

    def listed(self, keys: Iterable[str]) -> str:
        """List some labels for a message, each with its spellings and its first line."""
        each = []
        for key in keys:
            spellings = " and ".join(map(quote, self.shown[key]))
            each.append(f"{spellings} ({self.origin.unit} {self.lines[key]})")
        return first_few(each)


def _names(data: Rows, kind: str) -> tuple[str, ...]:
    """Return the labels in order, each in its commonest spelling."""
    spellings = _Spellings(data, kind)
    keys = list(spellings.counts)
    if len(keys) < 2:
        only = f"only the label {quote(spellings.commonest(keys[0]))}" if keys else "no label"
        raise InputError(
            f"{data.origin.name} has {only}; training needs two or more. "
            f"Is {argument('label')} the right column?"
        )
    _review_spellings(spellings, len(data))
    if all(map(is_number, keys)):
        keys.sort(key=lambda key: (number_of(key), key))
    else:
        keys.sort()
    return tuple(map(spellings.commonest, keys))


def _review_spellings(spellings: _Spellings, rows: int) -> None:
    """Refuse labels that can hardly be classes, and warn of those that may be mistakes."""
    name = spellings.origin.name
    keys = list(spellings.counts)
    declare = f"If they are classes, list all the classes in a file for {argument('labels')}."
    missing = [key for key in keys if MISSING.fullmatch(key)]
    if missing:
        raise InputError(
            f"{name}: these labels look like marks of a missing value: "
            f"{spellings.listed(missing)}. Delete those rows. {declare}"
        )
    merged = [key for key in keys if len(spellings.shown[key]) > 1]
    merged_numbers = [key for key in merged if "." in key and is_number(key)]
    if merged_numbers:
        raise InputError(
            f"{name}: these labels are one number: {spellings.listed(merged_numbers)}. "
            f"Spell it one way. {declare}"
        )
    lone = [key for key in keys if spellings.counts[key].total() == 1]
    if lone and rows > 2 * len(keys):
        message = "%s: these labels occur only once, and may be mistakes: %s."
        log.warning(message, name, spellings.listed(lone))
    if merged:
        log.warning("%s: these labels are taken as one: %s.", name, spellings.listed(merged))


def _scores(data: Rows) -> np.ndarray:
    """Read each row's label as a number."""
    written = [labels[0] for _, labels in _rows(data, REGRESSION)]
    cells = [numeral(label) for label in written]
    # Only another score such as 0,5 can show that the comma in 1,000 is a decimal point.
    shown = any("," in cell and not THOUSANDS.fullmatch(cell) for cell in cells)
    decimal = shown and "." not in "".join(cells)
    largest = float(np.finfo(np.float32).max)
    for row, (label, cell) in enumerate(zip(written, cells, strict=True)):
        if THOUSANDS.fullmatch(cell) and not decimal:
            cure = "Write thousands with no comma, and fractions with a point."
            raise data.error(row, f"the comma in {cell} may mark thousands. {cure}")
        if not is_number(cell) or abs(number_of(cell)) > largest:
            cure = f"For classes, use {argument('kind')}."
            raise data.error(row, f"regression needs a number, not {quote(label)}. {cure}")
    if any("," in cell for cell in cells):
        log.info("%s: commas in the scores are read as decimal points.", data.origin.name)
    return np.array([number_of(cell) for cell in cells], np.float32)
