"""Several files of rows to answer."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from keras_bert_layers.data.corpus import find_files, is_within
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
    """Return the tables that some files, folders and globs name: in the order given, each once.

    A glob is the same as the names that a shell would put in its place.
    """
    found: dict[Place, Place] = {}
    for source in sources:
        place = place_of(source)
        named = [place]
        if str(place) != "-" and not place.exists():
            named = _matches(place, apart_from)
        tables = []
        for each in named:
            tables += _tables_of(each, encoding, apart_from)
        if not tables:
            raise InputError(f"No file found at {source}.")
        for table in tables:
            found.setdefault(table.resolve(), table)
    return [*found.values()]


def _matches(pattern: Place, apart_from: Place | None) -> list[Place]:
    """Expand a glob, less the job's own output and the folders that hold other matches."""
    matches = expanded(pattern)
    parents = {match.parent for match in matches}
    return [match for match in matches if match not in parents and not is_within(match, apart_from)]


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
    """Return a folder's files, less earlier answers and what jobs keep, as in `_temporary/`."""
    files = find_files([folder], apart_from)
    of_answers = {file.parent.parent for file in files if str(file).endswith(f"/{JOB}")} - {folder}
    start = 0 if str(folder) == "." else len(str(folder))
    kept = []
    for file in files:
        is_private = "/_" in f"/{str(file)[start:]}"
        if not is_private and file.parent not in of_answers:
            kept.append(file)
    tables = [file for file in files if file.name[0] == "_" and TABLE_NAME.search(file.name)]
    if tables:
        log.info("Left out, as their names start with _: %s.", first_few(tables))
    return kept


def _is_one_table(folder: Place, files: Sequence[Place], encoding: str | None) -> bool:
    """Whether a folder is itself a table: of brat's files, of parallel lines, or of classes."""
    if any(file.suffix == ".ann" or file.name == PARALLEL["text"] for file in files):
        return True
    # Partitions, as in date=2030-01-01, are not classes.
    nested = [file for file in files if file.parent != folder and "=" not in file.parent.name]
    return bool(nested) and not first_table([*nested, *files], encoding)


def rows_in(table: Place, schema: Schema, reading: Reading, several: bool) -> Iterator[Located]:
    """Yield a table's rows. A table at a URL takes up disk only while it is read.

    Among `several` tables, whose headers may differ in case, kept columns get the user's spelling.
    """
    is_remote = isinstance(table, Url) and table.is_file()
    with briefly_on_disk(table) if is_remote else nullcontext():
        for row in located_rows(as_table(table, schema, reading), schema):
            if several and len(row.kept) == len(reading.keep):
                row = row._replace(kept=_renamed(row.kept, reading.keep))
            yield row


def _renamed(kept: dict[str, object], given: Sequence[str]) -> dict[str, object]:
    """Call kept columns as the user did. One that was given by number keeps its own name."""
    renamed = {}
    for name, (own_name, value) in zip(given, kept.items(), strict=True):
        renamed[own_name if name.isdecimal() else name] = value
    return renamed


def is_pipe(table: Place) -> bool:
    return is_stream(table) or str(table) == "-"
