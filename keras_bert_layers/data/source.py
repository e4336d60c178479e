"""A file or pipe, perhaps gzipped, read as text in bounded pieces."""

import codecs
import gzip
import io
import logging
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

import chardet

from keras_bert_layers.errors import InputError, argument, first_few, quote, without_secrets
from keras_bert_layers.io.places import PathLike, on_disk
from keras_bert_layers.io.remote import Url

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

logger = logging.getLogger(__name__)

MAX_RECORD = 16_000_000  # characters in a line, cell or JSON record
HEAD = 1 << 16  # bytes from which the format is told
DETECTED = 1 << 22  # bytes that chardet reads
GZIP = b"\x1f\x8b\x08"
IN_MEMORY = "the data"  # what messages call a table that is not a file

# What people save text in. Rarer ones win on short files by chance.
ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("gb18030", "big5", "cp932", "euc-jp", "cp949", "cp874", "koi8-r"),
    *(f"cp{number}" for number in range(1250, 1257)),
]

# Decoders fail a block at a time. Marking bad bytes instead lets us name their line.
BAD_BYTES = "\udc80"
MARK_BAD_BYTES = "keras_bert_layers.mark"
codecs.register_error(MARK_BAD_BYTES, lambda error: (BAD_BYTES, error.end))


class UnclearEncoding(InputError):
    """The bytes are not UTF-8, and chardet cannot tell what they are."""


def encoding_of(name: str, data: bytes | bytearray) -> str:
    """Detect the encoding of some bytes. Messages call them `name`."""
    found = chardet.detect(
        data, max_bytes=DETECTED, include_encodings=ENCODINGS, compat_names=False
    )
    encoding = found["encoding"]
    if not encoding:
        raise InputError(
            f"{name} is not text, but {found['mime_type']}. Unpack it or save it as text; or if it "
            f"is text, give its {argument('encoding')}."
        )
    if found["confidence"] < chardet.MINIMUM_THRESHOLD:
        if data.isascii():  # which chardet doubts if it is empty, or has escape codes
            return "utf-8"
        raise UnclearEncoding(
            f"{name} is not clean UTF-8, and its encoding is unclear. Give it, as in "
            f"{argument('encoding', 'cp1252')}; {argument('encoding', 'utf-8')} names the bad line."
        )
    if not encoding.startswith(("utf", "ascii")):
        logger.warning(
            "%s is read as %s. For another, give %s.", name, encoding, argument("encoding")
        )
    if encoding == "ascii":  # the rest of the file need not be
        return "utf-8"
    return encoding


class Origin:
    """The name of some input, for messages. Its rows are numbered by `unit`, such as "record"."""

    def __init__(self, name: str, unit: str = "line") -> None:
        self.name = without_secrets(name)
        self.unit = unit

    def at(self, number: object) -> str:
        return f"{self.name}, {self.unit} {number}"

    def error(self, number: int, cause: str) -> InputError:
        return InputError(f"{self.at(number)}: {cause}")


class SkippedRows:
    """Counts the rows that are left out, and gives one warning for each cause."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self._by_cause = defaultdict[str, list[str]](list)

    def add(self, cause: str, line: int, what: object) -> None:
        self._by_cause[cause].append(f"{quote(what)} ({self.origin.unit} {line})")

    def warn(self) -> None:
        for cause, cases in self._by_cause.items():
            shown = first_few(cases, 3)
            logger.warning(
                "%s: %d left out, as %s: %s.", self.origin.name, len(cases), cause, shown
            )


class InputFile(Origin):
    """A file or pipe that can be previewed and then read. A pipe can be read only once.

    Attributes:
        head: the first bytes, unzipped.
        rereadable: whether it is a regular file.
    """

    def __init__(self, path: PathLike | Url, encoding: str | None = None) -> None:
        self._is_stdin = str(path) == "-"
        self._given_encoding = encoding
        self.path = on_disk(path)
        super().__init__("standard input" if self._is_stdin else str(path))
        self.suffix = Path(self.path.name.lower().removesuffix(".gz")).suffix
        self.rereadable = not self._is_stdin and self.path.is_file()
        with self._reporting_errors():
            self._stream = sys.stdin.buffer if self._is_stdin else self.path.open("rb")
            self._taken = self._stream.read(HEAD)
            if self.rereadable:
                self._stream.close()
            self.head = self._taken
            if self._taken.startswith(GZIP):
                self.head = zlib.decompressobj(wbits=31).decompress(self._taken, HEAD)
        if self.head.startswith(b"version https://git-lfs"):
            raise InputError(f"{self.name} is a Git LFS pointer, not text. Run git lfs pull.")

    def too_long(self, line: int) -> InputError:
        return self.error(line, f"this record is over the limit of {MAX_RECORD:,} characters.")

    @cached_property
    def preview(self) -> str:
        """The start of the text."""
        text = self.head.decode(self.encoding, "replace").lstrip("\ufeff")
        return re.sub(r"\r\n?", "\n", text)

    @cached_property
    def preview_lines(self) -> list[str]:
        """The lines of the preview, less a last one that it cuts short."""
        lines = io.StringIO(self.preview).readlines()
        if len(self.head) == HEAD and len(lines) > 1:
            return lines[:-1]
        return lines

    @property
    def first_line(self) -> str:
        """The first line that is not blank, without its indent."""
        return self.preview.lstrip().partition("\n")[0]

    @cached_property
    def encoding(self) -> str:
        if self._given_encoding is None:
            return self._detected_encoding()
        check_encoding(self._given_encoding)
        return self._given_encoding

    def _detected_encoding(self) -> str:
        if not self.rereadable:
            return encoding_of(self.name, self.head)
        with self.binary() as stream:
            return encoding_of(self.name, stream.read(DETECTED))

    def pieces(self, size: int) -> Iterator[tuple[int, str]]:
        """Yield (line number, text); a line longer than `size` comes in several pieces."""
        encoding = self.encoding
        number = 1
        byte_order_mark = "\ufeff"
        with self.binary() as stream:
            text = io.TextIOWrapper(stream, encoding, MARK_BAD_BYTES)
            for piece in iter(partial(text.readline, size), ""):
                if BAD_BYTES in piece:
                    raise InputError(
                        f"{self.name}, line {number}: these bytes are not {encoding}. Repair the "
                        f"line, or give the file's {argument('encoding')}, such as gb18030."
                    )
                shown = piece.removeprefix(byte_order_mark)
                byte_order_mark = ""  # only the first piece can have one
                if shown:
                    yield number, shown
                if piece[-1] == "\n":
                    number += 1

    def lines(self) -> Iterator[str]:
        """Yield whole lines, each with its line feed."""
        for number, line in self.pieces(MAX_RECORD + 2):
            if len(line) > MAX_RECORD:
                raise self.too_long(number)
            yield line

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        """Open the bytes, unzipped."""
        with self._reporting_errors(), ExitStack() as stack:
            if not self._is_stdin:
                stack.callback(self._stream.close)
            stream: IO[bytes]
            if self.rereadable:
                stream = stack.enter_context(self.path.open("rb"))
            else:
                stream = stack.enter_context(io.BufferedReader(_Replay(self._taken, self._stream)))
            if self._taken.startswith(GZIP):
                stream = cast(IO[bytes], stack.enter_context(gzip.open(stream)))
            yield stream

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
            raise InputError(f"{self.name} is damaged or cut short: {error}.") from error
        except OSError as error:
            raise InputError(f"Cannot read {self.name}: {error.strerror or error}.") from error


class _Replay(io.RawIOBase):
    """The bytes already taken from a pipe, and then the rest of it."""

    def __init__(self, taken: bytes, rest: IO[bytes]) -> None:
        self._taken = io.BytesIO(taken)
        # A terminal that has ended would wait for a second Ctrl-D if read again.
        self._rest = cast(io.BufferedIOBase, rest) if len(taken) == HEAD else io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        return self._taken.readinto(buffer) or self._rest.readinto1(buffer)


def check_encoding(name: str) -> None:
    try:
        "".encode(name)
    except (LookupError, ValueError) as error:
        given = argument("encoding", name)
        raise InputError(f"{given} is unknown. Try utf-8, gb18030 or cp1252.") from error
