"""Giving a folder's Parquet parts one schema, so that they read as one table."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from keras_bert_layers.io.places import Place, read_range, size_of
from keras_bert_layers.io.remote import READERS
from keras_bert_layers.io.storage import new_file, reading
from keras_bert_layers.jobs.parquet import explaining_mixed_types, retyped, storable

if TYPE_CHECKING:
    import pyarrow


def unify_parquet(
    files: Sequence[Place], replacing: Callable[[Place], AbstractContextManager[Path]] = new_file
) -> None:
    """Rewrite the files that have a narrower type than others, as where all lists are empty."""
    import pyarrow
    from pyarrow import parquet

    if not files:
        return
    with ThreadPoolExecutor(READERS) as pool:
        schemas = list(pool.map(_read_schema, files))
    with explaining_mixed_types():
        before_storing = [retyped(schema, _map_as_empty_struct) for schema in schemas]
        unified = storable(pyarrow.unify_schemas(before_storing, promote_options="permissive"))
        for file, schema in zip(files, schemas, strict=True):
            if schema == unified:
                continue
            table = parquet.ParquetFile(io.BytesIO(file.read_bytes())).read()
            rows = table.to_pylist(maps_as_pydicts="strict")
            with replacing(file) as path:
                parquet.write_table(pyarrow.Table.from_pylist(rows, unified), path)


def _read_schema(file: Place) -> pyarrow.Schema:
    """Read the footer alone. Its length is in the four bytes before the file's last four."""
    from pyarrow import parquet

    with reading(file):
        size = size_of(file)
        ending = read_range(file, max(size - 8, 0), size)
        length = int.from_bytes(ending[:4], "little")
        footer = read_range(file, max(size - length - 8, 0), size)
        return parquet.read_schema(io.BytesIO(footer))


def _map_as_empty_struct(kind: pyarrow.DataType) -> pyarrow.DataType:
    """Undo what `storable` does to a type."""
    import pyarrow

    if pyarrow.types.is_map(kind):
        return pyarrow.struct([])
    return kind
