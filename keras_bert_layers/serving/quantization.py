"""Static int8 quantization: kernels with fixed scales, so that no answer depends on its batch.

Each input channel is centred, and most of its range, in log terms, moves into the weights
(SmoothQuant, Xiao et al. 2023). That scale and shift are folded into whatever makes the input.
Nothing can be folded through the activation, after which a few outlier channels are far larger than
the rest. Those go through small float32 matmuls, and the others pass between matmuls as bytes.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert_layers.inference import onednn
from keras_bert_layers.inference.packed import Packed, bias_of, matrix_of, value_of
from keras_bert_layers.layers import EncoderBlock, PositionSegmentEmbedding
from keras_bert_layers.layers.base import LayerNorm, Linear, activate
from keras_bert_layers.layers.kernels import Drop, Kernels
from keras_bert_layers.serving.calibration import Channels

# The share of each channel's range that moves into the weights. On three published models this
# gave about 60% of the error of the paper's 0.5.
ALPHA = 0.75
GATED_ALPHA = 0.4  # the same after a gate, where it halved the error of two published models
OUTLIER_SHARE = 1 / 48  # of the feed-forward layer: 64 channels in BERT-base
LEAST_GELU = -0.17  # the activations' minima
LEAST_SILU = -0.28
STEPS_PER_DOUBLING = 2
DAMPING = 0.1  # of the mean variance, so that a few texts cannot mislead the rounding
TINY = 1e-12

Seen = Mapping[Linear, Channels]  # what calibration recorded of each layer's input


class Code(NamedTuple):
    """A value `x` travels as the byte `x * gain + shift`."""

    gain: np.ndarray
    shift: np.ndarray

    @classmethod
    def smoothed(
        cls, limits: Sequence[np.ndarray], kernel: np.ndarray, alpha: float = ALPHA
    ) -> "Code":
        low, high = limits
        reach = _floored((high - low) / 2)
        weight = _floored(np.abs(kernel).max(1))
        gain = weight ** (1 - alpha) / reach**alpha
        gain *= 127 / (reach * gain).max()
        return cls(gain, 128 - gain * (high + low) / 2)


class Product:
    """`x @ kernel + bias` for an `x` that arrives as bytes. It is exact for `x` at its `mean`."""

    def __init__(
        self,
        kernel: np.ndarray,
        bias: np.ndarray,
        code: Code,
        mean: np.ndarray,
        covariance: np.ndarray | None,
    ) -> None:
        scaled = kernel / code.gain[:, None]
        integers, self.steps = _rounded(scaled, axis=0)
        if covariance is not None:
            integers = _rounded_in_turn(
                scaled / self.steps, covariance * np.outer(code.gain, code.gain)
            )
        coded_mean = mean * code.gain + code.shift
        self.bias = _float32(bias + mean @ kernel - (coded_mean @ integers) * self.steps)
        self.kernel = _variable(integers)
        self.code = code

    @property
    def operands(self) -> tuple[tf.Variable, np.ndarray, np.ndarray]:
        return self.kernel, self.steps, self.bias


class QuantizedFeedForward:
    """A block's feed-forward matmuls, with the outlier channels between them kept in float32.

    Attributes:
        ups: the matmuls on the block's input: the one that is activated, and perhaps another.
        between: the values that bytes 0 and 255 stand for, if the first matmul can give bytes.
    """

    def __init__(self, block: EncoderBlock, seen: Seen) -> None:
        ups = [_values(layer) for layer in (block.ffn_gate, block.ffn_in) if layer is not None]
        down, down_bias = _values(block.ffn_out)
        inputs = seen[block.ffn_in]
        inner = seen[block.ffn_out]
        low, high = inner.range
        sizes = high - low if block.gated else high
        largest_first = np.argsort(sizes)[::-1]
        outliers, usual = np.split(largest_first, [math.ceil(OUTLIER_SHARE * len(sizes))])

        self.outlier_ups = [
            (_variable(_float32(up[:, outliers])), _float32(bias[outliers])) for up, bias in ups
        ]
        self.outlier_down = _variable(_float32(down[outliers])), np.zeros(len(down_bias), "float32")

        self.between = None
        if block.gated:
            code = Code.smoothed((low[usual], high[usual]), down[usual], GATED_ALPHA)
        else:
            step, zero = _scale_and_zero_point(high[usual].max(), block.activation)
            code = Code(np.full(len(usual), 1 / step), np.full(len(usual), zero))
            if block.activation in onednn.ACTIVATIONS:
                self.between = float(-zero * step), float((onednn.BYTE - zero) * step)

        ups = [(up[:, usual], bias[usual]) for up, bias in ups]
        first = Code.smoothed(inputs.range, np.hstack([up for up, _ in ups]))
        self.ups = [Product(up, bias, first, inputs.mean, inputs.covariance()) for up, bias in ups]
        self.down = Product(
            down[usual], down_bias, code, inner.mean[usual], inner.covariance(usual)
        )


def _scale_and_zero_point(highest: float, activation: str) -> tuple[float, int]:
    """Choose one scale for all the channels that an activation gives."""
    least = LEAST_SILU if activation == "silu" else LEAST_GELU
    step = (max(highest, 0) - least) / (onednn.BYTE - 1)
    # Blocks with one scale share a kernel, of which oneDNN keeps a megabyte for each shape.
    step = 2 ** (math.ceil(STEPS_PER_DOUBLING * math.log2(step)) / STEPS_PER_DOUBLING)
    return step, math.ceil(-least / step)  # a whole byte, as most activations are near zero


class Quantized(Packed):
    """The int8 kernels of some layers, given what `Recording` saw of them.

    Args:
        attention: the type of the queries, keys, values and attention weights.
    """

    def __init__(
        self,
        layers: Iterable[object],
        seen: Seen,
        attention: str = "float32",
        imitated: bool = False,
    ) -> None:
        super().__init__(imitated=imitated)
        self.attention_dtype = attention
        self.multiply = onednn.imitated_byte_product if imitated else onednn.byte_product
        self._attention: dict[Linear, Product] = {}
        self._feed_forward: dict[Linear, QuantizedFeedForward] = {}
        self._int8_tables: dict[int, tuple[tf.Variable, tf.Variable]] = {}  # by `id`
        for layer in layers:
            if isinstance(layer, PositionSegmentEmbedding):
                integers, steps = _rounded(layer.tokens.numpy(), axis=1)
                self._int8_tables[id(layer.tokens)] = _variable(integers), _variable(steps[:, None])
            elif isinstance(layer, EncoderBlock) and layer.qkv in seen:
                self._add_attention(layer, seen)
                feed_forward = QuantizedFeedForward(layer, seen)
                self._feed_forward[layer.ffn_in] = feed_forward
                self._feed_forward[layer.ffn_out] = feed_forward

    def _add_attention(self, block: EncoderBlock, seen: Seen) -> None:
        """Attention averages its values, so values that are already coded give coded heads."""
        qkv, qkv_bias = _values(block.qkv)
        out, out_bias = _values(block.attention_out)
        inputs = seen[block.qkv]
        heads = seen[block.attention_out]
        input_code = Code.smoothed(inputs.range, qkv)
        head_code = Code.smoothed(heads.range, out)

        values = slice(2 * len(out), None)
        qkv[:, values] *= head_code.gain
        qkv_bias[values] = qkv_bias[values] * head_code.gain + head_code.shift
        self._attention[block.qkv] = Product(
            qkv, qkv_bias, input_code, inputs.mean, inputs.covariance()
        )
        self._attention[block.attention_out] = Product(
            out, out_bias, head_code, heads.mean, heads.covariance()
        )

    def dense(self, layer: Linear, x: tf.Tensor, activation: str | None = None) -> tf.Tensor:
        if layer in self._attention:
            product = self._attention[layer]
            coded = self._coded(x, product.code)
            return self.multiply(coded, *product.operands, dtype=self.attention_dtype)
        if layer in self._feed_forward and activation:
            return self._inner(self._feed_forward[layer], x, activation)
        return super().dense(layer, x, activation)  # a block that no text reached

    def gated(self, gate: Linear, layer: Linear, x: tf.Tensor, activation: str) -> tf.Tensor:
        if layer in self._feed_forward:
            return self._inner(self._feed_forward[layer], x, activation)
        return super().gated(gate, layer, x, activation)

    def _inner(
        self, parts: QuantizedFeedForward, x: tf.Tensor, activation: str
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return a feed-forward layer's activations for `add_dense`: bytes, and the outliers."""
        first = parts.ups[0]
        coded = self._coded(x, first.code)
        outliers = onednn.product(x, *parts.outlier_ups[0], activation=activation)
        if parts.between:
            usual = self.multiply(coded, *first.operands, activation, as_bytes=parts.between)
            return usual, outliers
        if activation in onednn.ACTIVATIONS:
            usual = self.multiply(coded, *first.operands, activation)
        else:
            usual = activate(self.multiply(coded, *first.operands), activation)
        if len(parts.ups) == 2:  # gated
            usual *= self.multiply(coded, *parts.ups[1].operands)
            outliers *= onednn.product(x, *parts.outlier_ups[1])
        return self._coded(usual, parts.down.code), outliers

    def add_dense(self, residual: tf.Tensor, layer: Linear, x: tf.Tensor, drop: Drop) -> tf.Tensor:
        if layer in self._attention:
            coded = onednn.to_bytes(tf.cast(x, tf.float32))
            return self.multiply(coded, *self._attention[layer].operands, addend=residual)
        if layer in self._feed_forward:
            parts = self._feed_forward[layer]
            usual, outliers = x
            residual = onednn.product(outliers, *parts.outlier_down, addend=residual)
            return self.multiply(usual, *parts.down.operands, addend=residual)
        return super().add_dense(residual, layer, x, drop)

    def norm(self, layer: LayerNorm, x: tf.Tensor) -> tf.Tensor:
        """Always use oneDNN's norm. Bytes would magnify the rounding by which plain ops differ."""
        return onednn.layer_norm(x, value_of(layer.scale), bias_of(layer), layer.epsilon)

    def rows(self, table: tf.Tensor, ids: tf.Tensor | None) -> tf.Tensor:
        if id(table) not in self._int8_tables:
            return super().rows(table, ids)
        integers, steps = (Kernels().rows(x, ids) for x in self._int8_tables[id(table)])
        return tf.cast(integers, tf.float32) * steps

    def _coded(self, x: tf.Tensor, code: Code) -> tf.Tensor:
        """Quantize `x`. If a norm made it, repeat that norm with the code folded in."""
        norm = onednn.layer_norm_arguments(x)
        if norm is None:
            return onednn.to_bytes(x * _float32(code.gain) + _float32(code.shift))
        before, scale, offset, epsilon = norm
        scale = _float32(scale * code.gain)
        offset = _float32(offset * code.gain + code.shift)
        return onednn.to_bytes(onednn.layer_norm(before, scale, offset, epsilon))


def _values(layer: Linear) -> tuple[np.ndarray, np.ndarray]:
    return matrix_of(layer).astype(float), bias_of(layer).astype(float)


def _rounded(matrix: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Round to int8, and return also the scale of each row or column along `axis`."""
    steps = np.maximum(np.abs(matrix).max(axis, keepdims=True), TINY) / 127
    return np.rint(matrix / steps).astype(np.int8), _float32(steps.ravel())


def _rounded_in_turn(matrix: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Round one row after another, and let the later rows make up for each one's error.

    They can, as far as their inputs vary with its input (GPTQ, Frantar et al. 2023).
    """
    damped = covariance + DAMPING * max(covariance.diagonal().mean(), TINY) * np.eye(len(matrix))
    factor = np.linalg.cholesky(np.linalg.inv(damped))
    shares = _float32(factor / factor.diagonal())  # of each earlier row's error
    integers = np.empty(matrix.shape, np.int8)
    errors = np.empty(matrix.shape, np.float32)
    for row, values in enumerate(matrix):
        wanted = values - shares[row, :row] @ errors[:row]
        integers[row] = np.clip(np.rint(wanted), -127, 127)
        errors[row] = wanted - integers[row]
    return integers


def _floored(sizes: np.ndarray) -> np.ndarray:
    """Raise each size to at least a thousandth of the largest."""
    return np.maximum(sizes, max(1e-3 * sizes.max(), TINY))


def _float32(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)


def _variable(value: np.ndarray) -> tf.Variable:
    return tf.Variable(np.ascontiguousarray(value), trainable=False)
