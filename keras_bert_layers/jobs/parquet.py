"""Rows as Parquet, whose columns each need one type."""

import io
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from keras_bert_layers.data.names import Row
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.places import Place, read_range, size_of
from keras_bert_layers.io.remote import READERS
from keras_bert_layers.io.storage import new_file, reading

GROUP_ROWS = 1024


def write_parquet(path: Path, names: list[str], rows: Iterable[Row]) -> None:
    """Rows wait on disk until every column's type is known: an empty list shows none."""
    import pyarrow
    from pyarrow import parquet

    rest, schema, groups = iter(rows), pyarrow.schema((x, pyarrow.null()) for x in names), 0
    with tempfile.TemporaryFile(dir=path.parent) as waiting:
        while group := list(islice(rest, GROUP_ROWS)):
            schema = widened(schema, group)
            pickle.dump(group, waiting)
            groups += 1
        waiting.seek(0)
        schema = _storable(schema)
        with parquet.ParquetWriter(path, schema) as out:
            for _ in range(groups):
                out.write_table(pyarrow.Table.from_pylist(pickle.load(waiting), schema))


def widened(schema: Any | None, rows: Sequence[Row]) -> Any:
    """A schema that can hold these rows too."""
    import pyarrow

    with _one_type():
        names = dict.fromkeys(name for row in rows for name in row)
        own = pyarrow.table({name: [row.get(name) for row in rows] for name in names}).schema
        both = [own] if schema is None else [schema, own]
        return pyarrow.unify_schemas(both, promote_options="permissive")


def unify_parquet(files: Sequence[Place], replacing: Callable[[Place], Any] = new_file) -> None:
    """Give some files one schema, so that they read as one table.

    Only those are written again in which a type is narrower, as where every list is empty.
    """
    import pyarrow
    from pyarrow import parquet

    with ThreadPoolExecutor(READERS) as pool:
        schemas = [*pool.map(_schema_of, files)]
    with _one_type():
        meant = [_retyped(schema, _as_meant) for schema in schemas]
        whole = meant and _storable(pyarrow.unify_schemas(meant, promote_options="permissive"))
        for file in (file for file, own in zip(files, schemas, strict=True) if own != whole):
            rows = (
                parquet.ParquetFile(io.BytesIO(file.read_bytes()))
                .read()
                .to_pylist(maps_as_pydicts="strict")
            )
            with replacing(file) as path:
                parquet.write_table(pyarrow.Table.from_pylist(rows, whole), path)


def _schema_of(file: Place) -> Any:
    """From the footer alone, whose length is in the four bytes before the last four."""
    from pyarrow import parquet

    with reading(file):
        size = size_of(file)
        length = int.from_bytes(read_range(file, max(size - 8, 0), size)[:4], "little")
        return parquet.read_schema(io.BytesIO(read_range(file, max(size - length - 8, 0), size)))


@contextmanager
def _one_type() -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OverflowError) as error:
        cause = f"A column's values do not fit one Parquet type ({error})."
        raise InputError(f"{cause} Write .jsonl or .csv instead.") from error


def _storable(schema: Any) -> Any:
    """Parquet has no struct without fields, so a column that holds only `{}` becomes a map."""
    import pyarrow

    empty, any_map = pyarrow.struct([]), pyarrow.map_(pyarrow.string(), pyarrow.string())
    return _retyped(schema, lambda kind: any_map if kind == empty else kind)


def _as_meant(kind: Any) -> Any:
    import pyarrow

    return pyarrow.struct([]) if pyarrow.types.is_map(kind) else kind


def _retyped(schema: Any, change: Callable[[Any], Any]) -> Any:
    """A schema with a change made to every type, however it is nested."""
    import pyarrow

    def within(kind: Any) -> Any:
        if pyarrow.types.is_list(kind):
            kind = pyarrow.list_(within(kind.value_type))
        elif pyarrow.types.is_struct(kind):
            kind = pyarrow.struct([(field.name, within(field.type)) for field in kind])
        return change(kind)

    return pyarrow.schema((field.name, within(field.type)) for field in schema)
