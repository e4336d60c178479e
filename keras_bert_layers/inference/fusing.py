"""Stock ops, in the very shapes that Grappler recognises and fuses where oneDNN is on."""

from __future__ import annotations

from keras_bert_layers.backend import tf
from keras_bert_layers.layers.base import ROOT_HALF, LayerNorm, Linear, activate
from keras_bert_layers.layers.kernels import Drop, Kernels


class Fusable(Kernels):
    """For inference in float32. The plain kernels are shaped for a cheap gradient instead."""

    def dense(self, layer: Linear, x: tf.Tensor, activation: str | None = None) -> tf.Tensor:
        if layer.compute_dtype != "float32":
            return super().dense(layer, x, activation)
        y = tf.nn.bias_add(tf.matmul(x, layer.kernel), layer.bias)
        if activation == "gelu":
            return (tf.math.erf(y * ROOT_HALF) + 1.0) * 0.5 * y
        return activate(y, activation) if activation else y

    def add_dense(self, residual: tf.Tensor, layer: Linear, x: tf.Tensor, drop: Drop) -> tf.Tensor:
        return drop(self.dense(layer, x)) + residual

    def norm(self, layer: LayerNorm, x: tf.Tensor) -> tf.Tensor:
        if layer.compute_dtype != "float32":
            return super().norm(layer, x)
        last = [x.shape.rank - 1]
        mean = tf.reduce_mean(x, last, keepdims=True)
        variance = tf.reduce_mean(tf.math.squared_difference(x, mean), last, keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + layer.epsilon) * layer.scale + layer.offset
