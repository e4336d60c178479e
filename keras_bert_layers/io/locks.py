"""Locks that allow one writer in a folder at a time, and expire soon after their process dies."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from keras_bert_layers.errors import InputError, TrainingError
from keras_bert_layers.io.places import Place
from keras_bert_layers.io.remote import Url

log = logging.getLogger(__name__)

NAME = ".lock"
BEAT = 3.0  # seconds between a holder's heartbeats
EXPIRY = 30.0  # seconds without a heartbeat, after which a lease can be taken over


@contextmanager
def locked(folder: Place) -> Iterator[Callable[[], None]]:
    """Lock a folder, or raise if it is in use. Yields a check to call before each write."""
    if isinstance(folder, Url):
        with Lease(folder).held() as check:
            yield check
        return
    lock = filelock.FileLock(Path(folder, NAME))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise _busy(folder) from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error}.") from error
    try:
        yield lambda: None
    finally:
        lock.release()


def _busy(folder: Place) -> InputError:
    return InputError(
        f"{folder} is in use by another command. Wait for it, or name another folder."
    )


class Lease:
    """A lock on a folder in an object store. The highest `.lock-N` has its holder's token.

    The holder keeps rewriting a file of its own. A newcomer who sees no change for a while creates
    the next N, which only one can. No clocks are compared.
    """

    def __init__(self, folder: Url) -> None:
        self.folder = folder
        self.token = uuid.uuid4().hex
        self.number = 0
        self.heartbeat = folder / f"{NAME}-of-{self.token}"
        self.done = threading.Event()

    @contextmanager
    def held(self) -> Iterator[Callable[[], None]]:
        self._take()
        beating = threading.Thread(target=self._beat, daemon=True)
        beating.start()
        try:
            yield self.check
        finally:
            self.done.set()
            beating.join()
            with suppress(InputError, TrainingError):  # it will expire, or is another's by now
                self.heartbeat.remove()
                self.check()
                self._file(self.number).remove()

    def check(self) -> None:
        if not self._is_holder():
            raise TrainingError(f"Another command took {self.folder} over while this one stalled.")

    def _is_holder(self) -> bool:
        """Compare the token too, since numbers start again once a holder has finished."""
        highest = max(self._numbers(), default=0)
        return highest == self.number and self._file(highest).read_bytes() == self.token.encode()

    def _take(self) -> None:
        earlier = self._files()
        numbers = self._numbers()
        if numbers and self._shows_life(self._file(max(numbers))):
            raise _busy(self.folder)
        self.number = max(numbers, default=0) + 1
        with suppress(FileExistsError):  # perhaps by a try of our own, whose reply was lost
            self._file(self.number).write_bytes(self.token.encode(), exclusive=True)
        if not self._is_holder():
            raise _busy(self.folder)
        for file in earlier:
            file.remove()

    def _shows_life(self, lock: Url) -> bool:
        """Wait to see whether the lock's holder still writes its heartbeat."""

        def contents() -> set[bytes]:
            return {file.read_bytes() for file in self._files()}

        log.info("%s is locked. Waiting up to %g s for a sign of life.", self.folder, EXPIRY)
        first = contents()
        deadline = time.monotonic() + EXPIRY
        while time.monotonic() < deadline and lock.exists():
            if contents() - first:
                return True
            time.sleep(BEAT / 2)
        return False

    def _beat(self) -> None:
        while not self.done.wait(BEAT):
            with suppress(InputError, TrainingError):  # the holder's next write reports either
                self.check()
                self.heartbeat.write_bytes(str(time.time()).encode())

    def _files(self) -> list[Url]:
        return [entry for entry in self.folder.iterdir() if entry.name.startswith(f"{NAME}-")]

    def _numbers(self) -> list[int]:
        endings = (file.name.removeprefix(f"{NAME}-") for file in self._files())
        return [int(ending) for ending in endings if ending.isdecimal()]

    def _file(self, number: int) -> Url:
        return self.folder / f"{NAME}-{number}"
