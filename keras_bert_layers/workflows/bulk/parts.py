"""A folder of answers in parts, and what they were made from.

- `part-INPUT-PART-DIGEST.SUFFIX`: the answers to a run of one input's rows. The names sort into the
  order of the rows, and end with a fingerprint of those rows and the model.
- `_job/job.json`: the format's version, and the `settings` that all the parts were made with.
- `_job/INPUT.json`: the names of an input's parts, once it has been read to its end.
- `_job/sizes/NAME`: a part's `rows` and `bytes`, as JSON. It is written just before the part.
- `_SUCCESS`: is there once every part is.
- `.next/`: a job that is to replace this one, laid out alike. It moves up once it is whole.
"""

import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from keras_bert_layers.data.inputs import JOB
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.io.places import Place, entries, size_of
from keras_bert_layers.io.remote import READERS
from keras_bert_layers.io.spreading import Listings
from keras_bert_layers.io.storage import (
    check_version,
    move_file,
    new_file,
    optional_json,
    read_json,
    remove_file,
    remove_folder,
    sweep,
    write_json,
)
from keras_bert_layers.jobs.recipes import Settings

FORMAT_VERSION = 1
NEXT = ".next"
PART = re.compile(r"part-\d+-\d+-[0-9a-f]{16}\.\w+")


def part_name(input_number: int, part_number: int, fingerprint: str, format: str) -> str:
    return f"part-{input_number:05d}-{part_number:05d}-{fingerprint[:16]}.{format}"


def input_number(name: str) -> int:
    """Return which input a part answers."""
    return int(name.split("-")[1])


def part_number(name: str) -> int:
    """Return a part's place among those of its input."""
    return int(name.split("-")[2])


class Parts:
    """A folder of parts, with its notes."""

    def __init__(self, folder: Place) -> None:
        self.folder = folder
        self.job = folder / JOB
        self.success = folder / "_SUCCESS"
        self.notes = self.job.parent
        self.listings = Listings(self.notes)

    def names(self) -> list[str]:
        return sorted(entry.name for entry in entries(self.folder) if PART.fullmatch(entry.name))

    @contextmanager
    def job_for(self, settings: Settings, overwrite: bool) -> Iterator["Parts"]:
        """Yield the parts to add to, under the folder's lock. The block must make them whole.

        With `overwrite`, the earlier parts stay until then. Such a job resumes without it.
        """
        successor = Parts(self.folder / NEXT)
        if successor.success.exists():  # a kill came as it was moving up
            self._take_over(successor)
        if overwrite or not successor.names():
            successor._discard()
        replacing = successor.names() or (overwrite and self.names())
        if not replacing:
            self._begin(settings)
            yield self
            return
        try:
            successor._begin(settings)
            yield successor
        except BaseException:
            with suppress(InputError):  # the first error matters more
                if not successor.names():
                    successor._discard()
            raise
        self._take_over(successor)

    def mark_whole(self) -> None:
        with new_file(self.success) as path:
            path.touch()

    def _begin(self, settings: Settings) -> None:
        """Record the settings. If no part has been written yet, the earlier ones are discarded."""
        names = self.names()
        if names:
            self._compare(settings)
            self._refuse_damaged(names)
        else:
            self._clear()
        record = {"format_version": FORMAT_VERSION, "settings": settings}
        if not names or record != optional_json(self.job):
            with new_file(self.job) as path:
                write_json(path, record)
        sweep(self.folder)

    def _refuse_damaged(self, names: list[str]) -> None:
        sizes = self.sizes(names)
        with ThreadPoolExecutor(READERS) as pool:
            found = dict(zip(names, pool.map(size_of, map(self.file, names)), strict=True))
        damaged = [name for name in names if found[name] != sizes[name].get("bytes")]
        if damaged:
            raise InputError(
                f"These parts in {self.folder} have changed since they were written: "
                f"{first_few(damaged)}. Delete or move them, and they are made again."
            )

    def _take_over(self, successor: "Parts") -> None:
        """Put a whole job in this one's place. After a kill at any point, it can be done again."""
        inputs = len(read_json(successor.job)["settings"]["inputs"])
        names = successor.listings.at_end(inputs, [*successor.names(), *self.names()])
        self._clear(sparing=set(names))
        for name in successor.names():
            move_file(successor.file(name), self.file(name))
        for note in _files_under(successor.notes):
            with new_file(self.notes / note, tidy=False) as path:
                path.write_bytes((successor.notes / note).read_bytes())
        self.mark_whole()
        successor._discard()

    def _discard(self) -> None:
        if self.folder.exists():
            remove_folder(self.folder, self.success.name)

    def file(self, name: str) -> Place:
        return self.folder / name

    @contextmanager
    def writing(self, name: str, rows: int) -> Iterator[Path]:
        """Yield a temporary path that becomes a part when the block succeeds."""
        with new_file(self.file(name), tidy=False) as path:
            yield path
            with new_file(self.notes / "sizes" / name, tidy=False) as note:
                write_json(note, {"rows": rows, "bytes": path.stat().st_size})

    def sizes(self, names: list[str]) -> dict[str, dict[str, int]]:
        """Return the `rows` and `bytes` that were noted for each part."""

        def read(name: str) -> dict[str, int]:
            return optional_json(self.notes / "sizes" / name)

        with ThreadPoolExecutor(READERS) as pool:
            return dict(zip(names, pool.map(read, names), strict=True))

    def refusal(self, cause: str) -> InputError:
        return InputError(
            f"The parts in {self.folder} were made {cause}. Put that back to resume, name another "
            f"folder, or start afresh with {argument('overwrite', True)}."
        )

    def _compare(self, settings: Settings) -> None:
        try:
            record = optional_json(self.job)
        except InputError as error:
            raise self.refusal(f"by a job whose record is damaged ({error})") from error
        check_version(record, FORMAT_VERSION, self.folder)
        before = record.get("settings", {})
        if before.get("model") != settings["model"]:
            raise self.refusal("with another model, length, prompt or precision")
        # A part's name identifies its rows, so an input may be renamed, or its URL signed anew.
        count = len(before.get("inputs", settings["inputs"]))
        if count != len(settings["inputs"]):
            raise self.refusal(f"from {count} inputs, not {len(settings['inputs'])}")
        for name, value in settings.items():
            if name != "inputs" and before.get(name, value) != value:
                raise self.refusal(f"with the {name} {quote(before[name])}, not {quote(value)}")

    def _clear(self, sparing: Collection[str] = ()) -> None:
        """Delete an earlier job's files, and no others. Its record stays until it is replaced."""
        parts = [self.file(name) for name in self.names() if name not in sparing]
        notes = [self.notes / name for name in _files_under(self.notes)]
        for file in (self.success, *parts, *notes):
            if file != self.job and file.is_file():
                remove_file(file)


def _files_under(folder: Place) -> list[str]:
    """Return the relative paths of a folder's files, without hidden ones."""
    names = []
    for entry in entries(folder):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            names += [f"{entry.name}/{name}" for name in _files_under(entry)]
        else:
            names.append(entry.name)
    return names
