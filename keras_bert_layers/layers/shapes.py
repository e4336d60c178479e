"""The sizes of batches: padding them to a few lengths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from keras_bert_layers.backend import ops, tf


def length_buckets(max_length: int) -> tuple[int, ...]:
    """32, 64, 128 and so on, up to `max_length`."""
    return (*(1 << n for n in range(5, 16) if 1 << n < max_length), max_length)


def sizes_to(most: int, step: int, per_doubling: int) -> tuple[int, ...]:
    """Multiples of `step` up to `most`, with at most so many from each power of 2 to the next."""
    sizes = [step]
    while sizes[-1] < most:
        sizes.append(sizes[-1] + max(step, (1 << sizes[-1].bit_length() - 1) // per_doubling))
    return (*sizes[:-1], most)


def at_most(size: Any, limit: Any) -> Any:
    """The smaller of two sizes, which stays an integer where `size` is static."""
    return min(size, limit) if isinstance(size, int) else ops.minimum(size, limit)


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
    blank = tf.constant("" if x.dtype == tf.string else fill, x.dtype)
    return tf.ensure_shape(tf.pad(x, extra, constant_values=blank), static)


def fill_padding(x: tf.Tensor, real: tf.Tensor, fill: float) -> tf.Tensor:
    """Overwrite (rows, tokens, ...) where it is not `real`, as that would depend on the batch."""
    return tf.where(real[(..., *[None] * (x.shape.rank - 2))], x, tf.cast(fill, x.dtype))
