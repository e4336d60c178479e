"""Two ways to lay a padded batch out as a matrix of tokens.

A block does its dense work on that matrix, and needs rows and slots only for attention.
`Unpadded` leaves the padding out of the matrix. `Padded` keeps it, so every shape is static.
"""

from keras_bert_layers.backend import ON_TENSORFLOW, Tensor, ops, static_shapes_required, tf
from keras_bert_layers.layers.shapes import bucket_for, pad_to, sizes_to

TOKEN_COUNTS = (
    *(2, 4, 8),
    *range(10, 32, 2),
    *range(32, 64, 4),
    *sizes_to(1 << 30, step=32, per_doubling=8)[1:],
)


class Padded:
    """A layout with one token for every slot, padding included."""

    def __init__(self, mask: Tensor) -> None:
        self.mask = ops.cast(mask, "bool")  # (B, L)
        self.rows, self.length = ops.shape(mask)

    def pack(self, x: Tensor) -> Tensor:
        """(B, L, H) to (N, H)."""
        return ops.reshape(x, (-1, x.shape[-1]))

    def unpack(self, tokens: Tensor) -> Tensor:
        """(N, H) to (B, L, H), with zeros at padding."""
        x = ops.reshape(tokens, (self.rows, self.length, tokens.shape[-1]))
        return ops.where(self.mask[:, :, None], x, ops.zeros((), x.dtype))

    def split_heads(self, qkv: Tensor, heads: int) -> list[Tensor]:
        """(N, 3H) to queries, keys and values, each (B, A, L, D)."""
        qkv = ops.reshape(qkv, (self.rows, self.length, 3, heads, qkv.shape[-1] // (3 * heads)))
        return ops.unstack(ops.transpose(qkv, (2, 0, 3, 1, 4)), 3)

    def join_heads(self, x: Tensor) -> Tensor:
        """(B, A, L, D) to (N, H)."""
        return ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (-1, x.shape[1] * x.shape[3]))

    def token_index(self) -> Tensor:
        """Return where each slot's token is in the matrix: (B, L)."""
        return ops.reshape(ops.arange(self.rows * self.length), (self.rows, self.length))

    def of(self, positions: Tensor) -> "Padded":
        """Return the layout of the tokens at `positions` (B, P)."""
        return Padded(ops.take_along_axis(self.mask, positions, axis=1))

    def select(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, "Padded"]:
        """Return the tokens at `positions` (B, P), and their layout."""
        index = ops.take_along_axis(self.token_index(), positions, axis=1)
        layout = self.of(positions)
        return layout.pack(gather(tokens, index)), layout

    def heads_at(self, heads: Tensor, positions: Tensor) -> Tensor:
        """(B, A, L, D) to (B, A, P, D)."""
        return ops.take_along_axis(heads, positions[:, None, :, None], axis=2)


class Unpadded(Padded):
    """A layout of real tokens only. One gather restores the padding and transposes the heads."""

    def __init__(self, mask: Tensor) -> None:
        super().__init__(mask)
        # The very first slot is always kept, so that there is a token to point at.
        slots = tf.range(self.rows * self.length)
        kept = tf.reshape(self.mask, [-1]) | (slots == 0)
        # A padding slot points at the token before it. Attention gives it no weight.
        index = tf.cumsum(tf.cast(kept, tf.int32)) - 1
        self.index = tf.reshape(index, (self.rows, self.length))
        self.slots = tf.cast(tf.where(kept)[:, 0], tf.int32)  # (N,)

    def pack(self, x: Tensor) -> Tensor:
        return gather(super().pack(x), self.slots)

    def unpack(self, tokens: Tensor) -> Tensor:
        return super().unpack(gather(tokens, self.index))

    def split_heads(self, qkv: Tensor, heads: int) -> list[Tensor]:
        vectors = ops.reshape(qkv, (-1, qkv.shape[-1] // (3 * heads)))  # (N * 3 * A, D)
        offsets = ops.reshape(ops.arange(3 * heads), (3, 1, heads, 1))
        return ops.unstack(gather(vectors, self.index[:, None] * 3 * heads + offsets), 3)

    def join_heads(self, x: Tensor) -> Tensor:
        _, heads, _, size = x.shape
        row = self.slots[:, None] // self.length
        slot = self.slots[:, None] % self.length
        index = (row * heads + ops.arange(heads)) * self.length + slot  # (N, A)
        return ops.reshape(gather(ops.reshape(x, (-1, size)), index), (-1, heads * size))

    def token_index(self) -> Tensor:
        return self.index


class Rounded(Unpadded):
    """A layout of real tokens and a few copies of the first, so that the matrix has few sizes.

    oneDNN keeps a kernel for each size that it meets. For a single token it would also lay the
    weights out anew.
    """

    def __init__(self, mask: Tensor) -> None:
        super().__init__(mask)
        self.slots = pad_to(self.slots, [bucket_for(tf.size(self.slots), TOKEN_COUNTS)])

    def of(self, positions: Tensor) -> Padded:
        return Rounded(super().of(positions).mask)


def layout_for(x: Tensor, mask: Tensor | None, unpad: bool | None, rounded: bool = False) -> Padded:
    """Choose a layout. By default it leaves out the padding wherever shapes may vary."""
    if mask is None:
        return Padded(ops.ones(ops.shape(x)[:2], "bool"))
    if unpad is None:
        unpad = not static_shapes_required()
    if not (unpad and ON_TENSORFLOW):
        return Padded(mask)
    if rounded:
        return Rounded(mask)
    return Unpadded(mask)


def gather(matrix: Tensor, index: Tensor) -> Tensor:
    """Take rows of a matrix, with a dense gradient. Any leading axes count as rows."""
    if not ON_TENSORFLOW:
        return ops.take(ops.reshape(matrix, (-1, matrix.shape[-1])), index, axis=0)
    # The reshape is free, and its gradient sums repeated rows. Left sparse, they would make
    # Keras's global clipping take a wrong norm.
    return tf.gather(tf.reshape(matrix, (-1, matrix.shape[-1])), index)
