"""Attention on long rows, a chunk of queries at a time, so that memory grows only with the length.

A short row is one chunk. Sizes are integers where shapes are static, and tensors elsewhere.
"""

from collections.abc import Callable
from typing import Any

from keras_bert_layers.backend import ON_TENSORFLOW, Tensor, ops, tf
from keras_bert_layers.layers.dropout import with_same_masks
from keras_bert_layers.layers.padding import gather
from keras_bert_layers.layers.shapes import at_most

WHOLE_ROW = 512  # the longest row whose scores are all held at once
FEWEST_QUERIES = 64  # in a chunk. Smaller products are slow

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]  # from queries, keys and values to heads


class Windows:
    """Chunks of queries, each with the keys that lie within `reach` of any of them.

    Args:
        owners: for lanes, the row that each slot belongs to.
        whole: make each row a single chunk, whatever its length.
    """

    def __init__(
        self, mask: Tensor, reach: int, owners: Tensor | None = None, whole: bool = False
    ) -> None:
        self.rows, self.length = rows, length = ops.shape(mask)
        self.count, size = _chunks(length, length if whole else max(2 * reach, FEWEST_QUERIES))
        self.span = at_most(length, size + 2 * reach)
        starts = ops.arange(self.count)[:, None] * size
        self.slots = ops.clip(starts - reach, 0, length - self.span) + ops.arange(self.span)
        queries = starts + ops.arange(size)
        near = ops.abs(queries[:, :, None] - self.slots[:, None]) <= reach
        seen = near & ops.take(mask, self.slots, axis=1)[:, :, None]
        if owners is not None:
            own = ops.take(owners, ops.minimum(queries, length - 1), axis=1)
            seen &= own[..., None] == ops.take(owners, self.slots, axis=1)[:, :, None]
        self.bias = ops.reshape(penalty(seen), (rows * self.count, 1, size, self.span))

    def __call__(self, attend: Attend, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Attention within the windows. `attend` gets each chunk as a row, and must add `bias`."""
        _, heads, _, size = queries.shape
        firsts = ops.reshape(ops.arange(self.rows * heads) * self.length, (self.rows, 1, heads, 1))
        index = ops.reshape(firsts + self.slots[:, None], (-1, heads, self.span))
        queries = ops.transpose(_split(queries, self.count), (0, 2, 1, 3, 4))
        each = ops.shape(queries)[3]
        queries = ops.reshape(queries, (-1, heads, each, size))
        found = attend(queries, gather(keys, index), gather(values, index))
        found = ops.reshape(found, (self.rows, self.count, heads, each, size))
        return _joined(ops.transpose(found, (0, 2, 1, 3, 4)), self.length)


def in_turn(
    attend: Callable[..., Tensor],
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    training: bool,
    owners: Tensor | None = None,
) -> Tensor:
    """Attention on all the keys, for one chunk after another.

    Given the queries' `owners` (B, P), `attend` also gets those of each chunk.
    """
    wanted, length = ops.shape(queries)[2], ops.shape(keys)[2]
    count, _ = _chunks(wanted, FEWEST_QUERIES + WHOLE_ROW**2 // length)
    chunks = ops.transpose(_split(queries, count), (2, 0, 1, 3, 4))
    if owners is not None:
        owners = _split(owners[:, None, :, None], count)[:, 0, :, :, 0]

    def attend_chunk(n: Any, *qkv: Tensor) -> Tensor:
        return attend(*qkv) if owners is None else attend(*qkv, owners[:, n])

    if not ON_TENSORFLOW:
        found = ops.stack([attend_chunk(n, x, keys, values) for n, x in enumerate(chunks)])
    elif training:
        found = _recomputing(with_same_masks(attend_chunk))(chunks, keys, values)
    else:
        found = _loop(lambda n: attend_chunk(n, chunks[n], keys, values), chunks)
    return _joined(ops.transpose(found, (1, 2, 0, 3, 4)), wanted)


def penalty(seen: Tensor) -> Tensor:
    """Finite and in float32, so that a query with no key to see stays finite."""
    return ops.where(seen, 0.0, -1e9)


def _loop(step: Callable[[Tensor], Tensor], chunks: Tensor) -> Tensor:
    spec = tf.TensorSpec(chunks.shape[1:], chunks.dtype)
    cast = lambda n: tf.cast(step(n), chunks.dtype)  # noqa: E731
    numbers = tf.range(ops.shape(chunks)[0])
    return tf.map_fn(cast, numbers, fn_output_signature=spec, parallel_iterations=1)


def _recomputing(attend: Callable[..., Tensor]) -> Attend:
    """The loop, with a gradient that computes each chunk's scores again and so keeps none."""

    @tf.custom_gradient
    def run(chunks: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Any]:
        def gradients(slopes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            def step(n: Tensor, of_chunks: Any, of_keys: Tensor, of_values: Tensor) -> Any:
                with tf.GradientTape() as tape:
                    tape.watch(given := (chunks[n], keys, values))
                    found = attend(n, *given, part=n)
                slope = tape.gradient(found, given, slopes[n])
                return n + 1, of_chunks.write(n, slope[0]), of_keys + slope[1], of_values + slope[2]

            count, zeros = ops.shape(chunks)[0], tf.zeros_like(keys)
            start = 0, tf.TensorArray(chunks.dtype, count), zeros, zeros
            _, of_chunks, of_keys, of_values = tf.while_loop(
                lambda n, *_: n < count, step, start, parallel_iterations=1
            )
            return of_chunks.stack(), of_keys, of_values

        return _loop(lambda n: attend(n, chunks[n], keys, values, part=n), chunks), gradients

    return run


def _chunks(length: Any, most: Any) -> tuple[Any, Any]:
    """How many equal chunks of at most `most` cover a length, and their size."""
    count = (length + most - 1) // most
    return count, (length + count - 1) // count


def _split(x: Tensor, count: Any) -> Tensor:
    """(B, A, L, D) to (B, A, chunks, C, D), filled up with zeros."""
    rows, heads, length, size = ops.shape(x)
    each = (length + count - 1) // count
    x = ops.pad(x, [[0, 0], [0, 0], [0, count * each - length], [0, 0]])
    return ops.reshape(x, (rows, heads, count, each, size))


def _joined(x: Tensor, length: Any) -> Tensor:
    rows, heads, count, each, size = ops.shape(x)
    return ops.reshape(x, (rows, heads, count * each, size))[:, :, :length]
