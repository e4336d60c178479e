"""Tables in memory: a DataFrame, or a dict of columns. pandas is never imported."""

import json
import logging
import math
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keras_bert_layers.data import names
from keras_bert_layers.data.names import name_key
from keras_bert_layers.errors import InputError, argument, first_few

log = logging.getLogger(__name__)

Columns = dict[str, list[Any]]
ASIDE = names.IDENTIFIERS.union(*names.LABEL)  # columns that nobody expects to be inputs


def is_table(data: object) -> bool:
    return isinstance(data, Mapping) or hasattr(data, "columns")


def as_list(column: Any) -> list[Any]:
    """A column's values in their order. A Series would otherwise be indexed by its labels."""
    if isinstance(column, str | bytes):
        return [column]
    column = column.to_numpy() if hasattr(column, "columns") else column  # a DataFrame's rows
    column = column.numpy() if hasattr(column, "numpy") else column
    for method in ("tolist", "to_pylist", "to_list"):  # NumPy and pandas; Arrow; Polars
        if hasattr(column, method):
            return getattr(column, method)()
    return list(column)


def columns_of(table: Any) -> Columns:
    keys = list(getattr(table, "column_names", getattr(table, "columns", table)))
    if len({*map(str, keys)}) < len(keys):
        raise InputError(
            f"The table has two columns of one name: {first_few([*map(str, keys)], 20)}."
        )
    return {str(key): as_list(table[key]) for key in keys}


def choose(
    table: Any, required: Collection[str], optional: Collection[str], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Keyword arguments, completed from a table by the columns' names.

    A string that is given for a column is its name in the table. So is a string in a dict.
    """
    free, chosen = columns_of(table), dict(given)
    every = dict(free)

    def take(field: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: take(field, inner) for key, inner in value.items()}
        if not isinstance(value, str):
            return value
        if value not in every:
            raise InputError(
                f"{argument(field, value)} is not among the columns: {', '.join(every)}."
            )
        free.pop(value, None)
        return every[value]

    for field in (*required, *optional):
        if given.get(field) is not None or field in free:
            chosen[field] = take(field, field if given.get(field) is None else given[field])
    keys = {name_key(name): name for name in free}
    if "text" not in chosen and "text_pair" in (*required, *optional) and "text_pair" not in chosen:
        for pair in (pair for pair in names.PAIRS if keys.keys() >= {*pair}):
            chosen |= {
                "text": take("text", keys[pair[0]]),
                "text_pair": take("text", keys[pair[1]]),
            }
            break
    for field in (field for field in required if chosen.get(field) is None):
        tiers = ({name_key(field)}, *names.USUAL.get(field, ()))
        found = next(filter(None, ([n for n in free if name_key(n) in tier] for tier in tiers)), [])
        if len(found) != 1:
            raise InputError(
                f"The table's columns are {first_few(list(every), 20)}, and none is clearly the "
                f"{field}. Rename one, or pass that column by itself as {argument(field)}."
            )
        chosen[field] = take(field, found[0])
    if unused := [name for name in free if name_key(name) not in ASIDE]:
        log.warning("These columns are not used: %s.", first_few(unused, 20))
    return chosen


class _Written:
    """A file that messages call by another name. Its lines are the table's rows."""

    def __init__(self, file: Path, called: str) -> None:
        self.file, self.called = file, called

    def __fspath__(self) -> str:
        return str(self.file)

    def __str__(self) -> str:
        return self.called


@contextmanager
def as_file(table: Any, called: str = "the table") -> Iterator[_Written]:
    """The table as JSON Lines, so that it is read by the very rules of a file."""
    columns = columns_of(table)
    if len({*map(len, columns.values())}) > 1:
        sizes = ", ".join(f"{name} has {len(values)}" for name, values in columns.items())
        raise InputError(f"The columns differ in their number of rows: {sizes}.")
    with tempfile.TemporaryDirectory(prefix="kbl-") as folder:
        with (path := Path(folder, "table.jsonl")).open("w") as file:
            for row in zip(*columns.values(), strict=True):
                cells = (None if isinstance(x, float) and math.isnan(x) else x for x in row)
                print(json.dumps(dict(zip(columns, cells, strict=True)), default=_plain), file=file)
        yield _Written(path, called)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return None if str(value) in ("<NA>", "NaT") else str(value)  # pandas's missing values
