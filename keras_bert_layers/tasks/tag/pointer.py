"""Efficient GlobalPointer (Su et al. 2022): a score for each type and each span up to a length."""

from __future__ import annotations

from typing import Any

import numpy as np

from keras_bert_layers.backend import Tensor, keras, ops, register, tf
from keras_bert_layers.encoder import Encoder
from keras_bert_layers.fitting.objectives import Batch, Objective, Term
from keras_bert_layers.layers.base import BertLayer, dot_rows
from keras_bert_layers.layers.heads import Logits
from keras_bert_layers.tasks.base import policy

SIZE = 64  # of a token's query and of its key
MOST_FROM_TOKEN = 8  # entities that start at one token
IMPOSSIBLE = -1e4
FIRST_LOGIT = -8.0  # the log-odds of 1 in 3,000: few spans are an entity of a given type


def new_edge_scores(encoder: Encoder, types: int, name: str) -> Logits:
    """A new layer that scores each token as the start, or as the end, of each type.

    A bias hardly moves in a short run, so each of the two starts at half of `FIRST_LOGIT`. From
    zero, the run would go to pushing all spans down. An entity must then rise by as much, for
    which BERT's usual matrix is too small, so this one keeps the variance of its inputs.
    """
    width = encoder.config.hidden_size
    layer = Logits(types, width**-0.5, name=name, dtype=policy(encoder))
    layer.build((None, width))
    layer.bias.assign(np.full(types, FIRST_LOGIT / 2, "float32"))
    return layer


@register
class SpanScores(BertLayer):
    """Logits (B, L, longest, types): of the span from each token, with each length from 1 up.

    It takes each token's query and key (B, L, 2 * SIZE), its scores as a start and as an end of
    each type (B, L, types), and the padding mask.
    """

    def __init__(self, longest: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.longest = longest

    def call(self, inputs: Tensor, starts: Tensor, ends: Tensor, padding_mask: Tensor) -> Tensor:
        queries, keys = (_rotated(x) for x in ops.split(inputs, 2, axis=-1))
        # Padded by `longest` and read with rows one wider, the diagonals become columns.
        rows, length = ops.shape(padding_mask)
        pairs = dot_rows(queries, ops.pad(keys, [[0, 0], [0, self.longest], [0, 0]])) / SIZE**0.5
        flat = ops.pad(
            ops.reshape(pairs, (rows, length * (length + self.longest))), [[0, 0], [0, length]]
        )
        band = ops.reshape(flat, (rows, length, length + self.longest + 1))[:, :, : self.longest]
        logits = band[..., None] + starts[:, :, None] + onwards(ends, self.longest)
        real = onwards(ops.cast(padding_mask, "int32"), self.longest) > 0
        logits = ops.where(real[..., None], logits, IMPOSSIBLE)
        return ops.reshape(logits, (rows, length, self.longest, starts.shape[-1]))

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def compute_output_spec(self, inputs: Tensor, starts: Tensor, *more: Tensor) -> Tensor:
        return self.symbolic((*starts.shape[:2], self.longest, starts.shape[2]), "float32")


def onwards(x: Tensor, count: int) -> Tensor:
    """(B, L, ...) to (B, L, count, ...): the values from each slot on, and zeros past the end."""
    index = ops.arange(ops.shape(x)[1])[:, None] + ops.arange(count)
    padded = ops.pad(x, [[0, count] if axis == 1 else [0, 0] for axis in range(len(x.shape))])
    return ops.take(padded, index, axis=1)


def _rotated(x: Tensor) -> Tensor:
    """Rotary positions (Su et al. 2021), with which a product depends on a span's length."""
    rates = 10000 ** -np.linspace(0, 1, SIZE // 2, endpoint=False, dtype="float32")
    angles = ops.cast(ops.arange(ops.shape(x)[1]), "float32")[:, None] * rates
    (a, b), cos, sin = ops.split(x, 2, axis=-1), ops.cos(angles), ops.sin(angles)
    return ops.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)


class Ranking(Objective):
    """In each row and for each type, entities should score above zero and all other spans below.

    Unlike a mean of binary losses, this one is not swamped by the spans that are no entities.
    Targets are (B, L, MOST_FROM_TOKEN): 1 more than the flat index of (length - 1, type), or 0.
    """

    exclusive = True

    def __init__(self) -> None:
        self.terms = {"": Term()}

    def counts(self, batch: Batch) -> list[Tensor]:
        return [tf.reduce_sum(batch.row_weights)]

    def sums(self, model: keras.Model, batch: Batch, training: bool) -> tuple[list[Any], Any]:
        logits, codes = model(batch.inputs, training=training), tf.cast(batch.targets, tf.int32)
        longest, types = logits.shape[2:]
        every = tf.reshape(tf.range(longest * types) + 1, (longest, types))
        right = tf.reduce_any(codes[..., None, None] == every, axis=2)
        real = real_spans(codes, longest)
        sides = (real & right, -logits), (real & ~right, logits)
        sums = (tf.reduce_logsumexp(tf.where(on, x, IMPOSSIBLE), (1, 2)) for on, x in sides)
        losses = tf.reduce_sum(tf.add_n([tf.math.softplus(x) for x in sums]), axis=1)
        return [(tf.reduce_sum(losses * batch.row_weights), 0.0)], logits


def real_spans(codes: Tensor, longest: int) -> Tensor:
    """(B, L, longest, 1): those that start and end in the text."""
    text = codes[..., 0] >= 0
    return (text[..., None] & (onwards(tf.cast(text, tf.int32), longest) > 0))[..., None]
