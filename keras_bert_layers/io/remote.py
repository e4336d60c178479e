"""Files in an object store, or at any other URL that fsspec knows, with retries."""

from __future__ import annotations

import logging
import posixpath
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeVar

from keras_bert_layers.errors import InputError, needing_extra, split_query, without_secrets

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

log = logging.getLogger(__name__)

T = TypeVar("T")

EXTRAS = {"gs": ("gcsfs", "gcs"), "gcs": ("gcsfs", "gcs"), "s3": ("s3fs", "s3")}
WAITS = (0.5, 1, 2, 4, 8, 16, 32)  # seconds before each further try
READERS = 8  # threads that read at once, as a store takes long to answer each request
PERMANENT = (
    PermissionError,
    NotImplementedError,
    IsADirectoryError,
    NotADirectoryError,
    ValueError,
)
# Errors of botocore and google-auth, by name, as those need not be installed.
NO_CREDENTIALS = ("NoCredentialsError", "PartialCredentialsError", "DefaultCredentialsError")


@dataclass(frozen=True, order=True)
class Url:
    """A remote file or folder, with those of `Path`'s methods that a store can honour.

    Only `text` has its user, password and query. It is shown without them.
    """

    text: str

    def __str__(self) -> str:
        return without_secrets(split_query(self.text)[0])

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"

    def __truediv__(self, name: object) -> Url:
        address, query = split_query(self.text)
        return Url(posixpath.join(address, str(name)) + query)

    @property
    def name(self) -> str:
        return posixpath.basename(str(self))

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> Url:
        address, query = split_query(self.text)
        return Url(posixpath.dirname(address) + query)

    def resolve(self) -> Url:
        return self

    def info(self) -> dict[str, Any]:
        """Return fsspec's record of this URL, which is empty if nothing is there.

        fsspec's own `exists` is not used, because it takes any error to mean "not found".
        """
        with suppress(FileNotFoundError):
            return self._try("read", lambda fs, path: fs.info(path), FileNotFoundError)
        return {}

    def exists(self) -> bool:
        return bool(self.info())

    def is_file(self) -> bool:
        return self.info().get("type") == "file"

    def is_dir(self) -> bool:
        return self.info().get("type") == "directory"

    def iterdir(self) -> list[Url]:
        return [self / name for name in self._listing()]

    def files(self, depth: int = 64) -> list[str]:
        """List the files' relative paths. fsspec's `find` would skip what it cannot list."""
        found = []
        for name, is_folder in self._listing().items():
            if not is_folder:
                found.append(name)
            elif depth > 1:
                found += [f"{name}/{inner}" for inner in (self / name).files(depth - 1)]
        return found

    def matches(self) -> list[Url]:
        """List the files and folders that match this URL as a glob."""
        found = self._try("list", lambda fs, path: [*map(fs.unstrip_protocol, fs.glob(path))])
        return [Url(text) for text in found]

    def read_bytes(self, start: int | None = None, end: int | None = None) -> bytes:
        return self._try("read", lambda fs, path: fs.cat_file(path, start=start, end=end))

    def write_bytes(self, data: bytes, exclusive: bool = False) -> None:
        """Write a file. With `exclusive`, a file that is already there raises FileExistsError."""
        self._make_parent()
        options = {"mode": "create"} if exclusive else {}
        self._try("write", lambda fs, path: fs.pipe_file(path, data, **options), FileExistsError)

    def download(self, file: Path) -> Path:
        file.parent.mkdir(parents=True, exist_ok=True)
        self._try("read", lambda fs, path: fs.get_file(path, str(file)))
        return file

    def upload(self, file: Path, exclusive: bool = False) -> None:
        """Upload a file. With `exclusive`, one that is already there raises FileExistsError."""
        self._make_parent()
        options = {"mode": "create"} if exclusive else {}
        local = str(file)
        self._try("write", lambda fs, path: fs.put_file(local, path, **options), FileExistsError)

    def rename(self, target: Url) -> None:
        """Move a file. On an object store this is a copy within the store, and a deletion."""
        target._make_parent()
        _, to = target._open()
        self._try("move", lambda fs, path: fs.mv(path, to))

    def remove(self) -> None:
        """Delete a file, or a folder and all in it, if it is there."""
        self.refuse_glob()

        def delete(fs: AbstractFileSystem, path: str) -> None:
            if fs.info(path)["type"] == "file":
                fs.rm_file(path)
                return
            fs.rm(path, recursive=True)
            if self.files():  # s3fs does not say when it could not delete some keys of many
                raise OSError("the store kept some of it")

        with suppress(FileNotFoundError):
            self._try("delete", delete, FileNotFoundError)

    def fetch(self, names: Iterable[str], folder: Path) -> Path:
        for name in names:
            if ".." in name.split("/"):
                raise InputError(f"{self} has a path outside itself: {name}.")
            (self / name).download(folder / name)
        return folder

    def _listing(self) -> dict[str, bool]:
        """Map each entry's name to whether it is a folder."""

        def listed(fs: AbstractFileSystem, path: str) -> dict[str, bool]:
            entries = {e["name"].strip("/"): e["type"] for e in fs.ls(path, detail=True)}
            entries.pop(path.strip("/"), None)  # a file, or a folder's marker, lists itself
            return {posixpath.basename(n): kind == "directory" for n, kind in entries.items()}

        with suppress(FileNotFoundError):
            return self._try("list", listed, FileNotFoundError)
        return {}

    def refuse_glob(self) -> None:
        """Raise if this URL has a wildcard, as fsspec would move or delete all that it matches."""
        sign = re.search(r"[*?\[]", self.text)
        if sign:
            raise InputError(f"Cannot write to {self}: in a URL, {sign[0]} is a wildcard.")

    def _make_parent(self) -> None:
        self.refuse_glob()

        def make(fs: AbstractFileSystem, path: str) -> None:
            # Object stores are the asynchronous ones. They need no folders, and makedirs would
            # create a bucket.
            if not fs.async_impl:
                fs.makedirs(path, True)

        self.parent._try("write", make)

    def _open(self) -> tuple[AbstractFileSystem, str]:
        import fsspec

        scheme = self.text.partition("://")[0]
        if scheme in EXTRAS:
            with needing_extra(*EXTRAS[scheme]):
                fsspec.get_filesystem_class(scheme)
        try:
            return fsspec.url_to_fs(self.text)
        except (ImportError, TypeError, ValueError) as error:
            raise InputError(f"Cannot use {self}: {error}") from None

    def _try(
        self, verb: str, call: Callable[[AbstractFileSystem, str], T], *expected: type[OSError]
    ) -> T:
        """Run `call(fs, path)`, with retries. Any fault but the `expected` is an InputError.

        It is not chained to the client's error, whose traceback would show the whole URL.
        """
        passed_on: tuple[type[Exception], ...] = (InputError, *expected)
        waits = iter(WAITS)
        while True:
            try:
                fs, path = self._open()
                fs.invalidate_cache()  # other machines write here too
                return call(fs, path)
            except passed_on:
                raise
            except FileNotFoundError as error:
                raise InputError(f"Cannot {verb} {self}: it is not found ({error}).") from None
            except Exception as error:  # each client has types of its own
                cause = without_secrets(str(error) or type(error).__name__).rstrip(".")
                wait = next(waits, None)
                if wait is None or _is_permanent(error):
                    raise InputError(f"Cannot {verb} {self}: {cause}.") from None
                log.warning("Could not %s %s (%s). Trying again in %g s.", verb, self, cause, wait)
                time.sleep(wait)


def _is_permanent(error: Exception) -> bool:
    """Whether another try would end the same way. gcsfs gives a 403 as a plain OSError."""
    status = getattr(error, "code", None) or getattr(error, "status", None)
    denied = str(status) in ("401", "403") or str(error).startswith("Forbidden")
    return denied or isinstance(error, PERMANENT) or type(error).__name__ in NO_CREDENTIALS
