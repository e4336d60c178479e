"""Tables that lie in several files: a folder for each class, brat's pairs, and parallel lines."""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

from keras_bert_layers.data.formats.json_records import START, TWO_LINES
from keras_bert_layers.data.source import DETECTED, InputFile, Origin, encoding_of
from keras_bert_layers.data.table import Table
from keras_bert_layers.errors import InputError, first_few, quote
from keras_bert_layers.io.places import PathLike, Place, entries, place_of
from keras_bert_layers.io.remote import Url

logger = logging.getLogger(__name__)

UNLABELLED = "unsup"  # IMDB's folder of reviews with no label
PARALLEL = {"text": "seq.in", "tags": "seq.out", "label": "label"}
TABLE_NAME = re.compile(r"\.([ct]sv|jsonl?|ndjson|parquet|xlsx|conll\w*)(\.gz)?$", re.IGNORECASE)
BRAT_SPAN = re.compile(r"T\S*\t(\S+) (\d+ \d+(?:;\d+ \d+)*)(?:\t(.*))?")


def open_files(path: PathLike | Url, encoding: str | None, label: str | None) -> Table | None:
    """The table of a folder, or the one that a file with no `label` is part of. Else None."""
    place, tagged = place_of(path), label == "entities"
    folder = place if place.is_dir() else place.parent
    if place.is_dir() or (label and place.name in PARALLEL.values()):
        files = {column: folder / name for column, name in PARALLEL.items()}
        if files["text"].is_file():
            del files["label" if tagged else "tags"]  # which is for the other task
            return _from_lines({k: x for k, x in files.items() if x.is_file()}, encoding)
    if not (place.is_dir() or tagged):
        return None
    shown = _shown(place)
    if tagged or any(entry.suffix == ".ann" for entry in shown):
        parts = (file for file in _files_in(place) if file.suffix in (".txt", ".ann"))
        texts = sorted({file.parent / f"{file.name[:-4]}.txt" for file in parts}, key=str)
        if any(_notes_of(text).is_file() for text in texts):
            rows = enumerate((_from_brat(text, encoding) for text in texts), 1)
            return Table(Origin(str(path), "file"), ["id", "text", "entities"], rows)
    return _from_classes(path, sorted(shown, key=str), encoding) if place.is_dir() else None


def first_table(files: Sequence[Place], encoding: str | None) -> Place | None:
    """A file that is no single text: any by its name, or the first if it holds JSON Lines."""
    named = next((file for file in files if TABLE_NAME.search(file.name)), None)
    if named or not files:
        return named
    start = InputFile(files[0], encoding or "utf-8").preview
    return files[0] if START.match(start) and TWO_LINES.match(start) else None


def _shown(place: Place) -> list[Place]:
    inside = entries(place) if place.is_dir() else [place]
    return [entry for entry in inside if not entry.name.startswith((".", "__"))]


def _files_in(place: Place) -> Iterator[Place]:
    for entry in _shown(place):
        yield from _files_in(entry) if entry.is_dir() else [entry]


def _from_classes(path: object, shown: Sequence[Place], encoding: str | None) -> Table:
    classes = [entry for entry in shown if entry.is_dir() and entry.name != UNLABELLED]
    files = [(c.name, f) for c in classes for f in sorted(entries(c), key=str) if f.name[0] != "."]
    if not files or any(file.is_dir() for _, file in files):
        raise InputError(
            f"{path} is a folder, so it must hold a folder of files for each class, brat's .txt "
            "and .ann files, seq.in, or a corpus with its queries and qrels. It has: "
            f"{first_few([x.name for x in shown]) or 'nothing'}."
        )
    if table := first_table([file for _, file in files], encoding):
        raise InputError(
            f"{table} is a table, but in a folder for each class every file is one text. "
            "Name a table itself."
        )
    if others := [entry.name for entry in shown if entry not in classes]:
        logger.warning("%s: left out, as no class: %s.", path, first_few(others))
    if encoding is None:  # one short file says little of its encoding, so they are judged together
        together = bytearray()
        for _, file in files:
            if len(together) < DETECTED:
                with InputFile(file).binary() as stream:
                    together += stream.read(DETECTED) + b"\n\n"
        encoding = encoding_of(str(path), together)
    rows = ([f"{c}/{file.name}", _text(file, encoding).removesuffix("\n"), c] for c, file in files)
    return Table(Origin(str(path), "file"), ["id", "text", "label"], enumerate(rows, 1))


def _from_lines(files: dict[str, Place], encoding: str | None) -> Table:
    columns = [_text(file, encoding).rstrip("\n").split("\n") for file in files.values()]
    if len({*map(len, columns)}) > 1:
        sizes = (f"{x} has {len(lines)}" for x, lines in zip(files.values(), columns, strict=True))
        raise InputError(f"These files must have as many lines each: {', '.join(sizes)}.")
    rows = enumerate(zip(*columns, strict=True), 1)
    return Table(Origin(str(files["text"])), list(files), rows)


def _notes_of(text: Place) -> Place:
    return text.parent / f"{text.name[:-4]}.ann"


def _from_brat(text: Place, encoding: str | None) -> list[Any]:
    notes = _notes_of(text)
    spans = list(_brat_spans(InputFile(notes, encoding))) if notes.is_file() else None
    return [notes.name, _text(text, encoding), spans]


def _brat_spans(source: InputFile) -> Iterator[list[Any]]:
    """Only lines that start with T are spans. One that runs over a line break is in pieces."""
    for number, line in enumerate(source.lines(), 1):
        if not line.startswith("T"):
            continue
        if not (found := BRAT_SPAN.fullmatch(line.rstrip("\n"))):
            raise source.error(number, f"expected a type and offsets, found {quote(line)}.")
        offsets = re.split("[ ;]", found[2])
        yield [offsets[0], offsets[-1], found[1], found[3]]


def _text(file: Place, encoding: str | None) -> str:
    return "".join(InputFile(file, encoding).lines())
