"""What a user names as a file or folder: a path on this machine, or a URL."""

import atexit
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from keras_bert_layers.errors import InputError, split_query, without_secrets
from keras_bert_layers.io.remote import Url

PathLike = str | os.PathLike[str]
Place = Path | Url

_URL = re.compile(r"[A-Za-z][\w+.:-]+://")
_COLLAPSED = re.compile(r"(gs|gcs|s3|memory|https?|abfs|az|hdfs|hf|sftp):/(?!/)")
_copies: dict[Place, tuple[str, Path]] = {}  # a URL's version, and its file on this machine


def place_of(given: PathLike | Url) -> Place:
    """Turn what a user typed into a Path or a Url."""
    if isinstance(given, Url):
        return given
    text = os.fspath(given).removeprefix("file://")
    if _URL.match(text):
        address, query = split_query(text)
        return Url(re.sub(r"(?<=[^/:])/+$", "", address) + query)
    if _COLLAPSED.match(text) and not Path(text).exists():
        shown = without_secrets(text.replace(":/", "://", 1)).replace("://", ":/", 1)
        raise InputError(
            f"{shown} looks like a URL that lost a slash. Give it as a string, with //."
        )
    expanded = os.path.expanduser(text)  # noqa: PTH111 (Path's own raises for `~$book.xlsx`)
    return reachable(Path(expanded))


def reachable(path: Path) -> Path:
    """Refuse a path that cannot even be looked up, such as a loop of links or too long a name."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        pass
    except OSError as error:
        raise InputError(f"Cannot use {path}: {error.strerror}.") from error
    return path


def is_stream(place: Place) -> bool:
    """Whether a place is a FIFO or a device."""
    return isinstance(place, Path) and place.exists() and not (place.is_file() or place.is_dir())


def on_disk(given: PathLike | Url) -> Path:
    """Return a file's local path. A URL is downloaded to a copy that lasts until exit."""
    place = place_of(given)
    if isinstance(place, Path):
        return place
    info = place.info()
    if not info:
        raise InputError(f"Cannot read {place}: it is not found.")
    if info.get("type") != "file":
        raise InputError(f"Cannot read {place}: it is a folder.")
    version, copy = _copies.get(place, (None, Path()))
    if version != repr(info):
        copy = place.download(lasting_folder() / place.name)
        _copies[place] = repr(info), copy
    return copy


@contextmanager
def briefly_on_disk(file: Place) -> Iterator[Path]:
    """Yield a file's local path. A copy that is downloaded for this is deleted after the block."""
    temporary = isinstance(file, Url) and file not in _copies
    try:
        yield on_disk(file)
    finally:
        if temporary and file in _copies:
            _, copy = _copies.pop(file)
            shutil.rmtree(copy.parent)


def in_full(place: Place) -> str:
    """Return the absolute path or the whole URL. It may hold a credential: never show it."""
    if isinstance(place, Url):
        return place.text
    return str(place.absolute())


def lasting_folder() -> Path:
    """Make a temporary folder that is removed when the process ends."""
    folder = tempfile.TemporaryDirectory(prefix="kbl-")
    atexit.register(folder.cleanup)
    return Path(folder.name)


@contextmanager
def standing_for(url: Url) -> Iterator[Path]:
    """Yield a temporary folder. In an error from the block, the URL replaces its path."""
    with tempfile.TemporaryDirectory(prefix="kbl-") as name:
        try:
            yield Path(name)
        except InputError as error:
            raise InputError(str(error).replace(name, str(url))) from error


@contextmanager
def local_copy(folder: Place, names: Iterable[str] | None = None) -> Iterator[Path]:
    """Yield a folder as a local path. From a URL, `names` are downloaded; by default all."""
    if isinstance(folder, Path):
        yield folder
        return
    with standing_for(folder) as local:
        if names is None:
            names = folder.files()
        yield folder.fetch(names, local)


def size_of(file: Place) -> int:
    if isinstance(file, Url):
        return file.info()["size"]
    return file.stat().st_size


def read_range(file: Place, start: int, end: int) -> bytes:
    if isinstance(file, Url):
        if start >= end:
            return b""
        return file.read_bytes(start, end)
    with file.open("rb") as stream:
        stream.seek(start)
        return stream.read(end - start)


def entries(folder: Place) -> list[Place]:
    """List what is directly in a folder. A folder that does not exist is empty."""
    if isinstance(folder, Url) or folder.is_dir():
        return list(folder.iterdir())
    return []


def expanded(pattern: Place) -> list[Place]:
    """List a glob's files and folders, in order. As in a shell, wildcards skip hidden names."""
    found: list[Place]
    if isinstance(pattern, Url):
        dots = str(pattern).count("/.")
        found = [url for url in pattern.matches() if str(url).count("/.") <= dots]
    else:  # Path.glob takes no absolute patterns, and matches hidden files
        names = glob.glob(str(pattern), recursive=True)  # noqa: PTH207
        found = [reachable(Path(name)) for name in names]
    return sorted(found, key=lambda place: str(place).split("/"))


def matching(folder: Place, patterns: Iterable[str]) -> list[Place]:
    """List the files in a folder that match any of some globs."""
    if isinstance(folder, Path):
        return [file for pattern in patterns for file in folder.resolve().glob(pattern)]
    rooted = [PurePosixPath("/", name) for name in folder.files(depth=3)]
    found: list[Place] = []
    for pattern in patterns:
        found += [folder / str(file)[1:] for file in rooted if file.match(f"/{pattern}")]
    return found
