"""Where a batch's tokens are, in the forms that attention needs.

Learned positions are in the embedding already, so there attention only has to skip the padding.
Rotary positions turn the queries and keys, and relative positions add to their scores.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from keras_bert_layers.backend import Tensor, ops
from keras_bert_layers.layers.chunks import Windows, penalty
from keras_bert_layers.layers.padding import Padded, gather

# A table, and its row for each offset of a key from a query: -L, ..., L. See `RelativePositions`.
Relative = Sequence[Tensor]


class Positions:
    """Made once for a batch, so that its blocks share whatever they ask for."""

    def __init__(self, layout: Padded, relative: Relative | None = None) -> None:
        self.layout, self.relative = layout, relative
        self._turns: dict[tuple[float, int], tuple[Tensor, Tensor]] = {}
        self._windows: dict[tuple[int, bool], Windows] = {}

    @property
    def padding(self) -> Tensor:
        """(B, 1, 1, L): the penalty on keys that are padding."""
        return penalty(self.layout.mask)[:, None, None, :]

    def rotated(self, x: Tensor, base: float) -> Tensor:
        """Turn each pair (i, i + D/2) of (B, A, L, D) by its position's angle (Su et al. 2021)."""
        size = x.shape[-1]
        if (base, size) not in self._turns:
            slots = ops.cast(ops.arange(self.layout.length), "float32")
            angles = slots[:, None] * frequencies(base, size)
            cos, sin = ops.cos(angles), ops.sin(angles)
            self._turns[base, size] = ops.hstack([cos, cos]), ops.hstack([-sin, sin])
        cos, sin = self._turns[base, size]
        swapped = ops.flip(ops.reshape(x, (-1, 2, size // 2)), axis=1)
        straight, swapped = ops.cast(x, "float32"), ops.cast(swapped, "float32")
        return ops.cast(straight * cos + ops.reshape(swapped, ops.shape(x)) * sin, x.dtype)

    def windows(self, reach: int, whole: bool = False) -> Windows:
        if (reach, whole) not in self._windows:
            self._windows[reach, whole] = Windows(self.layout.mask, reach, whole)
        return self._windows[reach, whole]

    @cached_property
    def relative_bias(self) -> Tensor:
        """(B, A, L, L): each head's number for each pair's offset, and the padding's penalty."""
        table, rows = self.relative or ()
        slots = ops.arange(self.layout.length)
        bias = gather(table, ops.take(rows, slots - slots[:, None] + self.layout.length))
        return ops.transpose(ops.cast(bias, "float32"), (2, 0, 1)) + self.padding


def frequencies(base: float, size: int) -> np.ndarray:
    """Rounded at each step as transformers rounds them: a long row magnifies their last bit."""
    exponents = np.arange(0, size, 2, dtype="float32") / np.float32(size)
    return 1 / (base ** exponents.astype(float)).astype("float32")


def by_pair(scores: Tensor) -> Tensor:
    """From (B, A, L, 2L), for the offsets from -L on, to (B, A, L, L): entry j - i of each row i.

    In memory, each row's wanted entries start one place earlier than the last row's.
    """
    rows, heads, length, _ = ops.shape(scores)
    flat = ops.reshape(scores, (rows, heads, 2 * length * length))[:, :, length:]
    return ops.reshape(flat, (rows, heads, length, 2 * length - 1))[..., :length]
