"""Writing rows of results to a file, whole or not at all, in the form that its suffix names."""

import csv
import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from keras_bert_layers.data.cells import as_text
from keras_bert_layers.data.formats.delimited import escaped
from keras_bert_layers.data.opening import files_read_at
from keras_bert_layers.errors import InputError, first_few, needing_extra
from keras_bert_layers.io.outputs import Guard
from keras_bert_layers.io.places import PathLike, Place, place_of
from keras_bert_layers.io.remote import Url
from keras_bert_layers.jobs.parquet import write_parquet

log = logging.getLogger(__name__)

ResultRow = Mapping[str, object]  # an answer or a mistake, with any columns that it keeps
# Takes the rows, and a function that names their columns, which is called if there are no rows.
Write = Callable[[Iterable[ResultRow], Callable[[], Iterable[str]]], None]


class UnknownSuffix(InputError):
    """An output's name does not end in the suffix of a format that can be written."""


def guard_for(data: Iterable[object], models: Iterable[object], overwrite: bool) -> Guard:
    """Return the guard for a job that reads this data with these models, in files or memory."""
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
    """Check a file's name now, before any work is done, and return the function that writes it."""
    place = place_of(path)
    check_suffix(path, vectors)
    output = guard.file(place)

    def write(rows: Iterable[ResultRow], names: Callable[[], Iterable[str]]) -> None:
        with output.writing() as file:
            write_rows(file, rows, names)
        log.info("Wrote %s.", place)

    return write


def check_suffix(path: PathLike, vectors: bool = False) -> None:
    """Raise unless a file's name ends in the suffix of a format that can be written."""
    place = place_of(path)
    suffix = place.suffix.lower()
    if suffix not in WRITERS or (suffix == ".npy" and not vectors):
        also = ", or .npy" if vectors else ""
        raise UnknownSuffix(
            f"{place} must be a file whose name ends in .jsonl, .csv or .parquet{also}."
        )
    require_writer(suffix)


def require_writer(suffix: str) -> None:
    if suffix == ".parquet":
        with needing_extra("pyarrow", "tables"):
            import pyarrow  # noqa: F401


def write_rows(file: Path, rows: Iterable[ResultRow], names: Callable[[], Iterable[str]]) -> None:
    rest = iter(rows)
    first = list(islice(rest, 1))
    columns = list(first[0] if first else names())
    WRITERS[file.suffix.lower()](file, columns, chain(first, rest))


def as_json(row: object) -> str:
    return json.dumps(row, ensure_ascii=False, default=as_text)


def _write_json_lines(path: Path, names: list[str], rows: Iterable[ResultRow]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{as_json(row)}\n" for row in rows)


def _write_csv(path: Path, names: list[str], rows: Iterable[ResultRow]) -> None:
    """Write with a byte-order mark, without which Excel garbles all but ASCII.

    By that mark our reader also knows to take the apostrophes before formulas off again.
    """
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        out = csv.writer(file)
        out.writerow(map(_as_cell, names))
        expected = set(names)
        for row in rows:
            if row.keys() != expected:
                raise InputError(
                    f"Some rows have the columns {first_few(names, 9)}, and others have "
                    f"{first_few([*row], 9)}. Write .jsonl, or answer those files apart."
                )
            out.writerow(_as_cell(row[name]) for name in names)


def _write_array(path: Path, names: list[str], rows: Iterable[ResultRow]) -> None:
    """Write each row's one vector. NumPy's header leaves room for the number of rows to grow."""
    count = width = truncated = unreadable = 0
    with path.open("wb") as file:
        _write_array_header(file, 0, 0)
        for row in rows:
            fields = dict(row)
            truncated += bool(fields.pop("truncated", False))
            unreadable += bool(fields.pop("unreadable", False))
            [values] = fields.values()
            vector = np.asarray(values, "<f4")
            file.write(vector.tobytes())
            width = len(vector)
            count += 1
        file.seek(0)
        _write_array_header(file, count, width)
    if truncated:
        log.warning("%d of %d texts were truncated.", truncated, count)
    if unreadable:
        log.warning("%d of %d texts are mostly unknown in this vocabulary.", unreadable, count)


def _write_array_header(file: BinaryIO, rows: int, width: int) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
    np.lib.format.write_array_header_1_0(file, header)


def _as_cell(value: object) -> str:
    if isinstance(value, list | dict | int | float):
        return escaped(as_json(value))
    return escaped(as_text(value))


WRITERS = {
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".csv": _write_csv,
    ".parquet": write_parquet,
    ".npy": _write_array,
}
