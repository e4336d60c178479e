"""Efficient GlobalPointer (Su et al. 2022): a score for each type and each span up to a length."""

from __future__ import annotations

import numpy as np

from keras_bert_layers.backend import Tensor, ops, register
from keras_bert_layers.layers.base import BertLayer, dot_rows

SIZE = 64  # of a token's query and of its key
MOST_FROM_TOKEN = 8  # entities that start at one token
IMPOSSIBLE = -1e4


@register
class SpanScores(BertLayer):
    """Logits (B, L, longest, types): of the span from each token, with each length from 1 up.

    It takes each token's query and key (B, L, 2 * SIZE), its scores as a start and as an end of
    each type (B, L, types), and the padding mask.
    """

    def __init__(self, longest: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.longest = longest

    def call(self, inputs: Tensor, starts: Tensor, ends: Tensor, padding_mask: Tensor) -> Tensor:
        queries, keys = (_rotated(x) for x in ops.split(inputs, 2, axis=-1))
        # Padded by `longest` and read with rows one wider, the diagonals become columns.
        rows, length = ops.shape(padding_mask)
        pairs = dot_rows(queries, ops.pad(keys, [[0, 0], [0, self.longest], [0, 0]])) / SIZE**0.5
        flat = ops.reshape(pairs, (rows, length * (length + self.longest)))
        flat = ops.pad(flat, [[0, 0], [0, length]])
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
    paddings = [[0, 0] for _ in x.shape]
    paddings[1] = [0, count]
    return ops.take(ops.pad(x, paddings), index, axis=1)


def _rotated(x: Tensor) -> Tensor:
    """Apply rotary positions (Su et al. 2021), so that a dot product depends on a span's length."""
    rates = 10000 ** -np.linspace(0, 1, SIZE // 2, endpoint=False, dtype="float32")
    angles = ops.cast(ops.arange(ops.shape(x)[1]), "float32")[:, None] * rates
    a, b = ops.split(x, 2, axis=-1)
    cos = ops.cos(angles)
    sin = ops.sin(angles)
    return ops.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)
