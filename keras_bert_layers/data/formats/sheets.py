"""The rows of xlsx workbooks and the records of Parquet files."""

from __future__ import annotations

import logging
import re
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import IO, TYPE_CHECKING, Any

from keras_bert_layers.data.cells import Typed
from keras_bert_layers.data.formats.grids import MAX_TITLE_ROWS, GridRow, count_filled, named_header
from keras_bert_layers.data.formats.records import NumberedValue
from keras_bert_layers.data.source import InputFile
from keras_bert_layers.errors import InputError, needing_extra

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet

logger = logging.getLogger(__name__)

MAX_WORKBOOK = 2_000_000_000  # bytes, unzipped


def is_workbook(file: InputFile) -> bool:
    return file.head.startswith(b"PK\x03\x04")


def is_parquet(file: InputFile) -> bool:
    return bool(re.match(rb"PAR1[\x00-\x1f]", file.head))


def read_workbook(file: InputFile, known: Collection[str]) -> Iterator[GridRow]:
    """Yield the rows of the first visible sheet with `known` column names, or else with cells."""
    with needing_extra("openpyxl", "tables"):
        import openpyxl
    with _opened(file, "an xlsx workbook") as stream:
        with zipfile.ZipFile(stream) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_WORKBOOK:
                raise InputError(f"{file.name} unzips to over {MAX_WORKBOOK:,} bytes. Use CSV.")
        with warnings.catch_warnings(action="ignore"):  # about styles, which we do not read
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        with closing(book):
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            chosen = _choose_sheet(file, visible, known)
            if chosen is not None:
                yield from _rows(chosen)


def _choose_sheet(
    file: InputFile, sheets: list[Worksheet], known: Collection[str]
) -> Worksheet | None:
    tops = {sheet: _first_rows(sheet) for sheet in sheets}
    used = [sheet for sheet in sheets if tops[sheet]]
    if not used:
        return None
    headed = [sheet for sheet in used if named_header(tops[sheet], known) is not None]
    if len(headed) > 1:
        raise InputError(
            f"{file.name}: the sheets {', '.join(repr(sheet.title) for sheet in headed)} could "
            "each be the data. Save the one to read as a file of its own."
        )
    chosen = (headed or used)[0]
    others = ", ".join(repr(sheet.title) for sheet in used if sheet is not chosen)
    if others:
        logger.warning("%s: read the sheet %r, not %s.", file.name, chosen.title, others)
    return chosen


def _first_rows(sheet: Worksheet) -> list[GridRow]:
    filled = ((number, cells) for number, cells in _rows(sheet) if count_filled(cells))
    return list(islice(filled, MAX_TITLE_ROWS))


def _rows(sheet: Worksheet) -> Iterator[GridRow]:
    sheet.reset_dimensions()  # some programs store wrong ones, which hide rows
    for number, values in enumerate(sheet.values, 1):
        if any(values) or 0 in values:
            yield number, [Typed.of(value) for value in values]
        else:
            yield number, []


def read_parquet(file: InputFile) -> tuple[object, Iterator[NumberedValue]]:
    """Return the file's Arrow schema, and its records."""
    with needing_extra("pyarrow.parquet", "tables"):
        from pyarrow import parquet

    def schema_then_records() -> Iterator[Any]:
        with _opened(file, "Parquet") as stream:
            table = parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            yield table.schema_arrow
            batches = table.iter_batches(batch_size=1024, use_threads=False)
            yield from enumerate((record for batch in batches for record in batch.to_pylist()), 1)

    records = schema_then_records()  # one generator, which keeps the file open for both
    return next(records), records


@contextmanager
def _opened(file: InputFile, kind: str) -> Iterator[IO[bytes]]:
    """Open for random access: both formats keep their index at the end."""
    try:
        with file.binary() as stream:
            if file.rereadable:
                yield stream
                return
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                yield copy
    except InputError:
        raise
    except Exception as error:  # both libraries report damage with many unrelated types
        raise InputError(f"Cannot read {file.name} as {kind}: {error}") from error
