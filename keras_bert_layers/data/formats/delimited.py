"""CSV and TSV: which character parts the cells, and whether quotes are syntax or text."""

import codecs
import csv
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice, tee
from typing import Any, NamedTuple

from keras_bert_layers.data.formats.grids import GridRow, filled, named_header
from keras_bert_layers.data.names import is_number, name_key
from keras_bert_layers.data.source import HEAD, MAX_RECORD, InputFile
from keras_bert_layers.errors import InputError

logger = logging.getLogger(__name__)

DELIMITERS = "\t;|,"  # of two that fit equally, the one that is rarer in prose wins
SAMPLE = 200  # rows
MOST_SEEN = 10_000  # short cells, by which swallowed rows are told from a text of several lines


class Layout(NamedTuple):
    """How a file's first lines look when split at `delimiter`."""

    known_names: int  # in its header, if that has several cells
    regularity: float  # the share of rows with the commonest number of cells, if that is several
    plainly_a_table: bool  # even if the file's name does not say so
    delimiter: str


def find_delimiter(source: InputFile, known: Collection[str]) -> str | None:
    """The character that parts the cells, or None if neither name nor content shows a table."""
    if hint := re.match(r"sep=([;|,])\n", source.preview):  # written for Excel
        return hint[1]
    layouts = [_layout(source, delimiter, known) for delimiter in DELIMITERS]
    declared, best = source.suffix in (".csv", ".tsv"), max(layouts, key=lambda x: x[:2])
    if best.known_names and (declared or best.plainly_a_table):
        return best.delimiter
    one_column = declared and name_key(source.preview.lstrip().partition("\n")[0]) in known
    if one_column or layouts[0].regularity > 0.5:
        return "\t"
    return likeliest_delimiter(source) if source.suffix == ".csv" else None


def is_named_table(source: InputFile, known: Collection[str]) -> bool:
    """Whether its name or its header says that a file is a table."""
    layouts = (_layout(source, delimiter, known) for delimiter in DELIMITERS)
    headed = any(layout.known_names and layout.plainly_a_table for layout in layouts)
    return headed or source.suffix in (".csv", ".tsv")


def likeliest_delimiter(source: InputFile) -> str:
    """The best delimiter for a file that must be a table, whatever its name and header."""
    return max(DELIMITERS, key=lambda delimiter: _layout(source, delimiter, ()).regularity)


def is_spaced(line: str, delimiter: str) -> bool:
    """Whether a space follows each delimiter, as in prose or in a table typed by hand."""
    return delimiter != "\t" and 0 < line.count(delimiter) == line.count(f"{delimiter} ")


def read_delimited(source: InputFile, delimiter: str) -> Iterator[GridRow]:
    """Yield each row with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    first, start = source.preview.partition("\n")[0], 1
    seen = source.lines() if source.rereadable else source.preview_lines
    if (quoting := _quoting(seen, delimiter, source.rereadable)) == csv.QUOTE_NONE:
        logger.info("%s: quotation marks are read as part of the text.", source.name)
    options = {"strict": True, "skipinitialspace": is_spaced(first, delimiter), "quoting": quoting}
    seen_cells: set[str] = set()
    has_escapes = delimiter == "," and _escapes_formulas(source)
    try:
        for cells, lines in _rows(source.lines(), delimiter, **options):
            if _swallows_rows(lines, delimiter, len(cells)):
                doubt = (
                    f"{source.at(start)} to {start + len(lines) - 1}: a quoted cell holds lines "
                    "that look like rows. If they are rows, put their texts in quotes, and double "
                    'the quotes inside ("").'
                )
                if _hold_labels(lines, delimiter, cells, seen_cells):
                    raise InputError(f"{doubt} If they are one text, save the file as JSON Lines.")
                logger.warning(doubt)
            if len(seen_cells) < MOST_SEEN:
                seen_cells.update(cell.strip() for cell in cells if len(cell) < 50)
            if has_escapes:
                cells = [unescaped(cell) for cell in cells]
            if start > 1 or first != f"sep={delimiter}":
                yield start, cells
            start += len(lines)
    except csv.Error as error:
        if "field limit" in str(error):
            raise source.too_long(start) from error
        raise source.error(
            start,
            "a cell opens with a quotation mark and does not end with one. Put the whole cell "
            'in quotes and double those inside it ("").',
        ) from error


def _escapes_formulas(source: InputFile) -> bool:
    """Whether a CSV starts as ours do: with a byte-order mark, and no formula left bare."""
    if not source.head.startswith(codecs.BOM_UTF8):
        return False
    cells = (cell for row in csv.reader(source.preview_lines) for cell in row)
    return all(escaped(unescaped(cell)) == cell for cell in cells)


def _rows(lines: Iterable[str], delimiter: str, **options: Any) -> Iterator[tuple[list[str], ...]]:
    """Each row's cells, and the lines that it was read from."""
    lines, stored = tee(lines)
    reader, done = csv.reader(lines, delimiter=delimiter, **options), 0
    for cells in reader:
        yield cells, list(islice(stored, reader.line_num - done))
        done = reader.line_num


def _layout(source: InputFile, delimiter: str, known: Collection[str]) -> Layout:
    quoting = _quoting(source.preview_lines, delimiter, whole=len(source.head) < HEAD)
    numbered = enumerate(_rows(source.preview_lines, delimiter, quoting=quoting), 1)
    rows = list(islice(((n, cells) for n, (cells, _) in numbered if filled(cells)), SAMPLE))
    header = named_header(rows, known)
    names = [] if header is None or len(rows[header][1]) < 2 else rows[header][1]
    widths = Counter(len(cells) for _, cells in rows[header:])
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    regularity = count / widths.total() if width > 1 else 0
    found = sum(name_key(name) in known for name in names)
    regular, spaced = regularity > 0.9 and count > 1, is_spaced(delimiter.join(names), delimiter)
    plain = (regular and not (header and spaced)) or (found > 1 and not (header or spaced))
    return Layout(found, regularity, plain, delimiter)


def _quoting(lines: Iterable[str], delimiter: str, whole: bool) -> Any:
    """Tab-separated files may not follow CSV's rules for quotes: GLUE's do not."""
    bare, doubled, width = False, False, 0
    try:
        for cells, stored in _rows(lines, delimiter, strict=True) if delimiter == "\t" else ():
            if _swallows_rows(stored, delimiter, width := max(width, len(cells))):
                return csv.QUOTE_NONE
            for cell in filter(re.compile('["\n\t]').search, cells):
                wrapped = '"' + cell.replace('"', '""') + '"' in "".join(stored)
                bare, doubled = bare or not wrapped, doubled or wrapped
    except csv.Error as error:
        bare, doubled = True, doubled and not whole and "end of data" in str(error)
    return csv.QUOTE_NONE if bare and not doubled else csv.QUOTE_MINIMAL


def _swallows_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether each of one row's lines could be a row, as between two stray quotes."""
    most = width if delimiter == "\t" else MAX_RECORD  # a text may have commas of its own
    alike = (width <= line.count(delimiter) + 1 <= most for line in lines if line.strip())
    return len(lines) > 1 and width > 1 and all(alike)


def _hold_labels(lines: list[str], delimiter: str, cells: list[str], seen: set[str]) -> bool:
    """Whether each line starts, or each ends, with a cell like those of the other rows."""
    for side in (0, -1):
        found = [line.split(delimiter)[side].strip() for line in lines if line.strip()]
        own = cells[side].strip()
        if all(x == own or x in seen or (is_number(x) and is_number(own)) for x in found):
            return True
    return False


SIGNS = tuple("=+-@＝＋－＠")


def escaped(text: str) -> str:
    """A text as a cell of a CSV. One that already looks escaped gets a further apostrophe."""
    if _needs_apostrophe(text):
        return f"'{text}"
    return text


def unescaped(cell: str) -> str:
    """The text that `escaped` made a cell from."""
    if cell.startswith("'") and _needs_apostrophe(cell):
        return cell[1:]
    return cell


def _needs_apostrophe(text: str) -> bool:
    bare = text.lstrip("'")
    risky = bare.lstrip().startswith(SIGNS) or bare.startswith(("\t", "\r", "\n"))
    return risky and not is_number(bare)
