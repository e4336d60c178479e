"""Requests as serialized `tf.train.Example`s, with a feature for each of a signature's inputs."""

from collections.abc import Iterable, Mapping

import numpy as np
import tensorflow as tf
from tensorflow.types.experimental import ConcreteFunction

from keras_bert_layers.inference.requests import checked
from keras_bert_layers.layers.shapes import pad_to
from keras_bert_layers.tasks.task import Tensors

EXAMPLES = "examples"  # the signature, and its input
NUMBER_LISTS = (("float_list", "FloatList", tf.float32), ("int64_list", "Int64List", tf.int64))


def taking_examples(signature: ConcreteFunction) -> ConcreteFunction:
    """Wrap a signature, so that it takes records.

    A request fails if one of its records is damaged or lacks a feature. Other features are ignored.
    """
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
        with tf.control_dependencies(list(found.values())):
            records = tf.identity(records)
        for name, spec in specs.items():
            if name not in texts:
                found[name] = _numbers(records, name, spec)
        return signature(**{name: x[:-1] for name, x in found.items()})

    return tf.function(answer, autograph=False).get_concrete_function(**own)


def as_examples(inputs: Mapping[str, Iterable[object]]) -> dict[str, np.ndarray]:
    """Turn a request's columns into the same request for the signature that takes records."""
    records = []
    for row in zip(*inputs.values(), strict=True):
        features = {name: _feature(value) for name, value in zip(inputs, row, strict=True)}
        records.append(tf.train.Example(features={"feature": features}).SerializeToString())
    return {EXAMPLES: np.array(records, object)}


def _numbers(records: tf.Tensor, name: str, spec: tf.TensorSpec) -> tf.Tensor:
    """Read a feature from either list of numbers. TensorFlow's parsers take only one of them."""
    feature = _feature_named(records, name)
    size = spec.shape[1:].num_elements()
    counts = []
    lists = []
    exact = []
    for field, message, dtype in NUMBER_LISTS:
        number_list = _field(feature, "Feature", field)[1][:, 0]
        count, stored = _field(number_list, message, "value", dtype)
        stored = pad_to(stored[:, :size], (None, size))
        converted = tf.cast(stored, spec.dtype)
        counts.append(count)
        lists.append(converted)
        exact.append(spec.dtype.is_floating | tf.reduce_all(tf.cast(converted, dtype) == stored))
    floats, integers = counts
    whole = tf.reduce_all((tf.maximum(floats, integers) == size) & (floats + integers == size))
    refusal = f"{name} takes {spec.dtype.name}, and each record must have {size} of them."
    with tf.control_dependencies([tf.Assert(tf.reduce_all([whole, *exact]), [refusal])]):
        return tf.reshape(tf.where(floats[:, None] > 0, *lists), (-1, *spec.shape[1:]))


def _feature_named(records: tf.Tensor, name: str) -> tf.Tensor:
    """Return each record's serialized feature of that name, or "" if it has none."""
    features = _field(records, "Example", "features")[1][:, 0]
    entries = _field(features, "Features", "feature")[1]
    keys = _field(entries, "Features.FeatureEntry", "key")[1][..., 0]
    values = _field(entries, "Features.FeatureEntry", "value")[1][..., 0]
    return tf.strings.reduce_join(tf.where(keys == name, values, ""), axis=1)


def _field(
    messages: tf.Tensor, message: str, field: str, dtype: tf.DType = tf.string
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return a field's number of values in each message, and those, padded on a further axis."""
    sizes, [values] = tf.io.decode_proto(messages, f"tensorflow.{message}", [field], [dtype])
    return sizes[..., 0], values


def _feature(value: object) -> tf.train.Feature:
    values = tf.reshape(value, [-1])
    if values.dtype == tf.string:
        return tf.train.Feature(bytes_list={"value": values.numpy().tolist()})
    if values.dtype.is_floating:
        return tf.train.Feature(float_list={"value": tf.cast(values, tf.float32).numpy().tolist()})
    return tf.train.Feature(int64_list={"value": tf.cast(values, tf.int64).numpy().tolist()})
