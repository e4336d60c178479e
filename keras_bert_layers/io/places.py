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
    """Whether it is a FIFO or a device."""
    return isinstance(place, Path) and place.exists() and not (place.is_file() or place.is_dir())


def on_disk(given: PathLike | Url) -> Path:
    """A file as a local path. A URL is downloaded to a copy that lasts as long as the process."""
    place = place_of(given)
    if isinstance(place, Path):
        return place
    if (info := place.info()).get("type") != "file":
        raise InputError(f"Cannot read {place}: {'it is a folder' if info else 'it is not found'}.")
    version, copy = _copies.get(place, (None, Path()))
    if version != repr(info):
        copy = place.download(lasting_folder() / place.name)
        _copies[place] = repr(info), copy
    return copy


@contextmanager
def briefly_on_disk(file: Place) -> Iterator[Path]:
    """`on_disk`, for one of many files: a copy that this makes is deleted after the block."""
    passing = isinstance(file, Url) and file not in _copies
    try:
        yield on_disk(file)
    finally:
        if passing and (made := _copies.pop(file, None)):
            shutil.rmtree(made[1].parent)


def in_full(place: Place) -> str:
    """A name by which any process can open a place. It may hold a credential: never show it."""
    if isinstance(place, Url):
        return place.text
    return str(place.absolute())


def lasting_folder() -> Path:
    """A temporary folder that is removed when the process ends."""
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
        yield folder.fetch(folder.files() if names is None else names, local)


def size_of(file: Place) -> int:
    return file.info()["size"] if isinstance(file, Url) else file.stat().st_size


def read_range(file: Place, start: int, end: int) -> bytes:
    if isinstance(file, Url):
        return file.read_bytes(start, end) if start < end else b""
    with file.open("rb") as stream:
        stream.seek(start)
        return stream.read(end - start)


def entries(folder: Place) -> list[Place]:
    """What is directly in a folder; nothing, if there is no such folder."""
    return [*folder.iterdir()] if isinstance(folder, Url) or folder.is_dir() else []


def expanded(pattern: Place) -> list[Place]:
    """The files and folders that a glob names, in order. As in a shell, no wildcard gives a
    hidden name.
    """
    found: list[Place]
    if isinstance(pattern, Url):
        dots = str(pattern).count("/.")
        found = [url for url in pattern.matches() if str(url).count("/.") <= dots]
    else:  # Path.glob takes no absolute patterns, and matches hidden files
        names = glob.glob(str(pattern), recursive=True)  # noqa: PTH207
        found = [reachable(Path(name)) for name in names]
    return sorted(found, key=lambda place: str(place).split("/"))


def matching(folder: Place, patterns: Iterable[str]) -> list[Place]:
    """The files in a folder that match any of some globs."""
    if isinstance(folder, Path):
        return [file for pattern in patterns for file in folder.resolve().glob(pattern)]
    rooted = [PurePosixPath("/", name) for name in folder.files(depth=3)]
    return [folder / str(file)[1:] for p in patterns for file in rooted if file.match(f"/{p}")]
