"""A folder of answers in parts, and what they were made from.

- `part-INPUT-PART-DIGEST.SUFFIX`: the answers to a run of one input's rows. The names sort into the
  order of the rows, and end with a fingerprint of those rows and the model.
- `_job/job.json`: the format's version, and the `settings` that all the parts were made with.
- `_job/INPUT.json`: the names of an input's parts, once it has been read to its end.
- `_job/sizes/NAME`: a part's `rows` and `bytes`, as JSON. It is written just before the part.
- `_SUCCESS`: is there once every part is.
"""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from keras_bert_layers.data.inputs import JOB
from keras_bert_layers.data.names import Row
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.io.places import Place, entries, size_of
from keras_bert_layers.io.remote import READERS
from keras_bert_layers.io.spreading import Listings
from keras_bert_layers.io.storage import (
    check_version,
    new_file,
    optional_json,
    remove_file,
    sweep,
    write_json,
)

FORMAT_VERSION = 1
PART = re.compile(r"part-\d+-\d+-[0-9a-f]{16}\.\w+")


class Parts:
    def __init__(self, folder: Place) -> None:
        self.folder, self.job, self.success = folder, folder / JOB, folder / "_SUCCESS"
        self.listings = Listings(self.job.parent)

    def names(self) -> list[str]:
        return sorted(entry.name for entry in entries(self.folder) if PART.fullmatch(entry.name))

    def refuse_another_use(self) -> None:
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file; name a folder.")
        shown = (x for x in entries(self.folder) if x.name[0] != "." and x != self.job.parent)
        if not self.job.exists() and any(shown):
            raise InputError(
                f"{self.folder} is not empty, and has no {JOB} to resume from. Name another folder."
            )

    def begin(self, settings: Row, afresh: bool) -> None:
        """Take the folder for these settings. A job with no part holds nobody to its own."""
        if afresh or not (names := self.names()):
            self._clear()
            with new_file(self.job) as path:
                write_json(path, {"format_version": FORMAT_VERSION, "settings": settings})
        else:
            self._compare(settings)
            sizes = self.sizes(names)
            with ThreadPoolExecutor(READERS) as pool:
                found = dict(zip(names, pool.map(size_of, map(self.file, names)), strict=True))
            if damaged := [x for x in names if found[x] != sizes[x].get("bytes")]:
                raise InputError(
                    f"These parts in {self.folder} have changed since they were written: "
                    f"{first_few(damaged)}. Delete or move them, and they are made again."
                )
        sweep(self.folder)

    def file(self, name: str) -> Place:
        return self.folder / name

    @contextmanager
    def writing(self, name: str, rows: int) -> Iterator[Path]:
        """Yield a temporary path that becomes a part when the block succeeds."""
        with new_file(self.file(name), tidy=False) as path:
            yield path
            with new_file(self.job.parent / "sizes" / name, tidy=False) as note:
                write_json(note, {"rows": rows, "bytes": path.stat().st_size})

    def sizes(self, names: list[str]) -> dict[str, Row]:
        def read(name: str) -> Row:
            return optional_json(self.job.parent / "sizes" / name)

        with ThreadPoolExecutor(READERS) as pool:
            return dict(zip(names, pool.map(read, names), strict=True))

    def refusal(self, cause: str) -> InputError:
        return InputError(
            f"The parts in {self.folder} were made {cause}. Put that back to resume, name another "
            f"folder, or start afresh with {argument('overwrite', True)}."
        )

    def _compare(self, settings: Row) -> None:
        try:
            record = optional_json(self.job)
        except InputError as error:
            raise self.refusal(f"by a job whose record is damaged ({error})") from error
        check_version(record, FORMAT_VERSION, self.folder)
        before = record.get("settings", {})
        if before.get("model") != settings["model"]:
            raise self.refusal("with another model, length or prompt")
        for name, value in settings.items():
            if before.get(name, value) != value:
                raise self.refusal(f"with the {name} {quote(before[name])}, not {quote(value)}")

    def _clear(self) -> None:
        """Delete an earlier job's files, and no others. Its record stays until it is replaced."""
        notes = [x for x in entries(self.job.parent) if x != self.job and x.name[0] != "."]
        for place in (self.success, *map(self.file, self.names()), *notes):
            for file in entries(place) if place.is_dir() else [place]:
                if file.is_file():
                    remove_file(file)
