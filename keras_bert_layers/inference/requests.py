"""The check of a request's shapes, which a server leaves to the graph."""

from __future__ import annotations

from collections.abc import Mapping

from keras_bert_layers.backend import tf
from keras_bert_layers.tasks.task import Tensors

REFUSAL = "Each input must be a list with a value for each row, in the signature's shape."


def checked(given: Tensors, specs: Mapping[str, tf.TensorSpec]) -> Tensors:
    """A request's inputs, if they have their shapes. Others would be misread, or fail a batch."""
    first = next(iter(specs))
    rows = tf.size(given[first], tf.int32) // specs[first].shape[1:].num_elements()
    fits = tf.reduce_all([_has_shape(given[name], rows, spec) for name, spec in specs.items()])
    with tf.control_dependencies([tf.Assert(fits, [REFUSAL])]):
        rows = tf.identity(tf.where(fits, rows, -2))  # Grappler drops a reshape's own dependency
    return {name: tf.reshape(given[name], [rows, *x.shape[1:]]) for name, x in specs.items()}


def _has_shape(x: tf.Tensor, rows: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """A server passes on any shape, whatever the signature. A lone number needs no brackets."""
    wanted = [rows] if spec.shape[1:] == [1] else [rows, *spec.shape[1:]]
    found = tf.raw_ops.Shape(input=x)
    found = found[:1] if spec.shape[1:] == [1] else found
    size = rows * spec.shape[1:].num_elements()
    return tf.reduce_all(found == wanted) & (tf.size(x, tf.int32) == size)
