"""The labels of a `tf.data` dataset of strings, which are read in its graph."""

from __future__ import annotations

from keras_bert_layers.backend import tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.tasks.classify.options import MULTI_CLASS, ClassifyOptions


def targets_of(task: ClassifyOptions, labels: tf.Tensor) -> tf.Tensor:
    """Turn names into indices. As in a list, a number is a name where the names are numbers."""
    is_text = labels.dtype == tf.string
    if task.kind != MULTI_CLASS:
        if is_text:
            raise InputError(f"In a tf.data dataset, {task.kind} labels must be numbers.")
        return labels
    names_are_numbers = all(name.removeprefix("-").isdecimal() for name in task.labels)
    if is_text:
        return _indices_of(task, labels)
    if names_are_numbers and labels.dtype.is_integer:
        return _indices_of(task, tf.as_string(labels))
    if labels.shape[1:].num_elements() != 1:  # one-hot rows, or probabilities
        return labels
    return _checked_indices(task, labels)


def _checked_indices(task: ClassifyOptions, labels: tf.Tensor) -> tf.Tensor:
    allowed = tf.cast([IGNORED, *range(len(task.labels))], tf.float32)
    stray = tf.raw_ops.ListDiff(x=tf.cast(tf.reshape(labels, [-1]), tf.float32), y=allowed).out
    message = f"Classes are numbered from 0 to {len(task.labels) - 1}, and not:"
    with tf.control_dependencies([tf.Assert(tf.size(stray) == 0, [message, stray])]):
        return tf.identity(labels)


def _indices_of(task: ClassifyOptions, names: tf.Tensor) -> tf.Tensor:
    names = tf.reshape(names, (-1, 1))
    found = names == task.labels
    unknown = tf.boolean_mask(names, ~tf.reduce_any(found, axis=1))
    message = f"The model's labels are {', '.join(task.labels)}, and not:"
    with tf.control_dependencies([tf.Assert(tf.size(unknown) == 0, [message, unknown])]):
        return tf.argmax(found, axis=1, output_type=tf.int32)
