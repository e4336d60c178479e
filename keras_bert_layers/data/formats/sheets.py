"""The rows of xlsx workbooks and the records of Parquet files."""

import logging
import re
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import IO, Any

from keras_bert_layers.data.cells import Typed
from keras_bert_layers.data.formats.grids import MAX_TITLE_ROWS, GridRow, filled, named_header
from keras_bert_layers.data.source import InputFile
from keras_bert_layers.data.table import Record
from keras_bert_layers.errors import InputError, needing_extra

logger = logging.getLogger(__name__)

MAX_WORKBOOK = 2_000_000_000  # bytes, unzipped


def is_workbook(source: InputFile) -> bool:
    return source.head.startswith(b"PK\x03\x04")


def is_parquet(source: InputFile) -> bool:
    return bool(re.match(rb"PAR1[\x00-\x1f]", source.head))


def read_workbook(source: InputFile, known: Collection[str]) -> Iterator[GridRow]:
    """Yield the rows of the first visible sheet with `known` column names, or else with cells."""
    with needing_extra("openpyxl", "tables"):
        import openpyxl
    with _opened(source, "an xlsx workbook") as file:
        with zipfile.ZipFile(file) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_WORKBOOK:
                raise InputError(f"{source.name} unzips to over {MAX_WORKBOOK:,} bytes. Use CSV.")
        with warnings.catch_warnings(action="ignore"):  # about styles, which we do not read
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with closing(book):
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            held = {sheet: (row for row in _rows(sheet) if filled(row[1])) for sheet in visible}
            tops = {sheet: list(islice(held[sheet], MAX_TITLE_ROWS)) for sheet in visible}
            used = [sheet for sheet in visible if tops[sheet]]
            if not used:
                return
            headed = [sheet for sheet in used if named_header(tops[sheet], known) is not None]
            if len(headed) > 1:
                raise InputError(
                    f"{source.name}: the sheets {', '.join(repr(x.title) for x in headed)} could "
                    "each be the data. Save the one to read as a file of its own."
                )
            chosen = (headed or used)[0]
            if others := ", ".join(repr(sheet.title) for sheet in used if sheet is not chosen):
                logger.warning("%s: read the sheet %r, not %s.", source.name, chosen.title, others)
            yield from _rows(chosen)


def _rows(sheet: Any) -> Iterator[GridRow]:
    sheet.reset_dimensions()  # some programs store wrong ones, which hide rows
    for number, values in enumerate(sheet.values, 1):
        yield number, [*map(Typed.of, values)] if any(values) or 0 in values else []


def read_parquet(source: InputFile) -> tuple[Any, Iterator[Record]]:
    """The file's Arrow schema, and its records."""
    with needing_extra("pyarrow.parquet", "tables"):
        from pyarrow import parquet

    def parts() -> Iterator[Any]:
        with _opened(source, "Parquet") as file:
            table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            yield table.schema_arrow
            batches = table.iter_batches(batch_size=1024, use_threads=False)
            yield from enumerate((record for batch in batches for record in batch.to_pylist()), 1)

    return next(records := parts()), records


@contextmanager
def _opened(source: InputFile, kind: str) -> Iterator[IO[bytes]]:
    """Open for random access: both formats keep their index at the end."""
    try:
        with source.binary() as stream:
            if source.rereadable:
                yield stream
                return
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                yield copy
    except InputError:
        raise
    except Exception as error:  # both libraries report damage with many unrelated types
        raise InputError(f"Cannot read {source.name} as {kind}: {error}") from error
