"""Bulk work in pieces: one after another in this process, or as an Apache Beam pipeline."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any, Protocol

from keras_bert_layers.errors import InputError, needing_extra
from keras_bert_layers.io.places import Place, in_full, place_of
from keras_bert_layers.io.progress import progress
from keras_bert_layers.io.remote import READERS
from keras_bert_layers.io.storage import new_file, optional_json, write_json

Tick = Callable[[int], object]  # is told how many more units are done


class Work(Protocol):
    """Beam pickles this for its workers, and may run either method twice, even at once.

    Where pieces begin depends on the data alone. A piece's `name` is its file's, and is made
    from its contents.
    """

    def split(self, source: Any) -> Iterator[Any]:
        """Read a source, yield the pieces that are not finished, and write its listing."""

    def finish(self, piece: Any, tick: Tick) -> None:
        """Write one piece's file."""


def for_workers(places: Sequence[Place], beam: str | None) -> list[Place]:
    """The places as a pipeline's workers must name them. Call it before anything is written: it
    refuses options that cannot be used, and places that those workers could not reach.
    """
    if beam is None:
        return list(places)
    _pipeline().check_pipeline(beam, places)
    return [place_of(in_full(place)) for place in places]


def spread(work: Work, sources: Sequence[Any], beam: str | None, label: str, **bar: Any) -> None:
    """`beam` holds a pipeline's options. `bar` is for the progress that is shown without one."""
    if beam is not None:
        _pipeline().run_pipeline(work.split, work.finish, sources, beam, label, bar["unit"])
        return
    with progress(label, **bar) as shown:
        for source in sources:
            for piece in work.split(source):
                work.finish(piece, shown.update)


def _pipeline() -> ModuleType:
    with needing_extra("apache_beam", "beam"):
        import keras_bert_layers.workflows.bulk.pipeline as pipeline
    return pipeline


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
        """The names of all the pieces, if every source is listed and every piece is `present`."""
        with ThreadPoolExecutor(READERS) as pool:
            listed = [*pool.map(self.get, range(sources))]
        names = [name for pieces in listed for name in pieces or ()]
        return None if None in listed or {*names} - {*present} else names

    def at_end(self, sources: int, present: Iterable[str]) -> list[str]:
        if (names := self.whole(sources, present)) is None:
            raise InputError(
                f"The work has ended, but some of it is not in {self.folder.parent}. Every worker "
                "must see that same folder, as they do a URL."
            )
        return names

    def _file(self, source: int) -> Place:
        return self.folder / f"{source:05d}.json"
