"""CSV and TSV: which character parts the cells, and whether quotes are syntax or text."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from keras_bert_layers.files.header import Row, filled, named_header
from keras_bert_layers.files.names import name_key
from keras_bert_layers.files.source import MAX_RECORD, Source

logger = logging.getLogger(__name__)

DELIMITERS = "\t;|,"  # of two that fit equally, the one that is rarer in prose wins
SAMPLE = 200  # rows


@dataclass(frozen=True)
class Layout:
    """How a file's first lines look when split at `delimiter`."""

    delimiter: str
    width: int  # the commonest number of cells
    regularity: float  # the share of rows that have it
    has_header: bool
    known_names: int
    rows: int


def find_delimiter(source: Source, known: Collection[str]) -> str | None:
    """The character that parts the cells, or None for lines that are not a table."""
    if hint := re.match(r"sep=([;|,])\n", source.preview):  # written for Excel
        return hint[1]
    layouts = [_layout(source, delimiter, known) for delimiter in DELIMITERS]
    headed = [layout for layout in layouts if layout.has_header]
    declared = source.suffix in (".csv", ".tsv")
    if headed:
        best = max(headed, key=lambda layout: (layout.known_names, layout.regularity))
        if declared or best.known_names > 1 or (best.regularity > 0.9 and best.rows > 1):
            return best.delimiter
    if declared and name_key(source.preview.lstrip().partition("\n")[0]) in known:
        return "\t"  # a single column, whose commas are text
    tabs = layouts[0]
    if tabs.width > 1 and tabs.regularity > 0.5:
        return "\t"
    split = [layout for layout in layouts if layout.width > 1]
    if source.suffix != ".csv":
        return None
    return max(split, key=lambda layout: layout.regularity).delimiter if split else "\t"


def likeliest_delimiter(source: Source) -> str:
    """The best delimiter for a file that must be a table, whatever its name and header."""
    layouts = [_layout(source, delimiter, ()) for delimiter in DELIMITERS]
    return max(layouts, key=lambda layout: (layout.width > 1) * layout.regularity).delimiter


def read_delimited(source: Source, delimiter: str) -> Iterator[Row]:
    """Yield each row with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    lines = source.lines()
    if delimiter == "\t" and not _is_quoted(
        source.lines() if source.rereadable else source.preview_lines, whole=source.rereadable
    ):
        logger.info("%s: quotation marks are read as part of the text.", source.name)
        for number, line in enumerate(lines, 1):
            yield number, line.removesuffix("\n").split("\t")
        return
    first = source.preview.partition("\n")[0]
    padded = 0 < first.count(delimiter) == first.count(f"{delimiter} ") and delimiter != "\t"
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=padded)
    start = 1
    try:
        for cells in reader:
            if start > 1 or first != f"sep={delimiter}":
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise source.too_long(start) from error
        raise source.error(
            start,
            "a cell opens with a quotation mark and does not end with one. Put the whole cell "
            'in quotes and double those inside it ("").',
        ) from error


def _layout(source: Source, delimiter: str, known: Collection[str]) -> Layout:
    lines = source.preview_lines
    quoted = delimiter != "\t" or _is_quoted(lines, whole=False)
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    )
    rows = list(islice(((reader.line_num, cells) for cells in reader if filled(cells)), SAMPLE))
    header = named_header(rows, known)
    names = [] if header is None else rows[header][1]
    widths = Counter(len(cells) for _, cells in rows[header:])
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    return Layout(
        delimiter,
        width,
        regularity=count / max(1, widths.total()),
        has_header=len(names) > 1,
        known_names=sum(name_key(name) in known for name in names),
        rows=widths.total(),
    )


def _is_quoted(lines: Iterable[str], *, whole: bool) -> bool:
    """Whether tab-separated lines follow CSV's rules for quotes. GLUE's files do not."""
    taken: list[str] = []  # the lines of the current row

    def remember() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    bare = escaped = False
    previous_width = 0
    try:
        for cells in csv.reader(remember(), delimiter="\t", strict=True):
            if len(taken) > 1 and _are_rows(taken, previous_width or len(cells)):
                return False  # two stray quotes would swallow the rows between them
            if '"' in (stored := "".join(taken)):
                for cell in cells:
                    if '"' in cell or "\n" in cell or "\t" in cell:
                        wrapped = '"' + cell.replace('"', '""') + '"' in stored
                        bare, escaped = bare or not wrapped, escaped or wrapped
            previous_width = len(cells) or previous_width
            taken.clear()
    except csv.Error as error:
        cut_short = not whole and "end of data" in str(error)
        if not cut_short or _are_rows(taken, previous_width or taken[0].count("\t") + 1):
            return False
    return escaped or not bare


def _are_rows(lines: list[str], width: int) -> bool:
    return width > 1 and all(line.count("\t") == width - 1 for line in lines if line.strip())
