"""`fit`'s training data as NumPy batches, for whatever is counted before the first step."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.fitting.batching import Batches
from keras_bert_layers.fitting.objectives import Batch
from keras_bert_layers.models.feeds import FEEDS, Feed, is_dataset
from keras_bert_layers.text.template import by_name

ROWS = 64  # in a batch
SAMPLED_BATCHES = 1000  # of a dataset whose size is not known


class TrainingBatches:
    """The batches of the data in `fit`'s arguments. They can be read many times.

    Data that reading would use up, such as a generator, gives none.
    """

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = given

    @classmethod
    def of(cls, examples: Batches) -> TrainingBatches:
        return cls({"x": Feed(examples, ROWS, seed=None)})

    def __iter__(self) -> Iterator[Batch]:
        x = self.given["x"]
        y = self.given.get("y")
        if y is not None:
            return _of_arrays(Batch(by_name(x), y, self.given.get("sample_weight")))
        if isinstance(x, Feed):
            return _of_feed(x)
        if not is_dataset(x):
            return iter(())
        if x in FEEDS:
            return _of_feed(FEEDS[x])
        return _of_dataset(x)


def taken(batch: Batch, rows: slice | np.ndarray) -> Batch:
    """Take some of a batch's rows, as NumPy arrays."""

    def take(values: Tensor) -> Tensor:
        if values is None:
            return None
        if isinstance(values, Mapping):
            return {name: take(part) for name, part in values.items()}
        return np.asarray(values)[rows]

    return Batch(take(batch.inputs), take(batch.targets), take(batch.weights))


def _of_arrays(arrays: Batch) -> Iterator[Batch]:
    whole = taken(arrays, slice(None))
    for start in range(0, len(whole.inputs["token_ids"]), ROWS):
        yield taken(whole, slice(start, start + ROWS))


def _of_feed(feed: Feed) -> Iterator[Batch]:
    """Read the rows in their own order, so that neither the seed nor the batch size matters."""
    batches = feed.examples.epoch(ROWS, None)
    for function in feed.then:
        batches = batches.map(function)
    return _of_dataset(batches)


def _of_dataset(batches: tf.data.Dataset) -> Iterator[Batch]:
    """Read a dataset, without the rows that have no weight, such as those that fill up a batch."""
    has_targets = isinstance(batches.element_spec, tuple) and len(batches.element_spec) > 1
    if not has_targets:
        return
    if batches.cardinality() < 0:
        batches = batches.take(SAMPLED_BATCHES)
    for inputs, targets, *weights in batches:
        inputs = by_name(inputs)
        if not weights:
            yield taken(Batch(inputs, targets, None), slice(None))
            continue
        count = len(inputs["token_ids"])
        has_weight = [np.reshape(x, (count, -1)).any(1) for x in tf.nest.flatten(weights)]
        yield taken(Batch(inputs, targets, weights[0]), np.any(has_weight, 0))
