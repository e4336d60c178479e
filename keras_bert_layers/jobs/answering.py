"""Answering rows so that each answer can be joined to its row."""

import logging
from collections.abc import Iterable, Iterator
from itertools import tee

from keras_bert_layers.data.names import Row
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.io.progress import progress
from keras_bert_layers.tasks.inputs import Column, columns_in

log = logging.getLogger(__name__)


def joined(predictor: Predictor, rows: Iterable[tuple[Row, Row]]) -> Iterator[Row]:
    """One answer for each row's inputs, after the columns that the row keeps."""
    asked, kept = tee(rows)
    answers = progress("Predicting", predictor.stream(row for row, _ in asked), unit="rows")
    names: list[str] = []
    for answer, (_, columns) in zip(answers, kept, strict=True):
        for name in () if names else columns:
            names.append(name)
            while names[-1] in (*answer, *as_columns(answer)) or (
                names[-1] != name and names[-1] in columns
            ):
                names[-1] = f"input_{names[-1]}"
            if names[-1] != name:
                log.warning("The answer has a %r, so that column is kept as %r.", name, names[-1])
        yield dict(zip(names, columns.values(), strict=True)) | answer


def column_names(predictor: Predictor, kept: Iterable[str]) -> list[str]:
    """Those of a table of answers, as the answer to a made-up row shows them."""
    further, text = columns_in(predictor.options), predictor.task.sample
    row = {x: further.get(x, Column()).sample(text) for x in next(iter(predictor.inputs.values()))}
    return list(as_columns(next(joined(predictor, [(row, dict.fromkeys(kept))]))))


def as_columns(answer: Row) -> Row:
    """For a table, whose rows are all alike: a column for each score, and always `truncated`."""
    row = {name: value for name, value in answer.items() if name != "scores"}
    scores = answer.get("scores", {})
    spread = (
        {f"scores.{k}": v for k, v in scores.items()}
        if isinstance(scores, dict)
        else {"scores": scores}
    )
    flag = {"truncated": row.pop("truncated", False)}
    return row | spread | flag
