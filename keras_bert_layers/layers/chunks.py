"""Attention on long rows, a chunk of queries at a time, so that memory grows only with the length.

A short row is one chunk.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from keras_bert_layers.backend import ON_TENSORFLOW, Gradient, Size, Tensor, ops, tf
from keras_bert_layers.layers.dropout_keys import DropoutKeys, with_same_masks
from keras_bert_layers.layers.padding import gather
from keras_bert_layers.layers.shapes import at_most

WHOLE_ROW = 512  # the longest row whose scores are all held at once
FEWEST_QUERIES = 64  # in a chunk. Smaller matmuls are slow

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]  # from queries, keys and values to heads
# The same, given first the keys for dropout, and last the rows that own the queries.
AttendChunk = Callable[[DropoutKeys | None, Tensor, Tensor, Tensor, Tensor | None], Tensor]


class LocalWindows(Protocol):
    """A batch cut into chunks for sliding-window attention."""

    bias: Tensor

    def __call__(self, attend: Attend, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Attend within the windows. `attend` gets each chunk as a row, and must add `bias`."""


class Windows:
    """Chunks of queries, each with the keys that lie within `reach` of any of them.

    Args:
        owners: for lanes, the row that each slot belongs to.
        whole: make each row a single chunk, whatever its length.
    """

    def __init__(
        self, mask: Tensor, reach: int, owners: Tensor | None = None, whole: bool = False
    ) -> None:
        rows, length = ops.shape(mask)
        self.rows = rows
        self.length = length
        max_size = length if whole else max(2 * reach, FEWEST_QUERIES)
        self.count, size = _equal_chunks(length, max_size)
        self.span = at_most(length, size + 2 * reach)  # the keys of one chunk

        starts = ops.arange(self.count)[:, None] * size
        self.key_slots = ops.clip(starts - reach, 0, length - self.span) + ops.arange(self.span)
        query_slots = starts + ops.arange(size)
        near = ops.abs(query_slots[:, :, None] - self.key_slots[:, None]) <= reach
        visible = near & ops.take(mask, self.key_slots, axis=1)[:, :, None]
        if owners is not None:
            query_owners = ops.take(owners, ops.minimum(query_slots, length - 1), axis=1)
            key_owners = ops.take(owners, self.key_slots, axis=1)
            visible &= query_owners[..., None] == key_owners[:, :, None]
        self.bias = ops.reshape(penalty(visible), (rows * self.count, 1, size, self.span))

    def __call__(self, attend: Attend, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        _, heads, _, size = queries.shape
        firsts = ops.reshape(ops.arange(self.rows * heads) * self.length, (self.rows, 1, heads, 1))
        index = ops.reshape(firsts + self.key_slots[:, None], (-1, heads, self.span))
        queries = ops.transpose(_split(queries, self.count), (0, 2, 1, 3, 4))
        per_chunk = ops.shape(queries)[3]
        queries = ops.reshape(queries, (-1, heads, per_chunk, size))
        output = attend(queries, gather(keys, index), gather(values, index))
        output = ops.reshape(output, (self.rows, self.count, heads, per_chunk, size))
        return _join(ops.transpose(output, (0, 2, 1, 3, 4)), self.length)


def in_turn(
    attend: AttendChunk,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    owners: Tensor | None,
    training: bool,
    dropout_keys: DropoutKeys | None,
) -> Tensor:
    """Attend to all the keys, for one chunk of queries after another.

    Args:
        owners: for lanes, the row that each query belongs to: (B, P).
    """
    query_count = ops.shape(queries)[2]
    length = ops.shape(keys)[2]
    count, _ = _equal_chunks(query_count, FEWEST_QUERIES + WHOLE_ROW**2 // length)
    chunks = ops.transpose(_split(queries, count), (2, 0, 1, 3, 4))
    if owners is not None:
        owners = _split(owners[:, None, :, None], count)[:, 0, :, :, 0]

    def attend_chunk(
        dropout_keys: DropoutKeys | None, n: Size, chunk: Tensor, keys: Tensor, values: Tensor
    ) -> Tensor:
        chunk_owners = None if owners is None else owners[:, n]
        return attend(dropout_keys, chunk, keys, values, chunk_owners)

    if not ON_TENSORFLOW:
        each = [attend_chunk(dropout_keys, n, x, keys, values) for n, x in enumerate(chunks)]
        output = ops.stack(each)
    elif training:
        output = _recomputing(with_same_masks(attend_chunk, dropout_keys))(chunks, keys, values)
    else:
        output = _loop(lambda n: attend_chunk(dropout_keys, n, chunks[n], keys, values), chunks)
    return _join(ops.transpose(output, (1, 2, 0, 3, 4)), query_count)


def penalty(visible: Tensor) -> Tensor:
    """Make an additive mask. It is finite, so that a query with no visible key stays finite."""
    return ops.where(visible, 0.0, -1e9)


def _loop(step: Callable[[Tensor], Tensor], chunks: Tensor) -> Tensor:
    """Stack what `step` returns for the number of each chunk."""

    def typed_step(n: Tensor) -> Tensor:
        return tf.cast(step(n), chunks.dtype)

    spec = tf.TensorSpec(chunks.shape[1:], chunks.dtype)
    numbers = tf.range(ops.shape(chunks)[0])
    return tf.map_fn(typed_step, numbers, fn_output_signature=spec, parallel_iterations=1)


def _recomputing(attend: Callable[..., Tensor]) -> Attend:
    """Loop over the chunks, with a gradient that computes their scores again and so keeps none."""

    @tf.custom_gradient
    def run(chunks: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Gradient]:
        def gradient(upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            def step(
                n: Tensor, d_chunks: tf.TensorArray, d_keys: Tensor, d_values: Tensor
            ) -> tuple[Tensor, tf.TensorArray, Tensor, Tensor]:
                with tf.GradientTape() as tape:
                    inputs = chunks[n], keys, values
                    tape.watch(inputs)
                    output = attend(n, *inputs, part=n)
                grads = tape.gradient(output, inputs, upstream[n])
                return n + 1, d_chunks.write(n, grads[0]), d_keys + grads[1], d_values + grads[2]

            count = ops.shape(chunks)[0]
            zeros = tf.zeros_like(keys)
            start = 0, tf.TensorArray(chunks.dtype, count), zeros, zeros
            _, d_chunks, d_keys, d_values = tf.while_loop(
                lambda n, *_: n < count, step, start, parallel_iterations=1
            )
            return d_chunks.stack(), d_keys, d_values

        return _loop(lambda n: attend(n, chunks[n], keys, values, part=n), chunks), gradient

    return run


def _equal_chunks(length: Size, max_size: Size) -> tuple[Size, Size]:
    """Return how many equal chunks of at most `max_size` cover a length, and their size."""
    count = (length + max_size - 1) // max_size
    return count, (length + count - 1) // count


def _split(x: Tensor, count: Size) -> Tensor:
    """(B, A, L, D) to (B, A, chunks, C, D), padded with zeros."""
    rows, heads, length, size = ops.shape(x)
    per_chunk = (length + count - 1) // count
    x = ops.pad(x, [[0, 0], [0, 0], [0, count * per_chunk - length], [0, 0]])
    return ops.reshape(x, (rows, heads, count, per_chunk, size))


def _join(x: Tensor, length: Size) -> Tensor:
    """Undo `_split`."""
    rows, heads, count, per_chunk, size = ops.shape(x)
    return ops.reshape(x, (rows, heads, count * per_chunk, size))[:, :, :length]
