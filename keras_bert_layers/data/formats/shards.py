"""TFRecord files that are one table together: a folder of them, a glob or a list."""

import logging
import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeGuard

from keras_bert_layers.data.formats import tfrecords
from keras_bert_layers.data.formats.features import NumberedFeatures, from_features
from keras_bert_layers.data.source import InputFile, Origin
from keras_bert_layers.data.table import Reading, Table
from keras_bert_layers.errors import InputError, first_few
from keras_bert_layers.io.places import (
    PathLike,
    Place,
    briefly_on_disk,
    entries,
    expanded,
    place_of,
    size_of,
)
from keras_bert_layers.io.remote import Url

logger = logging.getLogger(__name__)

Paths = Sequence[PathLike | Url]

NUMBERED = re.compile(r"(?P<start>.*)-(?P<number>\d{1,6})-of-(?P<total>\d{1,6})(?P<end>\D*)")
WILDCARD = re.compile(r"[*?\[]")
# What TensorFlow Datasets keeps beside its shards.
METADATA = re.compile(r"(dataset_info|features|metadata)\.json|.*\.labels\.txt")
EMPTY = 64  # bytes, up to which a shard may hold no record


class Shards(Origin):
    """Records are numbered through all the files. A message names a file, and its own number."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "record")
        self._files: list[Origin] = []
        self._firsts: list[int] = []

    def begin(self, file: str, first: int) -> None:
        """Note the number of the next file's first record."""
        self._files.append(Origin(file, self.unit))
        self._firsts.append(first)

    def at(self, number: object) -> str:
        if not isinstance(number, int):
            return super().at(number)
        index = bisect_right(self._firsts, number) - 1
        return self._files[index].at(number - self._firsts[index] + 1)


def is_list_of_files(data: object) -> TypeGuard[Paths]:
    """Whether an argument that cannot be texts lists files. Texts may be given by mistake."""
    if not (isinstance(data, list | tuple) and data):
        return False
    if not all(isinstance(entry, str | os.PathLike | Url) for entry in data):
        return False
    first = data[0]
    if not isinstance(first, str):
        return True
    is_spelled_so = "://" in first or ".tfrec" in first or bool(NUMBERED.fullmatch(first))
    return is_spelled_so or os.path.isfile(first)  # noqa: PTH113 (never raises)


def shards_at(path: PathLike | Url) -> list[Place]:
    """List the shards in a folder, or those that a glob matches. Any other path has none."""
    place = place_of(path)
    if place.is_dir():
        files = _candidates_in(place)
    elif WILDCARD.search(str(place)) and not place.exists():
        files = [match for match in expanded(place) if not match.is_dir()]
    else:
        return []
    return files if _are_tfrecords(files) else []


def without_metadata(files: Sequence[Place]) -> list[Place]:
    """Leave out the files in which TensorFlow Datasets describes the shards beside them."""
    folders = {file.parent for file in files if tfrecords.NAME.search(file.name)}
    return [x for x in files if not (x.parent in folders and METADATA.fullmatch(x.name))]


def from_shards(path: PathLike | Url, files: Sequence[Place], reading: Reading) -> Table:
    """Open what `shards_at` found at a path."""
    place = place_of(path)
    missing = _missing(files)
    if place.is_dir():
        _require_one_set(place, files)
        if missing:
            raise InputError(
                f"{place} lacks the shards {first_few(missing)}. To read those that are there, "
                f"give the glob {place}/{_as_glob(files[0].name)}."
            )
        others = set(without_metadata(_shown(place))) - set(files)
        if others:
            left_out = first_few(sorted(entry.name for entry in others))
            logger.warning("%s: left out, as no shard: %s.", place, left_out)
    elif missing:
        logger.warning("%s does not include the shards %s.", place, first_few(missing))
    return _joined(str(place), files, reading)


def from_list(paths: Paths, reading: Reading) -> Table:
    """Open files, folders and globs in the order given. Each file is read once."""
    files: dict[Place, Place] = {}
    for path in paths:
        place = place_of(path)
        found = shards_at(place)
        if found and place.is_dir():
            _require_one_set(place, found)
        if not found and not place.is_file():
            raise InputError(f"No TFRecord file found at {place}.")
        for file in found or [place]:
            files.setdefault(file.resolve(), file)
    return _joined(first_few([*map(str, paths)], 2), list(files.values()), reading)


def _joined(name: str, files: Sequence[Place], reading: Reading) -> Table:
    origin = Shards(name)

    def examples() -> Iterator[NumberedFeatures]:
        number = 0
        for place in files:
            origin.begin(str(place), number + 1)
            with briefly_on_disk(place):
                file = InputFile(place)
                if file.head and not tfrecords.is_tfrecord(file):
                    raise InputError(
                        f"{file.name} is no TFRecord file, and only those are joined into a table."
                    )
                records = tfrecords.records_in(file)
                for example in tfrecords.examples_in(origin, records, reading, number + 1):
                    number += 1
                    yield example

    return from_features(origin, examples(), reading)


def _shown(folder: Place) -> list[Place]:
    inside = [entry for entry in entries(folder) if not entry.name.startswith((".", "_"))]
    return sorted(inside, key=str)


def _candidates_in(folder: Place) -> list[Place]:
    """Return the files that are named as shards are; or if none is, all of them."""
    shown = _shown(folder)
    named = [x for x in shown if tfrecords.NAME.search(x.name) or NUMBERED.fullmatch(x.name)]
    candidates = named or shown
    if not candidates or candidates[0].is_dir():
        return []
    return candidates


def _are_tfrecords(files: Sequence[Place]) -> bool:
    """Judge by the first file that is large enough to tell."""
    for file in files:
        if not file.is_file():
            return False
        if tfrecords.is_tfrecord_at(file):
            return True
        if size_of(file) > EMPTY:
            return False
    return False


def _require_one_set(folder: Place, files: Sequence[Place]) -> None:
    """Raise if the names differ in more than numbers, as those of a dataset's splits do."""
    globs = list(dict.fromkeys(_as_glob(file.name) for file in files))
    if len(globs) > 1:
        raise InputError(
            f"{folder} holds several sets of TFRecords, which may be splits: {first_few(globs)}. "
            f"Name one, as in {folder}/{globs[0]}, or all with {folder}/*."
        )


def _as_glob(name: str) -> str:
    numbered = NUMBERED.fullmatch(name)
    if numbered:
        return f"{numbered['start']}-*-of-{numbered['total']}{numbered['end']}"
    return re.sub(r"\d+", "*", name)


def _missing(files: Sequence[Place]) -> list[str]:
    """Return the names of the shards that should be among these, as in `-00002-of-00004`."""
    found = defaultdict[tuple[str, str, str], set[int]](set)
    for file in files:
        numbered = NUMBERED.fullmatch(file.name)
        if numbered:
            start, own, total, end = numbered.groups()
            found[start, total, end].add(int(own))
    missing = []
    for (start, total, end), numbers in found.items():
        first = 1 if int(total) in numbers else 0  # some writers count from 1
        for number in range(first, first + int(total)):
            if number not in numbers:
                missing.append(f"{start}-{number:0{len(total)}}-of-{total}{end}")
    return missing
