"""From rows of cells, as in CSV or a workbook, to a table: its header, and rows of one width."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain

from keras_bert_layers.data.header import Cells, filled, find_header, may_be_header
from keras_bert_layers.data.names import is_number, name_key
from keras_bert_layers.data.source import Origin
from keras_bert_layers.data.table import Table, take_sample
from keras_bert_layers.errors import InputError, argument, first_few, quote

logger = logging.getLogger(__name__)


def from_grid(
    source: Origin,
    rows: Iterator[Cells],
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

    def fit() -> Iterator[Cells]:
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
    source: Origin, sample: Sequence[Cells], flags: Collection[str], maybe_prose: bool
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
