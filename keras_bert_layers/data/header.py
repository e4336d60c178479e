"""Finding the row of column names, which may be missing or lie below a title."""

import re
from collections.abc import Collection, Sequence

from keras_bert_layers.data.names import is_number, name_key

Cells = tuple[int, list[str]]  # a line number and its cells

MAX_TITLE_ROWS = 20
NO_NUMBER = re.compile(r"n/?a|nan|-?inf|null|none|#.*[!?]|#n/a", re.IGNORECASE)
SENTENCE_SIGNS = re.compile(r"[!。！？，]|\s\S+[.?]\s*$|[\u3400-\u9fff]{8}")


def filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def find_header(rows: Sequence[Cells], known: Collection[str]) -> int | None:
    """The position of the header among the first rows that are not empty, if there is one."""
    named = named_header(rows, known)
    if named is not None or not rows:
        return named
    widths = sorted(filled(cells) for _, cells in rows)
    for position, (_, cells) in enumerate(rows[:MAX_TITLE_ROWS]):
        if filled(cells) >= min(2, widths[len(widths) // 2]):
            return position if _stands_out(cells, rows[position + 1 :]) else None
    return None


def named_header(rows: Sequence[Cells], known: Collection[str]) -> int | None:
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


def may_be_header(rows: Sequence[Cells]) -> bool:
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


def _stands_out(cells: Sequence[str], rows: Sequence[Cells]) -> bool:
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
