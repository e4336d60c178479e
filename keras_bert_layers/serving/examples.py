"""Requests as serialized `tf.train.Example`s, with a feature for each of a signature's inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.types.experimental import ConcreteFunction

from keras_bert_layers.tasks.task import Tensors

EXAMPLES = "examples"  # the signature, and its input


def taking_examples(signature: ConcreteFunction) -> ConcreteFunction:
    """A request fails if one of its records is damaged or lacks a feature. Others may be there."""
    specs = signature.structured_input_signature[1]
    features = {
        name: tf.io.FixedLenFeature(x.shape[1:], _stored_as(x.dtype)) for name, x in specs.items()
    }

    def answer(*, examples: tf.Tensor) -> Tensors:
        found = tf.io.parse_example(tf.reshape(examples, [-1]), features)
        return signature(**{name: _narrowed(found[name], spec) for name, spec in specs.items()})

    spec = tf.TensorSpec((None,), tf.string, EXAMPLES)
    return tf.function(answer, autograph=False).get_concrete_function(examples=spec)


def as_examples(inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The request of that signature for the same rows."""
    rows = (dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True))
    features = ({name: _feature(value) for name, value in row.items()} for row in rows)
    records = [tf.train.Example(features={"feature": row}).SerializeToString() for row in features]
    return {EXAMPLES: np.array(records, object)}


def _stored_as(dtype: tf.DType) -> tf.DType:
    return dtype if dtype == tf.string else tf.float32 if dtype.is_floating else tf.int64


def _narrowed(x: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    cast = tf.cast(x, spec.dtype)
    if x.dtype != tf.int64 or spec.dtype == tf.int64:
        return cast
    fits = tf.reduce_all(tf.cast(cast, tf.int64) == x)
    with tf.control_dependencies([tf.Assert(fits, [f"{spec.name} takes {spec.dtype.name}."])]):
        return tf.identity(cast)


def _feature(value: Any) -> dict[str, Any]:
    values = tf.reshape(value, [-1])
    stored = tf.cast(values, _stored_as(values.dtype))
    kind = {tf.string: "bytes_list", tf.float32: "float_list", tf.int64: "int64_list"}[stored.dtype]
    return {kind: {"value": stored.numpy().tolist()}}
