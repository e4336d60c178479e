"""Answering many files into a folder of parts, so that the work can be resumed and spread.

- `part-FILE-PART-DIGEST.SUFFIX`: the answers to a run of one input's rows. The names sort into the
  order of the rows, and end with a fingerprint of those rows and the model.
- `_job/job.json`: the format's version, and the `settings` that all the parts were made with.
- `_job/FILE.json`: the names of an input's parts, once it has been read to its end.
- `_SUCCESS`: is there once every part is.
"""

import hashlib
import logging
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

from keras_bert_layers.data.inputs import is_pipe, rows_in
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Located
from keras_bert_layers.data.table import Reading, Wanted
from keras_bert_layers.errors import InputError, argument, quote
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.io.locks import locked
from keras_bert_layers.io.places import Place, entries, for_workers
from keras_bert_layers.io.progress import progress
from keras_bert_layers.io.spreading import Listings, Tick, spread
from keras_bert_layers.io.storage import (
    check_version,
    new_file,
    optional_json,
    remove_file,
    sweep,
    write_json,
)
from keras_bert_layers.jobs.answering import answers_for, checked, refuse_unanswerable
from keras_bert_layers.jobs.parquet import unify_parquet
from keras_bert_layers.jobs.results import require_writer, write_rows
from keras_bert_layers.tasks.custom import columns_in
from keras_bert_layers.tasks.inputs import Column

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
PART_ROWS, PART_CHARACTERS = 10_000, 8_000_000
PART = re.compile(r"part-(\d+)-(\d+)-[0-9a-f]{16}\.\w+")
NOTES, SUCCESS = "_job", "_SUCCESS"

_loaded: dict[str, Predictor] = {}  # this process's model, by its fingerprint
_loading = threading.Lock()


def predict_in_parts(
    load: Callable[[], Predictor],
    inputs: Sequence[Place],
    reading: Reading,
    folder: Place,
    *,
    format: str = "jsonl",
    overwrite: bool = False,
    beam: str | None = None,
) -> Row:
    """`load` gives the model, here and on any worker. Returns what the folder then holds."""
    _refuse_unsuited(inputs, folder)
    require_writer(f".{format}")
    predictor = load()
    refuse_unanswerable(predictor, f".{format}", reading.keep)
    mark, task = predictor.fingerprint(), predictor.task
    settings: Row = {"model": mark, "inputs": [file.name for file in inputs], "format": format}
    *placed, out = for_workers([*inputs, folder], beam)
    asked = task.wanted(labelled=False), columns_in(task), reading
    work = Answering(load, mark, *asked, out, format, PART_ROWS)
    with locked(folder), ExitStack() as stack:
        _begin(folder, settings | asdict(reading), overwrite)
        kept, finished = _parts_in(folder), defaultdict[int, list[str]](list)
        for name in kept:
            finished[int(name.split("-")[1])].append(name)
        if kept:
            log.info("Keeping the %d finished parts in %s.", len(kept), folder)
        if (folder / SUCCESS).exists() and work.listings.whole(len(inputs), kept) is None:
            remove_file(folder / SUCCESS)  # someone has deleted a part
        sources = [(number, file, finished[number]) for number, file in enumerate(placed)]
        left = _rows_left(work, sources) if beam is None else None
        if left != 0:
            _loaded[mark] = predictor
            stack.callback(_loaded.clear)
            spread(work, sources, beam, "Predicting", unit="rows", total=left)

        names = work.listings.at_end(len(inputs), present := _parts_in(folder))
        if others := sorted({*present} - {*names}):
            raise InputError(
                f"{folder / others[0]} is another job's, whose pipeline may still be running. "
                "Stop that, delete its parts, and run this again."
            )
        if not (folder / SUCCESS).exists():
            if format == "parquet":
                unify_parquet([folder / name for name in names])
            with new_file(folder / SUCCESS) as path:
                path.touch()
    return {"out": str(folder), "parts": len(names), "kept": len(kept)}


@dataclass(frozen=True)
class Piece:
    name: str
    rows: list[Located]


@dataclass(frozen=True)
class Answering:
    """The `Work`. A source is an input's number, the input, and the names of its finished parts."""

    load: Callable[[], Predictor]
    model: str
    wanted: Wanted
    further: Mapping[str, Column]
    reading: Reading
    folder: Place
    format: str
    part_rows: int

    @property
    def listings(self) -> Listings:
        return Listings(self.folder / NOTES)

    def split(self, source: tuple[int, Place, list[str]]) -> Iterator[Piece]:
        """Once an input has been read to its end, it is held to all its rows. Until then, as when
        a bad row stopped a pipeline, it is held only to those of its finished parts.
        """
        number, file, finished = source
        listed, names = self.listings.get(number), []
        earlier = {int(name.split("-")[2]): name for name in [*finished, *(listed or ())]}
        every = checked(rows_in(file, self.wanted, self.reading), self.further)
        for at, (rows, mark) in enumerate(_runs(every, self.part_rows, self.model)):
            names.append(name := f"part-{number:05d}-{at:05d}-{mark}.{self.format}")
            if earlier.get(at, None if listed is not None else name) != name:
                raise self._changed(f"{file} has changed at or after {rows[0].place}")
            if name not in finished:
                yield Piece(name, rows)
        if {*earlier.values(), *finished} - {*names}:
            raise self._changed(f"{file} has lost rows")
        self.listings.put(number, names)

    def finish(self, piece: Piece, tick: Tick) -> None:
        def counted(answers: Iterable[Row]) -> Iterator[Row]:
            for answer in answers:
                yield answer
                tick(1)

        answers = answers_for(self._predictor(), piece.rows, f".{self.format}")
        write_rows(self.folder / piece.name, counted(answers), list, tidy=False)

    def _predictor(self) -> Predictor:
        with _loading:
            if self.model not in _loaded:
                if (predictor := self.load()).fingerprint() != self.model:
                    raise InputError("A worker found another model under this one's name.")
                _loaded.clear()
                _loaded[self.model] = predictor
            return _loaded[self.model]

    def _changed(self, cause: str) -> InputError:
        return _refusal(self.folder, f"other inputs: {cause}")


def _runs(rows: Iterable[Located], most: int, model: str) -> Iterator[tuple[list[Located], str]]:
    """The rows of each part, and their fingerprint."""
    run, total, size = [], hashlib.sha256(model.encode()), 0
    for row in rows:
        run.append(row)
        total.update(spelled := ascii((row.inputs, row.kept)).encode())
        size += len(spelled)
        if len(run) == most or size >= PART_CHARACTERS:
            yield run, total.hexdigest()[:16]
            run, total, size = [], hashlib.sha256(model.encode()), 0
    if run:
        yield run, total.hexdigest()[:16]


def _rows_left(work: Answering, sources: Sequence[Any]) -> int:
    """Read everything first: a bad row then stops the command at once, and not after hours."""
    with progress("Reading", unit="rows") as bar:
        left = 0
        for piece in (piece for source in sources for piece in work.split(source)):
            left += len(piece.rows)
            bar.update(len(piece.rows))
    return left


def _parts_in(folder: Place) -> list[str]:
    return sorted(entry.name for entry in entries(folder) if PART.fullmatch(entry.name))


def _refuse_unsuited(inputs: Sequence[Place], folder: Place) -> None:
    for file in inputs:
        if is_pipe(file):
            raise InputError(f"Parts are made from files, and {file} can be read only once.")
        if f"{file.resolve()}/".startswith(f"{folder.resolve()}/"):
            raise InputError(f"{file} is an input. Name another folder than {folder} to write.")
    _stored_settings(folder)  # before the lock, which would leave a file there


def _begin(folder: Place, settings: Row, overwrite: bool) -> None:
    """Take the folder for these settings. A job with no finished part holds nobody to its own."""
    if stored := _stored_settings(folder):
        if not overwrite and _parts_in(folder):
            _compare(folder, stored, settings)
        else:
            _clear(folder)
    with new_file(folder / NOTES / "job.json") as path:
        write_json(path, {"format_version": FORMAT_VERSION, "settings": settings})
    sweep(folder)


def _stored_settings(folder: Place) -> Row:
    """Those of the job in a folder. Raises if the folder holds something else."""
    if folder.is_file():
        raise InputError(f"{folder} is a file; name a folder.")
    record = optional_json(folder / NOTES / "job.json")
    check_version(record, FORMAT_VERSION, folder)
    if not record and any(x.name[0] != "." and x.name != NOTES for x in entries(folder)):
        raise InputError(f"{folder} is not empty, and holds no parts of ours. Name another folder.")
    return record.get("settings", {})


def _compare(folder: Place, before: Row, now: Row) -> None:
    if before["model"] != now["model"]:
        raise _refusal(folder, "another model, length or prompt")
    for name, value in now.items():
        if before.get(name, value) != value:
            raise _refusal(folder, f"other {name}: {quote(before[name])}, and not {quote(value)}")


def _refusal(folder: Place, cause: str) -> InputError:
    return InputError(
        f"The parts in {folder} were made with {cause}. Put that back to resume, name another "
        f"folder, or start afresh with {argument('overwrite', True)}."
    )


def _clear(folder: Place) -> None:
    """Delete an earlier job's files, and no others."""
    names = [entry.name for entry in entries(folder / NOTES) if entry.name != "job.json"]
    files = [folder / SUCCESS, *(folder / name for name in _parts_in(folder))]
    for file in files + [folder / NOTES / name for name in names]:
        if file.is_file():
            remove_file(file)
