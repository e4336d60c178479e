"""Writing files and folders whole or not at all, and reading our JSON files back."""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
    for entry in [path, *path.rglob("*")] if path.is_dir() else [path]:
        if entry.is_file():
            with entry.open("rb+") as file:
                os.fsync(file.fileno())


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` when the block succeeds."""
    with scratch_folder(path.parent) as scratch:
        yield scratch / path.name
        sync(scratch)
        (scratch / path.name).replace(path)


@contextmanager
def new_folder(path: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary folder that becomes `path` when the block succeeds.

    With `overwrite`, entries of the old folder that the block did not write are carried over.
    """
    path = path.resolve()
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file; name a folder.")
    occupied = path.exists() and any(path.iterdir())
    if occupied and not overwrite:
        raise InputError(f"{path} is not empty. Name another folder, or ask to overwrite it.")
    with scratch_folder(path.parent) as scratch:
        yield scratch
        sync(scratch)
        if not occupied:
            scratch.replace(path)
            return
        old = path.rename(scratch.with_name(f"{path.name}.replaced{scratch.name}"))
        scratch.rename(path)
        for entry in old.iterdir():
            if not (path / entry.name).exists():
                entry.rename(path / entry.name)
        shutil.rmtree(old)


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


def check_version(record: Mapping[str, Any], known: int, where: object) -> None:
    """Refuse something stored in a later format than this release reads."""
    found = record.get("format_version", 1)
    if not isinstance(found, int) or found > known:
        raise InputError(
            f"{where} has format version {found}; this release reads up to {known}. "
            "Upgrade keras-bert-layers."
        )
