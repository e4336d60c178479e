"""Several files of rows to answer."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from keras_bert_layers.data.corpus import find_files
from keras_bert_layers.data.folders import PARALLEL
from keras_bert_layers.data.rows import Located, located_rows
from keras_bert_layers.data.table import Reading, Wanted
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.places import Place, briefly_on_disk, entries, place_of
from keras_bert_layers.io.remote import Url


def find_inputs(sources: Sequence[str], apart_from: Place | None = None) -> list[Place]:
    """The tables that some files, folders and globs name: in the order given, and each once."""
    found: dict[Place, Place] = {}
    for source in sources:
        place = place_of(source)
        if str(place) == "-" or (place.exists() and not _is_plain_folder(place, apart_from)):
            files = [place]
        else:  # Spark's and our own notes beside the parts start with an underscore
            files = [x for x in find_files([place], apart_from) if not x.name.startswith("_")]
        if not files:
            raise InputError(f"No file found at {source}.")
        for file in files:
            found.setdefault(file.resolve(), file)
    return [*found.values()]


def _is_plain_folder(place: Place, apart_from: Place | None) -> bool:
    """Whether it holds tables, and is not itself one: of classes, of brat's files, or of lines."""
    if not place.is_dir():
        return False
    own = apart_from and apart_from.resolve()
    shown = [x for x in entries(place) if x.name[0] not in "._" and x.resolve() != own]
    # Partitions, as in date=2030-01-01, are no classes.
    folders = (x for x in shown if "=" not in x.name and x.is_dir())
    return not (
        any(x.suffix == ".ann" or x.name == PARALLEL["text"] for x in shown) or any(folders)
    )


def rows_in(table: Place, wanted: Wanted, reading: Reading) -> Iterator[Located]:
    """A table's rows. One at a URL takes up disk only while it is read."""
    remote = isinstance(table, Url) and table.is_file()
    with briefly_on_disk(table) if remote else nullcontext():
        yield from located_rows(table, wanted, reading)


def is_pipe(table: Place) -> bool:
    return isinstance(table, Path) and not (table.is_file() or table.is_dir())
