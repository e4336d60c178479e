"""Training several heads on rows that may lack some of their labels.

A missing target is negative if it is a whole number, and otherwise NaN.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keras_bert_layers.backend import Tensor, keras, tf
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.types import Row
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.fitting.objectives import Batch, Objective, Sums
from keras_bert_layers.tasks.body import Layers
from keras_bert_layers.tasks.tag.task import Tag
from keras_bert_layers.tasks.tag.words import join_words
from keras_bert_layers.tasks.task import Task
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.workflows.multitask.branches import layers_of

log = logging.getLogger(__name__)


def rows_of(rows: Rows, head: str) -> tuple[list[int], Rows]:
    """Return the numbers of the rows that have a head's label, and those rows as it reads them."""
    records = rows[f"label/{head}"]
    numbers = [number for number, record in enumerate(records) if record is not None]
    own = Rows.of([records[number] for number in numbers])
    return numbers, replace(own, origin=rows.origin, lines=[rows.lines[n] for n in numbers])


def own_rows(rows: Rows, head: str) -> Rows | None:
    """Return the rows that have a head's label, with their texts; or None if there are none."""
    numbers, own = rows_of(rows, head)
    if not numbers:
        return None
    if "text" in own:
        return own
    return own.adding(text=[join_words(words)[0] for words in own["words"]])


def with_targets(rows: Rows, heads: Mapping[str, Task], scored: bool) -> Rows:
    """Give each head's records their `target`, and each row the one `text` that all heads read."""
    if "words" in rows:
        texts = [join_words(words)[0] for words in rows["words"]]
    else:
        texts = list(rows["text"])
    tagged = set()  # the rows whose text a tagger has settled
    columns = {}
    for name, task in heads.items():
        records = list(rows[f"label/{name}"])
        for number, record in _records_with_targets(rows, name, task, texts, scored).items():
            records[number] = record
            if isinstance(task, Tag):  # whose offsets count the text as it has joined the words
                if number in tagged and texts[number] != record["text"]:
                    raise rows.error(number, "two heads read this row's words differently.")
                texts[number] = record["text"]
                tagged.add(number)
        columns[f"label/{name}"] = records
    return rows.adding(text=texts, **columns)


def _records_with_targets(
    rows: Rows, head: str, task: Task, texts: list[str], scored: bool
) -> dict[int, Row]:
    """Return the records of one head, by the numbers of their rows."""
    numbers, own = rows_of(rows, head)
    if not numbers:
        where = f"{rows.origin.name}, {rows.origin.unit}s {rows.lines[0]} to {rows.lines[-1]}"
        log.warning("%s: there is no label for the head %s.", where, head)
        return {}
    if "text" not in own:
        own = own.adding(text=[texts[number] for number in numbers])
    own = task.for_scoring(own) if scored else task.with_targets(own)
    return dict(zip(numbers, own.records(*own.columns), strict=True))


def examples(rows: Rows, heads: Mapping[str, Task], tokenizer: Tokenizer) -> Examples:
    """With a tagger, an example is a window, and a text's other labels go with its first."""
    by_head = {}
    labelled = {}
    for name, task in heads.items():
        targets = [record and record["target"] for record in rows[f"label/{name}"]]
        labelled[name] = np.array([target is not None for target in targets])
        by_head[name] = task.examples(rows.adding(target=targets), tokenizer)
    if not any(map(np.any, labelled.values())):
        raise InputError(f"{rows.origin.name} has no labels for any head.")

    windowed = [own for own in by_head.values() if own.origins is not None]
    shared = (windowed or list(by_head.values()))[0]
    origins = np.arange(len(rows)) if shared.origins is None else shared.origins
    is_first_window = np.diff(origins, prepend=-1) > 0
    joined = {}
    for name, own in by_head.items():
        has_label = labelled[name][origins]
        if own.origins is None:
            joined[name] = _for_texts(own.targets, origins, has_label & is_first_window)
        else:
            joined[name] = _for_tokens(own.targets, has_label)
    return replace(shared, targets=joined)


def _for_tokens(targets: tf.RaggedTensor, labelled: np.ndarray) -> tf.RaggedTensor:
    """Return a tagger's targets, which are missing in the windows that are not `labelled`."""
    present = tf.gather(labelled, targets.value_rowids())
    return targets.with_values(_where(present, targets.values, IGNORED))


def _for_texts(
    targets: Tensor, origins: np.ndarray, labelled: np.ndarray
) -> Callable[[Tensor], Tensor]:
    """Return a function from a batch's windows to the targets of their texts."""

    def of_batch(windows: Tensor) -> Tensor:
        texts = tf.cast(tf.gather(origins, windows), windows.dtype)
        values = targets(texts) if callable(targets) else tf.gather(targets, texts)
        missing = IGNORED if values.dtype.is_integer else np.nan
        return _where(tf.gather(labelled, windows), values, missing)

    return of_batch


def _where(rows: Tensor, values: Tensor, instead: float) -> Tensor:
    """Keep the values of the marked rows, and put `instead` in the others."""
    rows = tf.reshape(rows, (-1,) + (1,) * (values.shape.rank - 1))
    return tf.where(rows, values, tf.constant(instead, values.dtype))


def is_labelled(targets: Tensor) -> Tensor:
    """Return whether each row of one head's targets has a label."""
    targets = tf.convert_to_tensor(targets)
    real = targets >= 0 if targets.dtype.is_integer else ~tf.math.is_nan(targets)
    return tf.reduce_any(real, list(range(1, targets.shape.rank)))


class _Answered(NamedTuple):
    """Stands in for a model before a head's own objective, as its output is already known."""

    output: Tensor
    head: Layers

    def __call__(self, inputs: object, training: bool) -> Tensor:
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

    def sums(self, model: keras.Model, batch: Batch, training: bool) -> tuple[list[Sums], Tensor]:
        outputs = model(batch.inputs, training=training)
        sums: list[Sums] = []
        for name, part in self.parts.items():
            answered = _Answered(outputs[name], layers_of(model.head, name))
            own_sums, _ = part.sums(answered, self._own(batch, name), training)
            sums += own_sums
        return sums, outputs

    def _own(self, batch: Batch, head: str) -> Batch:
        """Return a batch as one head sees it. The rows that lack its label have no weight."""
        if not (isinstance(batch.targets, Mapping) and batch.targets.keys() == self.parts.keys()):
            raise InputError(f"This model's targets are a dict of {', '.join(self.parts)}.")
        targets = batch.targets[head]
        own = batch._replace(weights=weights_of(batch, head))
        labelled = is_labelled(targets)
        if not targets.dtype.is_integer:
            targets = _where(labelled, targets, 0)
        return Batch(batch.inputs, targets, own.row_weights * tf.cast(labelled, tf.float32))


def weights_of(batch: Batch, head: str) -> Tensor:
    """Return a head's sample weights, which may be its own, those of all the heads, or None."""
    if isinstance(batch.weights, Mapping):
        return batch.weights.get(head)
    return batch.weights
