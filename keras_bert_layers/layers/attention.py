"""Multi-head self-attention (Vaswani et al. 2017): the part of a block where tokens meet."""

from dataclasses import dataclass
from functools import partial

from keras_bert_layers.backend import Tensor, ops
from keras_bert_layers.layers import chunks
from keras_bert_layers.layers.base import Linear, dot_rows
from keras_bert_layers.layers.dropout import Dropout
from keras_bert_layers.layers.kernels import Mask, current_kernels
from keras_bert_layers.layers.positions import Positions, by_pair


@dataclass(frozen=True)
class Attention:
    """The settings are `EncoderBlock`'s. The block adds the heads to its input through `out`."""

    qkv: Linear
    out: Linear
    drop: Dropout
    num_heads: int
    rotary_base: float | None
    window: int | None
    relative: str | None

    def __call__(
        self, x: Tensor, positions: Positions, training: bool | None, wanted: Tensor | None
    ) -> Tensor:
        """From tokens (N, H) to heads (B, A, L, D), or only those of the `wanted` slots (B, P)."""
        kernels, (queries, keys, values) = current_kernels(), self._project(x, positions)

        def attend(mask: Mask, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            drop = partial(self.drop, training=training)
            return kernels.attention(queries, keys, values, self._scale, mask, drop)

        def only_wanted(heads: Tensor) -> Tensor:
            return heads if wanted is None else positions.layout.heads_at(heads, wanted)

        if self.window:
            windows = positions.windows(self.window)
            return only_wanted(windows(partial(attend, Mask(windows.bias)), queries, keys, values))
        if self.relative:
            mask = Mask(self._bias(queries, keys, positions), learned=True)
            return only_wanted(attend(mask, queries, keys, values))
        if kernels.fuses(keys):
            return only_wanted(attend(positions.whole_mask, queries, keys, values))

        queries, asking = only_wanted(queries), positions.owners_at(wanted)
        if not self._is_long(queries.shape[2] or kernels.longest):
            mask = positions.whole_mask if wanted is None else positions.mask(asking)
            return attend(mask, queries, keys, values)

        # The mask is made in the loop. Given it as the loop's input, Grappler would fuse it into
        # the product from the wrong port, and a server would answer with nothing.
        def attend_chunk(queries: Tensor, keys: Tensor, values: Tensor, *asking: Tensor) -> Tensor:
            return attend(positions.mask(*asking), queries, keys, values)

        return chunks.in_turn(attend_chunk, queries, keys, values, bool(training), asking)

    def weights(self, x: Tensor, positions: Positions) -> Tensor:
        """(B, A, L, L): how much each query attends to each key."""
        queries, keys, _ = self._project(x, positions)
        bias = self._bias(queries, keys, positions)
        return current_kernels().attention_weights(queries, keys, self._scale, bias)

    def _is_long(self, queries: int | None) -> bool:
        """If nothing says how long rows are, rotary positions show that they are meant to be."""
        return queries > chunks.WHOLE_ROW if queries else bool(self.rotary_base)

    def _project(self, x: Tensor, positions: Positions) -> list[Tensor]:
        qkv = current_kernels().dense(self.qkv, x)
        *pair, values = positions.layout.split_heads(qkv, self.num_heads)
        if self.rotary_base:
            pair = [positions.rotated(part, self.rotary_base) for part in pair]
        return [*pair, values]

    def _bias(self, queries: Tensor, keys: Tensor, positions: Positions) -> Tensor:
        """What is added to the scores of whole rows."""
        if self.window:
            return chunks.Windows(positions.layout.mask, self.window, whole=True).bias
        if self.relative != "disentangled":
            return positions.relative_bias if self.relative else positions.whole_mask.bias
        # He et al. 2021: a query also scores each offset's key, and a key each offset's query.
        offsets = current_kernels().dense_rows(self.qkv, *positions.relative or ())  # (2L + 1, 3H)
        offsets = ops.reshape(offsets * self._scale, (1, -1, 3, self.num_heads, keys.shape[-1]))
        offsets = ops.transpose(ops.cast(offsets, keys.dtype), (2, 0, 3, 1, 4))
        ahead = by_pair(dot_rows(queries, offsets[1, :, :, :-1]))
        behind = by_pair(dot_rows(keys, ops.flip(offsets[0, :, :, 1:], axis=2)))
        return ops.cast(ahead + ops.swapaxes(behind, 2, 3), "float32") + positions.whole_mask.bias

    @property
    def _scale(self) -> float:
        """One over the root of the number of products that a score sums."""
        terms = 3 if self.relative == "disentangled" else 1
        return (terms * self.out.units // self.num_heads) ** -0.5
