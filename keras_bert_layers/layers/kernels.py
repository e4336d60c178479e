"""The arithmetic under the block, which an export may swap for faster kernels of the same maths."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from keras_bert_layers.backend import Tensor, ops
from keras_bert_layers.layers.base import LayerNorm, Linear, activate, dot_rows
from keras_bert_layers.layers.chunks import Windows
from keras_bert_layers.layers.lanes import Lanes
from keras_bert_layers.layers.padding import Padded, gather, layout_for

Drop = Callable[[Tensor], Tensor]


class Mask(NamedTuple):
    """Which keys each query attends to."""

    bias: Tensor  # added to the scores (B, A, P, L), to which it broadcasts
    real: Tensor | None = None  # (B, L), if the bias does nothing but hide the other keys
    learned: bool = False  # whether the bias needs a gradient


class Kernels:
    """Plain Keras ops, on any backend and with gradients. Each `x` is a matrix of tokens."""

    training = False
    rounded = False  # whether batches are padded to a few shapes
    longest: int | None = None  # the most tokens in a row, if the caller has settled that

    def layout(self, x: Tensor, mask: Tensor | None, unpad: bool | None) -> Padded:
        return layout_for(x, mask, unpad, self.rounded)

    def lanes(self, mask: Tensor) -> Lanes | None:
        """The lanes that a task model's rows are packed into, if they are."""
        return None

    def dense(self, layer: Linear, x: Tensor, activation: str | None = None) -> Tensor:
        return activate(layer(x), activation, self.training) if activation else layer(x)

    def gated(self, gate: Linear, layer: Linear, x: Tensor, activation: str) -> Tensor:
        return self.dense(gate, x, activation) * self.dense(layer, x)

    def dense_rows(self, layer: Linear, table: Tensor, rows: Tensor) -> Tensor:
        """The layer on some rows of a table, which does not depend on the text."""
        return layer(self.look_up(table, rows))

    def look_up(self, table: Tensor, rows: Tensor) -> Tensor:
        """Some rows of a small table."""
        return gather(table, rows)

    def from_weights(self, compute: Callable[[], Tensor]) -> Tensor:
        """A value that only weights decide, which an export can compute once."""
        return compute()

    def add_dense(self, residual: Tensor, layer: Linear, x: Tensor, drop: Drop) -> Tensor:
        return residual + drop(layer(x))

    def norm(self, layer: LayerNorm, x: Tensor) -> Tensor:
        return layer(x)

    def attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, mask: Mask, drop: Drop
    ) -> Tensor:
        """softmax(Q K' scale + bias) V: (B, A, P, D) and twice (B, A, L, D) to (B, A, P, D)."""
        return self.attend(self.attention_weights(queries, keys, scale, mask.bias), values, drop)

    def fuses(self, keys: Tensor) -> bool:
        """Whether `attention` on these whole rows is one kernel, which holds no scores."""
        return False

    def windows(self, mask: Tensor, reach: int, owners: Tensor | None) -> Windows:
        return Windows(mask, reach, owners)

    def attention_weights(
        self, queries: Tensor, keys: Tensor, scale: float, bias: Tensor
    ) -> Tensor:
        """softmax(Q K' scale + bias): (B, A, P, D) and (B, A, L, D) to (B, A, P, L)."""
        scores = dot_rows(queries * scale, keys)
        return ops.cast(ops.softmax(ops.cast(scores, "float32") + bias), queries.dtype)

    def attend(self, weights: Tensor, values: Tensor, drop: Drop) -> Tensor:
        return ops.matmul(drop(weights), values)

    def token_logits(self, x: Tensor, table: Tensor, bias: Tensor, layout: Padded) -> Tensor:
        """Each token's score for every row of an embedding table, as float32 (B, L, V)."""
        logits = ops.add(ops.cast(dot_rows(x, table), "float32"), bias)
        return ops.reshape(logits, (layout.rows, layout.length, bias.shape[0]))

    def rows(self, table: Tensor, ids: Tensor | None) -> Tensor:
        """Some rows of an embedding table, or with no ids all of it."""
        return table if ids is None else gather(table, ids)


class Training(Kernels):
    training = True


_current: ContextVar[Kernels | None] = ContextVar("kernels", default=None)


def current_kernels(training: bool | None = False) -> Kernels:
    return _current.get() or (Training() if training else Kernels())


@contextmanager
def using_kernels(kernels: Kernels) -> Iterator[None]:
    token = _current.set(kernels)
    try:
        yield
    finally:
        _current.reset(token)
