"""Multi-head self-attention (Vaswani et al. 2017): the part of a block where tokens meet."""

from dataclasses import dataclass

from keras_bert_layers.backend import Tensor, ops
from keras_bert_layers.layers import chunks
from keras_bert_layers.layers.base import Linear, dot_rows
from keras_bert_layers.layers.dropout import Dropout
from keras_bert_layers.layers.dropout_keys import DropoutKeys
from keras_bert_layers.layers.kernels import Mask
from keras_bert_layers.layers.positions import Positions


@dataclass(frozen=True)
class Attention:
    """`out(softmax(Q K' / sqrt(D)) V)`. The settings are described in `EncoderBlock`."""

    qkv: Linear
    out: Linear
    drop_weights: Dropout
    drop_output: Dropout
    num_heads: int
    rotary_base: float | None
    window: int | None
    relative: str | None

    def __call__(
        self, x: Tensor, positions: Positions, residual: Tensor, wanted: Tensor | None = None
    ) -> Tensor:
        """Return `residual + attention(x)`, all of shape (N, H).

        Given `wanted` slots (B, P), every token is attended to, but only those are returned.
        """
        queries, keys, values = self._project(x, positions)
        heads = self._heads(queries, keys, values, positions, wanted)

        layout = positions.layout
        if wanted is not None:
            residual, layout = layout.select(residual, wanted)
        drop = positions.dropout(self.drop_output)
        return positions.kernels.add_dense(residual, self.out, layout.join_heads(heads), drop)

    def weights(self, x: Tensor, positions: Positions) -> Tensor:
        """Return how much each query attends to each key: (B, A, L, L)."""
        queries, keys, _ = self._project(x, positions)
        bias = self._bias(queries, keys, positions)
        return positions.kernels.attention_weights(queries, keys, self._scale, bias)

    def _project(self, x: Tensor, positions: Positions) -> tuple[Tensor, Tensor, Tensor]:
        """Make the queries, keys and values, each (B, A, L, D)."""
        qkv = positions.kernels.dense(self.qkv, x)
        queries, keys, values = positions.layout.split_heads(qkv, self.num_heads)
        if self.rotary_base:
            queries = positions.rotated(queries, self.rotary_base)
            keys = positions.rotated(keys, self.rotary_base)
        return queries, keys, values

    def _heads(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        positions: Positions,
        wanted: Tensor | None,
    ) -> Tensor:
        """Attend, in the way that suits this block and batch: (B, A, L, D), or (B, A, P, D)."""
        kernels = positions.kernels
        drop = positions.dropout(self.drop_weights)
        if self.window:
            heads = self._in_windows(queries, keys, values, positions, self.window)
        elif self.relative:
            mask = Mask(self._bias(queries, keys, positions), learned=True)
            heads = kernels.attention(queries, keys, values, self._scale, mask, drop)
        elif kernels.fuses(keys):
            mask = positions.whole_mask
            heads = kernels.attention(queries, keys, values, self._scale, mask, drop)
        else:
            return self._of_wanted_queries(queries, keys, values, positions, wanted)
        if wanted is None:
            return heads
        return positions.layout.heads_at(heads, wanted)

    def _of_wanted_queries(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        positions: Positions,
        wanted: Tensor | None,
    ) -> Tensor:
        """BERT's own attention, which can drop the unwanted queries before it scores them."""
        kernels = positions.kernels
        if wanted is not None:
            queries = positions.layout.heads_at(queries, wanted)
        owners = positions.owners_at(wanted)
        if self._is_long(queries.shape[2] or kernels.longest):
            return self._in_chunks(queries, keys, values, positions, owners)
        mask = positions.whole_mask if wanted is None else positions.mask(owners)
        drop = positions.dropout(self.drop_weights)
        return kernels.attention(queries, keys, values, self._scale, mask, drop)

    def _in_windows(
        self, queries: Tensor, keys: Tensor, values: Tensor, positions: Positions, reach: int
    ) -> Tensor:
        """Sliding-window attention, in which a query sees `reach` keys to each side."""
        windows = positions.windows(reach)
        mask = Mask(windows.bias)
        drop = positions.dropout(self.drop_weights)

        def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            return positions.kernels.attention(queries, keys, values, self._scale, mask, drop)

        return windows(attend, queries, keys, values)

    def _in_chunks(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        positions: Positions,
        owners: Tensor | None,
    ) -> Tensor:
        """Attention on long rows, for one chunk of queries at a time."""

        def attend(
            dropout_keys: DropoutKeys | None,
            queries: Tensor,
            keys: Tensor,
            values: Tensor,
            owners: Tensor | None,
        ) -> Tensor:
            # The mask is made in the loop. Given it as the loop's input, Grappler would fuse it
            # into the matmul from the wrong port, and a server would answer with nothing.
            mask = positions.mask(owners)
            drop = positions.dropout(self.drop_weights, dropout_keys)
            return positions.kernels.attention(queries, keys, values, self._scale, mask, drop)

        training = bool(positions.training)
        return chunks.in_turn(
            attend, queries, keys, values, owners, training, positions.dropout_keys
        )

    def _is_long(self, query_count: int | None) -> bool:
        if query_count:
            return query_count > chunks.WHOLE_ROW
        return bool(self.rotary_base)  # the length is unknown, but such models are for long texts

    def _bias(self, queries: Tensor, keys: Tensor, positions: Positions) -> Tensor:
        """Return what is added to the scores of whole rows."""
        if self.window:
            return chunks.Windows(positions.layout.mask, self.window, whole=True).bias
        if self.relative == "disentangled":
            return self._disentangled_scores(queries, keys, positions) + positions.whole_mask.bias
        if self.relative == "bias":
            return positions.relative_bias
        return positions.whole_mask.bias

    def _disentangled_scores(self, queries: Tensor, keys: Tensor, positions: Positions) -> Tensor:
        """DeBERTa's content-to-position and position-to-content scores (He et al. 2021)."""
        table, rows = positions.relative or ()
        offsets = positions.kernels.dense_rows(self.qkv, table, rows)  # (2L + 1, 3H)
        offsets = ops.reshape(offsets * self._scale, (1, -1, 3, self.num_heads, keys.shape[-1]))
        offsets = ops.transpose(ops.cast(offsets, keys.dtype), (2, 0, 3, 1, 4))
        to_position = _by_pair(dot_rows(queries, offsets[1, :, :, :-1]))
        to_content = _by_pair(dot_rows(keys, ops.flip(offsets[0, :, :, 1:], axis=2)))
        return ops.cast(to_position + ops.swapaxes(to_content, 2, 3), "float32")

    @property
    def _scale(self) -> float:
        """One over the root of the number of products that a score sums."""
        terms = 3 if self.relative == "disentangled" else 1
        return (terms * self.out.units // self.num_heads) ** -0.5


def _by_pair(scores: Tensor) -> Tensor:
    """Turn (B, A, L, 2L), for the offsets from -L on, into (B, A, L, L): entry j - i of row i.

    In memory, each row's wanted entries start one place earlier than the last row's.
    """
    rows, heads, length, _ = ops.shape(scores)
    flat = ops.reshape(scores, (rows, heads, 2 * length * length))[:, :, length:]
    return ops.reshape(flat, (rows, heads, length, 2 * length - 1))[..., :length]
