"""The one or two static shapes of a compiled run, planned from its data before it starts.

A step's rows depend only on the seed and the step, so the plan can pack every batch ahead of time.
The input pipeline then pads and packs each batch on the host, while the device runs earlier ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keras_bert_layers.backend import HOST, Tensor, keras, tf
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

EncoderMask = Callable[[Batch], Tensor]  # (rows, sequences, width): what the encoder sees of rows


class Shape(NamedTuple):
    length: int  # of the batch
    width: int  # of a lane: less, if the model cuts a row into several sequences
    lanes: int | None  # in each piece of the batch. None leaves each sequence a lane of its own


class Lengths(NamedTuple):
    """Of a run's batches, with a row of each array for each replica and step."""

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
        """The cheapest one or two. `longest` is the most tokens in any row."""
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
                best, least = (usual, rare), cost
        return best

    def rounded(self, length: int) -> int:
        if self.buckets:
            return min((n for n in self.buckets if n >= length), default=max(self.buckets))
        return min(-(-length // MULTIPLE) * MULTIPLE, max(length, self.most_length))

    def _holding(self, sequences: np.ndarray, length: int) -> tuple[Shape, float]:
        """The shape of this length that holds all of some batches, and its cost in tokens."""
        width = self.width_of(length)
        lanes = int(_lanes_needed(sequences, width).max())
        return Shape(length, width, lanes), sequences.shape[1] * lanes * self._cost(width)

    def _from_sample(self, sequences: np.ndarray, length: int) -> tuple[Shape, ...]:
        """A batch that is fuller than any in the sample may come, and gets a lane for each row."""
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
    groups = np.array_split(pieces, -(-pieces.size // PACKED_AT_ONCE))
    with tf.device(HOST):
        return np.concatenate([first_fit(tf.constant(x), width)[1] for x in groups if len(x)])


def in_pieces(by_row: Any, pieces: int) -> Any:
    """(..., rows, sequences) to (..., pieces, sequences). Pieces take the rows in turn."""
    *_, rows, count = tf.unstack(tf.shape(by_row))
    dealt = tf.reshape(by_row, (-1, rows // pieces, pieces, count))
    return tf.reshape(tf.transpose(dealt, (0, 2, 1, 3)), (-1, pieces, rows // pieces * count))


def shaped(data: Any, shapes: Sequence[Shape], pieces: int, mask_of: EncoderMask) -> Any:
    """A batch that is padded to one of the shapes' lengths, with whole pieces and its packing."""
    x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
    rows = -(-x["token_ids"].shape[0] // pieces) * pieces

    def filled(nest: Any, fill: int) -> Any:
        return tf.nest.map_structure(lambda t: pad_to(t, [rows], fill * t.dtype.is_integer), nest)

    weights = None if weights is None else filled(weights, 0)
    batch = Batch(filled(x, 0), filled(y, IGNORED), weights)
    if shapes[0].lanes:

        def lanes_for(needed: Tensor) -> Any:
            if len(shapes) == 1:
                return shapes[0].lanes
            usual, rare = shapes
            fits = (tf.shape(x["token_ids"])[1] == usual.length) & (needed <= usual.lanes)
            return tf.where(fits, usual.lanes, rare.lanes)

        packing = _packing(mask_of(batch), pieces, lanes_for)
        batch = batch._replace(inputs=batch.inputs | dict(zip(PACKING_KEYS, packing, strict=True)))
    return batch[:2] if weights is None else batch[:3]


def batch_of(data: Any) -> Batch:
    """What Keras gives a step, with any packing taken out of its inputs."""
    batch = Batch(*keras.utils.unpack_x_y_sample_weight(data))
    if not (isinstance(batch.inputs, dict) and PACKING_KEYS[0] in batch.inputs):
        return batch
    inputs = dict(batch.inputs)
    packing = Packing(*map(inputs.pop, PACKING_KEYS))
    return batch._replace(inputs=inputs, packing=packing)


def packed_unplanned(batch: Batch, mask_of: EncoderMask) -> Batch:
    """For data that has no plan. Its lanes are rounded up, as each count of them compiles."""
    mask = mask_of(batch)
    most = tf.maximum(tf.shape(mask)[0] * tf.shape(mask)[1], 1)
    packing = _packing(mask, 1, lambda needed: tf.minimum(bucket_for(needed, LANE_COUNTS), most))
    return batch._replace(packing=packing)


def _packing(mask: Tensor, pieces: int, lanes_for: Callable[[Tensor], Any]) -> Packing:
    """That of each piece, stacked."""
    width = mask.shape[2] or tf.shape(mask)[2]
    lengths = tf.ensure_shape(in_pieces(row_lengths(mask), pieces)[0], (pieces, None))
    starts, needed = first_fit(lengths, width)
    lanes = lanes_for(most := tf.reduce_max(needed))
    with tf.control_dependencies([tf.Assert(most <= lanes, ["A batch does not fit its plan."])]):
        owners = [Packing.of(starts[n], lengths[n], lanes, width).owners for n in range(pieces)]
    return Packing(starts, tf.stack(owners))


def with_static_shape(function: Callable[..., Any], shapes: Sequence[Shape]) -> Callable[..., Any]:
    """A function of a planned batch, which is traced for each shape, and calls the right one."""

    def call(batch: Batch, *more: Tensor) -> Any:
        known = [batch.inputs["token_ids"], *(batch.packing or ())[1:]]
        if all(x.shape.is_fully_defined() for x in known):
            return function(batch, *more)
        assert batch.packing, "only a plan of two shapes leaves them open, and it packs"
        usual, rare = shapes
        sizes = tf.shape(known[0])[1], tf.shape(batch.packing.owners)[1]
        is_rare = (sizes[0] != usual.length) | (sizes[1] != usual.lanes)
        ways = [lambda x=x: function(_as_shape(batch, x), *more) for x in (usual, rare)]
        return tf.switch_case(tf.cast(is_rare, tf.int32), ways)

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
