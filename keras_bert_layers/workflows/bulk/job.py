"""Answering many files into a folder of parts, so that the work can be resumed and spread."""

import hashlib
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, count, islice
from typing import NamedTuple

from keras_bert_layers.data.inputs import JOB, is_pipe, rows_in
from keras_bert_layers.data.rows import Located
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.table import Reading
from keras_bert_layers.errors import InputError
from keras_bert_layers.inference.manifest import find_export
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.io import storage
from keras_bert_layers.io.locks import locked
from keras_bert_layers.io.outputs import Guard
from keras_bert_layers.io.places import Place, in_full, place_of
from keras_bert_layers.io.progress import progress
from keras_bert_layers.io.spreading import IN_THIS_PROCESS, Spreader, Tick
from keras_bert_layers.jobs.answering import answers_for, checked, refuse_unanswerable
from keras_bert_layers.jobs.parquet import widened
from keras_bert_layers.jobs.recipes import Settings
from keras_bert_layers.jobs.results import ResultRow, require_writer, write_rows
from keras_bert_layers.tasks.inputs import Column
from keras_bert_layers.workflows.bulk.parquet import unify_parquet
from keras_bert_layers.workflows.bulk.parts import Parts, input_number, part_name, part_number

log = logging.getLogger(__name__)

PART_ROWS = 10_000
PART_CHARACTERS = 8_000_000

_loaded: dict[str, Predictor] = {}  # this process's model, by its fingerprint
_loading = threading.Lock()


def name_for_workers(model: str, spreader: Spreader) -> str:
    """Return a name for a model that means the same on every worker."""
    place = find_export(model) or place_of(model)
    if not place.exists():  # it is on the Hub
        return model
    [shared] = spreader.for_workers([place])
    return in_full(shared)


def predict_in_parts(
    load: Callable[[], Predictor],
    inputs: Sequence[Place],
    reading: Reading,
    folder: Place,
    *,
    format: str = "jsonl",
    overwrite: bool = False,
    spreader: Spreader = IN_THIS_PROCESS,
) -> dict[str, object]:
    """Write the parts that are missing, and return the counts of what the folder then holds.

    `load` gives the model, here and on any worker.
    """
    for file in inputs:
        if is_pipe(file):
            raise InputError(f"Parts are made from files, and {file} can be read only once.")
    Guard(inputs).job_folder(folder, JOB, (folder / JOB).exists, ignored=[Parts(folder).notes.name])
    require_writer(f".{format}")
    shared_folder, *shared_inputs = spreader.for_workers([folder, *inputs])
    predictor = load()
    refuse_unanswerable(predictor, f".{format}", reading.keep)
    fingerprint = predictor.fingerprint()
    settings = _settings(fingerprint, inputs, format, reading)

    with locked(folder), Parts(shared_folder).job_for(settings, overwrite) as parts:
        work = Answering(
            load=load,
            model=fingerprint,
            schema=predictor.task.schema(labelled=False),
            further=predictor.task.columns(),
            reading=reading,
            several=len(inputs) > 1,
            parts=parts,
            format=format,
            part_rows=PART_ROWS,
        )
        kept = parts.names()
        _loaded[fingerprint] = predictor
        try:
            _answer_missing(work, shared_inputs, kept, spreader)
        finally:
            _loaded.clear()
        rows_by_part = _conclude(parts, len(inputs), format)
    return {
        "out": str(folder),
        "rows": sum(rows_by_part.values()),
        "parts": len(rows_by_part),
        "kept": len(kept),
    }


def _settings(model: str, inputs: Sequence[Place], format: str, reading: Reading) -> Settings:
    """Return what all of a folder's parts must have been made with."""
    names = [file.name.encode(errors="replace").decode() for file in inputs]
    read = {name: x for name, x in asdict(reading).items() if name not in ("split", "use")}
    return {"model": model, "inputs": names, "format": format} | read


class NumberedInput(NamedTuple):
    number: int
    file: Place
    finished: list[str]  # the names of its parts that are there


@dataclass(frozen=True)
class Piece:
    """The name of a part, and the rows that it answers."""

    name: str
    rows: list[Located]


@dataclass(frozen=True, kw_only=True)
class Answering:
    """The `Work` of answering inputs.

    Attributes:
        model: the fingerprint of the model that `load` must give.
        further: the inputs of a user's own model, beside its texts.
        several: whether there is more than one input.
    """

    load: Callable[[], Predictor]
    model: str
    schema: Schema
    further: Mapping[str, Column]
    reading: Reading
    several: bool
    parts: Parts
    format: str
    part_rows: int

    def split(self, source: NumberedInput) -> Iterator[Piece]:
        """Yield an input's unfinished pieces. Raises if its rows have changed.

        An input that has been read to its end must keep all its rows. Until then, as when a bad
        row stopped a pipeline, it need keep only those of its finished parts.
        """
        listed = self.parts.listings.get(source.number)
        finished = set(source.finished)
        earlier = {part_number(name): name for name in [*source.finished, *(listed or ())]}
        names = []
        for number, piece in enumerate(self._pieces(source)):
            names.append(piece.name)
            must_match = number in earlier or listed is not None
            if must_match and earlier.get(number) != piece.name:
                change = f"has changed at or after {piece.rows[0].place}"
                raise self.parts.refusal(f"from other rows: {source.file} {change}")
            if piece.name not in finished:
                yield piece
        if set(earlier.values()) - set(names):
            raise self.parts.refusal(f"from other rows: {source.file} has lost rows")
        self.parts.listings.put(source.number, names)

    def finish(self, piece: Piece, tick: Tick) -> None:
        def counted(answers: Iterable[ResultRow]) -> Iterator[ResultRow]:
            for answer in answers:
                yield answer
                tick(1)

        answers = answers_for(self._predictor(), piece.rows, f".{self.format}")
        with self.parts.writing(piece.name, len(piece.rows)) as file:
            write_rows(file, counted(answers), list)

    def count_rows_left(self, sources: Iterable[NumberedInput]) -> int:
        """Read every input first, so that a bad row stops the command now and not after hours."""
        total = 0
        kept_types = None
        pieces = chain.from_iterable(map(self.split, sources))
        with progress("Reading", unit="rows") as bar:
            for piece in pieces:
                if self.format == "parquet":
                    with storage.reading(piece.rows[0].origin.name):
                        kept_types = widened(kept_types, [row.kept for row in piece.rows])
                total += len(piece.rows)
                bar.update(len(piece.rows))
        return total

    def _pieces(self, source: NumberedInput) -> Iterator[Piece]:
        rows = rows_in(source.file, self.schema, self.reading, self.several)
        rows = checked(rows, self.further)
        for number in count():
            taken, fingerprint = self._take_rows(rows)
            if not taken:
                return
            yield Piece(part_name(source.number, number, fingerprint, self.format), taken)

    def _take_rows(self, rows: Iterator[Located]) -> tuple[list[Located], str]:
        """Return the next part's rows, and a fingerprint of those and the model."""
        taken = []
        size = 0
        fingerprint = hashlib.sha256(self.model.encode())
        for row in islice(rows, self.part_rows):
            taken.append(row)
            encoded = ascii((row.inputs, row.kept)).encode()
            fingerprint.update(encoded)
            size += len(encoded)
            if size >= PART_CHARACTERS:
                break
        return taken, fingerprint.hexdigest()

    def _predictor(self) -> Predictor:
        with _loading:
            if self.model not in _loaded:
                predictor = self.load()
                if predictor.fingerprint() != self.model:
                    raise InputError("A worker found another model under this one's name.")
                _loaded.clear()
                _loaded[self.model] = predictor
            return _loaded[self.model]


def _answer_missing(
    work: Answering, inputs: Sequence[Place], kept: list[str], spreader: Spreader
) -> None:
    """Make every part but those that are `kept` from an earlier run."""
    parts = work.parts
    if parts.success.exists() and parts.listings.whole(len(inputs), kept) is None:
        storage.remove_file(parts.success)
    finished = defaultdict[int, list[str]](list)
    for name in kept:
        finished[input_number(name)].append(name)
    sources = [NumberedInput(number, file, finished[number]) for number, file in enumerate(inputs)]

    rows_left = None
    if spreader is IN_THIS_PROCESS:
        rows_left = work.count_rows_left(sources)
    if rows_left == 0:
        return
    if kept and rows_left:
        log.info("Resuming, with %s rows left.", f"{rows_left:,}")
    spreader.run(work, sources, "Predicting", unit="rows", total=rows_left)


def _conclude(parts: Parts, inputs: int, format: str) -> dict[str, int]:
    """Check that the folder has this job's parts alone, mark it as whole, and count their rows."""
    present = parts.names()
    names = parts.listings.at_end(inputs, present)
    others = sorted(set(present) - set(names))
    if others:
        raise InputError(
            f"{parts.file(others[0])} is another job's, whose pipeline may still be running. "
            "Stop that, delete its parts, and run this again."
        )
    rows = {name: size["rows"] for name, size in parts.sizes(names).items()}
    if not parts.success.exists():
        if format == "parquet":
            files = [parts.file(name) for name in names]
            unify_parquet(files, lambda file: parts.writing(file.name, rows[file.name]))
        parts.mark_whole()
    return rows
