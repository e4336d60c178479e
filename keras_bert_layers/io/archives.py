"""A model's folder as a zip, the way Google published BERT."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from keras_bert_layers.errors import InputError
from keras_bert_layers.io.model_files import refuse_pointer

# Weights hardly compress, so a large archive that expands this much is not a model.
MAX_EXPANSION = 100
ALWAYS_ALLOWED = 64 << 20  # bytes
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError)


@contextmanager
def checked(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open a zip, after checking that no entry escapes its folder and that it is no zip bomb."""
    refuse_pointer(path)
    try:
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                name = PureWindowsPath(entry.filename)  # which knows both kinds of slash
                if name.anchor or ".." in name.parts:
                    raise InputError(f"{path} has a path outside itself: {entry.filename}.")
                if entry.flag_bits & 1:
                    raise InputError(f"{path} needs a password. Unpack it first.")
            size = sum(entry.file_size for entry in archive.infolist())
            if size > max(ALWAYS_ALLOWED, MAX_EXPANSION * path.stat().st_size):
                raise InputError(f"{path} would expand to {size:,} bytes, which no model does.")
            yield archive
    except _DAMAGE as error:
        raise InputError(f"{path} is cut off or corrupt: {error}.") from error
    except OSError as error:
        raise InputError(f"Cannot unpack {path}: {error}.") from error


def verify(archive: zipfile.ZipFile) -> None:
    """Check every entry's checksum, which a reader that seeks within an entry would skip."""
    # PyTorch can be told to compute none, and then writes zeros.
    if not any(entry.CRC for entry in archive.infolist()):
        return
    damaged = archive.testzip()
    if damaged:
        raise zipfile.BadZipFile(f"the checksum of {damaged} is wrong")


def unpack(path: Path, folder: Path) -> Path:
    """Extract a zip into `folder`, and return the model's folder within it."""
    with checked(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        archive.extractall(folder, names)
    homes = {file.parent for file in folder.rglob("*config*.json")}
    outermost = [home for home in homes if homes.isdisjoint(home.parents)]
    if len(outermost) > 1:
        raise InputError(f"{path} holds {len(outermost)} models. Unpack it, and name one.")
    if outermost:
        return outermost[0]
    return folder


def pack(folder: Path, path: Path) -> None:
    """Zip a folder's files, inside a folder named after the zip."""
    with zipfile.ZipFile(path, "w") as archive:
        for file in sorted(folder.iterdir()):
            archive.write(file, f"{path.stem}/{file.name}")
