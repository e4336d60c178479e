"""Small operations on flat vectors, and on the bounds that cut them into segments."""

from __future__ import annotations

import numpy as np

from keras_bert_layers.backend import tf


class OnHost:
    """A table that is stored as int32, the one numeric type that a loader never puts on a GPU.

    From a GPU it would be copied back for each request. Calling it restores its own type.
    """

    def __init__(self, values: np.ndarray) -> None:
        self.dtype = values.dtype
        data = values.tobytes()
        words = np.frombuffer(data + bytes(-len(data) % 4), np.int32)
        if values.itemsize == 8:
            words = words.reshape(-1, 2)
        with tf.init_scope():
            self.words = tf.constant(words)

    def __call__(self) -> tf.Tensor:
        return tf.reshape(tf.bitcast(self.words, self.dtype), [-1])


def previous(values: tf.Tensor, first: tf.Tensor | int) -> tf.Tensor:
    """Shift a vector right by one, with `first` in front."""
    return tf.concat([[first], values], 0)[:-1]


def following(values: tf.Tensor, last: tf.Tensor | int) -> tf.Tensor:
    """Shift a vector left by one, with `last` at the end."""
    return tf.concat([values, [last]], 0)[1:]


def indices(chosen: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reshape(tf.where(chosen), [-1]), tf.int32)


def count_at(indices: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(tf.ones_like(indices), indices, size)


def bounds_of(sizes: tf.Tensor) -> tf.Tensor:
    """Turn segment sizes into bounds: [2, 0, 1] gives [0, 2, 2, 3]."""
    return tf.concat([[0], tf.cumsum(sizes)], 0)


def owners(bounds: tf.Tensor) -> tf.Tensor:
    """Turn bounds into the segment of each element: [0, 2, 2, 3] gives [0, 0, 2]."""
    return tf.cumsum(count_at(bounds[1:], bounds[-1] + 1))[:-1]


def splits_at(begins: tf.Tensor) -> tf.Tensor:
    """Turn marks of where segments begin into bounds: [True, False, True] gives [0, 2, 3]."""
    return tf.concat([indices(begins), [tf.size(begins)]], 0)
