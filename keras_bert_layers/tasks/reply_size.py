"""The limit on a reply whose lists are padded to its widest row."""

from __future__ import annotations

from keras_bert_layers.backend import tf

MOST_CELLS = 500_000  # rows times width. As a tagger's JSON, that is about 10 MB
TOO_LARGE = (
    f"The reply would be too large: its rows times its longest list are over {MOST_CELLS:,}. "
    "Send fewer rows at a time, or long texts alone."
)


def within_limit(counts: tf.Tensor, width: tf.Tensor | int) -> tf.Tensor:
    """Each row's count of results, unless the request is refused. A lone row never is."""
    rows = tf.size(counts, tf.int64)
    fits = (rows <= 1) | (rows * tf.cast(width, tf.int64) <= MOST_CELLS)
    with tf.control_dependencies([tf.Assert(fits, [TOO_LARGE])]):
        return tf.identity(counts)
