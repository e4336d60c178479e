"""Answering a table's rows, each beside the columns that it keeps."""

import logging
from collections.abc import Iterable, Iterator
from itertools import tee

from keras_bert_layers.data.names import Row
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.io.progress import progress
from keras_bert_layers.tasks.custom import columns_in
from keras_bert_layers.tasks.inputs import Column

log = logging.getLogger(__name__)


def joined(
    predictor: Predictor, rows: Iterable[tuple[Row, Row]], with_text: bool = False
) -> Iterator[Row]:
    """One answer for each row's inputs, after the columns that it keeps, and perhaps its text."""
    asked, kept = tee(rows)
    answers = progress("Predicting", predictor.stream(row for row, _ in asked), unit="rows")
    each = zip(kept, answers, strict=True)
    return beside_kept((row | own if with_text else own, answer) for (row, own), answer in each)


def beside_kept(rows: Iterable[tuple[Row, Row]]) -> Iterator[Row]:
    """Join kept columns to results. One whose name a result uses gets `input_` in front."""
    names: list[str] = []
    for columns, result in rows:
        for name in () if names else columns:
            names.append(name)
            taken = {*result, *as_columns(result), *columns.keys() - {name}}
            while names[-1] in taken:
                names[-1] = f"input_{names[-1]}"
            if names[-1] != name:
                log.warning("The answer has a %r, so that column is kept as %r.", name, names[-1])
        yield dict(zip(names, columns.values(), strict=True)) | result


def column_names(predictor: Predictor, kept: Iterable[str], with_text: bool) -> list[str]:
    """Those of a table of answers, as the answer to a made-up row shows them."""
    further, text = columns_in(predictor.task), predictor.task.sample
    row = {x: further.get(x, Column()).sample(text) for x in next(iter(predictor.inputs.values()))}
    return list(as_columns(next(joined(predictor, [(row, dict.fromkeys(kept))], with_text))))


def as_columns(answer: Row) -> Row:
    """For a table, whose rows are all alike: a column for each score, and always `truncated`."""
    row = {name: value for name, value in answer.items() if name != "scores"}
    scores = answer.get("scores", {})
    by_label = isinstance(scores, dict)
    spread = {f"scores.{k}": v for k, v in scores.items()} if by_label else {"scores": scores}
    flag = {"truncated": row.pop("truncated", False)}
    return row | spread | flag
