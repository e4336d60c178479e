"""Training several heads on rows that may lack some of their labels.

A missing target is negative if it is a whole number, and otherwise NaN.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from keras_bert_layers.backend import Tensor, keras, tf
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.fitting.objectives import Batch, Objective
from keras_bert_layers.tasks.body import Layers
from keras_bert_layers.tasks.tag.task import Tag
from keras_bert_layers.tasks.tag.words import join_words
from keras_bert_layers.tasks.task import Task
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.workflows.multitask.branches import layers_of

log = logging.getLogger(__name__)


def rows_of(rows: Rows, head: str) -> tuple[list[int], Rows]:
    """The numbers of the rows that have a head's label, and those rows as it reads them."""
    records = rows[f"label/{head}"]
    numbers = [number for number, record in enumerate(records) if record is not None]
    own = Rows.of([records[number] for number in numbers])
    return numbers, replace(own, origin=rows.origin, lines=[rows.lines[n] for n in numbers])


def own_rows(rows: Rows, head: str) -> Rows | None:
    """Those rows with their texts, or None if there are none."""
    numbers, own = rows_of(rows, head)
    if not numbers:
        return None
    if "text" in own:
        return own
    return own.adding(text=[join_words(words)[0] for words in own["words"]])


def with_targets(rows: Rows, heads: Mapping[str, Task], scored: bool) -> Rows:
    """Each head's records gain their `target`, and each row the one `text` that all heads read."""
    texts = [join_words(x)[0] for x in rows["words"]] if "words" in rows else [*rows["text"]]
    tagged, columns = set(), {}
    for name, task in heads.items():
        (numbers, own), records = rows_of(rows, name), [*rows[f"label/{name}"]]
        if numbers:
            own = own if "text" in own else own.adding(text=[texts[n] for n in numbers])
            own = task.for_scoring(own) if scored else task.with_targets(own)
        else:
            where = f"{rows.origin.name}, {rows.origin.unit}s {rows.lines[0]} to {rows.lines[-1]}"
            log.warning("%s: there is no label for the head %s.", where, name)
        for number, record in zip(numbers, own.records(*own.columns), strict=True):
            records[number] = record
            if isinstance(task, Tag):  # whose offsets count the text as it has joined the words
                if number in tagged and texts[number] != record["text"]:
                    raise rows.error(number, "two heads read this row's words differently.")
                texts[number] = record["text"]
                tagged.add(number)
        columns[f"label/{name}"] = records
    return rows.adding(text=texts, **columns)


def examples(rows: Rows, heads: Mapping[str, Task], tokenizer: Tokenizer) -> Examples:
    """With a tagger, a row is a window, and a text's other labels go with its first."""
    each, labelled = {}, {}
    for name, task in heads.items():
        targets = [record and record["target"] for record in rows[f"label/{name}"]]
        labelled[name] = np.array([target is not None for target in targets])
        each[name] = task.examples(rows.adding(target=targets), tokenizer)
    if not any(map(np.any, labelled.values())):
        raise InputError(f"{rows.origin.name} has no labels for any head.")
    windowed = (found for found in each.values() if found.origins is not None)
    tokens = next(windowed, next(iter(each.values())))
    origins = np.arange(len(rows)) if tokens.origins is None else tokens.origins
    first = np.diff(origins, prepend=-1) > 0
    joined = {
        name: _for_texts(found.targets, origins, labelled[name][origins] & first)
        if found.origins is None
        else _for_tokens(found.targets, labelled[name][origins])
        for name, found in each.items()
    }
    return replace(tokens, targets=joined)


def _for_tokens(targets: tf.RaggedTensor, labelled: np.ndarray) -> tf.RaggedTensor:
    present = tf.gather(labelled, targets.value_rowids())
    return targets.with_values(_where(present, targets.values, IGNORED))


def _for_texts(
    targets: Any, origins: np.ndarray, labelled: np.ndarray
) -> Callable[[Tensor], Tensor]:
    def of_batch(windows: Tensor) -> Tensor:
        texts = tf.cast(tf.gather(origins, windows), windows.dtype)
        values = targets(texts) if callable(targets) else tf.gather(targets, texts)
        missing = IGNORED if values.dtype.is_integer else np.nan
        return _where(tf.gather(labelled, windows), values, missing)

    return of_batch


def _where(rows: Tensor, values: Tensor, instead: float) -> Tensor:
    rows = tf.reshape(rows, (-1, *[1] * (values.shape.rank - 1)))
    return tf.where(rows, values, tf.constant(instead, values.dtype))


def is_labelled(targets: Tensor) -> Tensor:
    """For each row of one head's targets."""
    targets = tf.convert_to_tensor(targets)
    real = targets >= 0 if targets.dtype.is_integer else ~tf.math.is_nan(targets)
    return tf.reduce_any(real, list(range(1, targets.shape.rank)))


class _Answered(NamedTuple):
    """To a head's own objective, a model whose output is known."""

    output: Tensor
    head: Layers

    def __call__(self, inputs: Any, training: bool) -> Tensor:
        return self.output


class Joined(Objective):
    """The weighted sum of the heads' own losses, each a mean over the labels that it has."""

    exclusive = True

    def __init__(self, heads: Mapping[str, Task], weights: Mapping[str, float]) -> None:
        objectives = ((name, task.objective()) for name, task in heads.items())
        self.parts = {name: part for name, part in objectives if part}
        self.terms = {
            name: part.terms[""]._replace(weight=weights.get(name, 1.0))
            for name, part in self.parts.items()
        }

    def counts(self, batch: Batch) -> list[Tensor]:
        return [part.counts(self._own(batch, name))[0] for name, part in self.parts.items()]

    def scored(self, batch: Batch) -> list[Tensor]:
        return [part.scored(self._own(batch, name))[0] for name, part in self.parts.items()]

    def sums(self, model: keras.Model, batch: Batch, training: bool) -> tuple[list[Any], Any]:
        outputs, sums = model(batch.inputs, training=training), list[Any]()
        for name, part in self.parts.items():
            answered = _Answered(outputs[name], layers_of(model.head, name))
            sums += part.sums(answered, self._own(batch, name), training)[0]
        return sums, outputs

    def _own(self, batch: Batch, head: str) -> Batch:
        if not (isinstance(batch.targets, Mapping) and batch.targets.keys() == self.parts.keys()):
            raise InputError(f"This model's targets are a dict of {', '.join(self.parts)}.")
        targets, weights = batch.targets[head], batch.weights
        own = batch._replace(weights=weights.get(head) if isinstance(weights, Mapping) else weights)
        labelled = is_labelled(targets)
        targets = targets if targets.dtype.is_integer else _where(labelled, targets, 0)
        return Batch(batch.inputs, targets, own.row_weights * tf.cast(labelled, tf.float32))
