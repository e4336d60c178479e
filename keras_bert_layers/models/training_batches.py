"""`fit`'s training data as NumPy batches, for whatever is counted before the first step."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.fitting.objectives import Batch
from keras_bert_layers.models.feeds import FEEDS, Feed, is_dataset
from keras_bert_layers.text.template import by_name

ROWS = 64  # in a batch
SAMPLED_BATCHES = 1000  # of a dataset whose size is not known


class TrainingBatches:
    """It can be read many times. Data that reading would use up, such as a generator, has none."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = given

    def __iter__(self) -> Iterator[Batch]:
        x = self.given["x"]
        if self.given.get("y") is not None:
            arrays = Batch(by_name(x), self.given["y"], self.given.get("sample_weight"))
            whole = taken(arrays, slice(None))
            for at in range(0, len(whole.inputs["token_ids"]), ROWS):
                yield taken(whole, slice(at, at + ROWS))
        elif isinstance(x, Feed):
            yield from _of_feed(x)
        elif is_dataset(x):
            yield from _of_feed(FEEDS[x]) if x in FEEDS else _of_dataset(x)


def taken(batch: Batch, rows: Any) -> Batch:
    """Some of a batch's rows, as NumPy arrays."""

    def take(values: Any) -> Any:
        if isinstance(values, Mapping):
            return {name: take(part) for name, part in values.items()}
        return None if values is None else np.asarray(values)[rows]

    return Batch(*map(take, batch[:3]))


def _of_feed(feed: Feed) -> Iterator[Batch]:
    """In the rows' own order, so that neither the seed nor the batch size changes a start."""
    batches = feed.examples.epoch(ROWS, None)
    for function in feed.then:
        batches = batches.map(function)
    return _of_dataset(batches)


def _of_dataset(batches: tf.data.Dataset) -> Iterator[Batch]:
    """Without the rows that have no weight, such as those that fill up a batch."""
    if not (isinstance(batches.element_spec, tuple) and len(batches.element_spec) > 1):
        return
    if batches.cardinality() < 0:
        batches = batches.take(SAMPLED_BATCHES)
    for inputs, targets, *weights in batches:
        batch = Batch(by_name(inputs), targets, weights[0] if weights else None)
        count = len(batch.inputs["token_ids"])
        weighed = [np.reshape(x, (count, -1)).any(1) for x in tf.nest.flatten(weights)]
        yield taken(batch, np.any(weighed, 0) if weighed else slice(None))
