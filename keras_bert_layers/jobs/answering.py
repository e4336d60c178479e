"""Answering a table's rows, each beside the columns that it keeps."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import tee
from typing import cast

from keras_bert_layers.data.rows import Located
from keras_bert_layers.data.source import IN_MEMORY, Origin
from keras_bert_layers.data.types import Row
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.jobs.results import ResultRow
from keras_bert_layers.tasks.inputs import Column
from keras_bert_layers.tasks.lost_text import FLAGS
from keras_bert_layers.tasks.task import Axis

log = logging.getLogger(__name__)


def answers_for(
    predictor: Predictor, rows: Iterable[Located], suffix: str | None
) -> Iterator[ResultRow]:
    """Answer each row, after the columns that it keeps.

    `suffix` is that of the file that they go to, if any. A file of entities also gets their texts,
    without which it would mean nothing.
    """
    if suffix == ".npy":
        predictor = predictor.with_arrays()
    to_answer, to_copy = tee(checked(rows, predictor.task.columns()))
    answers = predictor.stream(row.inputs for row in to_answer)
    if suffix and predictor.task.schema(labelled=False).words:
        kept = ({**row.inputs, **row.kept} for row in to_copy)
    else:
        kept = (row.kept for row in to_copy)
    results = beside_kept(zip(kept, answers, strict=True))
    if suffix in (None, ".jsonl", ".ndjson"):
        return results
    return map(partial(as_columns, nested=predictor.task.nested), results)


def checked(rows: Iterable[Located], columns: Mapping[str, Column]) -> Iterator[Located]:
    """Yield the rows, but stop at one whose further inputs a user's own model cannot take."""
    for row in rows:
        inputs: Mapping[str, object] = row.inputs
        for name, column in columns.items():
            column.check(name, inputs[name], row.origin, row.line)
        yield row


def refuse_unanswerable(predictor: Predictor, suffix: str | None, keep: Sequence[str]) -> None:
    """Raise if a file with this suffix cannot hold the answers."""
    if suffix != ".npy":
        return
    only_vectors = "A .npy file holds an embedder's vectors, and nothing else"
    if keep:
        raise InputError(f"{only_vectors}, so leave out {argument('keep')}.")
    axes = [output.axes for output in predictor.task.outputs.values()]
    if axes != [(Axis.ROW, Axis.FEATURE)]:
        raise InputError(f"{only_vectors}.")


def beside_kept(rows: Iterable[tuple[ResultRow, ResultRow]]) -> Iterator[ResultRow]:
    """Join kept columns to results. One whose name a result uses gets `input_` in front."""
    names: list[str] = []
    for columns, result in rows:
        if columns and not names:
            names = [_free_name(name, columns, result) for name in columns]
        joined = dict(zip(names, columns.values(), strict=True))
        joined.update(result)
        yield joined


def _free_name(name: str, columns: ResultRow, result: ResultRow) -> str:
    """Return a name for a kept column that neither the result nor another column has."""
    taken = {*result, *as_columns(result), *columns.keys() - {name}}
    free = name
    while free in taken:
        free = f"input_{free}"
    if free != name:
        log.warning("The answer has a %r, so that column is kept as %r.", name, free)
    return free


def column_names(predictor: Predictor, kept: Iterable[str]) -> list[str]:
    """Return the columns of a table of answers, as the answer to a made-up row shows them."""
    further = predictor.task.columns()
    usual_inputs = next(iter(predictor.inputs.values()))
    row = {name: further.get(name, Column()).sample(predictor.task.sample) for name in usual_inputs}
    made_up = Located(cast(Row, row), dict.fromkeys(kept), Origin(IN_MEMORY), 0)
    return list(next(answers_for(predictor, [made_up], ".csv")))


def as_columns(answer: ResultRow, nested: Iterable[str] = ()) -> dict[str, object]:
    """Flatten an answer for a table: a column for each score, and always the flags.

    `nested` names the fields that are themselves answers.
    """
    row = dict(answer)
    scores = row.pop("scores", {})
    flattened: dict[str, object] = {"scores": scores}
    if isinstance(scores, dict):
        flattened = {f"scores.{label}": score for label, score in scores.items()}
    for outer in nested:
        for name, value in as_columns(cast(ResultRow, row.pop(outer))).items():
            if name not in FLAGS:
                flattened[f"{outer}.{name}"] = value
    flags = {name: row.pop(name, False) for name in FLAGS}
    return row | flattened | flags
