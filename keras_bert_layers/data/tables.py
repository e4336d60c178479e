"""One view of every kind of table: column names, and rows of equal width."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, starmap
from typing import Any

from keras_bert_layers.data import labelled_texts
from keras_bert_layers.data.delimited import (
    find_delimiter,
    is_spaced,
    likeliest_delimiter,
    read_delimited,
)
from keras_bert_layers.data.header import Cells, filled, find_header, may_be_header
from keras_bert_layers.data.json_records import Record
from keras_bert_layers.data.names import KNOWN, is_number, name_key
from keras_bert_layers.data.records import flatten_squad, has_records, read_records
from keras_bert_layers.data.sheets import as_text, is_workbook, read_workbook
from keras_bert_layers.data.source import Origin, Source
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.io.places import PathLike, place_of

logger = logging.getLogger(__name__)

Cell = str | tuple[str, ...] | None  # None: the record lacks the field, or it is an object

MISSING: dict[str, Any] = {}
WHOLE_LINE = "0"  # as a column's number
MAX_COLUMNS = 20_000
SAMPLE_ROWS, SAMPLE_CHARACTERS = 1000, 4_000_000


class Table:
    """A table that is being read. Without a header, its `names` are all empty."""

    def __init__(self, source: Origin, names: Sequence[str], rows: Iterator[Record]) -> None:
        first = _take_sample(source, rows)
        self.source, self.names, self.rows = source, names, chain(first, rows)
        self.sample = [[as_cell(value) for value in row] for _, row in first]

    def describe(self, *columns: int) -> str:
        names = (quote(self.names[c]) if self.names[c] else f"column {c + 1}" for c in columns)
        return first_few(list(names), 20)

    def listing(self) -> str:
        """The columns with their numbers, by name or else by their first value."""
        first = self.sample[0] if self.sample else self.names
        columns = [
            f"{index} {quote(name)}" if name else f"{index} ({quote(value)}, ...)"
            for index, (name, value) in enumerate(zip(self.names, first, strict=True), 1)
        ]
        return first_few(columns, 40)


def as_cell(value: Any) -> Cell:
    if isinstance(value, list):
        nested = any(isinstance(item, list | dict) for item in value)
        return None if nested else tuple(map(as_text, value))
    return None if isinstance(value, dict) else as_text(value)


def open_table(
    path: PathLike | Source,
    encoding: str | None,
    flags: Collection[str],
    *,
    or_lines: bool = False,
    more_names: Iterable[str] = (),
) -> Table:
    """Start reading a table. With `or_lines`, what is not plainly one has a text on each line.

    `flags` are the user's choices of columns. They and `more_names` help to find the header.
    """
    if not isinstance(path, Source) and place_of(path).is_dir():
        return Table(*labelled_texts.from_folders(path, encoding))
    source = path if isinstance(path, Source) else Source(path, encoding)
    given = {name_key(name) for flag in (*flags, *more_names) for name in (flag, *flag.split(","))}
    known = KNOWN | {name for name in given if name and not name.isdecimal()}
    if is_workbook(source):
        return _from_grid(source, read_workbook(source, known), known, flags, ragged=True)
    if WHOLE_LINE not in flags and has_records(source):
        return _from_records(source, flatten_squad(source, read_records(source)), known, flags)
    if WHOLE_LINE not in flags and labelled_texts.is_fasttext(source):
        return Table(*labelled_texts.from_fasttext(source))
    delimiter = find_delimiter(source, known)
    if WHOLE_LINE in flags or (delimiter is None and or_lines and not flags):
        logger.info("%s: one text on each line.", source.name)
        lines = ([line.removesuffix("\n")] for line in source.lines())
        return Table(source, ["text"], enumerate(lines, 1))
    rows = read_delimited(source, delimiter := delimiter or likeliest_delimiter(source))
    prose = is_spaced(source.preview, delimiter) and or_lines and not flags
    return _from_grid(source, rows, known, flags, maybe_prose=prose)


def _take_sample(source: Origin, rows: Iterator[Record]) -> list[Record]:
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
    source: Source,
    rows: Iterator[Cells],
    known: Collection[str],
    flags: Collection[str],
    ragged: bool = False,
    maybe_prose: bool = False,
) -> Table:
    """A table from rows of cells. `ragged` rows may leave out their last cells when empty."""
    first = _take_sample(source, rows)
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
        names += [""] * (
            max((len(cells) for n, cells in sample if n > start), default=0) - len(names)
        )
        needed = 0

    def fit() -> Iterator[Cells]:
        width, empty, skipped = len(names), list[int](), list[int]()
        for line, cells in (row for row in chain(first, rows) if row[0] > start):
            if not filled(cells) and (width, cells) != (1, [""]):  # which is written ""
                empty += [line] if len(cells) > 1 or width == 1 else []
            elif len(cells) < needed or filled(cells[width:]):
                raise source.error(
                    line,
                    f"expected {width} cells, found {len(cells)}: {quote(cells)}. Look for a "
                    "missing cell, or a separator or line break in text that is not in quotes.",
                )
            elif start and width > 1 and [c.strip("\ufeff ") for c in cells[:width]] == names:
                logger.warning("%s: skipped a repeat of the header.", source.at(line))
            else:
                skipped += empty
                empty.clear()
                yield line, (cells + [""] * width)[:width]
        if skipped:
            logger.warning("%s: skipped as empty.", source.at(first_few(skipped)))

    return Table(source, names, fit())


def _settle_no_header(
    source: Source, sample: Sequence[Cells], flags: Collection[str], maybe_prose: bool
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


def _from_records(
    source: Source, records: Iterator[Record], known: Collection[str], flags: Collection[str]
) -> Table:
    def cells(line: int, row: Any) -> Cells:
        if not isinstance(found := as_cell(row), tuple):
            raise source.error(line, f"expected a list of plain values, found {quote(row)}.")
        return line, list(found)

    def fields(line: int, record: Any) -> dict[str, Any]:
        if not isinstance(record, dict | str):
            raise source.error(line, f"expected an object or a text, found {quote(record)}.")
        named = {"text": record} if isinstance(record, str) else record
        found = {name.strip().casefold(): (name.strip(), x) for name, x in named.items()}
        if len(found) < len(named):
            raise source.error(line, f"two of {quote([*named])} differ only in case or spaces.")
        return found

    sample = _take_sample(source, records)
    if sample and all(isinstance(record, list) for _, record in sample):
        return _from_grid(source, starmap(cells, chain(sample, records)), known, flags)
    names: dict[str, str] = {}  # records may differ in the case of their keys
    for line, record in sample:
        names |= {key: x[0] for key, x in fields(line, record).items() if key not in names}
        if len(names) > MAX_COLUMNS:
            raise source.error(line, f"the records have over {MAX_COLUMNS:,} different keys.")
    every = ((line, fields(line, record)) for line, record in chain(sample, records))
    rows = ((n, [found[k][1] if k in found else MISSING for k in names]) for n, found in every)
    return Table(source, list(names.values()), rows)
