"""Writing rows of results to a file, whole or not at all, in the form that its suffix names."""

import csv
import json
import logging
import os
from collections.abc import Callable, Iterable
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from keras_bert_layers.data.cells import as_text
from keras_bert_layers.data.formats.delimited import escaped
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.opening import files_read_at
from keras_bert_layers.errors import InputError, first_few, needing_extra
from keras_bert_layers.io.outputs import Guard
from keras_bert_layers.io.places import PathLike, Place, place_of
from keras_bert_layers.io.remote import Url
from keras_bert_layers.jobs.parquet import write_parquet

log = logging.getLogger(__name__)


Write = Callable[[Iterable[Row], Callable[[], Iterable[str]]], None]


class UnknownSuffix(InputError):
    """An output's name does not end in the suffix of a format that can be written."""


def guard_for(data: Iterable[object], models: Iterable[object], overwrite: bool) -> Guard:
    """The guard of a job that reads this data with these models. Either may be in memory."""
    inputs: list[Place] = []
    for source in data:
        if isinstance(source, str | os.PathLike | Url):
            inputs += files_read_at(source)
    names = []
    for model in models:
        origin = getattr(getattr(model, "encoder", None), "provenance", None)
        if origin:
            names.append(origin.source)
        elif isinstance(model, str | os.PathLike):
            names.append(model)
    return Guard(inputs, names, overwrite)


def table_writer(path: PathLike, guard: Guard, vectors: bool = False) -> Write:
    """Check the name now, before any work is done.

    The result takes the rows, and a function that gives their columns' names if there are no rows.
    """
    place = place_of(path)
    suffix = place.suffix.lower()
    if suffix not in FORMS or (suffix == ".npy" and not vectors):
        raise UnknownSuffix(
            f"{place} must be a file whose name ends in .jsonl, .csv or .parquet"
            + (", or .npy." if vectors else ".")
        )
    require_writer(suffix)
    output = guard.file(place)

    def write(rows: Iterable[Row], names: Callable[[], Iterable[str]]) -> None:
        with output.writing() as file:
            write_rows(file, rows, names)
        log.info("Wrote %s.", place)

    return write


def require_writer(suffix: str) -> None:
    if suffix == ".parquet":
        with needing_extra("pyarrow", "tables"):
            import pyarrow  # noqa: F401


def write_rows(file: Path, rows: Iterable[Row], names: Callable[[], Iterable[str]]) -> None:
    first = list(islice(rest := iter(rows), 1))
    FORMS[file.suffix.lower()](file, list(first[0] if first else names()), chain(first, rest))


def as_json(row: Any) -> str:
    return json.dumps(row, ensure_ascii=False, default=as_text)


def _json_lines(path: Path, names: list[str], rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{as_json(row)}\n" for row in rows)


def _csv(path: Path, names: list[str], rows: Iterable[Row]) -> None:
    """With a byte-order mark, without which Excel garbles all but ASCII.

    By that mark our reader also knows to take the apostrophes before formulas off again.
    """
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        out = csv.writer(file)
        out.writerow(map(_as_cell, names))
        for row in rows:
            if row.keys() != {*names}:
                raise InputError(
                    f"Some rows have the columns {first_few(names, 9)}, and others have "
                    f"{first_few([*row], 9)}. Write .jsonl, or answer those files apart."
                )
            out.writerow(_as_cell(row[name]) for name in names)


def _array(path: Path, names: list[str], rows: Iterable[Row]) -> None:
    """Each row's one vector. NumPy's header leaves room for the number of rows to grow."""

    def header() -> None:
        shape = {"descr": "<f4", "fortran_order": False, "shape": (count, width)}
        np.lib.format.write_array_header_1_0(file, shape)

    count = width = truncated = unreadable = 0
    with path.open("wb") as file:
        header()
        for row in rows:
            truncated += row.pop("truncated", False)
            unreadable += row.pop("unreadable", False)
            (vector,) = row.values()
            count, width = count + 1, len(vector)
            file.write(np.array(vector, "<f4").tobytes())
        file.seek(0)
        header()
    if truncated:
        log.warning("%d of %d texts were truncated.", truncated, count)
    if unreadable:
        log.warning("%d of %d texts are mostly unknown in this vocabulary.", unreadable, count)


def _as_cell(value: Any) -> str:
    text = as_json(value) if isinstance(value, list | dict | int | float) else as_text(value)
    return escaped(text)


FORMS = {".jsonl": _json_lines, ".ndjson": _json_lines, ".csv": _csv, ".parquet": write_parquet}
FORMS |= {".npy": _array}
