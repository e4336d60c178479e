"""Tables that lie in several files: a folder for each class, brat's pairs, and parallel lines."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence

from keras_bert_layers.data.cells import Cells
from keras_bert_layers.data.formats.json_records import START, TWO_LINES
from keras_bert_layers.data.formats.tfrecords import NAME as TFRECORD_NAME
from keras_bert_layers.data.formats.tfrecords import is_tfrecord
from keras_bert_layers.data.source import DETECTED, InputFile, Origin, encoding_of
from keras_bert_layers.data.table import Table
from keras_bert_layers.errors import InputError, first_few, quote
from keras_bert_layers.io.places import PathLike, Place, entries, place_of
from keras_bert_layers.io.remote import Url

logger = logging.getLogger(__name__)

UNLABELLED = "unsup"  # IMDB's folder of reviews with no label
PARALLEL = {"text": "seq.in", "tags": "seq.out", "label": "label"}  # a file for each column
TABLE_NAME = re.compile(r"\.([ct]sv|jsonl?|ndjson|parquet|xlsx|conll\w*)(\.gz)?$", re.IGNORECASE)
BRAT_SPAN = re.compile(r"T\S*\t(\S+) (\d+ \d+(?:;\d+ \d+)*)(?:\t(.*))?")


def from_folder(path: PathLike | Url, encoding: str | None, others: Sequence[str]) -> Table:
    """Open a folder of brat's files, or of classes. `others` name further layouts, for messages."""
    shown = sorted(_shown(place_of(path)), key=str)
    if any(entry.suffix == ".ann" for entry in shown):
        table = from_brat(path, encoding)
        if table:
            return table
    classes = [entry for entry in shown if entry.is_dir() and entry.name != UNLABELLED]
    files = []
    for folder in classes:
        files += [file for file in sorted(entries(folder), key=str) if file.name[0] != "."]
    if not files or any(file.is_dir() for file in files):
        *layouts, last = "brat's .txt and .ann files", "seq.in", *others
        raise InputError(
            f"{path} is a folder, so it must hold a folder of files for each class, "
            f"{', '.join(layouts)}, or {last}. It has: "
            f"{first_few([entry.name for entry in shown]) or 'nothing'}."
        )
    stray_table = first_table(files, encoding)
    if stray_table:
        raise InputError(
            f"{stray_table} is a table, but in a folder for each class every file is one text. "
            "Name a table itself."
        )
    left_out = [entry.name for entry in shown if entry not in classes]
    if left_out:
        logger.warning("%s: left out, as no class: %s.", path, first_few(left_out))
    if encoding is None:
        encoding = _shared_encoding(str(path), files)
    rows = (_row_of_class(file, encoding) for file in files)
    return Table(Origin(str(path), "file"), ["id", "text", "label"], enumerate(rows, 1))


def _row_of_class(file: Place, encoding: str | None) -> Cells:
    label = file.parent.name
    return [f"{label}/{file.name}", _text(file, encoding).removesuffix("\n"), label]


def _shared_encoding(name: str, files: Sequence[Place]) -> str:
    """Detect the encoding of many files together, as one short file says little of its own."""
    together = bytearray()
    for file in files:
        if len(together) >= DETECTED:
            break
        with InputFile(file).binary() as stream:
            together += stream.read(DETECTED) + b"\n\n"
    return encoding_of(name, together)


def first_table(files: Sequence[Place], encoding: str | None) -> Place | None:
    """Return a file that is a table: any by its name, or the first if it holds records."""
    for file in files:
        if TABLE_NAME.search(file.name) or TFRECORD_NAME.search(file.name):
            return file
    if files:
        first = InputFile(files[0], encoding or "utf-8")
        if is_tfrecord(first) or (START.match(first.preview) and TWO_LINES.match(first.preview)):
            return files[0]
    return None


def from_parallel_lines(path: PathLike | Url, column: str, encoding: str | None) -> Table | None:
    """Open `seq.in` with the file of one more of PARALLEL's columns, if that is there.

    The path is their folder, or one of the files. For any other, return None.
    """
    folder = parallel_folder(path)
    if folder is None:
        return None
    return join_lines(folder, {column: PARALLEL[column]}, encoding)


def parallel_folder(path: PathLike | Url) -> Place | None:
    """Return the folder with a `seq.in` that a path names, or names one of PARALLEL's files in."""
    folder = place_of(path)
    if not folder.is_dir():
        if folder.name not in PARALLEL.values():
            return None
        folder = folder.parent
    return folder if (folder / PARALLEL["text"]).is_file() else None


def join_lines(folder: Place, columns: Mapping[str, str], encoding: str | None) -> Table:
    """Open `seq.in`, and those of some further files that are there, each as a named column."""
    files = {name: folder / file for name, file in {"text": PARALLEL["text"], **columns}.items()}
    files = {name: file for name, file in files.items() if file.is_file()}
    lines = [_text(file, encoding).removesuffix("\n").split("\n") for file in files.values()]
    count = max(map(_count_filled, lines))  # any file may end with blank lines
    if min(map(len, lines)) < count:
        counts = zip(files.values(), map(_count_filled, lines), strict=True)
        sizes = ", ".join(f"{file} has {size}" for file, size in counts)
        raise InputError(f"These files must have as many lines each: {sizes}.")
    rows = enumerate(zip(*(own[:count] for own in lines), strict=True), 1)
    return Table(Origin(str(files["text"])), list(files), rows)


def _count_filled(lines: Sequence[str]) -> int:
    """Count the lines up to the last that is not blank."""
    count = len(lines)
    while count and not lines[count - 1].strip():
        count -= 1
    return count


def from_brat(path: PathLike | Url, encoding: str | None) -> Table | None:
    """Open the `.txt` and `.ann` files under a folder, or one such pair. Else return None."""
    parts = (file for file in _files_in(place_of(path)) if file.suffix in (".txt", ".ann"))
    texts = sorted({_with_suffix(file, ".txt") for file in parts}, key=str)
    if not any(_with_suffix(text, ".ann").is_file() for text in texts):
        return None
    rows = (_brat_row(text, encoding) for text in texts)
    return Table(Origin(str(path), "file"), ["id", "text", "entities"], enumerate(rows, 1))


def _with_suffix(file: Place, suffix: str) -> Place:
    return file.parent / (file.name.removesuffix(file.suffix) + suffix)


def _brat_row(text: Place, encoding: str | None) -> Cells:
    annotations = _with_suffix(text, ".ann")
    spans = None
    if annotations.is_file():
        spans = list(_brat_spans(InputFile(annotations, encoding)))
    return [annotations.name, _text(text, encoding), spans]


def _brat_spans(file: InputFile) -> Iterator[list[str | None]]:
    """Yield the lines that start with T. A span over a line break has several pairs of offsets."""
    for number, line in enumerate(file.lines(), 1):
        if not line.startswith("T"):
            continue
        found = BRAT_SPAN.fullmatch(line.rstrip("\n"))
        if not found:
            raise file.error(number, f"expected a type and offsets, found {quote(line)}.")
        offsets = re.split("[ ;]", found[2])
        yield [offsets[0], offsets[-1], found[1], found[3]]


def _shown(place: Place) -> list[Place]:
    inside = entries(place) if place.is_dir() else [place]
    return [entry for entry in inside if not entry.name.startswith((".", "__"))]


def _files_in(place: Place) -> Iterator[Place]:
    for entry in _shown(place):
        if entry.is_dir():
            yield from _files_in(entry)
        else:
            yield entry


def _text(file: Place, encoding: str | None) -> str:
    return "".join(InputFile(file, encoding).lines())
