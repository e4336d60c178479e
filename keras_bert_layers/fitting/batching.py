"""From tokenized examples to `tf.data` batches, padded no further than they need."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from keras_bert_layers.backend import HOST, Size, Tensor, tf
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.layers.shapes import bucket_for, pad_to
from keras_bert_layers.text.template import INPUT_NAMES

CHUNK = 2048  # rows tokenized at a time
Dataset: TypeAlias = "tf.data.Dataset"
Buckets = Sequence[int] | None
MOST_SLOTS = 1 << 26  # the limit on a batch's rows times its length


class Share(NamedTuple):
    """The replicas that one process feeds: `here` of them from `first`, out of `total`."""

    first: int = 0
    here: int = 1
    total: int = 1

    def starts(self, batch_size: int) -> range:
        """Return where each replica's rows start in a global batch. `step` is their number."""
        rows = batch_size // self.total
        return range(self.first * rows, (self.first + self.here) * rows, rows)


WHOLE = Share()


class Batches(Protocol):
    """A task's training data. Given `buckets`, batches are padded to those lengths, and to full."""

    @property
    def max_length(self) -> int:
        """The most tokens in a row."""

    @property
    def mean_length(self) -> float:
        """The mean tokens in a row. Rows that are drawn as a run goes count as full."""

    def epoch(self, batch_size: int, seed: int | None, buckets: Buckets = None) -> Dataset:
        """Return one epoch's batches. With a seed, each pass over them has a new order."""

    def stream(
        self, batch_size: int, seed: int, start: int, buckets: Buckets = None, share: Share = WHOLE
    ) -> Dataset:
        """For each step from `start` on, give a batch for each replica in the share.

        A step's rows are a pure function of seed and step, however they are shared out.
        """


@dataclass(frozen=True)
class Examples:
    """`Batches` of a training set in memory.

    Args:
        token_ids, segment_ids: ragged, with [CLS] and [SEP].
        targets: one for each row, or ragged with one for each token; or a dict of those.
            They may also be a function that makes a batch's from its rows' numbers.
        weigh: given a batch's targets and its rows' `weights`, the weights of those targets.
        truncated: how many rows lost text to the maximum length.
        origins: for each row, the user's row that it is a window of. None if they are the same.
        further: a model's other inputs, by name.
        widths: the token inputs that the model takes, each with its length if that is fixed.
        padded_to: a length for every batch, in place of that of its longest row.
        full_batches: whether buckets also fill up the last batch.
        no_target: what the rows that fill up a batch have as whole-number targets.
        compared: whether the loss compares a batch's rows, so that it needs at least two.
    """

    token_ids: tf.RaggedTensor
    segment_ids: tf.RaggedTensor
    targets: Any
    weights: Any = None
    weigh: Callable[..., Tensor] | None = None
    truncated: int = 0
    origins: np.ndarray | None = None
    further: Mapping[str, tf.Tensor] = field(default_factory=dict)
    widths: Mapping[str, int | None] = field(default_factory=lambda: dict.fromkeys(INPUT_NAMES))
    padded_to: int | None = None
    full_batches: bool = True
    no_target: int = IGNORED
    compared: bool = False

    def __len__(self) -> int:
        return len(self.token_ids.row_splits) - 1

    @property
    def max_length(self) -> int:
        return int(tf.reduce_max(self.token_ids.row_lengths()))

    @property
    def mean_length(self) -> float:
        return int(self.token_ids.row_splits[-1]) / len(self)

    def epoch(self, batch_size: int, seed: int | None, buckets: Buckets = None) -> Dataset:
        self._check(batch_size)
        order = tf.data.Dataset.range(len(self))
        if seed is not None:
            order = order.shuffle(len(self), seed)
        return self._load(order.batch(min(batch_size, len(self))), batch_size, buckets)

    def stream(
        self,
        batch_size: int,
        seed: int | None,
        start: int,
        buckets: Buckets = None,
        share: Share = WHOLE,
    ) -> Dataset:
        """With a seed of None, every epoch has the rows in their own order."""

        def epoch(number: tf.Tensor) -> Dataset:
            order = tf.data.Dataset.from_tensor_slices(self._order(seed, number))
            return order.batch(min(batch_size, len(self)))

        def share_out(rows: tf.Tensor) -> Dataset:
            each = tf.data.Dataset.range(starts.start, starts.stop, starts.step)
            return each.map(lambda at: rows[at : at + starts.step])

        self._check(batch_size)
        starts = share.starts(batch_size)
        first, skipped = divmod(start, math.ceil(len(self) / batch_size))
        order = tf.data.Dataset.counter(first).flat_map(epoch).skip(skipped)
        return self._load(order.flat_map(share_out), starts.step, buckets)

    def rows_by_step(self, batch_size: int, seed: int | None, steps: int) -> np.ndarray:
        """Return the numbers of the rows that `stream` gives, or -1 for none: (steps, rows)."""
        per_epoch = math.ceil(len(self) / batch_size)
        spare = 0, -len(self) % batch_size
        with tf.device(HOST):
            epochs = [self._order(seed, np.int64(n)) for n in range(math.ceil(steps / per_epoch))]
        rows = np.concatenate([np.pad(order, spare, constant_values=-1) for order in epochs])
        return rows.reshape(-1, batch_size)[:steps]

    def _order(self, seed: int | None, epoch: Size) -> tf.Tensor:
        if seed is None:
            return tf.range(len(self))
        keys = tf.random.stateless_uniform([len(self)], tf.stack([np.int64(seed), epoch]))
        return tf.argsort(keys, stable=True)

    def _check(self, batch_size: int) -> None:
        if self.compared and min(batch_size, len(self)) < 2:
            raise InputError(
                "A pair is compared with the others in its batch, so one alone teaches nothing. "
                f"Give more pairs, or a larger {argument('batch_size')}; {argument('accumulate')} "
                "saves memory."
            )

    def _load(self, order: Dataset, batch_size: int, buckets: Buckets) -> Dataset:
        """Turn batches of row numbers into batches for `fit`."""
        lengths = self.token_ids.row_lengths()
        with_weights = self.weights is not None or buckets is not None or self.weigh is not None
        batches = order.map(lambda rows: self._batch(rows, tf.gather(lengths, rows), with_weights))
        per_token = tf.nest.map_structure(lambda t: isinstance(t, tf.RaggedTensor), self.targets)
        rows = batch_size if self.full_batches else None
        batches = padded(batches, rows, buckets, self.max_length, per_token, self.no_target)
        return ready_for_fit(batches.map(self._for_model))

    def _batch(self, rows: tf.Tensor, lengths: tf.Tensor, with_weights: bool) -> tuple[Tensor, ...]:
        """Return the inputs, targets and perhaps weights of some rows, padded to the longest."""
        least = self.padded_to or 1  # there may be no rows
        width = tf.maximum(tf.reduce_max(lengths), least)

        def take(values: Tensor, fill: int) -> tf.Tensor:
            taken = values(rows) if callable(values) else tf.gather(values, rows)
            if not isinstance(taken, tf.RaggedTensor):
                return taken
            return pad_to(taken.to_tensor(fill), (None, tf.cast(width, tf.int32)), fill)

        x = {
            "token_ids": take(self.token_ids, 0),
            "segment_ids": tf.cast(take(self.segment_ids, 0), tf.int32),
            "padding_mask": tf.sequence_mask(lengths, width, tf.int32),
        }
        x |= {name: take(values, 0) for name, values in self.further.items()}
        y = tf.nest.map_structure(lambda values: take(values, IGNORED), self.targets)
        if not with_weights:
            return x, y
        weights = tf.ones_like(rows, tf.float32)
        if self.weights is not None:
            weights = tf.nest.map_structure(lambda values: take(values, 0), self.weights)
        if self.weigh:
            weights = self.weigh(y, weights)
        return x, y, weights

    def _for_model(self, x: dict[str, Tensor], y: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        """Keep the inputs that the model takes, each at its fixed length if it has one."""
        inputs = {}
        for name, width in self.widths.items():
            inputs[name] = pad_to(x[name], (None, width)) if width else x[name]
        inputs |= {name: x[name] for name in self.further}
        if not tf.nest.flatten(y):
            return (inputs,)
        return inputs, y, *weights


def padded(
    batches: Dataset,
    batch_size: int | None,
    buckets: Buckets,
    longest: int,
    per_token: bool | Mapping[str, bool],
    no_target: int = IGNORED,
) -> Dataset:
    """Give batches static shapes, if there are buckets.

    `per_token` has the targets' structure, and says which of them have a value for each token.
    """

    def to_bucket(x: Mapping[str, tf.Tensor], y: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        """Pad a batch to its bucket. Added rows are all padding, and have no weight."""
        length = bucket_for(tf.shape(x["token_ids"])[1], buckets or ())

        def pad(values: tf.Tensor, has_tokens: bool, fill: int = 0) -> tf.Tensor:
            if not values.dtype.is_integer:
                fill = 0
            if has_tokens:
                return pad_to(values, (batch_size, length), fill)
            return pad_to(values, (batch_size,), fill)

        def pad_targets(targets: tf.Tensor, has_tokens: bool) -> tf.Tensor:
            fill = IGNORED if has_tokens else no_target
            return pad(targets, has_tokens, fill)

        y = tf.nest.map_structure(pad_targets, y, per_token)
        x = {name: pad(values, name in INPUT_NAMES) for name, values in x.items()}
        return x, y, *tf.nest.map_structure(lambda values: pad(values, False), weights)

    if buckets is None:
        return batches
    if longest > max(buckets):
        raise InputError(f"A row has {longest} tokens, but the last bucket is {max(buckets)}.")
    check_slots(batch_size or 1, longest)
    return batches.map(to_bucket)


def ready_for_fit(batches: Dataset, ahead: int = 2) -> Dataset:
    options = tf.data.Options()
    # Given a whole epoch, every worker makes the same global batch and keeps its own rows of it.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return batches.prefetch(ahead).with_options(options)


def shared_out(
    strategy: tf.distribute.Strategy, stream: Callable[..., Dataset]
) -> tf.distribute.DistributedDataset:
    """Each worker makes only the rows of its own replicas, by calling `stream(share=...)`."""

    def own(context: tf.distribute.InputContext) -> Dataset:
        total = context.num_replicas_in_sync
        here = total // context.num_input_pipelines
        return stream(share=Share(context.input_pipeline_id * here, here, total))

    return strategy.distribute_datasets_from_function(own)


def check_slots(batch_size: int, length: int) -> None:
    if batch_size * length > MOST_SLOTS:
        raise InputError(
            f"{argument('batch_size', batch_size)} is too large: at {length} tokens, the limit is "
            f"{MOST_SLOTS // length:,} rows."
        )


def collect(
    rows: int, make: Callable[[slice], tuple[dict[str, tf.Tensor], Any]], chunk: int = CHUNK
) -> tuple[Any, ...]:
    """Collect ragged token ids, segment ids and extras, from one padded chunk at a time."""
    if not rows:
        raise InputError("There are no rows to train on.")
    parts = []
    for start in range(0, rows, chunk):
        inputs, extras = make(slice(start, start + chunk))
        real = inputs["padding_mask"] > 0
        token_ids = tf.ragged.boolean_mask(inputs["token_ids"], real)
        segment_ids = tf.ragged.boolean_mask(inputs["segment_ids"], real)
        parts.append((token_ids, tf.cast(segment_ids, tf.int8), extras))
    return tf.nest.map_structure(lambda *pieces: tf.concat(pieces, 0), *parts)


def check_batch_size(batch_size: int, strategy: tf.distribute.Strategy) -> None:
    replicas = strategy.num_replicas_in_sync
    if batch_size < 1 or batch_size % replicas:
        raise InputError(
            f"A batch size of {batch_size} cannot be divided among {replicas} replicas. "
            f"Use a multiple of {replicas}."
        )
