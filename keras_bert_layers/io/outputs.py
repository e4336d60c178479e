"""The guard for every file and folder that a user names as an output."""

import os
import stat
import sys
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from keras_bert_layers.errors import InputError, argument, require_switches
from keras_bert_layers.io import storage
from keras_bert_layers.io.places import PathLike, Place, entries, is_stream, place_of
from keras_bert_layers.io.remote import Url
from keras_bert_layers.io.sources import own_files

Replaced = Callable[[Place], list[Place]]  # the files in a folder that an output would replace


class Guard:
    """Checks one command's outputs before any work, and again as each is put in place.

    No output replaces an input or another output. Any other file is replaced only if asked.

    Args:
        inputs: the files and folders that the command reads. "-" is standard input.
        models: the names of its checkpoints and exports, whose own files are inputs too.
        overwrite: None for a command that has no such option.
    """

    def __init__(
        self,
        inputs: Iterable[PathLike | Url] = (),
        models: Iterable[PathLike] = (),
        overwrite: bool | None = None,
    ) -> None:
        require_switches(overwrite=overwrite)
        self.inputs = [place_of(source) for source in inputs]
        self.models = list(models)
        self.overwrite = overwrite
        self._files: list[Place] = []

    def file(self, path: PathLike | Url) -> "OutputFile":
        place = place_of(path)
        check = partial(self._check_file, place, list(self._files))
        check()
        if not is_stream(place):
            storage.try_writing(place.resolve())
        self._files.append(place)
        return OutputFile(place, bool(self.overwrite), check)

    def folder(self, path: PathLike | Url, replaced: Replaced = entries) -> "OutputFolder":
        """Check a folder that is written all at once. `replaced` may refuse what it finds there."""
        place = place_of(path)
        check = partial(self._check_folder, place, replaced)
        check()
        storage.try_writing(place.resolve() / "file")
        return OutputFolder(place, bool(self.overwrite), check)

    def job_folder(
        self, folder: Place, record: str, is_ours: Callable[[], bool], ignored: Collection[str] = ()
    ) -> None:
        """Check a folder that a job fills bit by bit under its lock, and may resume in.

        Args:
            record: what the job resumes from, as a message names it.
            is_ours: whether that record is there.
            ignored: the names that the job may have written before its record.
        """
        _refuse_file(folder)
        for source in self.inputs:
            if _is_within(source, folder):
                raise InputError(f"{source} is an input. Name another folder than {folder}.")
        # Listed first, as another command may be starting the job, and writes its record first.
        names = [entry.name for entry in entries(folder)]
        if any(name[0] != "." and name not in ignored for name in names) and not is_ours():
            raise InputError(
                f"{folder} is not empty, and holds no {record} to resume. Name another folder."
            )
        if isinstance(folder, Path) and not folder.exists():
            storage.try_writing(folder.resolve())

    def refuse_replacing(self, finding: str) -> None:
        """Raise, unless the user asked to overwrite. `finding` says what is in the way."""
        if self.overwrite is None:
            raise InputError(f"{finding}. Name another, or empty it.")
        if not self.overwrite:
            flag = argument("overwrite", True)
            raise InputError(f"{finding}. Name another, or ask to overwrite it ({flag}).")

    def _check_file(self, place: Place, others: list[Place]) -> None:
        for other in others:
            if _is_within(place, other):
                raise InputError(f"{other} and {place} name the same file. Give each its own.")
        if place.is_dir():
            raise InputError(f"{place} is a folder; name a file.")
        if place.exists():
            self._refuse_inputs([place])
            self.refuse_replacing(f"{place} exists")

    def _check_folder(self, place: Place, replaced: Replaced) -> list[Place]:
        _refuse_file(place)
        if not storage.is_occupied(place):
            return []
        self.refuse_replacing(f"{place} is not empty")
        old = replaced(place)
        self._refuse_inputs(old)
        return old

    def _refuse_inputs(self, files: Iterable[Place]) -> None:
        inputs = self.inputs + [file for model in self.models for file in own_files(model)]
        for file in files:
            if any(_is_within(file, source) for source in inputs):
                raise InputError(f"{file} is an input. Name another place to write.")


@dataclass(frozen=True)
class OutputFile:
    place: Place
    overwrite: bool
    check: Callable[[], None]

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a temporary path, which becomes the output when the block succeeds.

        A symbolic link or a FIFO stays what it is, and what it leads to is written.
        """
        target = self.place
        if not is_stream(target):
            target = target.resolve()
        with storage.scratch_for_file(target) as scratch:
            file = scratch / self.place.name
            yield file
            with _kept_if_refused(target, scratch, partial(storage.put_file, file)):
                self.check()
                storage.put_file(file, target, overwrite=self.overwrite)


@dataclass(frozen=True)
class OutputFolder:
    place: Place
    overwrite: bool
    check: Callable[[], list[Place]]

    @contextmanager
    def writing(self, stale: Iterable[Place] = ()) -> Iterator[Path]:
        """Yield a temporary folder, whose files become the output when the block succeeds.

        The `stale` files are deleted with those that it replaces.
        """
        target = self.place.resolve()
        with storage.scratch_for_folder(target) as scratch:
            yield scratch
            with _kept_if_refused(target, scratch, partial(storage.put_folder, scratch)):
                old = [*self.check(), *stale]
                storage.put_folder(scratch, target, overwrite=self.overwrite, stale=old)


@contextmanager
def _kept_if_refused(target: Place, scratch: Path, put: Callable[..., None]) -> Iterator[None]:
    """If the block cannot move finished work to `target`, save it under a spare name and raise."""
    try:
        yield
    except (InputError, FileExistsError) as error:
        stem = target.name.removesuffix(target.suffix)
        home = target.parent
        if scratch.parent == target:  # which may be a mount point, that nothing is renamed out of
            home = target
        spare = home / f"{stem}-{uuid.uuid4().hex[:6]}{target.suffix}"
        put(spare, overwrite=True)  # as a store may have refused for want of exclusive writes
        cause = str(error)
        if isinstance(error, FileExistsError):
            cause = f"{target} exists."
        raise InputError(
            f"The work is finished, and is saved as {spare}, since its own place can no longer "
            f"take it: {cause}"
        ) from error


def _refuse_file(folder: Place) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; name a folder.")


def _is_within(place: Place, other: Place) -> bool:
    """Whether `place` is `other` by any name, or lies in it. "-" is the file behind stdin."""
    if isinstance(place, Url) and isinstance(other, Url):
        return f"{place.text}/".startswith(f"{other.text}/")
    if isinstance(place, Url) or isinstance(other, Url):
        return False
    place = place.resolve()
    if str(other) != "-" and place.is_relative_to(other.resolve()):
        return True
    with suppress(OSError):  # either may not exist, and standard input may have no file
        if str(other) == "-":
            status = os.fstat(sys.stdin.fileno())
        else:
            status = other.stat()
        if stat.S_ISCHR(status.st_mode):  # a terminal is both read and written
            return False
        return any(os.path.samestat(x.stat(), status) for x in (place, *place.parents))
    return False
