"""Where a batch's tokens are, in the forms that attention needs.

Learned positions are in the embedding already, so there attention only has to skip the padding.
Rotary positions turn the queries and keys, and relative positions add to their scores.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from keras_bert_layers.backend import Tensor, ops
from keras_bert_layers.layers.chunks import Windows, penalty
from keras_bert_layers.layers.kernels import Mask, current_kernels
from keras_bert_layers.layers.lanes import Lanes
from keras_bert_layers.layers.padding import Padded

# A table, and its row for each offset of a key from a query: -L, ..., L. See `RelativePositions`.
Relative = Sequence[Tensor]


class Positions:
    """Made once for a batch, so that its blocks share whatever they ask for."""

    def __init__(
        self, layout: Padded, relative: Relative | None = None, lanes: Lanes | None = None
    ) -> None:
        self.layout, self.relative, self.lanes = layout, relative, lanes
        self.owners = None if lanes is None else lanes.owners
        self._turns: dict[tuple[float, int], list[Tensor]] = {}
        self._windows: dict[int, Windows] = {}

    def mask(self, asking: Tensor | None = None) -> Mask:
        """Hides the padding. In lanes, it hides all rows but those of the queries `asking`."""
        if self.lanes is None:
            return Mask(penalty(self.layout.mask)[:, None, None, :], real=self.layout.mask)
        asking = self.owners if asking is None else asking
        return Mask(penalty(self.lanes.visible(asking))[:, None])

    @cached_property
    def whole_mask(self) -> Mask:
        """For a query in every slot."""
        return self.mask()

    def owners_at(self, wanted: Tensor | None) -> Tensor | None:
        if self.owners is None or wanted is None:
            return self.owners
        return ops.take_along_axis(self.owners, wanted, axis=1)

    def rotated(self, x: Tensor, base: float) -> Tensor:
        """Turn each pair (i, i + D/2) of (B, A, L, D) by its position's angle (Su et al. 2021)."""
        size = x.shape[-1]
        if (base, size) not in self._turns:
            places = self.lanes.places[:, None] if self.lanes else ops.arange(self.layout.length)
            angles = ops.cast(places, "float32")[..., None] * frequencies(base, size)
            cos, sin = ops.cos(angles), ops.sin(angles)
            halves = [cos, cos], [-sin, sin]
            self._turns[base, size] = [ops.concatenate(pair, axis=-1) for pair in halves]
        cos, sin = self._turns[base, size]
        swapped = ops.flip(ops.reshape(x, (-1, 2, size // 2)), axis=1)
        straight, swapped = ops.cast(x, "float32"), ops.cast(swapped, "float32")
        return ops.cast(straight * cos + ops.reshape(swapped, ops.shape(x)) * sin, x.dtype)

    def windows(self, reach: int) -> Windows:
        if reach not in self._windows:
            self._windows[reach] = current_kernels().windows(self.layout.mask, reach, self.owners)
        return self._windows[reach]

    @cached_property
    def relative_bias(self) -> Tensor:
        """(B, A, L, L): each head's number for each pair's offset, and the padding's penalty."""
        table, rows = self.relative or ()
        slots = ops.arange(self.layout.length)
        rows = ops.take(rows, slots - slots[:, None] + self.layout.length)
        bias = ops.cast(current_kernels().look_up(table, rows), "float32")
        return ops.transpose(bias, (2, 0, 1)) + self.whole_mask.bias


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
