"""int8 kernels with fixed scales, so that a row's answer never depends on its batch.

Each input channel is centred, and most of its range, in log terms, moves into the weights
(SmoothQuant, Xiao et al. 2023). That scale and shift are folded into whatever makes the input.
Nothing can be folded through the activation, after which a few channels are far louder than the
rest. Those go through small float32 products, and the others pass between products as bytes.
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
LOUD_SHARE = 1 / 48  # of the feed-forward layer: 64 channels in BERT-base
LEAST_ACTIVATION, LEAST_SILU = -0.17, -0.28  # the minima of GELU and of SiLU
STEPS_PER_DOUBLING = 2
DAMPING = 0.1  # of the mean variance, so that a few texts cannot mislead the rounding
TINY = 1e-12


class Code(NamedTuple):
    """A value `x` travels as the byte `x * gain + shift`."""

    gain: np.ndarray
    shift: np.ndarray

    @classmethod
    def smoothed(
        cls, limits: Sequence[np.ndarray], kernel: np.ndarray, alpha: float = ALPHA
    ) -> "Code":
        low, high = limits
        reach, weight = (high - low) / 2, np.abs(kernel).max(1)
        reach, weight = (np.maximum(x, max(1e-3 * x.max(), TINY)) for x in (reach, weight))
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
        integers, self.steps = _rounded(scaled := kernel / code.gain[:, None], axis=0)
        if covariance is not None:
            integers = _rounded_in_turn(
                scaled / self.steps, covariance * np.outer(code.gain, code.gain)
            )
        coded_mean = mean * code.gain + code.shift
        self.bias = _single(bias + mean @ kernel - (coded_mean @ integers) * self.steps)
        self.kernel, self.code = _variable(integers), code

    @property
    def operands(self) -> tuple[tf.Variable, np.ndarray, np.ndarray]:
        return self.kernel, self.steps, self.bias


class FeedForward:
    """A block's feed-forward products, with the loud channels between them set apart.

    Attributes:
        ups: the products on the block's input: the one that is activated, and perhaps another.
        between: the values that bytes 0 and 255 stand for, if the first product can give bytes.
    """

    def __init__(self, block: EncoderBlock, seen: Mapping[int, Channels]) -> None:
        ups = [_values(layer) for layer in (block.ffn_gate, block.ffn_in) if layer is not None]
        down, down_bias = _values(block.ffn_out)
        inputs, inner = seen[id(block.ffn_in)], seen[id(block.ffn_out)]
        low, high = inner.range
        order = np.argsort(high - low if block.gated else high)
        loud, quiet = np.split(order[::-1], [math.ceil(LOUD_SHARE * len(order))])
        self.loud_ups = [(_variable(_single(up[:, loud])), _single(bias[loud])) for up, bias in ups]
        self.loud_down = _variable(_single(down[loud])), np.zeros(len(down_bias), "float32")

        ups, self.between = [(up[:, quiet], bias[quiet]) for up, bias in ups], None
        if block.gated:
            code = Code.smoothed((low[quiet], high[quiet]), down[quiet], GATED_ALPHA)
        else:
            least = LEAST_SILU if block.activation == "silu" else LEAST_ACTIVATION
            step = (max(high[quiet].max(), 0) - least) / (onednn.BYTE - 1)
            # Blocks with one step share a kernel, of which oneDNN keeps a megabyte for each shape.
            step = 2 ** (math.ceil(STEPS_PER_DOUBLING * math.log2(step)) / STEPS_PER_DOUBLING)
            zero = math.ceil(-least / step)  # a whole byte, as most activations are near it
            code = Code(np.full(len(quiet), 1 / step), np.full(len(quiet), zero))
            if block.activation in onednn.ACTIVATIONS:
                self.between = float(-zero * step), float((onednn.BYTE - zero) * step)
        first = Code.smoothed(inputs.range, np.hstack([up for up, _ in ups]))
        self.ups = [Product(up, bias, first, inputs.mean, inputs.covariance()) for up, bias in ups]
        self.down = Product(
            down[quiet], down_bias, code, inner.mean[quiet], inner.covariance(quiet)
        )


class Quantized(Packed):
    """The int8 kernels of some layers, given what `Recording` saw of them.

    Args:
        attention: the type of the queries, keys, values and attention weights.
    """

    def __init__(
        self,
        layers: Iterable[object],
        seen: Mapping[int, Channels],
        attention: str = "float32",
        imitated: bool = False,
    ) -> None:
        super().__init__(imitated=imitated)
        self.attention_dtype = attention
        self.multiply = onednn.imitated_byte_product if imitated else onednn.byte_product
        self._products: dict[int, Product] = {}
        self._feed_forward: dict[int, FeedForward] = {}
        self._tables: dict[int, tuple[tf.Variable, tf.Variable]] = {}
        self._normed: dict[object, tuple[LayerNorm, tf.Tensor]] = {}
        for layer in layers:
            if isinstance(layer, PositionSegmentEmbedding):
                integers, steps = _rounded(layer.tokens.numpy(), axis=1)
                self._tables[id(layer.tokens)] = _variable(integers), _variable(steps[:, None])
            elif isinstance(layer, EncoderBlock) and id(layer.qkv) in seen:
                self._add_attention(layer, seen)
                both = id(layer.ffn_in), id(layer.ffn_out)
                self._feed_forward |= dict.fromkeys(both, FeedForward(layer, seen))

    def _add_attention(self, block: EncoderBlock, seen: Mapping[int, Channels]) -> None:
        """Attention averages its values, so values that are already coded give coded heads."""
        (qkv, qkv_bias), (out, out_bias) = _values(block.qkv), _values(block.attention_out)
        inputs, heads = seen[id(block.qkv)], seen[id(block.attention_out)]
        code, values = Code.smoothed(heads.range, out), slice(2 * len(out), None)
        first = Code.smoothed(inputs.range, qkv)
        qkv[:, values] *= code.gain
        qkv_bias[values] = qkv_bias[values] * code.gain + code.shift
        self._products[id(block.qkv)] = Product(
            qkv, qkv_bias, first, inputs.mean, inputs.covariance()
        )
        self._products[id(block.attention_out)] = Product(
            out, out_bias, code, heads.mean, heads.covariance()
        )

    def dense(self, layer: Linear, x: tf.Tensor, activation: str | None = None) -> tf.Tensor:
        if product := self._products.get(id(layer)):
            coded = self._coded(x, product.code)
            return self.multiply(coded, *product.operands, dtype=self.attention_dtype)
        if not (parts := self._feed_forward.get(id(layer))):  # a block that no text reached
            return super().dense(layer, x, activation)
        first, *second = parts.ups
        coded = self._coded(x, first.code)
        loud = onednn.product(x, *parts.loud_ups[0], activation=activation)
        if parts.between:
            return self.multiply(coded, *first.operands, activation, as_bytes=parts.between), loud
        if activation in onednn.ACTIVATIONS:
            quiet = self.multiply(coded, *first.operands, activation)
        else:
            quiet = activate(self.multiply(coded, *first.operands), activation or "")
        if second:
            quiet *= self.multiply(coded, *second[0].operands)
            loud *= onednn.product(x, *parts.loud_ups[1])
        return self._coded(quiet, parts.down.code), loud

    def gated(self, gate: Linear, layer: Linear, x: tf.Tensor, activation: str) -> tf.Tensor:
        if id(layer) in self._feed_forward:
            return self.dense(layer, x, activation)
        return super().gated(gate, layer, x, activation)

    def add_dense(self, residual: tf.Tensor, layer: Linear, x: tf.Tensor, drop: Drop) -> tf.Tensor:
        if product := self._products.get(id(layer)):
            coded = onednn.to_bytes(tf.cast(x, tf.float32))
            return self.multiply(coded, *product.operands, addend=residual)
        if not (parts := self._feed_forward.get(id(layer))):
            return super().add_dense(residual, layer, x, drop)
        quiet, loud = x
        residual = onednn.product(loud, *parts.loud_down, addend=residual)
        return self.multiply(quiet, *parts.down.operands, addend=residual)

    def norm(self, layer: LayerNorm, x: tf.Tensor) -> tf.Tensor:
        """Always oneDNN's. Bytes would magnify the rounding by which plain ops differ from it."""
        y = onednn.layer_norm(x, value_of(layer.scale), bias_of(layer), layer.epsilon)
        self._normed[y.ref()] = layer, x
        return y

    def rows(self, table: tf.Tensor, ids: tf.Tensor | None) -> tf.Tensor:
        if id(table) not in self._tables:
            return super().rows(table, ids)
        integers, steps = (Kernels().rows(x, ids) for x in self._tables[id(table)])
        return tf.cast(integers, tf.float32) * steps

    def _coded(self, x: tf.Tensor, code: Code) -> tf.Tensor:
        """`x` as bytes. If a norm made it, repeating that with the code folded in is cheapest."""
        if x.ref() not in self._normed:
            return onednn.to_bytes(x * _single(code.gain) + _single(code.shift))
        norm, before = self._normed[x.ref()]
        scale = value_of(norm.scale) * code.gain
        offset = bias_of(norm) * code.gain + code.shift
        coded = onednn.layer_norm(before, _single(scale), _single(offset), norm.epsilon)
        return onednn.to_bytes(coded)


def _values(layer: Linear) -> tuple[np.ndarray, np.ndarray]:
    return matrix_of(layer).astype(float), bias_of(layer).astype(float)


def _rounded(matrix: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """int8 values, and what one of them counts for in each row or column along `axis`."""
    steps = np.maximum(np.abs(matrix).max(axis, keepdims=True), TINY) / 127
    return np.rint(matrix / steps).astype(np.int8), _single(steps.ravel())


def _rounded_in_turn(matrix: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Round one row after another, and let the later rows make up for each one's error.

    They can, as far as their inputs vary with its input (GPTQ, Frantar et al. 2023).
    """
    damped = covariance + DAMPING * max(covariance.diagonal().mean(), TINY) * np.eye(len(matrix))
    factor = np.linalg.cholesky(np.linalg.inv(damped))
    shares = _single(factor / factor.diagonal())  # of each earlier row's error
    integers, errors = np.empty(matrix.shape, np.int8), np.empty(matrix.shape, np.float32)
    for row, values in enumerate(matrix):
        wanted = values - shares[row, :row] @ errors[:row]
        integers[row] = np.clip(np.rint(wanted), -127, 127)
        errors[row] = wanted - integers[row]
    return integers


def _single(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)


def _variable(value: np.ndarray) -> tf.Variable:
    return tf.Variable(np.ascontiguousarray(value), trainable=False)
