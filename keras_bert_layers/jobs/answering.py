"""Answering a table's rows, each beside the columns that it keeps."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import tee

from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Located
from keras_bert_layers.data.source import IN_MEMORY, Origin
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.tasks.custom import columns_in
from keras_bert_layers.tasks.inputs import Column
from keras_bert_layers.tasks.lost_text import FLAGS
from keras_bert_layers.tasks.task import Axis

log = logging.getLogger(__name__)


def answers_for(predictor: Predictor, rows: Iterable[Located], suffix: str | None) -> Iterator[Row]:
    """One answer for each row, after the columns that it keeps.

    `suffix` is that of the file that they go to, if any. A file of entities also gets their texts,
    without which it would mean nothing.
    """
    with_text = bool(suffix) and predictor.task.schema(labelled=False).words
    if suffix == ".npy":
        predictor = predictor.with_arrays()
    asked, kept = tee(checked(rows, columns_in(predictor.task)))
    each = zip(kept, predictor.stream(row.inputs for row in asked), strict=True)
    answers = beside_kept(((x.inputs if with_text else {}) | x.kept, answer) for x, answer in each)
    flat = partial(as_columns, nested=predictor.task.nested)
    return answers if suffix in (None, ".jsonl", ".ndjson") else map(flat, answers)


def checked(rows: Iterable[Located], columns: Mapping[str, Column]) -> Iterator[Located]:
    """Stop at a row whose further inputs a model of one's own cannot take, naming its line."""
    for row in rows:
        for name, column in columns.items():
            try:
                column.array(name, [row.inputs[name]])
            except InputError as error:
                cause = str(error).replace("row 0 is", "it is")
                raise row.origin.error(row.line, cause) from error
        yield row


def refuse_unanswerable(predictor: Predictor, suffix: str | None, keep: Sequence[str]) -> None:
    axes = [output.axes for output in predictor.task.outputs.values()]
    if suffix == ".npy" and (keep or axes != [(Axis.ROW, Axis.FEATURE)]):
        extra = f", so leave out {argument('keep')}" if keep else ""
        raise InputError(f"A .npy file holds an embedder's vectors, and nothing else{extra}.")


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


def column_names(predictor: Predictor, kept: Iterable[str]) -> list[str]:
    """Those of a table of answers, as the answer to a made-up row shows them."""
    further, text = columns_in(predictor.task), predictor.task.sample
    row = {x: further.get(x, Column()).sample(text) for x in next(iter(predictor.inputs.values()))}
    made_up = Located(row, dict.fromkeys(kept), Origin(IN_MEMORY), 0)
    return list(next(answers_for(predictor, [made_up], ".csv")))


def as_columns(answer: Row, nested: Iterable[str] = ()) -> Row:
    """For a table, whose rows are all alike: a column for each score, and always the flags."""
    row = {name: value for name, value in answer.items() if name != "scores"}
    scores = answer.get("scores", {})
    by_label = isinstance(scores, dict)
    spread = {f"scores.{k}": v for k, v in scores.items()} if by_label else {"scores": scores}
    for outer in nested:
        fields = as_columns(row.pop(outer)).items()
        spread |= {f"{outer}.{name}": x for name, x in fields if name not in FLAGS}
    flags = {name: row.pop(name, False) for name in FLAGS}
    return row | spread | flags
