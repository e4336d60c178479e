"""Requests as serialized `tf.train.Example`s, with a feature for each of a signature's inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.types.experimental import ConcreteFunction

from keras_bert_layers.inference.requests import checked
from keras_bert_layers.layers.shapes import pad_to
from keras_bert_layers.tasks.task import Tensors

EXAMPLES = "examples"  # the signature, and its input
NUMBER_LISTS = (("float_list", "FloatList", tf.float32), ("int64_list", "Int64List", tf.int64))


def taking_examples(signature: ConcreteFunction) -> ConcreteFunction:
    """A request fails if one of its records is damaged or lacks a feature. Others may be there."""
    specs = signature.structured_input_signature[1]
    texts = {name: x for name, x in specs.items() if x.dtype == tf.string}
    features = {name: tf.io.FixedLenFeature(x.shape[1:], tf.string) for name, x in texts.items()}
    own = {EXAMPLES: tf.TensorSpec((None,), tf.string, EXAMPLES)}
    # A further record for every request, as the parsers refuse to read none.
    blank = as_examples({name: tf.zeros((1, *x.shape[1:]), x.dtype) for name, x in specs.items()})

    def answer(**given: tf.Tensor) -> Tensors:
        records = tf.concat([checked(given, own)[EXAMPLES], blank[EXAMPLES]], 0)
        # An Example is also a SequenceExample's context. Its own parser would quote a damaged
        # record in its error, which is then no valid UTF-8.
        found = tf.io.parse_sequence_example(records, features)[0]
        with tf.control_dependencies([*found.values()]):
            records = tf.identity(records)
        found |= {
            name: _numbers(records, name, x) for name, x in specs.items() if name not in texts
        }
        return signature(**{name: x[:-1] for name, x in found.items()})

    return tf.function(answer, autograph=False).get_concrete_function(**own)


def as_examples(inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The request of that signature for the same rows."""
    rows = (dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True))
    features = ({name: _feature(value) for name, value in row.items()} for row in rows)
    records = [tf.train.Example(features={"feature": row}).SerializeToString() for row in features]
    return {EXAMPLES: np.array(records, object)}


def _stored_as(dtype: tf.DType) -> tf.DType:
    return dtype if dtype == tf.string else tf.float32 if dtype.is_floating else tf.int64


def _numbers(records: tf.Tensor, name: str, spec: tf.TensorSpec) -> tf.Tensor:
    """A feature from either list of numbers. TensorFlow's parsers of Examples take only one."""
    features = _field(records, "Example", "features")[1][:, 0]
    entries = _field(features, "Features", "feature")[1]
    keys = _field(entries, "Features.FeatureEntry", "key")[1][..., 0]
    values = _field(entries, "Features.FeatureEntry", "value")[1][..., 0]
    feature = tf.strings.reduce_join(tf.where(keys == name, values, ""), axis=1)

    size = spec.shape[1:].num_elements()
    counts = []
    lists = []
    exact = []
    for field, message, dtype in NUMBER_LISTS:
        count, stored = _field(_field(feature, "Feature", field)[1][:, 0], message, "value", dtype)
        stored = pad_to(stored[:, :size], (None, size))
        counts.append(count)
        lists.append(tf.cast(stored, spec.dtype))
        exact.append(spec.dtype.is_floating | tf.reduce_all(tf.cast(lists[-1], dtype) == stored))
    floats, integers = counts
    whole = tf.reduce_all((tf.maximum(floats, integers) == size) & (floats + integers == size))
    refusal = f"{name} takes {spec.dtype.name}, and each record must have {size} of them."
    with tf.control_dependencies([tf.Assert(tf.reduce_all([whole, *exact]), [refusal])]):
        return tf.reshape(tf.where(floats[:, None] > 0, *lists), (-1, *spec.shape[1:]))


def _field(
    messages: tf.Tensor, message: str, field: str, dtype: tf.DType = tf.string
) -> tuple[tf.Tensor, tf.Tensor]:
    """How many values a field has in each message; and those, padded on a further axis."""
    sizes, [values] = tf.io.decode_proto(messages, f"tensorflow.{message}", [field], [dtype])
    return sizes[..., 0], values


def _feature(value: Any) -> dict[str, Any]:
    values = tf.reshape(value, [-1])
    stored = tf.cast(values, _stored_as(values.dtype))
    kind = {tf.string: "bytes_list", tf.float32: "float_list", tf.int64: "int64_list"}[stored.dtype]
    return {kind: {"value": stored.numpy().tolist()}}
