"""CSV and TSV: which character separates the cells, and whether quotes are syntax or text."""

import codecs
import csv
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice, tee
from typing import NamedTuple

from keras_bert_layers.data.formats.grids import GridRow, count_filled, named_header
from keras_bert_layers.data.names import is_number, name_key
from keras_bert_layers.data.source import HEAD, MAX_RECORD, InputFile
from keras_bert_layers.errors import InputError

logger = logging.getLogger(__name__)

DELIMITERS = "\t;|,"  # of two that fit equally, the one that is rarer in prose wins
SUFFIXES = (".csv", ".tsv")
SAMPLE = 200  # rows
MOST_SEEN = 10_000  # short cells, by which swallowed rows are told from a text of several lines
NEEDS_QUOTES = re.compile('["\n\t]')
FORMULA_SIGNS = tuple("=+-@＝＋－＠")


class _Layout(NamedTuple):
    """How a file's first lines look when split at `delimiter`."""

    known_names: int  # in its header, if that has several cells
    regularity: float  # the share of rows with the commonest number of cells, if that is several
    plainly_a_table: bool  # even if the file's name does not say so
    delimiter: str


# Finding the delimiter.


def find_delimiter(file: InputFile, known: Collection[str]) -> str | None:
    """Return the delimiter, or None if neither the file's name nor its content shows a table."""
    hint = re.match(r"sep=([;|,])\n", file.preview)  # written for Excel
    if hint:
        return hint[1]
    layouts = {delimiter: _layout(file, delimiter, known) for delimiter in DELIMITERS}
    best = max(layouts.values(), key=lambda layout: (layout.known_names, layout.regularity))
    has_suffix = file.suffix in SUFFIXES
    if best.known_names and (has_suffix or best.plainly_a_table):
        return best.delimiter
    has_one_column = has_suffix and name_key(file.first_line) in known
    if has_one_column or layouts["\t"].regularity > 0.5:
        return "\t"
    if file.suffix == ".csv":
        return likeliest_delimiter(file)
    return None


def is_named_table(file: InputFile, known: Collection[str]) -> bool:
    """Whether its name or its header says that a file is a table."""
    layouts = (_layout(file, delimiter, known) for delimiter in DELIMITERS)
    has_header = any(layout.known_names and layout.plainly_a_table for layout in layouts)
    return has_header or file.suffix in SUFFIXES


def likeliest_delimiter(file: InputFile) -> str:
    """Return the best delimiter for a file that must be a table, whatever its name and header."""
    return max(DELIMITERS, key=lambda delimiter: _layout(file, delimiter, ()).regularity)


def is_spaced(line: str, delimiter: str) -> bool:
    """Whether a space follows each delimiter, as in prose or in a table typed by hand."""
    return delimiter != "\t" and 0 < line.count(delimiter) == line.count(f"{delimiter} ")


def _layout(file: InputFile, delimiter: str, known: Collection[str]) -> _Layout:
    quoted = _has_csv_quotes(file.preview_lines, delimiter, whole=len(file.head) < HEAD)
    numbered = enumerate(_rows(file.preview_lines, delimiter, quoted=quoted), 1)
    filled = ((number, cells) for number, (cells, _) in numbered if count_filled(cells))
    rows = list(islice(filled, SAMPLE))
    header = named_header(rows, known)
    names = []
    if header is not None and len(rows[header][1]) > 1:
        names = rows[header][1]
    known_names = sum(name_key(name) in known for name in names)

    widths = Counter(len(cells) for _, cells in rows[header:])
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    regularity = count / widths.total() if width > 1 else 0
    # Prose may have such names too, below its first line and with a space after each comma.
    is_below_title = bool(header)
    has_spaces = is_spaced(delimiter.join(names), delimiter)
    by_shape = regularity > 0.9 and count > 1 and not (is_below_title and has_spaces)
    by_names = known_names > 1 and not (is_below_title or has_spaces)
    return _Layout(known_names, regularity, by_shape or by_names, delimiter)


# Reading the rows.


def read_delimited(file: InputFile, delimiter: str) -> Iterator[GridRow]:
    """Yield each row with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    first_line = file.preview.partition("\n")[0]
    judged_lines = file.lines() if file.rereadable else file.preview_lines
    quoted = _has_csv_quotes(judged_lines, delimiter, whole=file.rereadable)
    if not quoted:
        logger.info("%s: quotation marks are read as part of the text.", file.name)
    has_escapes = delimiter == "," and _escapes_formulas(file)
    spaced = is_spaced(first_line, delimiter)
    seen_cells: set[str] = set()
    start = 1
    try:
        for cells, lines in _rows(file.lines(), delimiter, quoted, strict=True, spaced=spaced):
            if _swallows_rows(lines, delimiter, len(cells)):
                are_rows = _hold_labels(lines, delimiter, cells, seen_cells)
                _report_swallowed(f"{file.at(start)} to {start + len(lines) - 1}", are_rows)
            if len(seen_cells) < MOST_SEEN:
                seen_cells.update(cell.strip() for cell in cells if len(cell) < 50)
            if has_escapes:
                cells = [unescaped(cell) for cell in cells]
            if start > 1 or first_line != f"sep={delimiter}":
                yield start, cells
            start += len(lines)
    except csv.Error as error:
        if "field limit" in str(error):
            raise file.too_long(start) from error
        raise file.error(
            start,
            "a cell opens with a quotation mark and does not end with one. Put the whole cell "
            'in quotes and double those inside it ("").',
        ) from error


def _rows(
    lines: Iterable[str],
    delimiter: str,
    quoted: bool = True,
    strict: bool = False,
    spaced: bool = False,
) -> Iterator[tuple[list[str], list[str]]]:
    """Yield each row's cells, and the lines that it was read from."""
    lines, copy = tee(lines)
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        strict=strict,
        skipinitialspace=spaced,
    )
    done = 0
    for cells in reader:
        yield cells, list(islice(copy, reader.line_num - done))
        done = reader.line_num


def _has_csv_quotes(lines: Iterable[str], delimiter: str, whole: bool) -> bool:
    """Whether quotes follow CSV's rules. In tab-separated files, such as GLUE's, they may not.

    The lines are the `whole` file, or else may end inside a cell.
    """
    if delimiter != "\t":
        return True
    has_bare = False
    has_wrapped = False
    width = 0
    try:
        for cells, stored in _rows(lines, delimiter, strict=True):
            width = max(width, len(cells))
            if _swallows_rows(stored, delimiter, width):
                return False
            for cell in filter(NEEDS_QUOTES.search, cells):
                wrapped = '"' + cell.replace('"', '""') + '"'
                if wrapped in "".join(stored):
                    has_wrapped = True
                else:
                    has_bare = True
    except csv.Error as error:
        return has_wrapped and not whole and "end of data" in str(error)
    return has_wrapped or not has_bare


def _swallows_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether each of one row's lines could be a row, as between two stray quotes."""
    if len(lines) < 2 or width < 2:
        return False
    most = width if delimiter == "\t" else MAX_RECORD  # a text may have commas of its own
    return all(width <= line.count(delimiter) + 1 <= most for line in lines if line.strip())


def _hold_labels(lines: list[str], delimiter: str, cells: list[str], seen: set[str]) -> bool:
    """Whether each line starts, or each ends, with a cell like those of the other rows."""

    def is_alike(cell: str, own: str) -> bool:
        return cell == own or cell in seen or (is_number(cell) and is_number(own))

    for side in (0, -1):
        found = [line.split(delimiter)[side].strip() for line in lines if line.strip()]
        if all(is_alike(cell, cells[side].strip()) for cell in found):
            return True
    return False


def _report_swallowed(place: str, are_rows: bool) -> None:
    doubt = (
        f"{place}: a quoted cell holds lines that look like rows. If they are rows, put their "
        'texts in quotes, and double the quotes inside ("").'
    )
    if are_rows:
        raise InputError(f"{doubt} If they are one text, save the file as JSON Lines.")
    logger.warning(doubt)


# Text that a spreadsheet would run as a formula, and the apostrophe that keeps it text.


def escaped(text: str) -> str:
    """Return a text as a cell of a CSV. One that already looks escaped gets a second apostrophe."""
    if _needs_apostrophe(text):
        return f"'{text}"
    return text


def unescaped(cell: str) -> str:
    """Return the text that `escaped` made a cell from."""
    if cell.startswith("'") and _needs_apostrophe(cell):
        return cell[1:]
    return cell


def _needs_apostrophe(text: str) -> bool:
    bare = text.lstrip("'")
    is_risky = bare.lstrip().startswith(FORMULA_SIGNS) or bare.startswith(("\t", "\r", "\n"))
    return is_risky and not is_number(bare)


def _escapes_formulas(file: InputFile) -> bool:
    """Whether a CSV starts as ours do: with a byte-order mark, and no formula left bare."""
    if not file.head.startswith(codecs.BOM_UTF8):
        return False
    cells = (cell for row in csv.reader(file.preview_lines) for cell in row)
    return all(escaped(unescaped(cell)) == cell for cell in cells)
