"""The kernels of a training step without XLA: the same maths, in fewer passes over memory.

On a CPU, each of TensorFlow's ops reads and writes whole tensors, and those between the matrix
products take a third of a step or more. These gradients cannot be differentiated again, which is
why a user's own loop gets the plain kernels.
"""

import math
from typing import Any, NamedTuple

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.layers.base import ROOT_HALF, LayerNorm, Linear
from keras_bert_layers.layers.kernels import Training
from keras_bert_layers.layers.lanes import Lanes, Packing, first_fit, row_lengths
from keras_bert_layers.layers.padding import Padded, Unpadded, gather

SHORT_ROW = 128  # up to here, attention over padding costs too little to pack rows
MOST_FILL = 0.5  # the share of real tokens from which a batch gains nothing from lanes


class Projection(NamedTuple):
    """Logits over the vocabulary, and what they are made of."""

    logits: Tensor
    states: Tensor  # (N, H)
    table: Tensor  # (V, H)
    bias: Tensor


class GraphKernels(Training):
    """Dense work skips padding anyway, so rows are packed only where that spares much attention.

    Args:
        longest: the most tokens in a row, if that is known.
        packs: whether rows may be packed at all.
    """

    def __init__(self, longest: int | None, packs: bool) -> None:
        self.longest, self.packs = longest, packs
        self.projections: list[Projection] = []

    def lanes(self, mask: Tensor) -> Lanes | None:
        longest = mask.shape[1] or self.longest
        if not self.packs or (longest and longest <= SHORT_ROW):
            return None
        lengths, (rows, width) = row_lengths(mask), tf.unstack(tf.shape(mask))

        def packed() -> tuple[Tensor, Tensor]:
            starts, lanes = first_fit(lengths[None], width)
            return starts[0], lanes[0]

        tokens, slots = (tf.cast(n, tf.float32) for n in (tf.reduce_sum(lengths), rows * width))
        sparse = (width > SHORT_ROW) & (tokens < MOST_FILL * slots)
        starts, lanes = tf.cond(sparse, packed, lambda: (tf.range(rows) * width, rows))
        return Lanes(mask, Packing.of(starts, lengths, lanes, width), shared=sparse)

    def layout(self, x: Tensor, mask: Tensor | None, unpad: bool | None) -> Padded:
        layout = super().layout(x, mask, unpad)
        return Regathered(mask) if isinstance(layout, Unpadded) else layout

    def dense(self, layer: Linear, x: Tensor, activation: str | None = None) -> Tensor:
        return (
            tf.custom_gradient(_gelu)(layer(x))
            if activation == "gelu"
            else super().dense(layer, x, activation)
        )

    def norm(self, layer: LayerNorm, x: Tensor) -> Tensor:
        weights = [tf.convert_to_tensor(w) for w in (layer.scale, layer.offset) if w is not None]
        rows = tf.cast(tf.reshape(x, (-1, x.shape[-1])), tf.float32)
        normed = tf.cast(_normed(layer.epsilon)(rows, *weights), layer.compute_dtype)
        return tf.ensure_shape(tf.reshape(normed, tf.shape(x)), x.shape)

    def token_logits(self, x: Tensor, table: Tensor, bias: Tensor, layout: Padded) -> Tensor:
        logits = super().token_logits(x, table, bias, layout)
        if table.dtype != tf.float16:  # in which most tokens' probabilities would underflow
            self.projections.append(Projection(logits, x, table, bias))
        return logits


class Regathered(Unpadded):
    """Each gather's gradient is the opposite gather. TensorFlow's is a much slower scatter.

    That is exact because attention gives a padding slot no weight, and so no gradient.
    """

    def split_heads(self, qkv: Tensor, heads: int) -> list[Tensor]:
        @tf.custom_gradient
        def split(qkv: Tensor) -> tuple[list[Tensor], Any]:
            def gradient(*parts: Tensor) -> Tensor:
                return tf.concat([Unpadded.join_heads(self, part) for part in parts], axis=1)

            return self._by_head(qkv, heads, 3), gradient

        return split(qkv)

    def join_heads(self, x: Tensor) -> Tensor:
        @tf.custom_gradient
        def join(x: Tensor) -> tuple[Tensor, Any]:
            def gradient(tokens: Tensor) -> Tensor:
                kept = tf.gather(self.slots, self.index) == Padded.token_index(self)
                index = tf.where(kept, self.index, tf.size(self.slots))  # else a token of zeros
                return self._by_head(tf.pad(tokens, [[0, 1], [0, 0]]), x.shape[1], 1, index)[0]

            return Unpadded.join_heads(self, x), gradient

        return join(x)

    def _by_head(
        self, tokens: Tensor, heads: int, parts: int, index: Tensor = None
    ) -> list[Tensor]:
        """(N, parts * H) to that many of (B, A, L, D)."""
        vectors = tf.reshape(tokens, (-1, tokens.shape[-1] // (parts * heads)))
        first = (self.index if index is None else index)[:, None] * parts * heads
        each = tf.range(heads)[:, None]
        return [gather(vectors, first + part * heads + each) for part in range(parts)]


def _gelu(x: Tensor) -> tuple[Tensor, Any]:
    """x Φ(x). Its slope is found at once, so that one tensor waits for the gradient, not two."""
    z = x * ROOT_HALF
    below = 0.5 * tf.math.erf(z) + 0.5
    slope = below + tf.exp(-tf.square(z)) * x * (2 * math.pi) ** -0.5
    with tf.control_dependencies([slope]):
        return x * below, lambda upstream: upstream * slope


def _normed(epsilon: float) -> Any:
    @tf.custom_gradient
    def normed(x: Tensor, scale: Tensor, *offset: Tensor) -> tuple[Tensor, Any]:
        x = x - tf.reduce_mean(x, axis=1, keepdims=True)
        shrink = tf.math.rsqrt(tf.reduce_mean(tf.square(x), axis=1, keepdims=True) + epsilon)
        unit = x * shrink

        def gradient(upstream: Tensor) -> list[Tensor]:
            of_scale, of_offset = (tf.reduce_sum(y, axis=0) for y in (upstream * unit, upstream))
            slope = upstream * scale
            mean, along = (tf.reduce_mean(y, 1, keepdims=True) for y in (slope, slope * unit))
            return [(slope - (unit * along + mean)) * shrink, of_scale, of_offset][
                : 2 + len(offset)
            ]

        return unit * scale + offset[0] if offset else unit * scale, gradient

    return normed


def projected_loss(
    projection: Projection, targets: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """The weighted sum of the cross-entropies, and the number of hits.

    The gradient at the logits is `weights * (p - one_hot)`. Its two terms go through the products
    apart, so after the softmax no op but a product touches an (N, V) tensor.
    """
    states, table, bias = projection[1:]
    ids, weights = tf.cast(tf.reshape(targets, [-1]), tf.int32), tf.reshape(weights, [-1])
    used = tf.where(ids >= 0)[:, 0]
    states, ids, weights = gather(states, used), tf.gather(ids, used), tf.gather(weights, used)

    @tf.custom_gradient
    def losses(states: Tensor, table: Tensor, bias: Tensor) -> tuple[Any, Any]:
        logits = tf.nn.bias_add(
            tf.cast(tf.matmul(states, table, transpose_b=True), tf.float32), bias
        )
        best = tf.argmax(logits, axis=1, output_type=tf.int32)
        gap = tf.gather(logits, best, batch_dims=1) - tf.gather(logits, ids, batch_dims=1)
        with tf.control_dependencies([gap]):  # then it can work in place
            p = tf.nn.softmax(logits)
        loss = gap - tf.math.log(tf.gather(p, best, batch_dims=1))  # the target's p could underflow

        def gradient(upstream: Tensor, _: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            shares, each = tf.cast(p, table.dtype), tf.cast(upstream, table.dtype)[:, None]
            of_states = each * (shares @ table - tf.gather(table, ids))
            weighted = tf.concat([each * states, each], axis=1)  # the last column is the bias's
            of_both = tf.matmul(shares, weighted, transpose_a=True)
            of_both = tf.cast(of_both, tf.float32)
            of_both = tf.tensor_scatter_nd_sub(of_both, ids[:, None], tf.cast(weighted, tf.float32))
            return of_states, tf.cast(of_both[:, :-1], table.dtype), of_both[:, -1]

        return (loss, tf.cast(best == ids, tf.float32)), gradient

    loss, right = losses(states, table, bias)
    return tf.reduce_sum(loss * weights), tf.stop_gradient(tf.reduce_sum(right))
