"""Writing rows of results to a file, whole or not at all, in the form that its suffix names."""

import csv
import json
import logging
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from keras_bert_layers.data.cells import as_text
from keras_bert_layers.data.judgements import searched_files
from keras_bert_layers.data.names import Row, is_number
from keras_bert_layers.errors import InputError, argument, first_few, needing_extra
from keras_bert_layers.io.places import PathLike, Place, place_of
from keras_bert_layers.io.remote import Url
from keras_bert_layers.io.storage import new_file
from keras_bert_layers.jobs.parquet import write_parquet

log = logging.getLogger(__name__)

FORMULA_SIGNS = tuple("=+-@＝＋－＠")


def writer_for(
    path: PathLike, inputs: Iterable[object], overwrite: bool, vectors: bool = False
) -> Callable[[Iterable[Row], Callable[[], Iterable[str]]], None]:
    """Check the name now, before any work is done.

    The result takes the rows, and a function that gives their columns' names if there are no rows.
    """
    place = place_of(path)
    if (
        (suffix := Path(place.name).suffix.lower()) not in FORMS
        or place.is_dir()
        or (suffix == ".npy" and not vectors)
    ):
        raise InputError(
            f"{path} must be a file whose name ends in .jsonl, .csv or .parquet"
            + (", or .npy; or a folder, with a slash at its end." if vectors else ".")
        )
    free_place(path, inputs, overwrite)
    require_writer(suffix)

    def write(rows: Iterable[Row], names: Callable[[], Iterable[str]]) -> None:
        with new_file(place) as file:
            write_rows(file, rows, names)
        log.info("Wrote %s.", path)

    return write


def free_place(path: PathLike, inputs: Iterable[object], overwrite: bool) -> Place:
    """Where a file may be written. None of the `inputs` is ever replaced.

    A folder of judgements may hold results too, beside its own files.
    """
    place = place_of(path)
    named = (place_of(x) for x in inputs if isinstance(x, str | os.PathLike))
    if any(_is_part_of(place, file) for x in named for file in searched_files(x) or [x]):
        raise InputError(f"{path} is an input. Name another file to write.")
    if place.is_dir():
        raise InputError(f"{path} is a folder; name a file.")
    if place.exists() and not overwrite:
        flag = argument("overwrite", True)
        raise InputError(f"{path} exists. Name another, or ask to overwrite it ({flag}).")
    return place


def require_writer(suffix: str) -> None:
    if suffix == ".parquet":
        with needing_extra("pyarrow", "tables"):
            import pyarrow  # noqa: F401


def write_rows(file: Path, rows: Iterable[Row], names: Callable[[], Iterable[str]]) -> None:
    first = list(islice(rest := iter(rows), 1))
    FORMS[file.suffix.lower()](file, list(first[0] if first else names()), chain(first, rest))


def _is_part_of(place: Place, source: PathLike | Url) -> bool:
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


FORMS = {".jsonl": _json_lines, ".ndjson": _json_lines, ".csv": _csv, ".parquet": write_parquet}
FORMS |= {".npy": _array}
