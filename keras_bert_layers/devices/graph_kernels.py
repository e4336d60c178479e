"""The kernels of a training step without XLA: the same maths, in fewer passes over memory.

On a CPU, each of TensorFlow's ops reads and writes whole tensors, and those between the matmuls
take a third of a step or more. These gradients cannot be differentiated again, which is why a
user's own loop gets the plain kernels.
"""

import math
from collections.abc import Callable

from keras_bert_layers.backend import Gradient, Tensor, tf
from keras_bert_layers.layers.base import ROOT_HALF, LayerNorm, Linear
from keras_bert_layers.layers.kernels import Projection, Training
from keras_bert_layers.layers.lanes import Lanes, Packing, first_fit, row_lengths
from keras_bert_layers.layers.padding import Padded, Unpadded, gather

SHORT_ROW = 128  # up to here, attention over padding costs too little to pack rows
MOST_FILL = 0.5  # the share of real tokens from which a batch gains nothing from lanes


class GraphKernels(Training):
    """Dense work skips padding anyway, so rows are packed only where that spares much attention.

    Args:
        longest: the most tokens in a row, if that is known.
        packs: whether rows may be packed at all.
    """

    def __init__(self, longest: int | None, packs: bool) -> None:
        self.longest = longest
        self.packs = packs

    def pack_rows(self, mask: Tensor) -> Lanes | None:
        longest = mask.shape[1] or self.longest
        is_short = longest and longest <= SHORT_ROW
        self.lanes = None
        if self.packs and not is_short:
            self.lanes = _packed_if_sparse(mask)
        return self.lanes

    def layout(self, x: Tensor, mask: Tensor | None, unpad: bool | None) -> Padded:
        layout = super().layout(x, mask, unpad)
        if isinstance(layout, Unpadded):
            return Regathered(mask)
        return layout

    def dense(self, layer: Linear, x: Tensor, activation: str | None = None) -> Tensor:
        if activation == "gelu":
            return tf.custom_gradient(_gelu)(layer(x))
        return super().dense(layer, x, activation)

    def norm(self, layer: LayerNorm, x: Tensor) -> Tensor:
        weights = [tf.convert_to_tensor(w) for w in (layer.scale, layer.offset) if w is not None]
        rows = tf.cast(tf.reshape(x, (-1, x.shape[-1])), tf.float32)
        normed = tf.cast(_layer_norm(layer.epsilon)(rows, *weights), layer.compute_dtype)
        return tf.ensure_shape(tf.reshape(normed, tf.shape(x)), x.shape)

    def token_logits(self, x: Tensor, table: Tensor, bias: Tensor, layout: Padded) -> Tensor:
        if table.dtype != tf.float16:  # in which most tokens' probabilities would underflow
            self.projection = Projection(x, table, bias)
        return super().token_logits(x, table, bias, layout)


def _packed_if_sparse(mask: Tensor) -> Lanes:
    """Pack a batch that is mostly padding. In any other, each row keeps a lane of its own."""
    lengths = row_lengths(mask)
    rows, width = tf.unstack(tf.shape(mask))

    def packed() -> tuple[Tensor, Tensor]:
        starts, lanes = first_fit(lengths[None], width)
        return starts[0], lanes[0]

    def unpacked() -> tuple[Tensor, Tensor]:
        return tf.range(rows) * width, rows

    tokens = tf.cast(tf.reduce_sum(lengths), tf.float32)
    slots = tf.cast(rows * width, tf.float32)
    sparse = (width > SHORT_ROW) & (tokens < MOST_FILL * slots)
    starts, lanes = tf.cond(sparse, packed, unpacked)
    return Lanes(mask, Packing.of(starts, lengths, lanes, width), shared=sparse)


class Regathered(Unpadded):
    """A layout in which each gather's gradient is the opposite gather, and not a slow scatter.

    That is exact because attention gives a padding slot no weight, and so no gradient.
    """

    def split_heads(self, qkv: Tensor, heads: int) -> list[Tensor]:
        @tf.custom_gradient
        def split(qkv: Tensor) -> tuple[list[Tensor], Gradient]:
            def gradient(*parts: Tensor) -> Tensor:
                return tf.concat([Unpadded.join_heads(self, part) for part in parts], axis=1)

            return _by_head(qkv, self.index, heads, parts=3), gradient

        return split(qkv)

    def join_heads(self, x: Tensor) -> Tensor:
        @tf.custom_gradient
        def join(x: Tensor) -> tuple[Tensor, Gradient]:
            def gradient(tokens: Tensor) -> Tensor:
                kept = tf.gather(self.slots, self.index) == Padded.token_index(self)
                index = tf.where(kept, self.index, tf.size(self.slots))  # else a token of zeros
                with_zeros = tf.pad(tokens, [[0, 1], [0, 0]])
                return _by_head(with_zeros, index, x.shape[1], parts=1)[0]

            return Unpadded.join_heads(self, x), gradient

        return join(x)


def _by_head(tokens: Tensor, index: Tensor, heads: int, parts: int) -> list[Tensor]:
    """(N, parts * H) to that many of (B, A, L, D), given each slot's token (B, L)."""
    vectors = tf.reshape(tokens, (-1, tokens.shape[-1] // (parts * heads)))
    first = index[:, None] * parts * heads
    each = tf.range(heads)[:, None]
    return [gather(vectors, first + part * heads + each) for part in range(parts)]


def _gelu(x: Tensor) -> tuple[Tensor, Gradient]:
    """x Φ(x). Its slope is found at once, so that one tensor waits for the gradient, not two."""
    z = x * ROOT_HALF
    cdf = 0.5 * tf.math.erf(z) + 0.5
    slope = cdf + tf.exp(-tf.square(z)) * x * (2 * math.pi) ** -0.5
    with tf.control_dependencies([slope]):
        return x * cdf, lambda upstream: upstream * slope


def _layer_norm(epsilon: float) -> Callable[..., Tensor]:
    """Return a function of a matrix, a scale and perhaps an offset."""

    @tf.custom_gradient
    def layer_norm(x: Tensor, scale: Tensor, *offset: Tensor) -> tuple[Tensor, Gradient]:
        x = x - tf.reduce_mean(x, axis=1, keepdims=True)
        inverse_std = tf.math.rsqrt(tf.reduce_mean(tf.square(x), axis=1, keepdims=True) + epsilon)
        normed = x * inverse_std

        def gradient(upstream: Tensor) -> list[Tensor]:
            d_scale = tf.reduce_sum(upstream * normed, axis=0)
            d_normed = upstream * scale
            mean = tf.reduce_mean(d_normed, 1, keepdims=True)
            along = tf.reduce_mean(d_normed * normed, 1, keepdims=True)
            d_x = (d_normed - (normed * along + mean)) * inverse_std
            if offset:
                return [d_x, d_scale, tf.reduce_sum(upstream, axis=0)]
            return [d_x, d_scale]

        y = normed * scale
        if offset:
            y += offset[0]
        return y, gradient

    return layer_norm


def projected_loss(
    projection: Projection, targets: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the weighted sum of the cross-entropies, and the number of correct predictions.

    The gradient at the logits is `weights * (p - one_hot)`. Its two terms go through the matmuls
    apart, so after the softmax no op but a matmul touches an (N, V) tensor.
    """
    ids = tf.cast(tf.reshape(targets, [-1]), tf.int32)
    weights = tf.reshape(weights, [-1])
    used = tf.where(ids >= 0)[:, 0]
    states = gather(projection.states, used)
    ids = tf.gather(ids, used)
    weights = tf.gather(weights, used)

    @tf.custom_gradient
    def losses(
        states: Tensor, table: Tensor, bias: Tensor
    ) -> tuple[tuple[Tensor, Tensor], Gradient]:
        scores = tf.matmul(states, table, transpose_b=True)
        logits = tf.nn.bias_add(tf.cast(scores, tf.float32), bias)
        best = tf.argmax(logits, axis=1, output_type=tf.int32)
        gap = tf.gather(logits, best, batch_dims=1) - tf.gather(logits, ids, batch_dims=1)
        with tf.control_dependencies([gap]):  # then the softmax can work in place
            p = tf.nn.softmax(logits)
        loss = gap - tf.math.log(tf.gather(p, best, batch_dims=1))  # the target's p could underflow

        def gradient(upstream: Tensor, _: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            probabilities = tf.cast(p, table.dtype)
            d_loss = tf.cast(upstream, table.dtype)[:, None]
            d_states = d_loss * (probabilities @ table - tf.gather(table, ids))
            # One matmul gives the table's gradient, and in its last column the bias's.
            weighted = tf.concat([d_loss * states, d_loss], axis=1)
            d_both = tf.cast(tf.matmul(probabilities, weighted, transpose_a=True), tf.float32)
            d_both = tf.tensor_scatter_nd_sub(d_both, ids[:, None], tf.cast(weighted, tf.float32))
            return d_states, tf.cast(d_both[:, :-1], table.dtype), d_both[:, -1]

        return (loss, tf.cast(best == ids, tf.float32)), gradient

    loss, correct = losses(states, projection.table, projection.bias)
    return tf.reduce_sum(loss * weights), tf.stop_gradient(tf.reduce_sum(correct))
