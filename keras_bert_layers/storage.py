"""Writing files and folders whole or not at all, and reading our JSON files back."""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from keras_bert_layers.errors import InputError

PathLike = str | os.PathLike[str]
SCRATCH_PREFIX = ".partial-"


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a hidden folder in `parent` to write in, and remove whatever is left of it."""
    folder = parent / f"{SCRATCH_PREFIX}{uuid.uuid4().hex[:12]}"
    try:
        folder.mkdir(parents=True)
        yield folder
    except InputError:
        raise
    except Exception as error:
        # safetensors and TensorFlow report a full disk with exception types of their own.
        if os.strerror(errno.ENOSPC) in str(error):
            raise InputError(f"Cannot write to {parent}: the disk is full.") from error
        if isinstance(error, OSError):
            raise InputError(f"Cannot write to {parent}: {error}.") from error
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def sync(path: Path) -> None:
    """Flush a file or tree to disk, so that a rename never publishes unwritten data."""
    for file in _files(path) if path.is_dir() else [path]:
        with file.open("rb+") as stream:
            os.fsync(stream.fileno())


def is_occupied(folder: Path) -> bool:
    """Whether a folder holds anything but the remains of a write that was killed."""
    return folder.is_dir() and any(not e.name.startswith(SCRATCH_PREFIX) for e in folder.iterdir())


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` when the block succeeds."""
    with scratch_folder(path.parent) as scratch:
        yield scratch / path.name
        _finish(scratch)
        (scratch / path.name).replace(path)


@contextmanager
def new_folder(
    path: Path, *, overwrite: bool = False, stale: Iterable[Path] = ()
) -> Iterator[Path]:
    """Yield a temporary folder whose files are in `path` once the block succeeds.

    With `overwrite`, old files stay unless the block wrote their names or they are `stale`.
    """
    path = path.resolve()
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file; name a folder.")
    if is_occupied(path) and not overwrite:
        raise InputError(f"{path} is not empty. Name another folder, or empty it.")
    # A folder that exists is never renamed: it may be a mount point, or the working directory.
    existed = path.exists()
    with scratch_folder(path if existed else path.parent) as scratch:
        yield scratch
        _finish(scratch)
        if existed:
            _exchange(path, scratch, stale)
        else:
            scratch.replace(path)


def _finish(scratch: Path) -> None:
    """Flush new files, and give them the umask's permissions: safetensors makes its own private."""
    ordinary = scratch.stat().st_mode & 0o666
    for file in _files(scratch):
        with suppress(OSError):  # some file systems have no permissions
            file.chmod(file.stat().st_mode | ordinary)
    sync(scratch)


def _exchange(folder: Path, scratch: Path, stale: Iterable[Path]) -> None:
    """Move all the old files out, then the new ones in, so that the two never mix.

    The largest, the weights, leaves first and arrives last. A failure puts everything back.
    """
    new = sorted(_files(scratch), key=lambda file: file.stat().st_size)
    arrivals = [(file, folder / file.relative_to(scratch)) for file in new]
    old = {file for file in (*stale, *(to for _, to in arrivals)) if file.is_file()}
    leaving = sorted(old, key=lambda file: file.stat().st_size, reverse=True)
    departures = [(file, scratch / f"replaced-{n}-{file.name}") for n, file in enumerate(leaving)]
    with ExitStack() as undo:
        for origin, target in departures + arrivals:
            target.parent.mkdir(parents=True, exist_ok=True)
            origin.rename(target)
            undo.callback(target.rename, origin)
        undo.pop_all()
    for file in old:
        with suppress(OSError):  # removes only the folders that are now empty
            os.removedirs(file.parent)


def _files(folder: Path) -> list[Path]:
    return [entry for entry in folder.rglob("*") if entry.is_file()]


@contextmanager
def reading(where: object) -> Iterator[None]:
    """Blame a file for whatever goes wrong while its contents are interpreted."""
    try:
        yield
    except InputError as error:
        if str(where) in str(error):
            raise
        raise InputError(f"{where}: {error}") from error
    except KeyError as error:
        raise InputError(f"{where} lacks the entry {error}.") from error
    except (AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{where} has a value of the wrong kind: {error}.") from error


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path, kind: type = dict) -> Any:
    """Read a JSON file whose top level is of type `kind`."""
    try:
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(value, kind):
        raise InputError(f"{path} holds a {type(value).__name__}, not a {kind.__name__}.")
    return value


def optional_json(path: Path) -> dict[str, Any]:
    """A JSON file's object, which is empty when there is no such file."""
    return read_json(path) if path.exists() else {}


def check_version(record: Mapping[str, Any], known: int, where: object) -> None:
    """Refuse something stored in a later format than this release reads."""
    found = record.get("format_version", 1)
    if not isinstance(found, int) or found > known:
        raise InputError(
            f"{where} has format version {found}; this release reads up to {known}. "
            "Upgrade keras-bert-layers."
        )
