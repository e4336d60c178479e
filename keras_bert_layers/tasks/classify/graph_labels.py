"""The labels of a `tf.data` dataset of strings, which are read in its graph."""

from __future__ import annotations

from keras_bert_layers.backend import tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.tasks.classify.options import ClassifyOptions


def targets_of(task: ClassifyOptions, labels: tf.Tensor) -> tf.Tensor:
    """Names become indices. As in a list, a number is a name where the names are numbers."""
    numbered = all(name.removeprefix("-").isdecimal() for name in task.labels)
    named = labels.dtype == tf.string or (numbered and labels.dtype.is_integer)
    if task.kind != "multi-class" or not named:
        if labels.dtype == tf.string:
            raise InputError(f"In a tf.data dataset, {task.kind} labels must be numbers.")
        if task.kind != "multi-class" or labels.shape[1:].num_elements() != 1:
            return labels
        allowed = tf.cast([IGNORED, *range(len(task.labels))], tf.float32)
        stray = tf.raw_ops.ListDiff(x=tf.cast(tf.reshape(labels, [-1]), tf.float32), y=allowed).out
        message = f"Classes are numbered from 0 to {len(task.labels) - 1}, and not:"
        with tf.control_dependencies([tf.Assert(tf.size(stray) == 0, [message, stray])]):
            return tf.identity(labels)
    names = tf.reshape(labels if labels.dtype == tf.string else tf.as_string(labels), (-1, 1))
    found = names == task.labels
    unknown = tf.boolean_mask(names, ~tf.reduce_any(found, axis=1))
    message = f"The model's labels are {', '.join(task.labels)}, and not:"
    with tf.control_dependencies([tf.Assert(tf.size(unknown) == 0, [message, unknown])]):
        return tf.argmax(found, axis=1, output_type=tf.int32)
