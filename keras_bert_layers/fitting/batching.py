"""From tokenized examples to `tf.data` batches, padded no further than they need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.losses import IGNORED

CHUNK = 2048  # rows tokenized at a time


@dataclass(frozen=True)
class Examples:
    """A training set in memory.

    Args:
        token_ids, segment_ids: ragged, with [CLS] and [SEP].
        targets: one for each row, or ragged with one for each token; or a dict of those.
        truncated: how many rows lost text to the maximum length.
    """

    token_ids: tf.RaggedTensor
    segment_ids: tf.RaggedTensor
    targets: Any
    weights: np.ndarray | None = None
    truncated: int = 0

    def __len__(self) -> int:
        return int(self.token_ids.nrows())

    def once(
        self, batch_size: int, seed: int | None, buckets: Sequence[int] | None = None
    ) -> tf.data.Dataset:
        """One epoch. With a seed, each pass over it has a new order."""
        order = tf.data.Dataset.range(len(self))
        order = order if seed is None else order.shuffle(len(self), seed)
        return self._load(order.batch(batch_size), batch_size, buckets)

    def stream(
        self, batch_size: int, seed: int, start: int, buckets: Sequence[int] | None = None
    ) -> tf.data.Dataset:
        """Endless shuffled epochs from step `start` on: a pure function of seed and step."""

        def epoch(number: tf.Tensor) -> tf.data.Dataset:
            keys = tf.random.stateless_uniform([len(self)], tf.stack([seed, number]))
            return tf.data.Dataset.from_tensor_slices(tf.argsort(keys, stable=True)).batch(
                batch_size
            )

        first, skipped = divmod(start, -(-len(self) // batch_size))
        order = tf.data.Dataset.counter(first).flat_map(epoch).skip(skipped)
        return self._load(order, batch_size, buckets)

    def _load(
        self, order: tf.data.Dataset, batch_size: int, buckets: Sequence[int] | None
    ) -> tf.data.Dataset:
        lengths = self.token_ids.row_lengths()

        def take(values: Any, rows: tf.Tensor, fill: int) -> tf.Tensor:
            taken = tf.gather(values, rows)
            return taken.to_tensor(fill) if isinstance(taken, tf.RaggedTensor) else taken

        def load(rows: tf.Tensor) -> tuple[Any, ...]:
            x = {
                "token_ids": take(self.token_ids, rows, 0),
                "segment_ids": take(self.segment_ids, rows, 0),
                "padding_mask": tf.sequence_mask(tf.gather(lengths, rows), dtype=tf.int32),
            }
            y = tf.nest.map_structure(lambda values: take(values, rows, IGNORED), self.targets)
            if self.weights is None and buckets is None:
                return x, y
            weights = tf.ones_like(rows, tf.float32)
            return x, y, weights if self.weights is None else tf.gather(self.weights, rows)

        return finish(order.map(load), batch_size, buckets, int(tf.reduce_max(lengths)))


def finish(
    batches: tf.data.Dataset, batch_size: int, buckets: Sequence[int] | None, longest: int
) -> tf.data.Dataset:
    """Give batches static shapes if there are buckets, and ready them for any strategy."""
    if buckets is not None:
        if longest > max(buckets):
            raise InputError(f"A row has {longest} tokens, but the last bucket is {max(buckets)}.")
        batches = batches.map(lambda *batch: _to_bucket(*batch, rows=batch_size, buckets=buckets))
    options = tf.data.Options()
    # Every worker makes the same global batch and keeps its own rows of it.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return batches.prefetch(2).with_options(options)


def length_buckets(max_length: int) -> tuple[int, ...]:
    """32, 64, 128 and so on, up to `max_length`."""
    return (*(1 << n for n in range(5, 16) if 1 << n < max_length), max_length)


def bucket_for(length: tf.Tensor, buckets: Sequence[int]) -> tf.Tensor | int:
    if len(buckets) == 1:
        return buckets[0]
    return tf.reduce_min(tf.where(tf.constant(buckets) >= length, buckets, max(buckets)))


def pad_to(x: tf.Tensor, sizes: Sequence[Any], fill: Any = 0) -> tf.Tensor:
    """Pad the leading axes to `sizes`; None leaves an axis alone. Integer sizes become static."""
    sizes = [*sizes, *[None] * x.shape.rank][: x.shape.rank]
    extra = [[0, 0 if n is None else n - tf.shape(x)[axis]] for axis, n in enumerate(sizes)]
    static = [
        old if n is None else n if isinstance(n, int) else None
        for n, old in zip(sizes, x.shape, strict=True)
    ]
    return tf.ensure_shape(tf.pad(x, extra, constant_values=tf.constant(fill, x.dtype)), static)


def _to_bucket(
    x: Mapping[str, tf.Tensor], y: Any, weights: Any = None, *, rows: int, buckets: Sequence[int]
) -> tuple[Any, ...]:
    """Axes of unknown size are lengths. Added rows are all padding, and have no weight."""
    length = bucket_for(tf.shape(x["token_ids"])[1], buckets)

    def pad(values: tf.Tensor, fill: int = 0) -> tf.Tensor:
        per_token = values.shape.rank > 1 and values.shape[1] is None
        return pad_to(values, (rows, length if per_token else None), fill)

    y = tf.nest.map_structure(lambda t: pad(t, IGNORED if t.dtype.is_integer else 0), y)
    return (tf.nest.map_structure(pad, x), y, *([] if weights is None else [pad(weights)]))


def collect(
    rows: int, make: Callable[[slice], tuple[Mapping[str, tf.Tensor], Any]]
) -> tuple[Any, ...]:
    """Ragged token ids, segment ids and extras, from the padded inputs of one chunk at a time."""
    if not rows:
        raise InputError("There are no rows to train on.")
    parts = []
    for start in range(0, rows, CHUNK):
        inputs, extras = make(slice(start, start + CHUNK))
        real = inputs["padding_mask"] > 0
        ids = (tf.ragged.boolean_mask(inputs[name], real) for name in ("token_ids", "segment_ids"))
        parts.append((*ids, extras))
    return tf.nest.map_structure(lambda *pieces: tf.concat(pieces, 0), *parts)


def same_lengths(**columns: Sequence[Any] | None) -> int:
    """The number of rows in some columns, which must agree."""
    if lone := [name for name, column in columns.items() if isinstance(column, str)]:
        raise InputError(f"{lone[0]} must be a list, with an entry for each row.")
    sizes = {name: len(column) for name, column in columns.items() if column is not None}
    if len(set(sizes.values())) > 1:
        listed = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        raise InputError(f"The columns differ in their number of rows: {listed}.")
    return next(iter(sizes.values()))
