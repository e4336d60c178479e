"""The check of a request's shapes, which a server leaves to the graph."""

from __future__ import annotations

from collections.abc import Mapping

from keras_bert_layers.backend import tf
from keras_bert_layers.tasks.task import Tensors

REFUSAL = "Each input must be a list with a value for each row, in the signature's shape."
MOST_REPEATED = 1 << 26  # bytes, as a short request must not fill the memory with one text's copies


def checked(given: Tensors, specs: Mapping[str, tf.TensorSpec]) -> Tensors:
    """Return a request's inputs, or fail if their shapes are wrong, as those would be misread.

    A single `text` is repeated for each `text_pair`. A server that batches refuses such a request
    before it joins any, so a query cannot meet another request's passages.
    """
    takes_pairs = all(name in specs and _is_texts(specs[name]) for name in ("text", "text_pair"))
    counted = "text_pair" if takes_pairs else next(iter(specs))
    rows = tf.size(given[counted], tf.int32) // specs[counted].shape[1:].num_elements()
    counts = dict.fromkeys(specs, rows)
    if takes_pairs:
        is_query = _can_be_repeated(given["text"], rows)
        counts["text"] = tf.where(is_query, 1, rows)
    each_fits = [_has_shape(given[name], counts[name], specs[name]) for name in specs]
    fits = tf.reduce_all(each_fits)
    shaped = {}
    with tf.control_dependencies([tf.Assert(fits, [REFUSAL])]):
        for name, spec in specs.items():
            # Grappler drops a reshape's control dependency, so the check must reach it as data.
            count = tf.identity(tf.where(fits, counts[name], -2))
            shaped[name] = tf.reshape(given[name], [count, *spec.shape[1:]])
    if takes_pairs:
        copies = tf.where(is_query, rows, 1)
        shaped["text"] = tf.tile(shaped["text"], [copies])
    return shaped


def _is_texts(spec: tf.TensorSpec) -> bool:
    return spec.dtype == tf.string and spec.shape.rank == 1


def _can_be_repeated(texts: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Whether there is just one text, and a copy for each row is within `MOST_REPEATED`."""
    lengths = tf.strings.length(texts)
    size = tf.reduce_sum(tf.reshape(lengths, [tf.size(lengths, tf.int32)]))
    return (tf.size(texts, tf.int32) == 1) & (size <= MOST_REPEATED // tf.maximum(rows, 1))


def _has_shape(x: tf.Tensor, rows: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """Whether `x` has so many rows, each in the spec's shape. A server passes on any shape."""
    found = tf.raw_ops.Shape(input=x)
    if spec.shape[1:] == [1]:  # a lone number needs no brackets
        found = found[:1]
        wanted = [rows]
    else:
        wanted = [rows, *spec.shape[1:]]
    size = rows * spec.shape[1:].num_elements()
    return tf.reduce_all(found == wanted) & (tf.size(x, tf.int32) == size)
