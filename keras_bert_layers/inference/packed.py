"""The kernels of an x86 export: oneDNN's, in float32 or bfloat16, on weights that never change."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.inference import onednn
from keras_bert_layers.inference.fusing import Fusable
from keras_bert_layers.layers.base import LayerNorm, Linear
from keras_bert_layers.layers.kernels import Drop
from keras_bert_layers.layers.padding import Padded

# oneDNN sets a norm up anew on every call, and wakes other threads for it. Up to this many values,
# plain ops have finished by then.
FEW_VALUES = 32 * 768


class Packed(Fusable):
    """Kernels in which each matmul packs its matrix on first use, and keeps it.

    Args:
        dtype: of the embeddings, the blocks' matrices, and the values between them.
        imitated: compute the same values by way of float32, for a CPU that lacks the kernels.
    """

    group_slots = 1024  # as fast on a CPU, with fewer shapes

    def __init__(self, dtype: str = "float32", imitated: bool = False) -> None:
        super().__init__(rounded=True)
        self.dtype = dtype
        self.imitated = imitated
        # Copies of weights, each made once however often the model is traced.
        self._matrices: dict[Linear, tf.Variable] = {}
        self._projected_tables: dict[Linear, tf.Variable] = {}
        self._tables: dict[int, tf.Variable] = {}  # by `id`, as Keras's variables have no hash
        self._norm = tf.function(self._norm_by_size, autograph=False)  # stored once for all blocks

    def layout(self, x: tf.Tensor, mask: tf.Tensor | None, unpad: bool | None) -> Padded:
        return super().layout(x, mask, unpad=True)  # the answers are the same either way

    def dense(self, layer: Linear, x: tf.Tensor, activation: str | None = None) -> tf.Tensor:
        return self._matmul(layer, x, activation, None)

    def dense_rows(self, layer: Linear, table: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        if layer not in self._projected_tables:
            projected = tf.get_static_value(table) @ matrix_of(layer) + bias_of(layer)
            self._projected_tables[layer] = _frozen(projected)
        return tf.gather(self._projected_tables[layer], rows)

    def from_weights(self, compute: Callable[[], tf.Tensor]) -> tf.Tensor:
        with tf.init_scope():
            value = compute().numpy()
        return tf.constant(value)

    def add_dense(self, residual: tf.Tensor, layer: Linear, x: tf.Tensor, drop: Drop) -> tf.Tensor:
        return self._matmul(layer, x, None, tf.cast(residual, self.dtype))

    def norm(self, layer: LayerNorm, x: tf.Tensor) -> tf.Tensor:
        scale = value_of(layer.scale, x.dtype)
        offset = bias_of(layer, x.dtype)
        return self._norm(x, tf.constant(scale), tf.constant(offset), layer.epsilon)

    def attention_weights(
        self, queries: tf.Tensor, keys: tf.Tensor, scale: float, bias: tf.Tensor
    ) -> tf.Tensor:
        if queries.shape[2] == 1:
            queries = tf.cast(queries, tf.float32)
            keys = tf.cast(keys, tf.float32)
            return super().attention_weights(queries, keys, scale, bias)
        bias = tf.cast(bias, queries.dtype)
        return self._run(onednn.softmax_of_scores, queries, keys, scale, bias)

    def attend(self, weights: tf.Tensor, values: tf.Tensor, drop: Drop) -> tf.Tensor:
        if weights.shape[2] == 1:
            return super().attend(weights, tf.cast(values, tf.float32), drop)
        return self._run(onednn.batched_product, weights, values)

    def rows(self, table: tf.Tensor, ids: tf.Tensor | None) -> tf.Tensor:
        if ids is None:  # for the matmul of a masked LM's head, which is in float32
            return table
        return tf.cast(super().rows(self._table(table), ids), tf.float32)

    def _norm_by_size(
        self, x: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor, epsilon: float
    ) -> tf.Tensor:
        def plain() -> tf.Tensor:
            y, gain, shift = (tf.cast(values, tf.float32) for values in (x, scale, offset))
            y -= tf.reduce_mean(y, -1, keepdims=True)
            y *= tf.math.rsqrt(tf.reduce_mean(y * y, -1, keepdims=True) + epsilon)
            return tf.cast(tf.nn.bias_add(y * gain, shift), x.dtype)

        def fused() -> tf.Tensor:
            return self._run(onednn.layer_norm, x, scale, offset, epsilon)

        return tf.cond(tf.size(x) <= FEW_VALUES, plain, fused)

    def _matmul(
        self, layer: Linear, x: tf.Tensor, activation: str | None, addend: tf.Tensor | None
    ) -> tf.Tensor:
        matrix = self._matrix(layer)
        bias = bias_of(layer, self.dtype)
        return self._run(onednn.product, tf.cast(x, self.dtype), matrix, bias, activation, addend)

    def _matrix(self, layer: Linear) -> tf.Variable:
        """Return a layer's kernel in our dtype, with any adapter merged into it."""
        if self.dtype == "float32" and layer.adapter is None:
            return layer.kernel
        if layer not in self._matrices:
            self._matrices[layer] = _frozen(matrix_of(layer, self.dtype))
        return self._matrices[layer]

    def _table(self, table: tf.Variable) -> tf.Variable:
        """Return an embedding matrix in our dtype."""
        if self.dtype == "float32":
            return table
        if id(table) not in self._tables:
            self._tables[id(table)] = _frozen(value_of(table, self.dtype))
        return self._tables[id(table)]

    def _run(self, op: Callable[..., tf.Tensor], x: tf.Tensor, *others: object) -> tf.Tensor:
        if not self.imitated:
            return op(x, *others)
        widened = [_in_float32(argument) for argument in (x, *others)]
        return tf.cast(op(*widened), x.dtype)


def _in_float32(argument: object) -> object:
    if hasattr(argument, "shape"):
        return tf.cast(argument, tf.float32)
    return argument


def _frozen(value: np.ndarray) -> tf.Variable:
    with tf.init_scope():
        return tf.Variable(value, trainable=False)


def value_of(variable: Tensor, dtype: str | tf.DType = "float32") -> np.ndarray:
    """Read a weight as a constant, as a variable is passed through each call, loop and branch."""
    with tf.init_scope():
        return variable.numpy().astype(tf.as_dtype(dtype).as_numpy_dtype)


def matrix_of(layer: Linear, dtype: str | tf.DType = "float32") -> np.ndarray:
    with tf.init_scope():
        return value_of(layer.matrix(), dtype)


def bias_of(layer: Linear | LayerNorm, dtype: str | tf.DType = "float32") -> np.ndarray:
    """Read a linear layer's bias or a norm's offset. oneDNN's ops need one, so it may be zeros."""
    weight, bias = (getattr(layer, name) for name in layer.PARTS)
    if bias is None:
        return np.zeros(weight.shape[-1], tf.as_dtype(dtype).as_numpy_dtype)
    return value_of(bias, dtype)
