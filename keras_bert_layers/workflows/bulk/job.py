"""Answering many files into a folder of parts, so that the work can be resumed and spread."""

import hashlib
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import count, islice

from keras_bert_layers.data.inputs import JOB, is_pipe, rows_in
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Located
from keras_bert_layers.data.table import Reading, Schema
from keras_bert_layers.errors import InputError
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.io import storage
from keras_bert_layers.io.locks import locked
from keras_bert_layers.io.outputs import Guard
from keras_bert_layers.io.places import Place
from keras_bert_layers.io.progress import progress
from keras_bert_layers.io.spreading import Tick, for_workers, spread
from keras_bert_layers.io.storage import remove_file
from keras_bert_layers.jobs.answering import answers_for, checked, refuse_unanswerable
from keras_bert_layers.jobs.parquet import unify_parquet, widened
from keras_bert_layers.jobs.results import require_writer, write_rows
from keras_bert_layers.tasks.custom import columns_in
from keras_bert_layers.tasks.inputs import Column
from keras_bert_layers.workflows.bulk.parts import Parts

log = logging.getLogger(__name__)

PART_ROWS, PART_CHARACTERS = 10_000, 8_000_000

NumberedInput = tuple[int, Place, list[str]]  # an input's number, the input, and its finished parts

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
    for file in inputs:
        if is_pipe(file):
            raise InputError(f"Parts are made from files, and {file} can be read only once.")
    Guard(inputs).job_folder(folder, JOB, (folder / JOB).exists, ignored=[Parts(folder).notes.name])
    require_writer(f".{format}")
    out, *placed = for_workers([folder, *inputs], beam)
    predictor = load()
    refuse_unanswerable(predictor, f".{format}", reading.keep)
    mark, task = predictor.fingerprint(), predictor.task
    asked = task.schema(labelled=False), columns_in(task), reading, len(inputs) > 1
    names = [file.name.encode(errors="replace").decode() for file in inputs]
    read = {name: x for name, x in asdict(reading).items() if name not in ("split", "use")}
    settings = {"model": mark, "inputs": names, "format": format} | read

    with locked(folder), Parts(out).job_for(settings, overwrite) as parts:
        _loaded[mark] = predictor
        try:
            report = _answer(Answering(load, mark, *asked, parts, format, PART_ROWS), placed, beam)
        finally:
            _loaded.clear()
    return {"out": str(folder)} | report


def _answer(work: "Answering", inputs: Sequence[Place], beam: str | None) -> Row:
    """Make the parts that are missing."""
    parts = work.parts
    kept = parts.names()
    finished = defaultdict[int, list[str]](list)
    for name in kept:
        finished[int(name.split("-")[1])].append(name)
    if parts.success.exists() and parts.listings.whole(len(inputs), kept) is None:
        remove_file(parts.success)
    sources = [(number, file, finished[number]) for number, file in enumerate(inputs)]
    left = None
    if beam is None:
        left = work.survey(piece for source in sources for piece in work.split(source))
    if kept and left:
        log.info("Resuming, with %s rows left.", f"{left:,}")
    if left != 0:
        spread(work, sources, beam, "Predicting", unit="rows", total=left)
    return _conclude(parts, len(inputs), work.format) | {"kept": len(kept)}


@dataclass(frozen=True)
class Piece:
    name: str
    rows: list[Located]


@dataclass(frozen=True)
class Answering:
    """The `Work`."""

    load: Callable[[], Predictor]
    model: str
    schema: Schema
    further: Mapping[str, Column]
    reading: Reading
    several: bool
    parts: Parts
    format: str
    part_rows: int

    def pieces(self, number: int, file: Place) -> Iterator[Piece]:
        rows = checked(rows_in(file, self.schema, self.reading, self.several), self.further)
        for at in count():
            run, total, size = [], hashlib.sha256(self.model.encode()), 0
            for row in islice(rows, self.part_rows):
                run.append(row)
                total.update(spelled := ascii((row.inputs, row.kept)).encode())
                if (size := size + len(spelled)) >= PART_CHARACTERS:
                    break
            if not run:
                return
            yield Piece(f"part-{number:05d}-{at:05d}-{total.hexdigest()[:16]}.{self.format}", run)

    def split(self, source: NumberedInput) -> Iterator[Piece]:
        """Once an input has been read to its end, it is held to all its rows. Until then, as when
        a bad row stopped a pipeline, it is held only to those of its finished parts.
        """
        number, file, finished = source
        listed, names, done = self.parts.listings.get(number), [], {*finished}
        earlier = {int(name.split("-")[2]): name for name in [*finished, *(listed or ())]}
        for at, piece in enumerate(self.pieces(number, file)):
            names.append(piece.name)
            if earlier.get(at, None if listed is not None else piece.name) != piece.name:
                change = f"has changed at or after {piece.rows[0].place}"
                raise self.parts.refusal(f"from other rows: {file} {change}")
            if piece.name not in done:
                yield piece
        if {*earlier.values()} - {*names}:
            raise self.parts.refusal(f"from other rows: {file} has lost rows")
        self.parts.listings.put(number, names)

    def survey(self, pieces: Iterable[Piece]) -> int:
        """Count the rows. A bad one then stops the command at once, and not after hours."""
        total, types = 0, None
        with progress("Reading", unit="rows") as bar:
            for piece in pieces:
                if self.format == "parquet":
                    with storage.reading(piece.rows[0].origin.name):
                        types = widened(types, [row.kept for row in piece.rows])
                total += len(piece.rows)
                bar.update(len(piece.rows))
        return total

    def finish(self, piece: Piece, tick: Tick) -> None:
        def counted(answers: Iterable[Row]) -> Iterator[Row]:
            for answer in answers:
                yield answer
                tick(1)

        answers = answers_for(self._predictor(), piece.rows, f".{self.format}")
        with self.parts.writing(piece.name, len(piece.rows)) as file:
            write_rows(file, counted(answers), list)

    def _predictor(self) -> Predictor:
        with _loading:
            if self.model not in _loaded:
                if (predictor := self.load()).fingerprint() != self.model:
                    raise InputError("A worker found another model under this one's name.")
                _loaded.clear()
                _loaded[self.model] = predictor
            return _loaded[self.model]


def _conclude(parts: Parts, inputs: int, format: str) -> Row:
    """Check that the folder holds this job's parts and no others, and mark it as whole."""
    names = parts.listings.at_end(inputs, present := parts.names())
    if others := sorted({*present} - {*names}):
        raise InputError(
            f"{parts.file(others[0])} is another job's, whose pipeline may still be running. "
            "Stop that, delete its parts, and run this again."
        )
    rows = {name: size["rows"] for name, size in parts.sizes(names).items()}
    if not parts.success.exists():
        if format == "parquet":
            unify_parquet([*map(parts.file, names)], lambda x: parts.writing(x.name, rows[x.name]))
        parts.mark_whole()
    return {"rows": sum(rows.values()), "parts": len(names)}
