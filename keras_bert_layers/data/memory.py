"""Tables in memory: lists, dicts, pandas, Polars, Arrow and Hugging Face's.

None of those libraries is imported, so their objects are known by their attributes.
"""

import json
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple

from keras_bert_layers.data.formats.records import from_records
from keras_bert_layers.data.names import INPUTS, name_key
from keras_bert_layers.data.source import IN_MEMORY, Origin
from keras_bert_layers.data.table import Reading, Table
from keras_bert_layers.errors import InputError, first_few, needing_extra, quote

PARTNERS = (("text", "text_pair"), ("question", "context"))


class GivenColumn(NamedTuple):
    """A column that a keyword holds."""

    name: str
    values: object


class _Columns(NamedTuple):
    names: Sequence[str]
    keys: Sequence[str]  # empty, unless they differ from those of the names
    cells: Sequence[Sequence[object]]


def is_table(data: object) -> bool:
    """Whether an object has named columns, or is a list of records or a `tf.data.Dataset`."""
    if is_dataset(data):
        return True
    if isinstance(data, list):
        return bool(data) and isinstance(data[0], Mapping)
    marks = ("columns", "column_names", "read_next_batch")
    return isinstance(data, Mapping) or any(hasattr(type(data), name) for name in marks)


def is_dataset(data: object) -> bool:
    """Whether an object is a `tf.data.Dataset`."""
    return hasattr(type(data), "as_numpy_iterator")


def require_fixed_order(*columns: object) -> None:
    """Raise for a dataset whose rows could not be matched to their answers afterwards."""
    for dataset in filter(is_dataset, columns):
        from keras_bert_layers.tf_io.datasets import reshuffles

        if reshuffles(dataset):
            raise InputError(
                "This dataset has a new order each time, so the answers could not be matched to "
                "its rows. Give it before its `shuffle`, and `list_files` with shuffle=False."
            )


def names_of(data: Any) -> list[object]:
    """Return the names of a table's columns, as it has them."""
    if hasattr(data, "read_next_batch"):
        return list(data.schema.names)
    return list(getattr(data, "column_names", getattr(data, "columns", data)))


def as_list(column: Any) -> list[Any]:
    """Return a column's values in their order, as Python's own types."""
    if is_dataset(column):
        from keras_bert_layers.data.formats.tf_data import column_of

        return column_of(column)
    if hasattr(column, "columns"):  # a DataFrame, whose rows are meant
        column = column.to_numpy()
    if hasattr(column, "numpy"):
        column = column.numpy()
    for method in ("tolist", "to_pylist", "to_list"):  # NumPy and pandas; Arrow; Polars
        if hasattr(column, method):
            column = getattr(column, method)()
            break
    if isinstance(column, str | bytes | Number):
        column = [column]
    return [cell if isinstance(cell, str) else _plain(cell) for cell in column]


def _plain(cell: object) -> object:
    if isinstance(cell, dict):
        return {name: _plain(value) for name, value in cell.items()}
    if hasattr(cell, "numpy"):
        cell = cell.numpy()
    if hasattr(cell, "tolist"):
        return cell.tolist()
    return cell


def in_memory(data: object, reading: Reading, given: Mapping[str, GivenColumn]) -> Table:
    """Make a table of the columns of any `data`, and then those that are `given` by role."""
    origin = Origin(IN_MEMORY, "row")
    data = _readable(data)
    separate = [column.values for column in given.values()]
    if isinstance(data, Mapping):
        separate = [*data.values(), *separate]
    _refuse_unaligned(separate)
    own = _columns_in(origin, data, reading)
    names = [*own.names, *(column.name for column in given.values())]
    cells = [*own.cells, *_given_cells(given)]
    if len(set(map(len, cells))) > 1:
        sizes = ", ".join(f"{name} has {len(x)}" for name, x in zip(names, cells, strict=True))
        raise InputError(f"The columns differ in their number of rows: {sizes}.")
    roles = {role: column for column, role in enumerate(given, len(own.names))}
    table = Table(origin, names, enumerate(zip(*cells, strict=True)), roles)
    table.keys[: len(own.keys)] = own.keys
    table.classes = _class_names(data, given)
    return table


def _given_cells(given: Mapping[str, GivenColumn]) -> list[list[object]]:
    """Return the keywords' columns. A lone string goes with each text of its partner's list."""
    cells = {role: as_list(column.values) for role, column in given.items()}
    for first, second in PARTNERS:
        if first in given and second in given:
            if isinstance(given[first].values, str | bytes):
                cells[first] *= len(cells[second])
            elif isinstance(given[second].values, str | bytes):
                cells[second] *= len(cells[first])
    return list(cells.values())


def _readable(data: Any) -> object:
    """Return a table whose columns can be taken by name. Raise for anything else."""
    if hasattr(data, "read_next_batch"):
        with needing_extra("pyarrow", "tables"):
            import pyarrow
        return pyarrow.table(data)
    if isinstance(data, Mapping) and any(hasattr(x, "column_names") for x in data.values()):
        raise InputError(f"This holds several tables: {first_few([*data])}. Choose one of them.")
    if _has_texts_as_index(data):
        return data.assign(**{data.index.name: data.index})
    is_lazy = hasattr(type(data), "collect")
    if data is None or (is_table(data) and not is_lazy):
        return data
    raise InputError(
        "Expected a file, or a table such as a DataFrame or a dict of columns, not a "
        f"{type(data).__name__}."
    )


def _has_texts_as_index(data: Any) -> bool:
    if not (hasattr(data, "reset_index") and is_table(data)):
        return False
    name = data.index.name
    return isinstance(name, str) and name_key(name) in INPUTS and name not in data.columns


def _columns_in(origin: Origin, data: Any, reading: Reading) -> _Columns:
    if data is None:
        return _Columns([], [], [])
    if isinstance(data, list):
        return _columns_of_records(origin, data, reading)
    own_names = names_of(data)
    names = [str(name) for name in own_names]
    if len(set(names)) < len(names):
        raise InputError(f"The table has two columns of one name: {first_few(names, 20)}.")
    columns = [as_list(data[name]) for name in own_names]
    is_nested = any(cells and isinstance(cells[0], dict) for cells in columns)
    if not is_nested or len(set(map(len, columns))) > 1:
        return _Columns(names, [], columns)
    records = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    return _columns_of_records(origin, records, reading)


def _columns_of_records(origin: Origin, records: object, reading: Reading) -> _Columns:
    """Read records in memory as those of a file are read."""
    table = from_records(origin, enumerate(as_list(records)), reading)
    rows = (cells for _, cells in table.rows)
    columns = list(zip(*rows, strict=True)) or [() for _ in table.names]
    return _Columns(table.names, table.keys, columns)


def _refuse_unaligned(columns: Sequence[Any]) -> None:
    """Raise unless the columns, which are joined by position, have one and the same order."""
    if len(columns) > 1 and any(isinstance(column, set | frozenset) for column in columns):
        raise InputError("A set has no order, so it cannot be one of several columns. Give a list.")
    if len(columns) > 1 and any(map(is_dataset, columns)):
        raise InputError(
            "A tf.data dataset may have a new order each time, so it cannot be one of several "
            "columns. Give one dataset, of dicts or tuples, as the table."
        )
    indexes = [column.index for column in columns if hasattr(column, "reset_index")]
    for index in indexes[1:]:
        if not index.equals(indexes[0]) and set(index) == set(indexes[0]):
            raise InputError(
                "These pandas columns have the same index in different orders. Give them as one "
                "DataFrame; or to join them by position, give their `.values`."
            )


def _class_names(data: object, given: Mapping[str, GivenColumn]) -> dict[str, Sequence[str]]:
    """Return the names of each `ClassLabel` in a Hugging Face table, or in a column of one."""
    features = getattr(data, "features", None)
    classes = classes_in(getattr(features, "arrow_schema", None) or getattr(data, "schema", None))
    for name, values in given.values():
        feature = getattr(values, "features", None)
        feature = getattr(feature, "feature", feature)  # that of a list's items
        classes[name] = getattr(feature, "names", ())
    return classes


def classes_in(arrow_schema: object) -> dict[str, Sequence[str]]:
    """Return the names of each `ClassLabel`, which Hugging Face keeps in an Arrow schema."""
    metadata = getattr(arrow_schema, "metadata", None) or {}
    stored = json.loads(metadata.get(b"huggingface", "{}"))
    features = stored.get("info", {}).get("features") or {}
    classes = {}
    for name, feature in features.items():
        if isinstance(feature, dict):
            item = feature.get("feature", feature)
            if item.get("_type") == "ClassLabel":
                classes[name] = item["names"]
    return classes


def by_role(x: object, roles: Sequence[str], words: bool = False) -> dict[str, list[object]]:
    """Return Keras's `x` as columns. A tuple holds columns; a list or an array holds rows.

    With `words`, a row that is a list is one text, and not several.
    """
    if isinstance(x, tuple) and x and not isinstance(x[0], str | bytes):
        columns = [as_list(column) for column in x]
    else:
        rows = as_list(x)
        if rows and isinstance(rows[0], list | tuple) and not words:
            columns = _transposed(rows)
        else:
            columns = [rows]
    if len(columns) > len(roles):
        raise InputError(
            f"Each row has {len(columns)} texts; the model takes {' and '.join(roles)}."
        )
    return dict(zip(roles, columns, strict=False))


def _transposed(rows: Sequence[Sequence[object]]) -> list[list[object]]:
    width = len(rows[0])
    for number, row in enumerate(rows):
        if not isinstance(row, list | tuple) or len(row) != width:
            raise InputError(f"Row {number} is {quote(row)}, but row 0 has {width} texts.")
    return [list(column) for column in zip(*rows, strict=True)]
