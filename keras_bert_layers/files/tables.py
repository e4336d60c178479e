"""One view of every kind of table: column names, and rows of equal width."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from keras_bert_layers.files.delimited import find_delimiter, likeliest_delimiter, read_delimited
from keras_bert_layers.files.header import Row, filled, find_header
from keras_bert_layers.files.names import KNOWN, first_few, name_key, quote
from keras_bert_layers.files.records import Record, flatten_squad, has_records, read_records
from keras_bert_layers.files.sheets import as_text, is_workbook, read_workbook
from keras_bert_layers.files.source import Source

logger = logging.getLogger(__name__)

Cell = str | tuple[str, ...] | None  # None: the record lacks the field, or it is an object

MAX_COLUMNS = 20_000
SAMPLE_ROWS, SAMPLE_CHARACTERS = 1000, 4_000_000


@dataclass(frozen=True)
class Table:
    """A table that is being read. `rows` starts with those of `sample`."""

    source: Source
    names: Sequence[str]  # all empty when there is no header
    sample: Sequence[Sequence[Cell]]
    rows: Iterator[tuple[int, Sequence[Cell]]]

    def describe(self, column: int) -> str:
        name = self.names[column]
        return quote(name) if name else f"column {column + 1}"

    def listing(self) -> str:
        """The columns with their numbers, by name or else by their first value."""
        first = self.sample[0] if self.sample else self.names
        columns = [
            f"{index} {quote(name)}" if name else f"{index} ({quote(value)}, ...)"
            for index, (name, value) in enumerate(zip(self.names, first, strict=True), 1)
        ]
        return first_few(columns, 40)


def open_table(source: Source, flags: Iterable[str], *, or_lines: bool = False) -> Table | None:
    """Start reading a table. With `or_lines`, return None for plain lines of text.

    `flags` are the user's choices of columns, whose names help to find the header.
    """
    given = {name_key(name) for flag in flags for name in (flag, *flag.split(","))}
    known = KNOWN | {name for name in given if name and not name.isdecimal()}
    if is_workbook(source):
        return _from_grid(source, read_workbook(source, known), known, ragged=True)
    if has_records(source):
        return _from_records(source, flatten_squad(source, read_records(source)), known)
    delimiter = find_delimiter(source, known)
    if delimiter is None and or_lines:
        return None
    rows = read_delimited(source, delimiter or likeliest_delimiter(source))
    return _from_grid(source, rows, known, ragged=False)


def _take_sample(source: Source, rows: Iterator[Record]) -> list[Record]:
    sample, size = [], 0
    for line, row in islice(rows, SAMPLE_ROWS):
        if isinstance(row, list | dict) and len(row) > MAX_COLUMNS:
            raise source.error(line, f"this row is over the limit of {MAX_COLUMNS:,} columns.")
        sample.append((line, row))
        size += len(str(row))
        if size > SAMPLE_CHARACTERS and len(sample) > 2:
            break
    return sample


def _from_grid(
    source: Source, rows: Iterator[Row], known: Collection[str], *, ragged: bool
) -> Table:
    """A table from rows of cells. `ragged` rows may leave out their last cells when empty."""
    rows = (row for row in rows if any(map(str.strip, row[1])))
    sample = _take_sample(source, rows)
    position = find_header(sample, known)
    if position is None:
        widths = Counter(len(cells) for _, cells in sample)
        names = [""] * (widths.most_common(1)[0][0] if widths else 0)
        needed = min(len(names), max((_extent(cells) for _, cells in sample), default=0))
    else:
        if position:
            above = [
                f"line {line} {quote(' '.join(row).strip())}" for line, row in sample[:position]
            ]
            logger.warning("%s: skipped above the header: %s.", source.name, first_few(above))
        line, header = sample[position]
        names, sample = [name.strip() for name in header], sample[position + 1 :]
        needed = _extent(names)
        if not any(name_key(name) in known for name in names):
            logger.warning("%s: took line %d as the header: %s.", source.name, line, quote(names))
    if ragged:
        names += [""] * (max((len(cells) for _, cells in sample), default=0) - len(names))
        needed = 0

    def fit(rows: Iterable[Row]) -> Iterator[Row]:
        width = len(names)
        for line, cells in rows:
            if len(cells) < needed or (len(cells) > width and filled(cells[width:])):
                raise source.error(
                    line,
                    f"expected {width} cells, found {len(cells)}: {quote(cells)}. Look for a "
                    "missing cell, or a separator or line break in text that is not in quotes.",
                )
            cells = cells if len(cells) == width else (cells + [""] * width)[:width]
            if position is not None and [cell.strip("\ufeff ") for cell in cells] == names:
                logger.warning("%s, line %d: skipped a repeat of the header.", source.name, line)
            else:
                yield line, cells

    fitted = list(fit(sample))
    return Table(source, names, [cells for _, cells in fitted], chain(fitted, fit(rows)))


def _extent(cells: Sequence[str]) -> int:
    """The number of cells up to the last that holds anything."""
    return max((index for index, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _from_records(source: Source, records: Iterator[Record], known: Collection[str]) -> Table:
    sample = _take_sample(source, records)
    if sample and all(isinstance(record, list) for _, record in sample):
        grid = ((line, _grid_row(source, line, row)) for line, row in chain(sample, records))
        return _from_grid(source, grid, known, ragged=False)

    def fields(line: int, record: Any) -> dict[str, Any]:
        if isinstance(record, str):
            return {"text": record}
        if not isinstance(record, dict):
            raise source.error(line, f"expected an object or a text, found {quote(record)}.")
        return record

    spellings: dict[str, list[str]] = {}  # records may differ in the case of their keys
    for line, record in sample:
        for name in fields(line, record):
            spelt = spellings.setdefault(name.strip().casefold(), [])
            if name not in spelt:
                spelt.append(name)
                if sum(other in fields(line, record) for other in spelt) > 1:
                    raise source.error(line, f"the keys {spelt} differ only in case or spaces.")
        if len(spellings) > MAX_COLUMNS:
            raise source.error(line, f"the records have over {MAX_COLUMNS:,} different keys.")

    def spread(records: Iterable[Record]) -> Iterator[tuple[int, list[Cell]]]:
        for line, record in records:
            found = {name.strip().casefold(): x for name, x in fields(line, record).items()}
            yield line, [_cell(found[key]) if key in found else None for key in spellings]

    names = [spelt[0].strip() for spelt in spellings.values()]
    rows = list(spread(sample))
    return Table(source, names, [cells for _, cells in rows], chain(rows, spread(records)))


def _grid_row(source: Source, line: int, row: Any) -> list[str]:
    cells = _cell(row)
    if not isinstance(cells, tuple):
        raise source.error(line, f"expected a list of plain values, found {quote(row)}.")
    return list(cells)


def _cell(value: Any) -> Cell:
    if isinstance(value, list):
        nested = any(isinstance(item, list | dict) for item in value)
        return None if nested else tuple(map(as_text, value))
    return None if isinstance(value, dict) else as_text(value)
