"""Texts with labels that are not in columns: a folder for each class, and fastText's lines."""

import io
import logging
import re
from collections.abc import Iterator

from keras_bert_layers.data.json_records import Record
from keras_bert_layers.data.source import Origin, Source, blocks_of, encoding_of
from keras_bert_layers.errors import InputError, first_few
from keras_bert_layers.io.places import PathLike, entries, place_of

logger = logging.getLogger(__name__)

Parts = tuple[Origin, list[str], Iterator[Record]]  # of a table

FASTTEXT = re.compile(r"__label__([^\s,]+)(?: +(?![,;| ])|$)")
UNLABELLED = "unsup"  # IMDB's folder of reviews with no label


def from_folders(path: PathLike, encoding: str | None) -> Parts:
    origin, top = Origin(str(path)), sorted(entries(place_of(path)), key=str)
    origin.unit, shown = "file", [entry for entry in top if not entry.name.startswith((".", "__"))]
    classes = [entry for entry in shown if entry.is_dir() and entry.name != UNLABELLED]
    files = [(c.name, f) for c in classes for f in sorted(entries(c), key=str) if f.name[0] != "."]
    if not files or any(file.is_dir() for _, file in files):
        raise InputError(
            f"{path} is a folder, so it must hold a folder for each class, and those only files. "
            f"It has: {first_few([entry.name for entry in shown]) or 'nothing'}."
        )
    if others := [entry.name for entry in shown if entry not in classes]:
        logger.warning("%s: left out, as no class: %s.", path, first_few(others))
    # One short file says little of its encoding, so they are judged together.
    blocks = (b for _, file in files for b in blocks_of(io.BytesIO(Source(file).head + b"\n\n")))
    encoding = encoding or encoding_of(origin.name, blocks, Source(files[0][1]).head)
    texts = ("".join(Source(file, encoding).lines()).removesuffix("\n") for _, file in files)
    rows = ([f"{c}/{file.name}", text, c] for (c, file), text in zip(files, texts, strict=True))
    return origin, ["id", "text", "label"], enumerate(rows, 1)


def is_fasttext(source: Source) -> bool:
    first = source.preview.lstrip().partition("\n")[0]
    return bool(FASTTEXT.match(first)) and "\t" not in first


def from_fasttext(source: Source) -> Parts:
    def row(line: str) -> list[object]:
        labels = FASTTEXT.findall(line)
        return [FASTTEXT.sub("", line).strip(), labels if len(labels) > 1 else "".join(labels)]

    rows = ((n, row(line.strip())) for n, line in enumerate(source.lines(), 1) if line.strip())
    return source, ["text", "label"], rows
