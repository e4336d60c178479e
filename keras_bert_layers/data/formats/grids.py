"""From rows of cells, as in CSV or a workbook, to a table: its header, and rows of one width."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain

from keras_bert_layers.data.names import is_number, name_key
from keras_bert_layers.data.source import Origin
from keras_bert_layers.data.table import Table, take_sample
from keras_bert_layers.errors import InputError, argument, first_few, quote

logger = logging.getLogger(__name__)

GridRow = tuple[int, list[str]]  # a line number and its cells


def from_grid(
    source: Origin,
    rows: Iterator[GridRow],
    known: Collection[str],
    flags: Collection[str],
    *,
    ragged: bool = False,
    gaps: bool = False,
    maybe_prose: bool = False,
    every_row: bool = False,
) -> Table:
    """`known` are the names by which a header is found, and `flags` the columns that a user named.

    Args:
        ragged: whether a row may leave out its last cells when they are empty.
        gaps: whether empty rows have a meaning, and so are not worth a warning.
        maybe_prose: whether the separators could be punctuation in plain text.
        every_row: whether a row of empty cells is a row, as it is where each gets an answer.
    """
    first = take_sample(source, rows)
    sample = [row for row in first if filled(row[1])]
    position, start = find_header(sample, known), 0
    if position is None:
        widths = Counter(len(cells) for _, cells in sample)
        names = [""] * (widths.most_common(1)[0][0] if widths else 0)
        needed = min(len(names), max((_extent(cells) for _, cells in sample), default=0))
        _settle_no_header(source, sample, flags, maybe_prose)
    else:
        if above := [f"line {n} {quote(' '.join(row).strip())}" for n, row in sample[:position]]:
            logger.warning("%s: skipped above the header: %s.", source.name, first_few(above))
        start, names = sample[position][0], [name.strip() for name in sample[position][1]]
        needed = _extent(names)
        if not any(name_key(name) in known for name in names):
            logger.warning("%s: took line %d as the header: %s.", source.name, start, quote(names))
    if ragged:
        widest = max((len(cells) for n, cells in sample if n > start), default=0)
        names += [""] * (widest - len(names))
        needed = 0

    def fit() -> Iterator[GridRow]:
        width = len(names)
        empty: list[int] = []  # since the last row; at the end of a file they are no rows
        skipped: list[int] = []
        for line, cells in (row for row in chain(first, rows) if row[0] > start):
            # A blank line has no cells. A workbook gives none either, for an empty row.
            spelled_out = len(cells) > 1 or cells == [""]
            is_row = spelled_out and (every_row or (width, cells) == (1, [""]))
            if not (filled(cells) or is_row):
                if spelled_out or width == 1 or (ragged and every_row):
                    empty.append(line)
            elif filled(cells) and (len(cells) < needed or filled(cells[width:])):
                raise source.error(
                    line,
                    f"expected {width} cells, found {len(cells)}: {quote(cells)}. Look for a "
                    "missing cell, or a separator or line break in text that is not in quotes.",
                )
            elif start and width > 1 and [c.strip("\ufeff ") for c in cells[:width]] == names:
                logger.warning("%s: skipped a repeat of the header.", source.at(line))
            else:
                if every_row:
                    yield from ((number, [""] * width) for number in empty)
                else:
                    skipped += empty
                empty.clear()
                yield line, (cells + [""] * width)[:width]
        if skipped and not gaps:
            logger.warning("%s: skipped as empty.", source.at(first_few(skipped)))

    return Table(source, names, fit())


def _settle_no_header(
    source: Origin, sample: Sequence[GridRow], flags: Collection[str], maybe_prose: bool
) -> None:
    """Refuse rows with no header if they could as well have one, or be no table at all."""
    if sample and may_be_header(sample):
        line, cells = sample[0]
        doubt = f"{quote(cells)} could be the header or the first row."
        if not any(flag.strip().isdecimal() for flag in flags):
            raise source.error(
                line,
                f"{doubt} For a header, give the texts' column by name with {argument('text')}. "
                "For a row, give it by number.",
            )
        logger.warning("%s: %s It is read as a row.", source.at(line), doubt)
    columns = zip(*(cells for _, cells in sample), strict=False)
    if maybe_prose and not any(all(map(is_number, column)) for column in columns):
        raise InputError(
            f"{source.name} has no header, and its separators could be punctuation. For whole "
            f"lines give {argument('text', 0)}; for a column, give {argument('text')} its number."
        )


def _extent(cells: Sequence[str]) -> int:
    """The number of cells up to the last that holds anything."""
    return max((index for index, cell in enumerate(cells, 1) if cell.strip()), default=0)


MAX_TITLE_ROWS = 20
NO_NUMBER = re.compile(r"n/?a|nan|-?inf|null|none|#.*[!?]|#n/a", re.IGNORECASE)
SENTENCE_SIGNS = re.compile(r"[!。！？，]|\s\S+[.?]\s*$|[\u3400-\u9fff]{8}")


def filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def find_header(rows: Sequence[GridRow], known: Collection[str]) -> int | None:
    """The position of the header among the first rows that are not empty, if there is one."""
    named = named_header(rows, known)
    if named is not None or not rows:
        return named
    widths = sorted(filled(cells) for _, cells in rows)
    for position, (_, cells) in enumerate(rows[:MAX_TITLE_ROWS]):
        if filled(cells) >= min(2, widths[len(widths) // 2]):
            return position if _stands_out(cells, rows[position + 1 :]) else None
    return None


def named_header(rows: Sequence[GridRow], known: Collection[str]) -> int | None:
    """The position of the row that has the most `known` names, if it can be a header."""
    best, most = None, (0, 0)
    for position, (line, cells) in enumerate(rows[:MAX_TITLE_ROWS]):
        # A word that recurs in its column is a value, such as the label "question".
        below = [other for _, other in rows if other != cells]
        count = sum(
            name_key(cell) in known and cell not in _column(below, index)
            for index, cell in enumerate(cells)
        )
        if not count or any(len(cell) > 100 for cell in cells):
            continue
        if count == 1 and any(_is_sentence(cell) or is_number(cell) for cell in cells):
            continue
        above = rows[:position]
        set_apart = not above or line > above[-1][0] + 1
        titled = all(filled(other) < filled(cells) for _, other in above)
        if (count > 1 or set_apart or titled) and (count, filled(cells)) > most:
            best, most = position, (count, filled(cells))
    return best


def may_be_header(rows: Sequence[GridRow]) -> bool:
    """Whether the first row is short words that never recur, above a column of longer texts."""
    first, *rest = (cells for _, cells in rows)
    columns = [(cell, _column(rest, index)) for index, cell in enumerate(first) if cell.strip()]
    if any(is_number(c) or _is_sentence(c) or _words(c) > 2 or c in below for c, below in columns):
        return False
    if any(re.sub(r"\d+", "", c) == re.sub(r"\d+", "", x) for c, below in columns for x in below):
        return False  # such as q1 above q2
    return any(sum(_words(x) > 2 for x in below) > 0.6 * len(rest) for _, below in columns)


def _words(cell: str) -> float:
    return len(cell.split()) + len(re.findall(r"[\u3400-\u9fff]", cell)) / 4


def _stands_out(cells: Sequence[str], rows: Sequence[GridRow]) -> bool:
    """Whether a row of unknown words heads a column of numbers or of a few other words."""
    names = [cell.strip() for cell in cells if cell.strip()]
    if len(names) > 1 and names == [str(index) for index in range(len(names))]:
        return True  # what pandas writes for columns without names
    if any(is_number(name) or NO_NUMBER.fullmatch(name) or _is_sentence(name) for name in names):
        return False
    for index, cell in enumerate(cells):
        values = [value.strip().casefold() for value in _column([row for _, row in rows], index)]
        if not values or not re.search(r"[^\W\d]", cell) or cell.strip().casefold() in values:
            continue
        if all(map(is_number, values)) or len(set(values)) <= len(values) / 2:
            return True
    return False


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) > 4 or bool(SENTENCE_SIGNS.search(cell))


def _column(rows: Sequence[Sequence[str]], index: int) -> list[str]:
    return [cells[index] for cells in rows if index < len(cells) and cells[index].strip()]
