"""The limit on a reply whose lists are padded to its widest row."""

from __future__ import annotations

from keras_bert_layers.backend import tf

MOST_CELLS = 500_000  # rows times width. As a tagger's JSON, that is about 10 MB
# Where a server joins requests, a refusal fails them all. So it only guards the server's memory.
MOST_JOINED_CELLS = 25_000_000
TOO_LARGE = "The reply would be too large"


def within_limit(counts: tf.Tensor, width: tf.Tensor | int, most_cells: int) -> tf.Tensor:
    """Return each row's count of results, after asserting that the reply fits. A lone row does."""
    rows = tf.size(counts, tf.int64)
    fits = (rows <= 1) | (rows * tf.cast(width, tf.int64) <= most_cells)
    refusal = (
        f"{TOO_LARGE}: its rows times its longest list are over {most_cells:,}. "
        "Send fewer rows at a time, or long texts alone."
    )
    with tf.control_dependencies([tf.Assert(fits, [refusal])]):
        return tf.identity(counts)
