"""The sizes of batches: padding them to a few lengths."""

from __future__ import annotations

from collections.abc import Sequence

from keras_bert_layers.backend import Size, ops, tf


def length_buckets(max_length: int) -> tuple[int, ...]:
    """Return 32, 64, 128 and so on, up to `max_length`."""
    shorter = [2**n for n in range(5, 16) if 2**n < max_length]
    return (*shorter, max_length)


def sizes_to(most: int, step: int, per_doubling: int) -> tuple[int, ...]:
    """Return multiples of `step` up to `most`, at most so many from one power of 2 to the next."""
    sizes = [step]
    while sizes[-1] < most:
        power_below = 2 ** (sizes[-1].bit_length() - 1)
        sizes.append(sizes[-1] + max(step, power_below // per_doubling))
    return (*sizes[:-1], most)


def at_most(size: Size, limit: Size) -> Size:
    """Return the smaller of two sizes, which stays an integer where `size` is static."""
    if isinstance(size, int):
        return min(size, limit)
    return ops.minimum(size, limit)


def bucket_for(length: tf.Tensor, buckets: Sequence[int]) -> tf.Tensor | int:
    """Return the smallest bucket that holds a length, or else the largest."""
    if len(buckets) == 1:
        return buckets[0]
    return tf.reduce_min(tf.where(tf.constant(buckets) >= length, buckets, max(buckets)))


def pad_to(x: tf.Tensor, sizes: Sequence[Size | None], fill: float = 0) -> tf.Tensor:
    """Pad the leading axes to `sizes`; None leaves an axis alone. Integer sizes become static."""
    paddings = [[0, 0] for _ in range(x.shape.rank)]
    static = x.shape.as_list()
    for axis, size in enumerate(sizes[: x.shape.rank]):
        if size is not None:
            paddings[axis][1] = size - tf.shape(x)[axis]
            static[axis] = size if isinstance(size, int) else None
    blank = tf.constant(fill, x.dtype) if fill else tf.zeros((), x.dtype)  # "" and False too
    return tf.ensure_shape(tf.pad(x, paddings, constant_values=blank), static)


def fill_padding(x: tf.Tensor, real: tf.Tensor, fill: float) -> tf.Tensor:
    """Overwrite (rows, tokens, ...) where it is not `real`, as that would depend on the batch."""
    new_axes = [None] * (x.shape.rank - 2)
    return tf.where(real[(..., *new_axes)], x, tf.cast(fill, x.dtype))
