"""The kernels under XLA, in training and answering: static shapes, and no gradient that scatters.

XLA fuses the plain ops by itself, so these have no gradients of their own. What it cannot do well
is the gradient of a gather, which on a GPU is made of atomic additions. So within a block,
selecting is a matmul with one-hot rows, and windows are cut out by slices.
"""

from __future__ import annotations

import math

from keras_bert_layers.backend import Tensor, ops, tf
from keras_bert_layers.devices import cudnn
from keras_bert_layers.layers.chunks import FEWEST_QUERIES, Attend, LocalWindows, penalty
from keras_bert_layers.layers.kernels import Drop, Mask, Training
from keras_bert_layers.layers.lanes import Lanes, Packing
from keras_bert_layers.layers.padding import Padded

FEW_ROWS = 16  # in an embedding table whose gradient would add thousands of tokens to one row


class CompiledKernels(Training):
    """The kernels for one micro-batch.

    Args:
        packing: where its rows lie in lanes. Without it, each has a lane of its own.
        has_cudnn: whether the device may have fused attention.
        right_padded: whether each row's real tokens are known to come first.
    """

    def __init__(self, packing: Packing | None, has_cudnn: bool, right_padded: bool) -> None:
        self.packing = packing
        self.has_cudnn = has_cudnn
        self.right_padded = right_padded

    def pack_rows(self, mask: Tensor) -> Lanes | None:
        if self.packing is not None:
            self.lanes = Lanes(mask, self.packing)
        return self.lanes

    def layout(self, x: Tensor, mask: Tensor | None, unpad: bool | None) -> Padded:
        return OneHotPadded(super().layout(x, mask, unpad=False).mask)

    def look_up(self, table: Tensor, rows: Tensor) -> Tensor:
        chosen = tf.one_hot(rows, table.shape[0], dtype=table.dtype)
        return tf.einsum("...r,rh->...h", chosen, table)

    def rows(self, table: Tensor, ids: Tensor | None) -> Tensor:
        if ids is None or table.shape[0] > FEW_ROWS:
            return super().rows(table, ids)
        return self.look_up(tf.convert_to_tensor(table), ids)

    def windows(self, mask: Tensor, reach: int, owners: Tensor | None) -> LocalWindows:
        if not mask.shape.is_fully_defined():
            return super().windows(mask, reach, owners)
        if owners is None:
            owners = tf.cast(mask, tf.int32)
        return SlicedWindows(owners, reach)

    def fuses(self, keys: Tensor) -> bool:
        return self._fuses(keys, with_bias=self.packing is not None or not self.right_padded)

    def attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: Mask, drop: Drop
    ) -> Tensor:
        by_length = self.right_padded and mask.real is not None
        if mask.learned or queries.shape != keys.shape or not self._fuses(keys, not by_length):
            return super().attention(queries, keys, values, scale, mask, drop)
        values = without_some_keys(values, drop)
        if mask.real is None:
            return cudnn.attention(queries, keys, values, scale, bias=mask.bias)
        if not by_length:  # padding attends to padding, so that every query has a key
            bias = penalty(mask.real[:, None, :, None] == mask.real[:, None, None, :])
            return cudnn.attention(queries, keys, values, scale, bias=bias)

        real = mask.real[:, None, :, None]

        def masked(x: Tensor) -> Tensor:
            """Whatever the kernel leaves at padding reaches neither a loss nor a gradient."""
            return tf.where(real, x, tf.zeros((), x.dtype))

        lengths = tf.maximum(tf.reduce_sum(tf.cast(mask.real, tf.int32), axis=1), 1)
        found = cudnn.attention(masked(queries), masked(keys), masked(values), scale, lengths)
        return masked(found)

    def _fuses(self, keys: Tensor, with_bias: bool) -> bool:
        is_half = keys.dtype.name in cudnn.ELEMENT_TYPES
        if not (self.has_cudnn and is_half and keys.shape.is_fully_defined()):
            return False
        _, _, length, size = keys.shape
        return size % 8 == 0 and cudnn.works(length, size, with_bias, keys.dtype.name)


def without_some_keys(values: Tensor, drop: Drop) -> Tensor:
    """Attention's dropout where there are no weights to drop: one mask for each key and head.

    Each query's weights are dropped at the usual rate, but a head's queries lose the same keys.
    """
    return values * drop(tf.ones_like(values[..., :1]))


class OneHotPadded(Padded):
    """A padded layout that selects tokens by a matmul with one-hot rows."""

    def split_heads(self, qkv: Tensor, heads: int) -> list[Tensor]:
        """Transpose each part alone, which XLA can cancel against cuDNN's own order."""
        qkv = tf.reshape(qkv, (self.rows, self.length, 3, heads, qkv.shape[-1] // (3 * heads)))
        return [tf.transpose(part, (0, 2, 1, 3)) for part in tf.unstack(qkv, axis=2)]

    def select(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, Padded]:
        x = tf.reshape(tokens, (self.rows, self.length, tokens.shape[-1]))
        layout = self.of(positions)
        return layout.pack(tf.one_hot(positions, self.length, dtype=x.dtype) @ x), layout

    def heads_at(self, heads: Tensor, positions: Tensor) -> Tensor:
        chosen = tf.one_hot(positions, self.length, dtype=heads.dtype)
        return tf.einsum("bpl,bald->bapd", chosen, heads)


class SlicedWindows:
    """`Windows` for static shapes. A chunk and its two margins attend as a row of their own.

    The margins' queries are computed and dropped, as cuDNN has run only on equal lengths.
    """

    def __init__(self, owners: Tensor, reach: int) -> None:
        self.rows, self.length = owners.shape
        self.size = max(2 * reach, FEWEST_QUERIES)
        self.margin = reach
        if self.length <= 4 * self.size:  # the margins would cost more than they save
            self.size = self.length
            self.margin = 0
        self.count = math.ceil(self.length / self.size)
        owners = self._spans(owners[:, None, :, None])[:, :, :, 0]
        slots = tf.range(owners.shape[2])
        near = tf.abs(slots[:, None] - slots) <= reach
        self.bias = penalty(near & (owners[..., None] == owners[:, :, None]))

    def __call__(self, attend: Attend, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        _, heads, _, size = queries.shape
        found = attend(self._spans(queries), self._spans(keys), self._spans(values))
        found = found[:, :, self.margin : self.margin + self.size]
        found = tf.reshape(found, (self.rows, self.count, heads, self.size, size))
        found = tf.reshape(ops.swapaxes(found, 1, 2), (self.rows, heads, -1, size))
        return found[:, :, : self.length]

    def _spans(self, x: Tensor) -> Tensor:
        """(B, A, L, D) to (B * chunks, A, span, D), with zeros past both ends."""
        if not self.margin:
            return x
        _, heads, _, size = x.shape
        after = (self.count + 1) * self.size - self.margin - self.length
        x = tf.pad(x, [[0, 0], [0, 0], [self.margin, after], [0, 0]])
        x = tf.reshape(x, (self.rows, heads, self.count + 1, self.size, size))
        spans = tf.concat([x[:, :, :-1], x[:, :, 1:, : 2 * self.margin]], axis=3)
        return tf.reshape(ops.swapaxes(spans, 1, 2), (self.rows * self.count, heads, -1, size))
