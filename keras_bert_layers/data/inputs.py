"""Several files of rows to answer."""

import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from keras_bert_layers.data.corpus import find_files
from keras_bert_layers.data.folders import PARALLEL, first_table
from keras_bert_layers.data.rows import Located, located_rows
from keras_bert_layers.data.table import Reading, Wanted
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.places import Place, briefly_on_disk, is_stream, place_of
from keras_bert_layers.io.remote import Url

JOB = "_job/job.json"  # marks a folder of our answers


def find_inputs(
    sources: Sequence[str], encoding: str | None = None, apart_from: Place | None = None
) -> list[Place]:
    """The tables that some files, folders and globs name: in the order given, and each once."""
    found: dict[Place, Place] = {}
    for source in sources:
        place = place_of(source)
        if str(place) == "-" or (place.exists() and not place.is_dir()):
            files = [place]
        elif not (files := _files_of(place, apart_from)):
            raise InputError(f"No file found at {source}.")
        elif place.is_dir() and _is_one_table(place, files, encoding):
            files = [place]
        for file in files:
            found.setdefault(file.resolve(), file)
    return [*found.values()]


def _files_of(place: Place, apart_from: Place | None) -> list[Place]:
    """Without what a job keeps beside its parts, as in `_temporary/`, or earlier answers within."""
    files = find_files([place], apart_from)
    top = place if place.is_dir() else place_of(re.split(r"[^/]*[*?[]", str(place))[0] or ".")
    start = 0 if str(top) == "." else len(str(top))
    answers = {file.parent.parent for file in files if str(file).endswith(f"/{JOB}")} - {top}
    return [x for x in files if "/_" not in f"/{str(x)[start:]}" and x.parent not in answers]


def _is_one_table(folder: Place, files: Sequence[Place], encoding: str | None) -> bool:
    """Whether a folder is itself a table: of brat's files, of parallel lines, or of classes."""
    if any(file.suffix == ".ann" or file.name == PARALLEL["text"] for file in files):
        return True
    # Partitions, as in date=2030-01-01, are no classes.
    nested = [file for file in files if file.parent != folder and "=" not in file.parent.name]
    return bool(nested) and not first_table([*nested, *files], encoding)


def rows_in(table: Place, wanted: Wanted, reading: Reading, several: bool) -> Iterator[Located]:
    """A table's rows. One at a URL takes up disk only while it is read.

    Among `several`, whose headers may differ in case, kept columns are named as the user did.
    """
    remote = isinstance(table, Url) and table.is_file()
    with briefly_on_disk(table) if remote else nullcontext():
        for row in located_rows(table, wanted, reading):
            if several and len(row.kept) == len(reading.keep):
                pairs = zip(reading.keep, row.kept.items(), strict=True)
                row = row._replace(kept={own if x.isdecimal() else x: v for x, (own, v) in pairs})
            yield row


def is_pipe(table: Place) -> bool:
    return is_stream(table) or str(table) == "-"
