"""The arithmetic under the block, and the way to run a model with other kernels of the same maths.

Keras's functional graph calls our layers, so a caller cannot pass them anything. The caller sets a
`CallContext` instead. A layer's `call` reads it, and hands on what its parts need as arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from keras_bert_layers.backend import Tensor, keras, ops
from keras_bert_layers.layers.base import LayerNorm, Linear, activate, dot_rows
from keras_bert_layers.layers.chunks import LocalWindows, Windows
from keras_bert_layers.layers.dropout_keys import DropoutKeys
from keras_bert_layers.layers.lanes import Lanes
from keras_bert_layers.layers.padding import Padded, gather, layout_for

Drop = Callable[[Tensor], Tensor]  # applies dropout
BlockObserver = Callable[[Tensor, Padded], None]  # takes a block's tokens (N, H), and their layout
Tokenize = Callable[[keras.layers.Layer, Tensor, Tensor | None], dict[str, Tensor]]


class Mask(NamedTuple):
    """Which keys each query attends to."""

    bias: Tensor  # added to the scores (B, A, P, L), to which it broadcasts
    real: Tensor | None = None  # (B, L), if the bias does nothing but hide the other keys
    learned: bool = False  # whether the bias needs a gradient


class Projection(NamedTuple):
    """The factors of logits over the vocabulary: `states @ table' + bias`."""

    states: Tensor  # (N, H)
    table: Tensor  # (V, H)
    bias: Tensor


class Kernels:
    """Plain Keras ops, on any backend and with gradients. Each `x` is a matrix of tokens."""

    training = False
    rounded = False  # whether batches are padded to a few shapes
    longest: int | None = None  # the most tokens in a row, if the caller knows that
    lanes: Lanes | None = None  # what `pack_rows` last made
    projection: Projection | None = None  # what `token_logits` was last given, if a loss may use it

    def layout(self, x: Tensor, mask: Tensor | None, unpad: bool | None) -> Padded:
        """Choose how a batch (B, L, H) becomes a matrix of tokens."""
        return layout_for(x, mask, unpad, self.rounded)

    def pack_rows(self, mask: Tensor) -> Lanes | None:
        """Pack a task model's rows into lanes, if these kernels do that, and keep them in `lanes`.

        The embedding calls this, and the stack of blocks that follows it reads `lanes`.
        """
        return None

    def dense(self, layer: Linear, x: Tensor, activation: str | None = None) -> Tensor:
        """activation(x W + b)."""
        if activation:
            return activate(layer(x), activation, self.training)
        return layer(x)

    def gated(self, gate: Linear, layer: Linear, x: Tensor, activation: str) -> Tensor:
        """activation(gate(x)) * layer(x)."""
        return self.dense(gate, x, activation) * self.dense(layer, x)

    def add_dense(self, residual: Tensor, layer: Linear, x: Tensor, drop: Drop) -> Tensor:
        """residual + dropout(x W + b), which an export fuses into one op."""
        return residual + drop(layer(x))

    def norm(self, layer: LayerNorm, x: Tensor) -> Tensor:
        return layer(x)

    def attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: Mask, drop: Drop
    ) -> Tensor:
        """softmax(Q K' scale + bias) V: (B, A, P, D) and twice (B, A, L, D) to (B, A, P, D)."""
        weights = self.attention_weights(queries, keys, scale, mask.bias)
        return self.attend(weights, values, drop)

    def attention_weights(
        self, queries: Tensor, keys: Tensor, scale: float, bias: Tensor
    ) -> Tensor:
        """softmax(Q K' scale + bias): (B, A, P, D) and (B, A, L, D) to (B, A, P, L)."""
        scores = dot_rows(queries * scale, keys)
        weights = ops.softmax(ops.cast(scores, "float32") + bias)
        return ops.cast(weights, queries.dtype)

    def attend(self, weights: Tensor, values: Tensor, drop: Drop) -> Tensor:
        """dropout(weights) V."""
        return ops.matmul(drop(weights), values)

    def fuses(self, keys: Tensor) -> bool:
        """Whether `attention` on these whole rows is one kernel, which holds no scores."""
        return False

    def windows(self, mask: Tensor, reach: int, owners: Tensor | None) -> LocalWindows:
        """Cut a batch into chunks for sliding-window attention."""
        return Windows(mask, reach, owners)

    def rows(self, table: Tensor, ids: Tensor | None) -> Tensor:
        """Look up rows of an embedding matrix. With no ids, return the whole matrix."""
        if ids is None:
            return table
        return gather(table, ids)

    def look_up(self, table: Tensor, rows: Tensor) -> Tensor:
        """Look up rows of a small table, such as that of relative positions."""
        return gather(table, rows)

    def dense_rows(self, layer: Linear, table: Tensor, rows: Tensor) -> Tensor:
        """Apply a layer to some rows of a table that does not depend on the text."""
        return layer(self.look_up(table, rows))

    def from_weights(self, compute: Callable[[], Tensor]) -> Tensor:
        """Compute a value that depends only on weights. An export computes it once."""
        return compute()

    def token_logits(self, x: Tensor, table: Tensor, bias: Tensor, layout: Padded) -> Tensor:
        """Score each token against every row of the embedding matrix, as float32 (B, L, V)."""
        logits = ops.add(ops.cast(dot_rows(x, table), "float32"), bias)
        return ops.reshape(logits, (layout.rows, layout.length, bias.shape[0]))


class Training(Kernels):
    """The plain kernels, with the form of GELU whose gradient takes less memory."""

    training = True


class CallContext(NamedTuple):
    """What the caller of a model has to tell its layers.

    Attributes:
        kernels: replace the plain ones.
        dropout_keys: the source of every dropout mask. Without them, masks are random.
        on_block_output: is called after each block of a `BlockStack`.
        tokenize: runs in place of a `Preprocessor`, given that layer, the texts and any pairs.
    """

    kernels: Kernels | None = None
    dropout_keys: DropoutKeys | None = None
    on_block_output: BlockObserver | None = None
    tokenize: Tokenize | None = None

    def kernels_for(self, training: bool | None = False) -> Kernels:
        if self.kernels:
            return self.kernels
        return Training() if training else Kernels()


_PLAIN = CallContext()
_context = ContextVar("call_context", default=_PLAIN)


def call_context() -> CallContext:
    """Return the context in force. Only a Keras layer's `call` may ask for it."""
    return _context.get()


@contextmanager
def using(**fields: Any) -> Iterator[None]:
    """Set some fields of the `CallContext` for a `with` block. The others keep their values."""
    token = _context.set(_context.get()._replace(**fields))
    try:
        yield
    finally:
        _context.reset(token)


def using_kernels(kernels: Kernels) -> AbstractContextManager[None]:
    """Run the models that a `with` block calls on these kernels."""
    return using(kernels=kernels)
