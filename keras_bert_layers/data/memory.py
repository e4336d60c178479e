"""Tables in memory: lists, dicts, pandas, Polars, Arrow and Hugging Face's. None is imported."""

import json
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

from keras_bert_layers.data.formats.records import from_records
from keras_bert_layers.data.names import INPUTS, name_key
from keras_bert_layers.data.source import IN_MEMORY, Origin
from keras_bert_layers.data.table import Reading, Schema, Table
from keras_bert_layers.errors import InputError, first_few, needing_extra, quote


def is_table(data: object) -> bool:
    """Whether an object has named columns, or is a list of records."""
    if isinstance(data, list):
        return bool(data) and isinstance(data[0], Mapping)
    marks = ("columns", "column_names", "read_next_batch")
    return isinstance(data, Mapping) or any(hasattr(type(data), name) for name in marks)


def as_list(column: Any) -> list[Any]:
    """A column's values in their order, as Python's own types."""
    column = column.to_numpy() if hasattr(column, "columns") else column  # a DataFrame's rows
    column = column.numpy() if hasattr(column, "numpy") else column
    for method in ("tolist", "to_pylist", "to_list"):  # NumPy and pandas; Arrow; Polars
        if hasattr(column, method):
            column = getattr(column, method)()
            break
    cells = [column] if isinstance(column, str | bytes | Number) else column
    return [cell if isinstance(cell, str) else _plain(cell) for cell in cells]


def _plain(cell: Any) -> Any:
    if isinstance(cell, dict):
        return {name: _plain(value) for name, value in cell.items()}
    cell = cell.numpy() if hasattr(cell, "numpy") else cell
    return cell.tolist() if hasattr(cell, "tolist") else cell


def in_memory(data: Any, reading: Reading, own: Mapping[str, tuple[str, Any]]) -> Table:
    """The columns of any `data`, and then the `own` ones: for a role, a name and values."""
    origin = Origin(IN_MEMORY, "row")
    data = _readable(data)
    names, keys, columns = _columns_in(origin, data, reading)
    _refuse_unaligned(
        [*(data.values() if isinstance(data, Mapping) else ()), *(x for _, x in own.values())]
    )
    every = [*zip(names, columns, strict=True), *((name, as_list(x)) for name, x in own.values())]
    if len({len(values) for _, values in every}) > 1:
        sizes = ", ".join(f"{name} has {len(values)}" for name, values in every)
        raise InputError(f"The columns differ in their number of rows: {sizes}.")
    rows = enumerate(zip(*(values for _, values in every), strict=True))
    roles = {role: at for at, role in enumerate(own, len(names))}
    table = Table(origin, [name for name, _ in every], rows, roles)
    table.keys[: len(keys)] = keys
    described = getattr(getattr(data, "features", None), "arrow_schema", None)  # by Hugging Face
    table.classes = classes_in(described or getattr(data, "schema", None))
    for name, values in own.values():  # which may be one of its columns
        kind = getattr(values, "features", None)
        table.classes[name] = getattr(getattr(kind, "feature", kind), "names", ())
    return table


def _refuse_unaligned(columns: Sequence[Any]) -> None:
    """Columns are joined by position, so they must have one, and mean the same by it."""
    if len(columns) > 1 and any(isinstance(column, set | frozenset) for column in columns):
        raise InputError("A set has no order, so it cannot be one of several columns. Give a list.")
    indexes = [column.index for column in columns if hasattr(column, "reset_index")]
    for index in indexes[1:]:
        if not index.equals(indexes[0]) and set(index) == set(indexes[0]):
            raise InputError(
                "These pandas columns have the same index in different orders. Give them as one "
                "DataFrame; or to join them by position, give their `.values`."
            )


def _columns_in(origin: Origin, data: Any, reading: Reading) -> tuple[Sequence[Any], ...]:
    """The names, keys and cells of its columns. Nested ones are read as a file's records are."""
    if not isinstance(data, list):
        given = [] if data is None else names_of(data)
        if len({*(names := [*map(str, given)])}) < len(given):
            raise InputError(f"The table has two columns of one name: {first_few(names, 20)}.")
        columns = [as_list(data[name]) for name in given]
        nested = any(isinstance(cell, dict) for cells in columns for cell in cells[:1])
        if not nested or len({*map(len, columns)}) > 1:
            return names, [], columns
        data = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    table = from_records(origin, enumerate(as_list(data)), reading)
    return table.names, table.keys, [*zip(*(row for _, row in table.rows), strict=True)]


def from_list(x: Any, schema: Schema) -> Table:
    """The table of a list of texts, or of pairs."""
    columns = by_role(x, schema.all_inputs)
    return in_memory(None, Reading(), {role: (role, cells) for role, cells in columns.items()})


def names_of(data: Any) -> list[Any]:
    data = data.schema.names if hasattr(data, "read_next_batch") else data
    return list(getattr(data, "column_names", getattr(data, "columns", data)))


def _readable(data: Any) -> Any:
    if hasattr(data, "read_next_batch"):
        with needing_extra("pyarrow", "tables"):
            import pyarrow
        return pyarrow.table(data)
    if isinstance(data, Mapping) and any(hasattr(x, "column_names") for x in data.values()):
        raise InputError(f"This holds several tables: {first_few([*data])}. Choose one of them.")
    index = data.index.name if hasattr(data, "reset_index") and is_table(data) else None
    if isinstance(index, str) and name_key(index) in INPUTS and index not in data.columns:
        return data.assign(**{index: data.index})  # the texts are a DataFrame's index
    if data is None or (is_table(data) and not hasattr(type(data), "collect")):  # which is lazy
        return data
    raise InputError(f"Expected a table, or a dict of columns, not a {type(data).__name__}.")


def classes_in(schema: Any) -> dict[str, Sequence[str]]:
    """The names of each `ClassLabel`, which Hugging Face keeps in an Arrow or Parquet schema."""
    stored = json.loads((getattr(schema, "metadata", None) or {}).get(b"huggingface", "{}"))
    features = stored.get("info", {}).get("features") or {}
    kinds = {name: x.get("feature", x) for name, x in features.items() if isinstance(x, dict)}
    return {name: x["names"] for name, x in kinds.items() if x.get("_type") == "ClassLabel"}


def by_role(x: Any, roles: Sequence[str], words: bool = False) -> dict[str, list[Any]]:
    """Keras's `x` as columns. A tuple holds columns; a list or an array holds rows."""
    if isinstance(x, tuple) and x and not isinstance(x[0], str | bytes):
        columns = [as_list(column) for column in x]
    elif (rows := as_list(x)) and isinstance(rows[0], list | tuple) and not words:
        for number, row in enumerate(rows):
            if not isinstance(row, list | tuple) or len(row) != len(rows[0]):
                raise InputError(
                    f"Row {number} is {quote(row)}, but row 0 has {len(rows[0])} texts."
                )
        columns = [list(column) for column in zip(*rows, strict=True)]
    else:
        columns = [rows]
    if len(columns) > len(roles):
        raise InputError(
            f"Each row has {len(columns)} texts; the model takes {' and '.join(roles)}."
        )
    return dict(zip(roles, columns, strict=False))
