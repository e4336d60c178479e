"""The one or two static shapes of a compiled run, planned from its data before it starts.

A step's rows depend only on the seed and the step, so the plan can pack every batch ahead of time.
The input pipeline then pads and packs each batch on the host, while the device runs earlier ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from keras_bert_layers.backend import HOST, Size, Tensor, keras, tf
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.fitting.objectives import Batch
from keras_bert_layers.layers.lanes import Packing, first_fit, row_lengths
from keras_bert_layers.layers.shapes import bucket_for, pad_to, sizes_to

MULTIPLE = 8  # of a length, as matmuls and cuDNN like
USUAL_SHARES = (0.5, 0.9, 0.99, 0.999)  # of the batches, that the shorter of two shapes might take
MOST_LANES = 0.9  # for each row. With more, packing saves less than its mask costs
MOST_USUAL_LANES = 0.75  # the same, where a batch that needs more would need a second shape
DEVIATIONS = 5  # of the lanes that a sample needed, which the usual shape has to spare
PACKED_AT_ONCE = 1 << 22  # rows
LANE_COUNTS = sizes_to(1 << 30, step=1, per_doubling=2)  # for data that has no plan
PACKING_KEYS = ("lane_starts", "lane_owners")  # under which a batch's inputs carry its `Packing`

T = TypeVar("T")
EncoderMask = Callable[[Batch], Tensor]  # (rows, sequences, width): what the encoder sees of rows


class Shape(NamedTuple):
    """A static shape that a training step is compiled for."""

    length: int  # of the batch
    width: int  # of a lane: less, if the model cuts a row into several sequences
    lanes: int | None  # in each micro-batch. None leaves each sequence a lane of its own


class Lengths(NamedTuple):
    """The lengths in a run's batches. Each array has a row for each replica and step."""

    sequences: np.ndarray  # (batches, pieces, sequences): the tokens in each
    longest: np.ndarray  # (batches,): in any row
    exact: bool  # whether these are all the batches, or a sample


@dataclass(frozen=True)
class Planner:
    """Chooses shapes by what they cost, which it counts in tokens.

    Attributes:
        hidden_size: the model's, by which attention is weighed against the dense work.
        most_length: no length is rounded up past this.
        width_of: a lane's width in a batch of some length.
        buckets: the lengths that a batch may have, if the user has named some.
        second_shape: the cost of compiling another shape, spread over the run's steps.
    """

    hidden_size: int
    most_length: int
    width_of: Callable[[int], int]
    buckets: Sequence[int] | None
    second_shape: float

    def shapes(self, lengths: Lengths, longest: int) -> tuple[Shape, ...]:
        """Choose the cheapest one or two shapes. `longest` is the most tokens in any row."""
        full = self.rounded(longest)
        if not lengths.exact:
            return self._from_sample(lengths.sequences, full)
        single, least = self._holding(lengths.sequences, full)
        rows = lengths.sequences.shape[2]
        best: tuple[Shape, ...] = (single,)
        if (single.lanes or 0) > MOST_LANES * rows:
            best = (single._replace(lanes=None),)
        if least <= self.second_shape:
            return best
        quantiles = np.quantile(lengths.longest, USUAL_SHARES, method="higher")
        for length in sorted({self.rounded(int(x)) for x in quantiles} - {full}):
            short = lengths.longest <= length
            if short.all():  # the longest row comes only after the run's end
                continue
            usual, usual_cost = self._holding(lengths.sequences[short], length)
            rare, rare_cost = self._holding(lengths.sequences[~short], full)
            cost = short.mean() * usual_cost + (1 - short.mean()) * rare_cost + self.second_shape
            if cost < least:
                best = usual, rare
                least = cost
        return best

    def rounded(self, length: int) -> int:
        """Round a length up to one that a batch may have."""
        if self.buckets:
            return min((n for n in self.buckets if n >= length), default=max(self.buckets))
        return min(math.ceil(length / MULTIPLE) * MULTIPLE, max(length, self.most_length))

    def _holding(self, sequences: np.ndarray, length: int) -> tuple[Shape, float]:
        """Return the shape of this length that holds all these batches, and its cost in tokens."""
        width = self.width_of(length)
        lanes = int(_lanes_needed(sequences, width).max())
        return Shape(length, width, lanes), sequences.shape[1] * lanes * self._cost(width)

    def _from_sample(self, sequences: np.ndarray, length: int) -> tuple[Shape, ...]:
        """Choose shapes from a sample. A fuller batch may come, and gets a lane for each row."""
        _, pieces, rows = sequences.shape
        needed = _lanes_needed(sequences, length)
        lanes = max(math.ceil(needed.mean() + DEVIATIONS * needed.std()), int(needed.max()))
        saved = pieces * (rows - lanes) * self._cost(length)
        if lanes > MOST_USUAL_LANES * rows or saved <= self.second_shape:
            return (Shape(length, length, None),)
        return Shape(length, length, lanes), Shape(length, length, rows)

    def _cost(self, width: int) -> float:
        return width * (1 + width / (3 * self.hidden_size))


def _lanes_needed(sequences: np.ndarray, width: int) -> np.ndarray:
    pieces = sequences.reshape(-1, sequences.shape[2]).astype(np.int32)
    groups = np.array_split(pieces, math.ceil(pieces.size / PACKED_AT_ONCE))
    with tf.device(HOST):
        return np.concatenate([first_fit(tf.constant(x), width)[1] for x in groups if len(x)])


def in_pieces(by_row: Tensor, pieces: int) -> Tensor:
    """(..., rows, sequences) to (..., pieces, sequences). Pieces take the rows in turn."""
    *_, rows, count = tf.unstack(tf.shape(by_row))
    dealt = tf.reshape(by_row, (-1, rows // pieces, pieces, count))
    return tf.reshape(tf.transpose(dealt, (0, 2, 1, 3)), (-1, pieces, rows // pieces * count))


def shaped(
    data: tuple[Tensor, ...], shapes: Sequence[Shape], pieces: int, mask_of: EncoderMask
) -> tuple[Tensor, ...]:
    """Fill a batch up to equal micro-batches, and pack it. It has one of the shapes' lengths."""
    x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
    rows = math.ceil(x["token_ids"].shape[0] / pieces) * pieces

    def filled(nest: T, integer_fill: int) -> T:
        def pad(values: Tensor) -> Tensor:
            fill = integer_fill if values.dtype.is_integer else 0
            return pad_to(values, [rows], fill)

        return tf.nest.map_structure(pad, nest)

    def lanes_for(needed: Tensor) -> Size:
        if len(shapes) == 1:
            return shapes[0].lanes
        usual, rare = shapes
        fits = (tf.shape(x["token_ids"])[1] == usual.length) & (needed <= usual.lanes)
        return tf.where(fits, usual.lanes, rare.lanes)

    if weights is not None:
        weights = filled(weights, 0)
    batch = Batch(filled(x, 0), filled(y, IGNORED), weights)
    inputs = batch.inputs
    if shapes[0].lanes:
        packing = _packing(mask_of(batch), pieces, lanes_for)
        inputs = inputs | dict(zip(PACKING_KEYS, packing, strict=True))
    if weights is None:
        return inputs, batch.targets
    return inputs, batch.targets, weights


def batch_of(data: object) -> Batch:
    """Unpack what Keras gives a step, and take any packing out of its inputs."""
    batch = Batch(*keras.utils.unpack_x_y_sample_weight(data))
    if not (isinstance(batch.inputs, dict) and PACKING_KEYS[0] in batch.inputs):
        return batch
    inputs = dict(batch.inputs)
    packing = Packing(*map(inputs.pop, PACKING_KEYS))
    return batch._replace(inputs=inputs, packing=packing)


def packed_unplanned(batch: Batch, mask_of: EncoderMask) -> Batch:
    """Pack a batch that has no plan. Its lanes are rounded up, as each count compiles anew."""
    mask = mask_of(batch)
    most = tf.maximum(tf.shape(mask)[0] * tf.shape(mask)[1], 1)
    packing = _packing(mask, 1, lambda needed: tf.minimum(bucket_for(needed, LANE_COUNTS), most))
    return batch._replace(packing=packing)


def _packing(mask: Tensor, pieces: int, lanes_for: Callable[[Tensor], Size]) -> Packing:
    """Pack each micro-batch, and stack the packings."""
    width = mask.shape[2] or tf.shape(mask)[2]
    lengths = tf.ensure_shape(in_pieces(row_lengths(mask), pieces)[0], (pieces, None))
    starts, needed = first_fit(lengths, width)
    most = tf.reduce_max(needed)
    lanes = lanes_for(most)
    with tf.control_dependencies([tf.Assert(most <= lanes, ["A batch does not fit its plan."])]):
        owners = [Packing.of(starts[n], lengths[n], lanes, width).owners for n in range(pieces)]
    return Packing(starts, tf.stack(owners))


def with_static_shape(function: Callable[..., T], shapes: Sequence[Shape]) -> Callable[..., T]:
    """Wrap a function of a planned batch, so that it is traced once for each of the shapes."""

    def call(batch: Batch, *more: Tensor) -> T:
        token_ids = batch.inputs["token_ids"]
        is_static = token_ids.shape.is_fully_defined()
        if batch.packing:
            is_static &= batch.packing.owners.shape.is_fully_defined()
        if is_static:
            return function(batch, *more)

        assert batch.packing, "only a plan of two shapes leaves them open, and it packs"
        usual, rare = shapes
        length = tf.shape(token_ids)[1]
        lanes = tf.shape(batch.packing.owners)[1]
        is_rare = (length != usual.length) | (lanes != usual.lanes)
        branches = [
            lambda: function(_as_shape(batch, usual), *more),
            lambda: function(_as_shape(batch, rare), *more),
        ]
        return tf.switch_case(tf.cast(is_rare, tf.int32), branches)

    return call


def _as_shape(batch: Batch, shape: Shape) -> Batch:
    def with_length(x: Tensor | None) -> Tensor | None:
        if x is None or x.shape.rank < 2 or x.shape[1] is not None:
            return x
        return tf.ensure_shape(x, (x.shape[0], shape.length, *x.shape[2:]))

    assert batch.packing
    starts, owners = batch.packing
    owners = tf.ensure_shape(owners, (owners.shape[0], shape.lanes, shape.width))
    inputs, targets, weights = tf.nest.map_structure(with_length, batch[:3])
    return Batch(inputs, targets, weights, Packing(starts, owners))
