"""TensorFlow's own oneDNN ops, which pack each matrix once and fuse what follows the matmul.

They are private: they have no Python wrappers, and only builds for x86-64 have their kernels.
Nothing public keeps packed weights between requests, or multiplies in int8 at any speed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.layers.base import activate

OPS = frozenset(
    [
        "_MklBatchMatMulV2",
        "_MklFusedBatchMatMulV2",
        "_MklLayerNorm",
        "_MklNativeFusedMatMul",
        "_MklQuantizeV2",
        "_MklSoftmax",
        "_QuantizedMatMul",
    ]
)
RENAMED = {"_kernel": "MklNameChangeOp"}  # the label under which most of the kernels are registered
ACTIVATIONS = {"gelu": "GeluExact", "gelu_tanh": "GeluApproximate", "relu": "Relu"}
BYTE = 255.0


def product(
    x: tf.Tensor,
    kernel: Tensor,
    bias: Tensor,
    activation: str | None = None,
    addend: tf.Tensor = None,
) -> tf.Tensor:
    """`x @ kernel + bias`, then an activation or an addition."""
    if activation and activation not in ACTIVATIONS:
        return activate(product(x, kernel, bias), activation)
    more, fused = _after_bias(activation, addend)
    attributes = {
        "T": x.dtype,
        "num_args": 1 + len(more),
        "is_filter_const": True,
        "fused_ops": fused,
        **RENAMED,
    }
    inputs = [x, kernel, bias, *more]
    return _op("_MklNativeFusedMatMul", inputs, attributes, (None, kernel.shape[1]))


def layer_norm(x: tf.Tensor, scale: Tensor, offset: Tensor, epsilon: float) -> tf.Tensor:
    attributes = {"T": x.dtype, "epsilon": float(epsilon)}
    return _op("_MklLayerNorm", [x, scale, offset], attributes, x.shape)


def layer_norm_arguments(y: tf.Tensor) -> tuple[tf.Tensor, np.ndarray, np.ndarray, float] | None:
    """If `layer_norm` made a tensor, with constant weights, read its arguments from the graph."""
    if y.op.type != "_MklLayerNorm":
        return None
    x, scale, offset = y.op.inputs
    return x, tf.get_static_value(scale), tf.get_static_value(offset), y.op.get_attr("epsilon")


def softmax_of_scores(
    queries: tf.Tensor, keys: tf.Tensor, scale: float, bias: tf.Tensor
) -> tf.Tensor:
    """softmax(Q K' scale + bias), over four axes."""
    inputs = [queries, keys, tf.constant(scale, queries.dtype), bias]
    attributes = {"T": queries.dtype, "adj_y": True, "num_args": 2, "fused_ops": ["Mul", "Add"]}
    shape = (*queries.shape[:3], keys.shape[2])
    scores = _op("_MklFusedBatchMatMulV2", inputs, attributes, shape)
    return _op("_MklSoftmax", [scores], {"T": scores.dtype} | RENAMED, shape)


def batched_product(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return _op("_MklBatchMatMulV2", [a, b], {"T": a.dtype} | RENAMED, (*a.shape[:3], b.shape[3]))


def to_bytes(x: tf.Tensor) -> tf.Tensor:
    """Round, and clip to between 0 and 255."""
    attributes = {"T": tf.quint8, "mode": "SCALED", "_kernel": "QuantizedMklOp"}
    return _op("_MklQuantizeV2", [x, 0.0, BYTE], attributes, x.shape)


def byte_product(
    x: tf.Tensor,
    kernel: tf.Tensor,
    steps: np.ndarray,
    bias: np.ndarray,
    activation: str | None = None,
    addend: tf.Tensor = None,
    as_bytes: tuple[float, float] | None = None,
    dtype: str = "float32",
) -> tf.Tensor:
    """Multiply bytes by an int8 `kernel` with a scale for each column, and go on as `product`.

    The result is of `dtype`; or, given the values that 0 and 255 stand for, bytes again.
    """
    more, fused = _after_bias(activation, addend)
    limits = tf.constant(127 * steps, tf.float32)
    given = [x, tf.bitcast(kernel, tf.qint8), bias, *more, 0.0, BYTE, limits, limits]
    if as_bytes:
        given += as_bytes
        results = [tf.quint8, tf.float32, tf.float32]
        last_step = "Requantize"
    else:
        results = [tf.as_dtype(dtype)]
        last_step = "Dequantize"
    inputs = [tf.convert_to_tensor(value) for value in given]
    attributes = {
        "Tdevice_inputs": [],
        "Thost_inputs": [value.dtype for value in inputs],
        "Thost_outputs": results,
        "T1": tf.quint8,
        "T2": tf.qint8,
        "Tout": results[0],
        "fused_ops": [*fused, last_step],
        "output_quant_mode": "MIN_FIRST",
    }
    return _op("_QuantizedMatMul", inputs, attributes, (None, kernel.shape[1]))


def imitated_byte_product(
    x: tf.Tensor,
    kernel: tf.Tensor,
    steps: np.ndarray,
    bias: np.ndarray,
    activation: str | None = None,
    addend: tf.Tensor = None,
    as_bytes: tuple[float, float] | None = None,
    dtype: str = "float32",
) -> tf.Tensor:
    """Compute `byte_product` by way of float32, for a CPU that cannot run the real one."""
    weights = tf.cast(kernel, tf.float32) * steps
    y = tf.matmul(tf.cast(tf.bitcast(x, tf.uint8), tf.float32), weights) + bias
    if activation:
        y = activate(y, activation)
    elif addend is not None:
        y += addend
    if as_bytes:
        return to_bytes((y - as_bytes[0]) * (BYTE / (as_bytes[1] - as_bytes[0])))
    return tf.cast(y, dtype)


def _after_bias(activation: str | None, addend: tf.Tensor) -> tuple[list[tf.Tensor], list[str]]:
    """Return a matmul's further inputs, and the names of the ops that it fuses."""
    if addend is not None:
        return [addend], ["BiasAdd", "Add"]
    if activation:
        return [], ["BiasAdd", ACTIVATIONS[activation]]
    return [], ["BiasAdd"]


def _op(
    kind: str,
    inputs: Sequence[Tensor],
    attributes: Mapping[str, object],
    shape: Sequence[int | None],
) -> tf.Tensor:
    """Add an op to the graph, and return its first result."""
    tensors = [tf.convert_to_tensor(value) for value in inputs]
    attrs = {key: _attribute(value) for key, value in attributes.items()}
    graph = tf.compat.v1.get_default_graph()
    name = kind.lstrip("_")  # a node's name may not start with an underscore
    result = graph.create_op(kind, tensors, attrs=attrs, name=name).outputs[0]
    result.set_shape(shape)
    return result


def _attribute(value: object) -> tf.compat.v1.AttrValue:
    if not isinstance(value, list):
        name, content = _proto_field(value)
        return tf.compat.v1.AttrValue(**{name: content})
    lists: dict[str, list[object]] = {}
    for name, content in map(_proto_field, value):
        lists.setdefault(name, []).append(content)
    return tf.compat.v1.AttrValue(list=lists)


def _proto_field(value: object) -> tuple[str, object]:
    """Return the field of an `AttrValue` that holds such a value, and the value as it is held."""
    if isinstance(value, tf.DType):
        return "type", value.as_datatype_enum
    if isinstance(value, str):
        return "s", value.encode()
    return {bool: "b", int: "i", float: "f"}[type(value)], value
