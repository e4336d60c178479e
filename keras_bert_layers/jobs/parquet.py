"""Writing rows as Parquet, whose columns each need one type. PyArrow is an extra."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from keras_bert_layers.errors import InputError

if TYPE_CHECKING:
    import pyarrow

GROUP_ROWS = 1024


def write_parquet(path: Path, names: list[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write rows. They wait on disk until every column's type is known: an empty list has none."""
    import pyarrow
    from pyarrow import parquet

    rest = iter(rows)
    schema = pyarrow.schema((name, pyarrow.null()) for name in names)
    groups = 0
    with tempfile.TemporaryFile(dir=path.parent) as waiting:
        for group in iter(lambda: list(islice(rest, GROUP_ROWS)), []):
            schema = widened(schema, group)
            pickle.dump(group, waiting)
            groups += 1
        waiting.seek(0)
        schema = storable(schema)
        with parquet.ParquetWriter(path, schema) as out:
            for _ in range(groups):
                out.write_table(pyarrow.Table.from_pylist(pickle.load(waiting), schema))


def widened(schema: pyarrow.Schema | None, rows: Sequence[Mapping[str, object]]) -> pyarrow.Schema:
    """Return a schema that can hold these rows too."""
    import pyarrow

    columns = {}
    for name in dict.fromkeys(chain.from_iterable(rows)):
        columns[name] = [row.get(name) for row in rows]
    with explaining_mixed_types():
        schemas = [pyarrow.table(columns).schema]
        if schema is not None:
            schemas.insert(0, schema)
        return pyarrow.unify_schemas(schemas, promote_options="permissive")


@contextmanager
def explaining_mixed_types() -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OverflowError) as error:
        cause = f"A column's values do not fit one Parquet type ({error})."
        raise InputError(f"{cause} Write .jsonl or .csv instead.") from error


def storable(schema: pyarrow.Schema) -> pyarrow.Schema:
    """Make a map of any column that holds only `{}`, as Parquet has no struct without fields."""
    import pyarrow

    def empty_struct_as_map(kind: pyarrow.DataType) -> pyarrow.DataType:
        if kind == pyarrow.struct([]):
            return pyarrow.map_(pyarrow.string(), pyarrow.string())
        return kind

    return retyped(schema, empty_struct_as_map)


def retyped(
    schema: pyarrow.Schema, change: Callable[[pyarrow.DataType], pyarrow.DataType]
) -> pyarrow.Schema:
    """Return a schema with a change made to every type, however it is nested."""
    import pyarrow

    def changed(kind: pyarrow.DataType) -> pyarrow.DataType:
        if pyarrow.types.is_list(kind):
            kind = pyarrow.list_(changed(kind.value_type))
        elif pyarrow.types.is_struct(kind):
            kind = pyarrow.struct([(field.name, changed(field.type)) for field in kind])
        return change(kind)

    return pyarrow.schema((field.name, changed(field.type)) for field in schema)
