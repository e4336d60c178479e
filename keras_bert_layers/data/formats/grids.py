"""From rows of cells, as in CSV or a workbook, to a table: its header, and rows of one width.

The header may be missing, or lie below a title.
"""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from keras_bert_layers.data.names import is_number, name_key
from keras_bert_layers.data.source import Origin
from keras_bert_layers.data.table import Table, take_sample
from keras_bert_layers.errors import InputError, argument, first_few, quote

logger = logging.getLogger(__name__)

GridRow = tuple[int, list[str]]  # a line number and its cells

MAX_TITLE_ROWS = 20
NO_NUMBER = re.compile(r"n/?a|nan|-?inf|null|none|#.*[!?]|#n/a", re.IGNORECASE)
SENTENCE_SIGNS = re.compile(r"[!。！？，]|\s\S+[.?]\s*$|[\u3400-\u9fff]{8}")


class _Header(NamedTuple):
    line: int  # 0 if there is no header
    names: list[str]
    fewest_cells: int  # that a row must have


def from_grid(
    origin: Origin,
    rows: Iterator[GridRow],
    known: Collection[str],
    flags: Collection[str],
    *,
    ragged: bool = False,
    gaps: bool = False,
    maybe_prose: bool = False,
    every_row: bool = False,
) -> Table:
    """Find the header of some rows, and make a table of those below it.

    Args:
        known: the names by which a header is found.
        flags: the names or numbers of the columns that a user gave.
        ragged: whether a row may leave out its last cells when they are empty.
        gaps: whether empty rows have a meaning, and so are not worth a warning.
        maybe_prose: whether the separators could be punctuation in plain text.
        every_row: whether a row of empty cells is a row, as it is where each gets an answer.
    """
    first = take_sample(origin, rows)
    sample = [(line, cells) for line, cells in first if count_filled(cells)]
    position = _find_header(sample, known)
    if position is None:
        _refuse_unclear_start(origin, sample, flags, maybe_prose)
        header = _blank_header(sample)
    else:
        header = _header_at(origin, sample, position, known)
    if ragged:
        widest = max((len(cells) for line, cells in sample if line > header.line), default=0)
        names = header.names + [""] * (widest - len(header.names))
        header = _Header(header.line, names, fewest_cells=0)
    below = (row for row in chain(first, rows) if row[0] > header.line)
    return Table(origin, header.names, _fitted(origin, header, below, ragged, gaps, every_row))


def count_filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _fitted(
    origin: Origin,
    header: _Header,
    rows: Iterable[GridRow],
    ragged: bool,
    gaps: bool,
    every_row: bool,
) -> Iterator[GridRow]:
    """Yield each row with as many cells as the header has."""
    width = len(header.names)
    blanks = [""] * width
    may_repeat_header = header.line and width > 1
    empty: list[int] = []  # the lines since the last row; at the end of a file they are not rows
    skipped: list[int] = []
    for line, cells in rows:
        if count_filled(cells):
            if len(cells) < header.fewest_cells or count_filled(cells[width:]):
                raise origin.error(
                    line,
                    f"expected {width} cells, found {len(cells)}: {quote(cells)}. Look for a "
                    "missing cell, or a separator or line break in text that is not in quotes.",
                )
        else:
            # A blank line has no cells. A workbook gives none either, for an empty row.
            is_spelled_out = len(cells) > 1 or cells == [""]
            is_empty_text = width == 1 and cells == [""]
            if not (is_empty_text or (is_spelled_out and every_row)):
                if is_spelled_out or width == 1 or (ragged and every_row):
                    empty.append(line)
                continue
        if may_repeat_header and [cell.strip("\ufeff ") for cell in cells[:width]] == header.names:
            logger.warning("%s: skipped a repeat of the header.", origin.at(line))
            continue
        if every_row:
            yield from ((number, list(blanks)) for number in empty)
        else:
            skipped += empty
        empty.clear()
        yield line, (cells + blanks)[:width]
    if skipped and not gaps:
        logger.warning("%s: skipped as empty.", origin.at(first_few(skipped)))


def _header_at(
    origin: Origin, sample: Sequence[GridRow], position: int, known: Collection[str]
) -> _Header:
    above = [f"line {line} {quote(' '.join(cells).strip())}" for line, cells in sample[:position]]
    if above:
        logger.warning("%s: skipped above the header: %s.", origin.name, first_few(above))
    line, cells = sample[position]
    names = [name.strip() for name in cells]
    if not any(name_key(name) in known for name in names):
        logger.warning("%s: took line %d as the header: %s.", origin.name, line, quote(names))
    return _Header(line, names, _extent(names))


def _blank_header(sample: Sequence[GridRow]) -> _Header:
    """Return empty names, for the commonest number of cells."""
    if not sample:
        return _Header(0, [], 0)
    [(width, _)] = Counter(len(cells) for _, cells in sample).most_common(1)
    used = max(_extent(cells) for _, cells in sample)
    return _Header(0, [""] * width, min(width, used))


def _extent(cells: Sequence[str]) -> int:
    """Return the number of cells up to the last that holds anything."""
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _refuse_unclear_start(
    origin: Origin, sample: Sequence[GridRow], flags: Collection[str], maybe_prose: bool
) -> None:
    """Refuse rows with no header if they could as well have one, or not be a table at all."""
    if sample and _may_be_header(sample):
        line, cells = sample[0]
        doubt = f"{quote(cells)} could be the header or the first row."
        if not any(flag.strip().isdecimal() for flag in flags):
            raise origin.error(
                line,
                f"{doubt} For a header, give the texts' column by name with {argument('text')}. "
                "For a row, give it by number.",
            )
        logger.warning("%s: %s It is read as a row.", origin.at(line), doubt)
    columns = zip(*(cells for _, cells in sample), strict=False)
    if maybe_prose and not any(all(map(is_number, column)) for column in columns):
        raise InputError(
            f"{origin.name} has no header, and its separators could be punctuation. For whole "
            f"lines give {argument('text', 0)}; for a column, give {argument('text')} its number."
        )


# Finding the header.


def _find_header(rows: Sequence[GridRow], known: Collection[str]) -> int | None:
    """Return the position of the header among the first rows that are not empty, if it has one."""
    named = named_header(rows, known)
    if named is not None or not rows:
        return named
    widths = sorted(count_filled(cells) for _, cells in rows)
    fewest = min(2, widths[len(widths) // 2])  # a title has fewer
    for position, (_, cells) in enumerate(rows[:MAX_TITLE_ROWS]):
        if count_filled(cells) >= fewest:
            below = [other for _, other in rows[position + 1 :]]
            return position if _stands_out(cells, below) else None
    return None


def named_header(rows: Sequence[GridRow], known: Collection[str]) -> int | None:
    """Return the position of the row that has the most `known` names, if it can be a header."""
    best = None
    best_counts = (0, 0)
    for position, (line, cells) in enumerate(rows[:MAX_TITLE_ROWS]):
        names = _count_names(cells, rows, known)
        if not names or any(len(cell) > 100 for cell in cells):
            continue
        if names == 1 and any(_is_sentence(cell) or is_number(cell) for cell in cells):
            continue
        filled = count_filled(cells)
        above = rows[:position]
        is_set_apart = not above or line > above[-1][0] + 1
        is_below_titles = all(count_filled(other) < filled for _, other in above)
        if (names > 1 or is_set_apart or is_below_titles) and (names, filled) > best_counts:
            best = position
            best_counts = names, filled
    return best


def _count_names(cells: Sequence[str], rows: Sequence[GridRow], known: Collection[str]) -> int:
    """Count a row's known names. One that recurs in its column is a value, such as a label."""
    others = [other for _, other in rows if other != cells]
    return sum(
        name_key(cell) in known and cell not in _column(others, index)
        for index, cell in enumerate(cells)
    )


def _may_be_header(rows: Sequence[GridRow]) -> bool:
    """Whether the first row is short words that never recur, above a column of longer texts."""
    first, *rest = (cells for _, cells in rows)
    heads_longer_texts = False
    for index, cell in enumerate(first):
        if not cell.strip():
            continue
        if is_number(cell) or _is_sentence(cell) or _count_words(cell) > 2:
            return False
        below = _column(rest, index)
        if _without_digits(cell) in map(_without_digits, below):  # such as q1 above q2
            return False
        if sum(_count_words(value) > 2 for value in below) > 0.6 * len(rest):
            heads_longer_texts = True
    return heads_longer_texts


def _stands_out(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a row of unknown words heads a column of numbers or of a few other words."""
    names = [cell.strip() for cell in cells if cell.strip()]
    if len(names) > 1 and names == [str(index) for index in range(len(names))]:
        return True  # what pandas writes for columns without names
    if any(is_number(name) or NO_NUMBER.fullmatch(name) or _is_sentence(name) for name in names):
        return False
    for index, cell in enumerate(cells):
        values = [value.strip().casefold() for value in _column(below, index)]
        if not values or not re.search(r"[^\W\d]", cell) or cell.strip().casefold() in values:
            continue
        if all(map(is_number, values)) or len(set(values)) <= len(values) / 2:
            return True
    return False


def _without_digits(cell: str) -> str:
    return re.sub(r"\d+", "", cell)


def _count_words(cell: str) -> float:
    """Count words by spaces, and a further one for every four Chinese characters."""
    return len(cell.split()) + len(re.findall(r"[\u3400-\u9fff]", cell)) / 4


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) > 4 or bool(SENTENCE_SIGNS.search(cell))


def _column(rows: Sequence[Sequence[str]], index: int) -> list[str]:
    return [cells[index] for cells in rows if index < len(cells) and cells[index].strip()]
