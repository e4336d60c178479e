"""Several files of rows to answer."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from keras_bert_layers.data.corpus import find_files
from keras_bert_layers.data.formats.folders import PARALLEL, TABLE_NAME, first_table
from keras_bert_layers.data.opening import as_table
from keras_bert_layers.data.reading import located_rows
from keras_bert_layers.data.rows import Located
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.table import Reading
from keras_bert_layers.errors import InputError, first_few
from keras_bert_layers.io.places import (
    Place,
    briefly_on_disk,
    entries,
    expanded,
    is_stream,
    place_of,
)
from keras_bert_layers.io.remote import Url

log = logging.getLogger(__name__)

JOB = "_job/job.json"  # marks a folder of our answers


def find_inputs(
    sources: Sequence[str], encoding: str | None = None, apart_from: Place | None = None
) -> list[Place]:
    """The tables that some files, folders and globs name: in the order given, and each once.

    A glob is the same as the names that a shell would put in its place.
    """
    found: dict[Place, Place] = {}
    for source in sources:
        place = place_of(source)
        named = [place] if str(place) == "-" or place.exists() else _matches(place, apart_from)
        tables = [table for each in named for table in _tables_of(each, encoding, apart_from)]
        if not tables:
            raise InputError(f"No file found at {source}.")
        for table in tables:
            found.setdefault(table.resolve(), table)
    return [*found.values()]


def _matches(pattern: Place, apart_from: Place | None) -> list[Place]:
    """Without the job's own output, nor the folders that `**` gives beside what is in them."""
    matches = expanded(pattern)
    parents = {match.parent for match in matches}
    own = f"{apart_from.resolve()}/" if apart_from else "\0"
    return [x for x in matches if x not in parents and not f"{x.resolve()}/".startswith(own)]


def _tables_of(place: Place, encoding: str | None, apart_from: Place | None) -> list[Place]:
    if not place.is_dir():
        return [place]
    if all(entry.name.startswith(".") for entry in entries(place)):
        return []
    files = _files_in(place, apart_from)
    if files and _is_one_table(place, files, encoding):
        return [place]
    return files


def _files_in(folder: Place, apart_from: Place | None) -> list[Place]:
    """Without what a job keeps beside its parts, as in `_temporary/`, or earlier answers within."""
    files = find_files([folder], apart_from)
    answers = {file.parent.parent for file in files if str(file).endswith(f"/{JOB}")} - {folder}
    start = 0 if str(folder) == "." else len(str(folder))
    kept = [x for x in files if "/_" not in f"/{str(x)[start:]}" and x.parent not in answers]
    tables = [x for x in files if x.name[0] == "_" and TABLE_NAME.search(x.name)]
    if tables:
        log.info("Left out, as their names start with _: %s.", first_few(tables))
    return kept


def _is_one_table(folder: Place, files: Sequence[Place], encoding: str | None) -> bool:
    """Whether a folder is itself a table: of brat's files, of parallel lines, or of classes."""
    if any(file.suffix == ".ann" or file.name == PARALLEL["text"] for file in files):
        return True
    # Partitions, as in date=2030-01-01, are no classes.
    nested = [file for file in files if file.parent != folder and "=" not in file.parent.name]
    return bool(nested) and not first_table([*nested, *files], encoding)


def rows_in(table: Place, schema: Schema, reading: Reading, several: bool) -> Iterator[Located]:
    """A table's rows. One at a URL takes up disk only while it is read.

    Among `several`, whose headers may differ in case, kept columns are named as the user did.
    """
    remote = isinstance(table, Url) and table.is_file()
    with briefly_on_disk(table) if remote else nullcontext():
        for row in located_rows(as_table(table, schema, reading), schema):
            if several and len(row.kept) == len(reading.keep):
                pairs = zip(reading.keep, row.kept.items(), strict=True)
                row = row._replace(kept={own if x.isdecimal() else x: v for x, (own, v) in pairs})
            yield row


def is_pipe(table: Place) -> bool:
    return is_stream(table) or str(table) == "-"
