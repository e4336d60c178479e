"""From label cells to the kind of task, its label names, and arrays of targets."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from keras_bert_layers.data.cells import Label
from keras_bert_layers.data.names import is_number
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.tasks.classify.label_cells import (
    SEPARATOR,
    distinct_cells,
    is_list,
    key_of,
    separator_of,
    spelling,
    split,
)
from keras_bert_layers.tasks.classify.options import KINDS, MULTI_CLASS, MULTI_LABEL, REGRESSION

logger = logging.getLogger(__name__)


THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
MISSING = re.compile(r"[-–—?.]+|#?n/?a|nan|null|<na>|\\n")


def infer_targets(data: Rows, kind: str | None = None) -> tuple[str, tuple[str, ...]]:
    """Return the kind of task, inferred unless given, and its sorted label names."""
    _check(data, kind)
    if data.names and kind == REGRESSION:
        raise InputError(f"{data.origin.name} has named labels, and regression takes scores.")
    chosen, names = kind or infer_kind(data), tuple[str, ...]()
    if chosen == REGRESSION:
        scores = _scores(data)
        rows: list[Any] = scores.tolist()
        found = f"scores from {scores.min():g} to {scores.max():g}"
    else:
        names = tuple(data.names.values()) or _names(data, chosen)
        rows = [tuple(names[i] for i in row) for row in label_indices(data, chosen, names)]
        counts = Counter(dict.fromkeys(names, 0))
        counts.update(name for row in rows for name in row)
        each = [f"{quote(name)} {count:,}" for name, count in counts.most_common()]
        found = f"{len(names):,} labels: {first_few(each, 30)}"
    origin = "" if kind else f" Inferred from the labels; {argument('kind')} overrides it."
    logger.info(
        "%s: %s rows, %s, with %s.%s", data.origin.name, f"{len(rows):,}", chosen, found, origin
    )
    _review(data, chosen, rows)
    return chosen, names


def used_labels(data: Rows, kind: str, whole: Collection[str]) -> dict[str, str]:
    """Each label's spelling, by its key. Cells in `whole` are names, and are not split."""
    return {
        key_of(label): spelling(label) for _, labels in _rows(data, kind, whole) for label in labels
    }


def rows_with_known_labels(data: Rows, names: Sequence[str]) -> list[int]:
    """Of multi-class rows, those whose label is one of the names or its index."""
    _check(data, MULTI_CLASS)
    labels = [label for _, (label,) in _rows(data, MULTI_CLASS)]
    keys, used = {*map(key_of, names)}, {*map(key_of, labels)}
    if not any(map(is_number, names)) and used <= {*map(str, range(len(names)))}:
        keys = used
    if keys.isdisjoint(used):
        raise InputError(
            f"{data.origin.name} has none of the model's labels: {first_few(names, 30)}. If it "
            f"numbers them, name the numbers with {argument('labels')}."
        )
    for row, label in enumerate(labels):
        if key_of(label) not in keys and MISSING.fullmatch(key_of(label)):
            raise data.error(row, f"{quote(label)} looks like a missing label. Delete the row.")
    if others := Counter(spelling(label) for label in labels if key_of(label) not in keys):
        each = first_few([f"{quote(name)} {count:,}" for name, count in others.most_common()], 30)
        message = "%s: the model lacks these labels, so their rows are ones to decline: %s."
        logger.warning(message, data.origin.name, each)
    return [row for row, label in enumerate(labels) if key_of(label) in keys]


def _review(data: Rows, kind: str, labels: Sequence[Any]) -> None:
    """Show the first rows as they were understood, and question what cannot be meant."""
    texts = list(zip(*filter(None, (data["text"], data.get("text_pair"))), strict=True))
    for line, text, label in zip(data.lines[:3], texts, labels, strict=False):
        shown = f"{label:g}" if kind == REGRESSION else first_few([*map(quote, label)]) or "none"
        logger.info(
            "  %s %d: %s -> %s", data.origin.unit, line, " + ".join(map(quote, text)), shown
        )
    doubt, distinct = f"Is {argument('label')} the right column?", {*labels}
    if len(distinct) < 2:
        raise InputError(f"{data.origin.name} has the same labels on every row. {doubt}")
    if kind != REGRESSION and (count := len({*chain(*distinct)})) > max(0.8 * len(texts), 8):
        _question(data, "label", f"{data.origin.name} has {count} labels for {len(texts)} rows.")
    if kind == MULTI_LABEL and max(map(len, distinct)) < 2 and () not in distinct:
        logger.warning("%s: no row has several labels. Commas can join them.", data.origin.name)
    if (count := len({*texts})) <= min(len(texts) / 2, 12):
        doubt = f"{data.origin.name} has only {count} distinct texts in {len(texts)} rows."
        _question(data, "text", doubt)


def _question(data: Rows, role: str, oddity: str) -> None:
    """A column that was only guessed is not used if it looks wrong."""
    if role in data.guessed:
        raise InputError(f"{oddity} Name the right column with {argument(role)}.")
    logger.warning("%s Is %s the right column?", oddity, argument(role))


def encode_targets(data: Rows, kind: str, names: Sequence[str]) -> list[Any]:
    """For each row: a class's index, a list of labels' indices, or a score."""
    _check(data, kind)
    if kind == REGRESSION:
        return _scores(data).tolist()
    rows = label_indices(data, kind, names)
    return [first for (first,) in rows] if kind == MULTI_CLASS else rows


def label_indices(data: Rows, kind: str, names: Sequence[str]) -> list[list[int]]:
    index = {key_of(name): position for position, name in enumerate(names)}
    exact = {name: position for position, name in enumerate(names)}  # a model may have A and a
    parsed = _parsed_cells(data, kind, index)
    positions = {str(position): position for position in range(len(names))}
    used = {key_of(label) for labels in parsed.values() for label in labels}
    if used and used <= positions.keys() and not any(map(is_number, names)):
        index = positions
        mapping = first_few([f"{position} is {name}" for position, name in enumerate(names)])
        logger.info("%s: the labels are taken as indices: %s.", data.origin.name, mapping)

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
        if not all(map(spelling, [cell] if isinstance(cell, str) else cell)):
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


def _names(data: Rows, kind: str) -> tuple[str, ...]:
    """Each label in its commonest spelling."""
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    shown: defaultdict[str, dict[str, None]] = defaultdict(dict)  # 1.1 and 1.10 may be two codes
    lines: dict[str, int] = {}
    for row, labels in _rows(data, kind):
        for label in labels:
            spellings[key_of(label)][spelled := spelling(label)] += 1
            shown[key_of(label)][label.strip() if "." in spelled else spelled] = None
            lines.setdefault(key_of(label), data.lines[row])
    names = {key: max(sorted(found), key=found.__getitem__) for key, found in spellings.items()}
    if len(names) < 2:
        only = f"only the label {quote(*names.values())}" if names else "no label"
        raise InputError(
            f"{data.origin.name} has {only}; training needs two or more. "
            f"Is {argument('label')} the right column?"
        )
    rare = len(data["label"]) > 2 * len(names)

    def listed(keys: Iterable[str]) -> str:
        each = (
            f"{' and '.join(map(quote, shown[k]))} ({data.origin.unit} {lines[k]})" for k in keys
        )
        return first_few([*each])

    declare = f"If they are classes, list all the classes in a file for {argument('labels')}."
    if found := listed(filter(MISSING.fullmatch, names)):
        raise InputError(
            f"{data.origin.name}: these labels look like marks of a missing value: {found}. "
            f"Delete those rows. {declare}"
        )
    merged = [key for key in names if len(shown[key]) > 1]
    if found := listed(key for key in merged if "." in key and is_number(key)):
        raise InputError(
            f"{data.origin.name}: these labels are one number: {found}. Spell it one way. {declare}"
        )
    lone = listed(key for key in names if rare and spellings[key].total() == 1)
    doubts = {"occur only once, and may be mistakes": lone, "are taken as one": listed(merged)}
    for doubt, found in doubts.items():
        if found:
            logger.warning("%s: these labels %s: %s.", data.origin.name, doubt, found)
    if all(map(is_number, names)):
        return tuple(names[key] for key in sorted(names, key=lambda key: (_number(key), key)))
    return tuple(names[key] for key in sorted(names))


def numeral(label: str) -> str:
    return key_of(label).replace("\N{MINUS SIGN}", "-")


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def _scores(data: Rows) -> np.ndarray:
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
        if not is_number(cell) or abs(_number(cell)) > largest:
            cure = f"For classes, use {argument('kind')}."
            raise data.error(row, f"regression needs a number, not {quote(label)}. {cure}")
    if any("," in cell for cell in cells):
        logger.info("%s: commas in the scores are read as decimal points.", data.origin.name)
    return np.array([_number(cell) for cell in cells], np.float32)


def infer_kind(data: Rows) -> str:
    texts = [cell for cell in data["label"] if isinstance(cell, str)]
    if any(map(is_list, distinct_cells(data))):
        return MULTI_LABEL
    if data.names:
        return MULTI_CLASS
    cells = [numeral(text) for text in texts]
    first_row = {cell: row for row, cell in reversed(list(enumerate(cells)))}  # where each is first
    numbers = [cell for cell in cells if is_number(cell)]
    joined = [cell for cell in reversed(first_row) if len(split(cell)) > 1]

    def undecided(cell: str, one: str, other: str) -> InputError:
        return data.error(first_row[cell], f"{quote(cell)} could be {one} or {other}.")

    several = f"several labels ({argument('kind', MULTI_LABEL)})"
    score = f"a score ({argument('kind', REGRESSION)})"
    one_class = f"one class ({argument('kind', MULTI_CLASS)})"
    if joined and all(map(THOUSANDS.fullmatch, joined)) and re.search(r",0|\.", "".join(joined)):
        return REGRESSION  # no label's number starts with 0
    # A few cells such as "n/a" among fractions are reported as bad scores, not made classes.
    if len(numbers) > len(cells) / 2 and all(map(is_number, joined)):
        if any("," not in cell and _number(cell) % 1 for cell in numbers):
            return REGRESSION
        if joined:
            if kind := _read_commas(joined, first_row):
                return kind
            raise undecided(joined[0], score, several)
        if len(first_row) > max(20, len(cells) / 4):
            raise undecided(cells[0], score, one_class)
        if 0.9 * len(cells) <= len(numbers) < len(cells):
            word = next(cell for cell in cells if not is_number(cell))
            raise undecided(word, "a mistake, among labels that are numbers,", one_class)
    if not joined:
        if (pattern := separator_of(first_row)) != SEPARATOR:
            cell = next(cell for cell in cells if len(split(cell, pattern)) > 1)
            raise undecided(cell, one_class, several)
        return MULTI_CLASS
    parts = Counter(part for cell in joined for part in set(map(key_of, split(cell))))
    # A comma and a space are also punctuation, as in "Yes, partly".
    alone = {cell: [key_of(part) in first_row for part in split(cell)] for cell in joined}
    shown = (
        all(x) if re.search(", |，", texts[first_row[cell]]) else any(x)
        for cell, x in alone.items()
    )
    if any(shown) or all(map(str.isdecimal, parts)):
        return MULTI_LABEL
    if parts.keys() & first_row or max(parts.values()) > 1 or len(joined) == len(first_row):
        raise undecided(joined[0], one_class, several)
    return MULTI_CLASS  # a name such as "Arts, culture"


def _read_commas(joined: Sequence[str], cells: Collection[str]) -> str | None:
    """Whether cells such as "4,27" are decimals or pairs of label ids, when they show it."""
    pairs = [cell.split(",") for cell in joined]
    # No list of ids has a sign, a leading zero or one id twice.
    if any(not a.isdecimal() or not b.isdecimal() or a == b or b[:-1][:1] == "0" for a, b in pairs):
        return REGRESSION
    # Fractions do not always exceed their whole part, nor turn up as whole values themselves.
    seconds = {b for _, b in pairs}
    ascending = all(float(a) < float(b) for a, b in pairs)
    if ascending and sum(b in cells for b in seconds) >= max(3, len(seconds) / 2):
        return MULTI_LABEL
    return None
