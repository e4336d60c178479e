"""Writing rows of results to a file, whole or not at all, in the form that its suffix names."""

import csv
import json
import logging
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from keras_bert_layers.data.cells import as_text
from keras_bert_layers.data.names import Row, is_number
from keras_bert_layers.errors import InputError, argument, needing_extra
from keras_bert_layers.io.places import PathLike, Place, place_of
from keras_bert_layers.io.remote import Url
from keras_bert_layers.io.storage import new_file

log = logging.getLogger(__name__)

FORMULA_SIGNS = tuple("=+-@＝＋－＠")
GROUP_ROWS = 1024


def writer_for(
    path: PathLike, inputs: Iterable[object], overwrite: bool, vectors: bool = False
) -> Callable[[Iterable[Row], Callable[[], Iterable[str]]], None]:
    """Check the name now, before any work is done. None of the `inputs` is ever replaced.

    The result takes the rows, and a function that gives their columns' names if there are no rows.
    """
    place = place_of(path)
    forms = {".jsonl": _json_lines, ".ndjson": _json_lines, ".csv": _csv, ".parquet": _parquet}
    forms |= {".npy": _array} if vectors else {}
    if not (form := forms.get(Path(place.name).suffix.lower())) or place.is_dir():
        raise InputError(
            f"{path} must be a file whose name ends in .jsonl, .csv or .parquet"
            + (", or .npy." if vectors else ".")
        )
    if any(_is_part_of(place, x) for x in inputs if isinstance(x, str | os.PathLike)):
        raise InputError(f"{path} is an input. Name another file to write.")

    def refuse_to_replace() -> None:
        if place.exists() and not overwrite:
            flag = argument("overwrite", True)
            raise InputError(f"{path} exists. Name another, or ask to overwrite it ({flag}).")

    refuse_to_replace()
    if form is _parquet:
        with needing_extra("pyarrow", "tables"):
            import pyarrow  # noqa: F401

    def write(rows: Iterable[Row], names: Callable[[], Iterable[str]]) -> None:
        first = list(islice(rest := iter(rows), 1))
        with new_file(place) as file:
            form(file, list(first[0] if first else names()), chain(first, rest))
        log.info("Wrote %s.", path)

    return write


def _is_part_of(place: Place, source: PathLike) -> bool:
    """Whether a file is an input, by any name: "-" is the one that standard input reads."""
    given = place_of(source)
    if isinstance(place, Url) or isinstance(given, Url):
        return f"{place}/".startswith(f"{given}/")
    if not place.exists():
        return False
    with suppress(OSError):  # there may be no such input, or no file behind standard input
        status = os.fstat(sys.stdin.fileno()) if str(source) == "-" else given.stat()
        return any(os.path.samestat(x.stat(), status) for x in (place, *place.resolve().parents))
    return False


def as_json(row: Any) -> str:
    return json.dumps(row, ensure_ascii=False, default=as_text)


def _json_lines(path: Path, names: list[str], rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{as_json(row)}\n" for row in rows)


def _csv(path: Path, names: list[str], rows: Iterable[Row]) -> None:
    """With a byte-order mark, without which Excel garbles all but ASCII."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        out = csv.writer(file)
        out.writerow(map(_as_cell, names))
        out.writerows((_as_cell(row[name]) for name in names) for row in rows)


def _array(path: Path, names: list[str], rows: Iterable[Row]) -> None:
    """Each row's one vector. NumPy's header leaves room for the number of rows to grow."""

    def header() -> None:
        shape = {"descr": "<f4", "fortran_order": False, "shape": (count, width)}
        np.lib.format.write_array_header_1_0(file, shape)

    count = width = truncated = 0
    with path.open("wb") as file:
        header()
        for row in rows:
            truncated += row.pop("truncated", False)
            (vector,) = row.values()
            count, width = count + 1, len(vector)
            file.write(np.array(vector, "<f4").tobytes())
        file.seek(0)
        header()
    if truncated:
        log.warning("%d of %d texts were truncated.", truncated, count)


def _as_cell(value: Any) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe leads."""
    text = as_json(value) if isinstance(value, list | dict | int | float) else as_text(value)
    risky = text.lstrip().startswith(FORMULA_SIGNS) or text.startswith(("\t", "\r"))
    return f"'{text}" if risky and not is_number(text) else text


def _parquet(path: Path, names: list[str], rows: Iterable[Row]) -> None:
    """Rows wait on disk until every column's type is known: an empty list shows none."""
    import pyarrow
    from pyarrow import parquet

    rest, schema, groups = iter(rows), pyarrow.schema((x, pyarrow.null()) for x in names), 0
    with tempfile.TemporaryFile(dir=path.parent) as waiting:
        while group := list(islice(rest, GROUP_ROWS)):
            try:
                both = [schema, pyarrow.Table.from_pylist(group).schema]
                schema = pyarrow.unify_schemas(both, promote_options="permissive")
            except (pyarrow.ArrowException, OverflowError) as error:
                cause = f"A column's values do not fit one Parquet type ({error})."
                raise InputError(f"{cause} Write .jsonl or .csv instead.") from error
            pickle.dump(group, waiting)
            groups += 1
        waiting.seek(0)
        schema = pyarrow.schema((field.name, _storable(field.type)) for field in schema)
        with parquet.ParquetWriter(path, schema) as out:
            for _ in range(groups):
                out.write_table(pyarrow.Table.from_pylist(pickle.load(waiting), schema))


def _storable(kind: Any) -> Any:
    """Parquet has no struct without fields, so a column that holds only `{}` becomes a map."""
    import pyarrow

    if pyarrow.types.is_list(kind):
        return pyarrow.list_(_storable(kind.value_type))
    if not pyarrow.types.is_struct(kind):
        return kind
    fields = [(field.name, _storable(field.type)) for field in kind]
    return pyarrow.struct(fields) if fields else pyarrow.map_(pyarrow.string(), pyarrow.string())
