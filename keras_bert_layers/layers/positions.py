"""What every block is given beside its tokens: where the tokens are, and how to compute on them.

Learned positions are in the embedding already, so there attention only has to skip the padding.
Rotary positions turn the queries and keys, and relative positions add to their scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from keras_bert_layers.backend import Tensor, ops
from keras_bert_layers.layers.chunks import LocalWindows, penalty
from keras_bert_layers.layers.dropout import Dropout
from keras_bert_layers.layers.dropout_keys import DropoutKeys
from keras_bert_layers.layers.kernels import BlockObserver, Drop, Kernels, Mask
from keras_bert_layers.layers.lanes import Lanes
from keras_bert_layers.layers.padding import Padded

# A table, and its row for each offset of a key from a query: -L, ..., L. See `RelativePositions`.
Relative = Sequence[Tensor]


@dataclass
class Positions:
    """Made once for a batch, so that its blocks share their masks, rotations and windows.

    Attributes:
        layout: where each token of the matrix (N, H) lies in the batch.
        kernels: the arithmetic to run the blocks on.
        lanes: set if several rows were packed into each row of the layout.
        on_block_output: is shown what each block returns.
    """

    layout: Padded
    kernels: Kernels
    training: bool | None
    dropout_keys: DropoutKeys | None
    relative: Relative | None = None
    lanes: Lanes | None = None
    on_block_output: BlockObserver | None = None
    _rotations: dict[tuple[float, int], tuple[Tensor, Tensor]] = field(
        default_factory=dict, init=False
    )
    _windows: dict[int, LocalWindows] = field(default_factory=dict, init=False)

    def dropout(self, layer: Dropout, keys: DropoutKeys | None = None) -> Drop:
        """Return a function that applies a dropout layer, with this batch's keys by default."""
        return lambda x: layer(x, training=self.training, keys=keys or self.dropout_keys)

    def mask(self, query_owners: Tensor | None = None) -> Mask:
        """Hide the padding. In lanes, hide from each query all rows but its own."""
        if self.lanes is None:
            return Mask(penalty(self.layout.mask)[:, None, None, :], real=self.layout.mask)
        if query_owners is None:
            query_owners = self.lanes.owners
        return Mask(penalty(self.lanes.visible(query_owners))[:, None])

    @cached_property
    def whole_mask(self) -> Mask:
        """The mask for a query in every slot."""
        return self.mask()

    def owners_at(self, wanted: Tensor | None) -> Tensor | None:
        """In lanes, return the row that owns each `wanted` slot, or each slot."""
        if self.lanes is None:
            return None
        if wanted is None:
            return self.lanes.owners
        return ops.take_along_axis(self.lanes.owners, wanted, axis=1)

    def rotated(self, x: Tensor, base: float) -> Tensor:
        """Turn each pair (i, i + D/2) of (B, A, L, D) by its position's angle (Su et al. 2021)."""
        size = x.shape[-1]
        if (base, size) not in self._rotations:
            self._rotations[base, size] = self._cos_and_sin(base, size)
        cos, sin = self._rotations[base, size]
        swapped = ops.flip(ops.reshape(x, (-1, 2, size // 2)), axis=1)
        straight = ops.cast(x, "float32")
        swapped = ops.cast(swapped, "float32")
        return ops.cast(straight * cos + ops.reshape(swapped, ops.shape(x)) * sin, x.dtype)

    def _cos_and_sin(self, base: float, size: int) -> tuple[Tensor, Tensor]:
        places = self.lanes.places[:, None] if self.lanes else ops.arange(self.layout.length)
        angles = ops.cast(places, "float32")[..., None] * _frequencies(base, size)
        cos = ops.cos(angles)
        sin = ops.sin(angles)
        return ops.concatenate([cos, cos], axis=-1), ops.concatenate([-sin, sin], axis=-1)

    def windows(self, reach: int) -> LocalWindows:
        if reach not in self._windows:
            owners = self.owners_at(None)
            self._windows[reach] = self.kernels.windows(self.layout.mask, reach, owners)
        return self._windows[reach]

    @cached_property
    def relative_bias(self) -> Tensor:
        """(B, A, L, L): each head's bias for each pair's offset, plus the padding's penalty."""
        table, rows = self.relative or ()
        slots = ops.arange(self.layout.length)
        rows = ops.take(rows, slots - slots[:, None] + self.layout.length)
        bias = ops.cast(self.kernels.look_up(table, rows), "float32")
        return ops.transpose(bias, (2, 0, 1)) + self.whole_mask.bias


def _frequencies(base: float, size: int) -> np.ndarray:
    """Round at each step as transformers does: a long row magnifies a frequency's last bit."""
    exponents = np.arange(0, size, 2, dtype="float32") / np.float32(size)
    return 1 / (base ** exponents.astype(float)).astype("float32")
