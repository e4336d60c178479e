"""Writing files and folders atomically, and reading our JSON files back."""

import errno
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import filelock

from keras_bert_layers.errors import InputError, without_secrets
from keras_bert_layers.io import locks
from keras_bert_layers.io.places import Place, entries, is_stream, standing_for
from keras_bert_layers.io.remote import Url

SCRATCH_PREFIX = ".partial-"
NO_ROOM = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk quota is used up",
    errno.EFBIG: "a file is larger than the file system or `ulimit -f` allows",
}


@contextmanager
def scratch_folder(parent: Path, tidy: bool = True) -> Iterator[Path]:
    """Yield a hidden folder in `parent` to write in. `tidy` first sweeps `parent`."""
    folder = parent / _scratch_name()
    in_use = filelock.FileLock(f"{folder}.lock")  # which `sweep` respects
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with suppress(PermissionError):  # a folder may allow writing and not listing
            if tidy:
                sweep(parent)
        with suppress(NotImplementedError):  # some file systems have no locks
            in_use.acquire()
        folder.mkdir()
        yield folder
    except InputError:
        raise
    except Exception as error:
        # safetensors and TensorFlow report these with exception types of their own.
        for number, cause in NO_ROOM.items():
            if os.strerror(number) in str(error):
                raise InputError(f"Cannot write to {parent}: {cause}.") from error
        if isinstance(error, OSError):
            raise InputError(f"Cannot write to {parent}: {error}.") from error
        raise
    finally:
        _discard(folder, in_use)


def sweep(parent: Place) -> None:
    """Delete the scratch folders that killed processes left. At a URL, hold the lock first."""
    names = {entry.name.removesuffix(".lock") for entry in entries(parent)}
    for name in names:
        if not name.startswith(SCRATCH_PREFIX):
            continue
        leftover = parent / name
        if isinstance(leftover, Url):
            leftover.remove()
            continue
        with suppress(OSError, NotImplementedError):  # a Timeout is an OSError: its writer lives
            in_use = filelock.FileLock(f"{leftover}.lock")
            in_use.acquire(timeout=0)
            _discard(leftover, in_use)


def _scratch_name() -> str:
    return f"{SCRATCH_PREFIX}{uuid.uuid4().hex[:12]}"


def _discard(scratch: Path, in_use: filelock.BaseFileLock) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    in_use.release()
    with suppress(OSError):
        Path(in_use.lock_file).unlink()


def remove_folder(folder: Place, mark: str) -> None:
    """Delete a folder so that no reader sees it half gone. At a URL, its `mark` goes first."""
    if isinstance(folder, Url):
        (folder / mark).remove()
        folder.remove()
    else:
        shutil.rmtree(folder.rename(folder.with_name(_scratch_name())), ignore_errors=True)


def remove_file(file: Place) -> None:
    """Delete a file, and its folder if that is then empty."""
    if isinstance(file, Url):
        file.remove()
        return
    file.unlink()
    with suppress(OSError):
        file.parent.rmdir()


def move_file(file: Place, target: Place) -> None:
    """Rename a file within one folder's tree, in place of any that has the name."""
    if isinstance(file, Url) and isinstance(target, Url):
        file.rename(target)
    else:
        Path(str(file)).replace(str(target))


def sync(path: Path) -> None:
    """Flush a file or tree to disk, so that a rename never publishes unwritten data."""
    files = _files(path) if path.is_dir() else [path]
    for file in files:
        with file.open("rb+") as stream:
            os.fsync(stream.fileno())


def is_occupied(folder: Place) -> bool:
    """Whether a folder holds anything but the remains of a write that was killed."""
    return any(not x.name.startswith((SCRATCH_PREFIX, f"{locks.NAME}-")) for x in entries(folder))


def try_writing(place: Place) -> None:
    """Raise now if nothing could be written at a place later. It leaves nothing behind."""
    if isinstance(place, Url):
        place.refuse_glob()
        probe = place.parent / _scratch_name()
        probe.write_bytes(b"")
        with suppress(InputError):  # a store may allow writing and not deleting
            probe.remove()
        return
    existing = next(folder for folder in place.parents if folder.exists())
    if not existing.is_dir():
        raise InputError(f"Cannot write {place}: {existing} is not a folder.")
    try:
        with scratch_folder(existing, tidy=False) as scratch:
            (scratch / place.relative_to(existing)).mkdir(parents=True)
    except InputError as error:
        cause = getattr(error.__cause__, "strerror", None) or error.__cause__
        raise InputError(f"Cannot write to {place.parent}: {cause}.") from error


@contextmanager
def new_file(path: Place, tidy: bool = True) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` when the block succeeds.

    This is for a job's own files. What a user names goes through `outputs.Guard`.
    Whoever writes many files in one folder should not `tidy` it for each, and `sweep` it once.
    """
    with scratch_for_file(path, tidy) as scratch:
        yield scratch / path.name
        put_file(scratch / path.name, path, overwrite=True)


@contextmanager
def new_folder(path: Place, *, overwrite: bool = False, mark: str | None = None) -> Iterator[Path]:
    """Yield a temporary folder whose files are in `path` once the block succeeds."""
    path = path.resolve()
    with scratch_for_folder(path) as scratch:
        yield scratch
        put_folder(scratch, path, overwrite=overwrite, mark=mark)


@contextmanager
def scratch_for_file(path: Place, tidy: bool = True) -> Iterator[Path]:
    """Yield a folder from which `put_file` can move a file to `path`."""
    if isinstance(path, Url):
        with standing_for(path.parent) as local, scratch_folder(local) as scratch:
            yield scratch
    elif is_stream(path):
        with tempfile.TemporaryDirectory() as name, scratch_folder(Path(name)) as scratch:
            yield scratch
    else:
        with scratch_folder(path.parent, tidy) as scratch:
            if path.exists():
                with suppress(OSError):  # some file systems have no permissions
                    scratch.chmod(0o700)  # the file that it replaces may be private
            yield scratch


@contextmanager
def scratch_for_folder(path: Place) -> Iterator[Path]:
    """Yield a folder whose files `put_folder` can move to `path`."""
    if isinstance(path, Url):
        with standing_for(path) as local, scratch_folder(local) as scratch:
            yield scratch
    else:
        parent = path if path.exists() else path.parent
        with scratch_folder(parent) as scratch:
            yield scratch


def put_file(file: Path, path: Place, *, overwrite: bool = False) -> None:
    """Move a finished file into place.

    Without `overwrite`, an existing file raises FileExistsError, even if it has only just appeared.
    """
    if isinstance(path, Url):  # an object appears whole or not at all
        path.upload(file, exclusive=not overwrite)
    elif overwrite and is_stream(path):
        with file.open("rb") as source, path.open("wb") as stream:
            shutil.copyfileobj(source, stream)
    elif overwrite:
        _finish(file.parent)
        _copy_permissions(path, file)
        file.replace(path)
    else:
        _finish(file.parent)
        _move_exclusively(file, path)


def put_folder(
    scratch: Path,
    path: Place,
    *,
    overwrite: bool = False,
    stale: Iterable[Place] = (),
    mark: str | None = None,
) -> None:
    """Move a finished folder's files into place.

    With `overwrite`, old files stay unless new ones have their names or they are `stale`. Without
    it, a folder that has files raises FileExistsError.
    A `mark` is the small file that arrives last, without which readers do not count the folder.
    """
    if isinstance(path, Url):
        _upload_folder(scratch, path, overwrite, cast(Iterable[Url], stale), mark)
        return
    _finish(scratch)
    if not path.exists():
        try:
            scratch.rename(path)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.ENOTDIR):
                raise FileExistsError(path) from error
            raise
    # A folder that exists is never renamed: it may be a mount point, or the working directory.
    elif overwrite:
        _exchange(path, scratch, cast(Iterable[Path], stale), mark)
    else:
        _fill(path, scratch, mark)


def _upload_folder(
    scratch: Path, folder: Url, overwrite: bool, stale: Iterable[Url], mark: str | None
) -> None:
    if mark:  # readers wait for the mark, so the files need no staging
        publish(scratch, folder, None, mark, stale)
        return
    with locks.locked(folder):
        if not overwrite and is_occupied(folder):
            raise FileExistsError(folder)
        sweep(folder)
        publish(scratch, folder, folder / _scratch_name(), mark, stale)


def publish(
    scratch: Path, folder: Url, by_way_of: Url | None, mark: str | None, stale: Iterable[Url] = ()
) -> None:
    """Upload a folder. With `by_way_of`, a hidden folder, nothing changes until all is uploaded."""
    names = [file.relative_to(scratch).as_posix() for file in _in_order(_files(scratch), mark)]
    if by_way_of:
        for name in names:
            (by_way_of / name).upload(scratch / name)
    for old in dict.fromkeys([folder / names[-1], *stale]):
        old.remove()
    for name in names:
        if by_way_of:
            (by_way_of / name).rename(folder / name)
        else:
            (folder / name).upload(scratch / name)
    if by_way_of:
        by_way_of.remove()


def _in_order(files: Iterable[Path], mark: str | None) -> list[Path]:
    """Sort files by size, so that the weights come last. Only the `mark` comes after them."""
    return sorted(files, key=lambda file: (file.name == mark, file.stat().st_size))


def _finish(scratch: Path) -> None:
    """Flush new files, and give them the umask's permissions: safetensors makes its own private."""
    ordinary = scratch.stat().st_mode & 0o666
    for file in _files(scratch):
        with suppress(OSError):  # some file systems have no permissions
            file.chmod(file.stat().st_mode | ordinary)
    sync(scratch)


def _copy_permissions(old: Path, new: Path) -> None:
    """Give a file the mode, group and owner of any that it replaces, as far as is allowed."""
    if not old.is_file():
        return
    status = old.stat()
    with suppress(OSError):
        shutil.chown(new, group=status.st_gid)
        shutil.chown(new, user=status.st_uid)
    with suppress(OSError):
        shutil.copymode(old, new)


def _move_exclusively(file: Path, target: Path) -> None:
    """Move a file, unless the target exists. A hard link fails where a rename would replace."""
    try:
        target.hardlink_to(file)
    except FileExistsError:
        raise
    except OSError:  # some file systems have no hard links
        target.touch(exist_ok=False)
        file.replace(target)
    else:
        file.unlink()


def _fill(folder: Path, scratch: Path, mark: str | None) -> None:
    """Move files into an empty folder. A failure takes them out again."""
    if is_occupied(folder):
        raise FileExistsError(folder)
    with ExitStack() as undo:
        for file in _in_order(_files(scratch), mark):
            target = folder / file.relative_to(scratch)
            target.parent.mkdir(parents=True, exist_ok=True)
            _move_exclusively(file, target)
            undo.callback(target.rename, file)
        undo.pop_all()


def _exchange(folder: Path, scratch: Path, stale: Iterable[Path], mark: str | None) -> None:
    """Move all the old files out, then the new ones in, so that the two never mix.

    The file that arrives last leaves first. A failure puts everything back.
    """
    new = _in_order(_files(scratch), mark)
    arrivals = [(file, folder / file.relative_to(scratch)) for file in new]
    for file, target in arrivals:
        _copy_permissions(target, file)
    targets = [target for _, target in arrivals]
    old = {file for file in (*stale, *targets) if file.is_file()}
    leaving = _in_order(old, mark)[::-1]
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
    """Turn errors in interpreting a file's contents into an InputError that names the file."""
    try:
        yield
    except InputError as error:
        if without_secrets(str(where)) in str(error):
            raise
        raise InputError(f"{where}: {error}") from error
    except KeyError as error:
        raise InputError(f"{where} lacks the entry {error}.") from error
    except (AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{where} has a value of the wrong kind: {error}.") from error


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Place, kind: type = dict) -> Any:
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


def optional_json(path: Place) -> dict[str, Any]:
    """Read a JSON file's object, or return an empty one when there is no such file."""
    if not path.exists():
        return {}
    return read_json(path)


def check_version(record: Mapping[str, object], known: int, where: object) -> None:
    """Refuse something stored in a later format than this release reads."""
    found = record.get("format_version", 1)
    if not isinstance(found, int) or found > known:
        raise InputError(
            f"{where} has format version {found}; this release reads up to {known}. "
            "Upgrade keras-bert-layers."
        )
