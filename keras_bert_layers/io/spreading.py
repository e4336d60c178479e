"""Work in pieces that can be resumed, and that a `Spreader` does one by one or hands to workers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Protocol, TypeVar

from keras_bert_layers.errors import InputError
from keras_bert_layers.io.places import Place
from keras_bert_layers.io.progress import progress
from keras_bert_layers.io.remote import READERS
from keras_bert_layers.io.storage import new_file, optional_json, write_json

Tick = Callable[[int], object]  # is told how many more units are done


class NamedPiece(Protocol):
    @property
    def name(self) -> str:
        """The name of the piece's file, which is made from its contents."""


SourceT = TypeVar("SourceT", contravariant=True)
PieceT = TypeVar("PieceT", bound=NamedPiece)


class Work(Protocol[SourceT, PieceT]):
    """A spreader may pickle this for its workers, and may run either method twice, even at once.

    Where pieces begin depends on the data alone.
    """

    def split(self, source: SourceT) -> Iterator[PieceT]:
        """Read a source, yield the pieces that are not finished, and write its listing."""

    def finish(self, piece: PieceT, tick: Tick) -> None:
        """Write one piece's file."""


class Spreader:
    """Does some work in this process, a piece at a time. A subclass may hand it to workers."""

    def for_workers(self, places: Sequence[Place]) -> list[Place]:
        """Return the places as the workers must name them, or raise if they cannot reach one.

        Call it before anything is written.
        """
        return list(places)

    def run(
        self,
        work: Work[SourceT, PieceT],
        sources: Sequence[SourceT],
        label: str,
        unit: str,
        total: int | None = None,
    ) -> None:
        """Finish every piece of the sources. The other arguments describe the progress bar."""
        with progress(label, unit=unit, total=total) as bar:
            for source in sources:
                for piece in work.split(source):
                    work.finish(piece, bar.update)


IN_THIS_PROCESS = Spreader()


class Listings:
    """For each source that has been read to its end, the names of its pieces in order."""

    def __init__(self, folder: Place) -> None:
        self.folder = folder

    def get(self, source: int) -> list[str] | None:
        return optional_json(self._file(source)).get("pieces")

    def put(self, source: int, names: list[str]) -> None:
        if self.get(source) != names:
            with new_file(self._file(source), tidy=False) as path:
                write_json(path, {"pieces": names})

    def whole(self, sources: int, present: Iterable[str]) -> list[str] | None:
        """Return the names of all the pieces, or None if a listing or a piece is missing."""
        with ThreadPoolExecutor(READERS) as pool:
            listings = list(pool.map(self.get, range(sources)))
        if None in listings:
            return None
        names = list(chain.from_iterable(listing or () for listing in listings))
        if set(names) - set(present):
            return None
        return names

    def at_end(self, sources: int, present: Iterable[str]) -> list[str]:
        """As `whole`, once the work has ended: raises if anything is missing."""
        names = self.whole(sources, present)
        if names is None:
            raise InputError(
                f"The work has ended, but some of it is not in {self.folder.parent}. Every worker "
                "must see that same folder, as they do a URL."
            )
        return names

    def _file(self, source: int) -> Place:
        return self.folder / f"{source:05d}.json"
