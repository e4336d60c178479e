"""Stock ops, in the very shapes that Grappler recognises and fuses where oneDNN is on."""

from __future__ import annotations

from keras_bert_layers.backend import tf
from keras_bert_layers.layers.base import ROOT_HALF, LayerNorm, Linear, activate
from keras_bert_layers.layers.kernels import Drop, Kernels


class Fusable(Kernels):
    """Kernels for inference in float32. The plain ones are shaped for a cheap gradient."""

    group_slots = 2048  # rows times length in one pass, which bounds memory whatever the request

    def __init__(self, rounded: bool = False) -> None:
        self.rounded = rounded

    def dense(self, layer: Linear, x: tf.Tensor, activation: str | None = None) -> tf.Tensor:
        if layer.compute_dtype != "float32" or layer.adapter is not None:
            return super().dense(layer, x, activation)
        # Grappler fuses an activation into a matmul only after a bias.
        bias = layer.bias if layer.use_bias else tf.zeros(layer.units)
        y = tf.nn.bias_add(tf.matmul(x, layer.kernel), bias)
        if activation == "gelu":
            return (tf.math.erf(y * ROOT_HALF) + 1.0) * 0.5 * y
        if activation:
            return activate(y, activation)
        return y

    def add_dense(self, residual: tf.Tensor, layer: Linear, x: tf.Tensor, drop: Drop) -> tf.Tensor:
        return drop(self.dense(layer, x)) + residual

    def norm(self, layer: LayerNorm, x: tf.Tensor) -> tf.Tensor:
        if layer.compute_dtype != "float32":
            return super().norm(layer, x)
        last = [x.shape.rank - 1]
        mean = tf.reduce_mean(x, last, keepdims=True)
        variance = tf.reduce_mean(tf.math.squared_difference(x, mean), last, keepdims=True)
        y = (x - mean) * tf.math.rsqrt(variance + layer.epsilon) * layer.scale
        if layer.center:
            y += layer.offset
        return y

    def attention_weights(
        self, queries: tf.Tensor, keys: tf.Tensor, scale: float, bias: tf.Tensor
    ) -> tf.Tensor:
        if not self._only_cls_attends(queries):
            return super().attention_weights(queries, keys, scale, bias)
        return tf.nn.softmax(_uncached_matmul(queries, keys, transposed=True) * scale + bias)

    def attend(self, weights: tf.Tensor, values: tf.Tensor, drop: Drop) -> tf.Tensor:
        if not self._only_cls_attends(weights):
            return super().attend(weights, values, drop)
        return _uncached_matmul(weights, values, transposed=False)

    def _only_cls_attends(self, x: tf.Tensor) -> bool:
        """Whether only [CLS] attends, which is too little work to be worth a kernel of oneDNN's."""
        return self.rounded and x.shape[2] == 1 and x.dtype == tf.float32


def _uncached_matmul(a: tf.Tensor, b: tf.Tensor, transposed: bool) -> tf.Tensor:
    """Multiply by an op that stays with Eigen. oneDNN keeps half a megabyte for each shape."""
    return tf.raw_ops.BatchMatMulV3(x=a, y=b, Tout=tf.float32, adj_y=transposed)
