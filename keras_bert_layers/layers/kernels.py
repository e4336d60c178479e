"""The arithmetic under the block, which an export may swap for faster kernels of the same maths."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from keras_bert_layers.backend import Tensor, ops
from keras_bert_layers.layers.base import LayerNorm, Linear, activate, dot_rows
from keras_bert_layers.layers.padding import Padded, gather, layout_for

Drop = Callable[[Tensor], Tensor]


class Kernels:
    """Plain Keras ops, on any backend and with gradients. Each `x` is a matrix of tokens."""

    training = False
    rounded = False  # whether batches are padded to a few shapes

    def layout(self, x: Tensor, mask: Tensor | None, unpad: bool | None) -> Padded:
        return layout_for(x, mask, unpad, self.rounded)

    def dense(self, layer: Linear, x: Tensor, activation: str | None = None) -> Tensor:
        return activate(layer(x), activation, self.training) if activation else layer(x)

    def add_dense(self, residual: Tensor, layer: Linear, x: Tensor, drop: Drop) -> Tensor:
        return residual + drop(layer(x))

    def norm(self, layer: LayerNorm, x: Tensor) -> Tensor:
        return layer(x)

    def attention_weights(self, queries: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
        """softmax(Q K' / sqrt(D)) over real keys: (B, A, P, D) and (B, A, L, D) to (B, A, P, L)."""
        scores = dot_rows(queries * queries.shape[-1] ** -0.5, keys)
        return ops.cast(ops.softmax(ops.cast(scores, "float32") + penalty(mask)), queries.dtype)

    def attend(self, weights: Tensor, values: Tensor, drop: Drop) -> Tensor:
        return ops.matmul(drop(weights), values)

    def rows(self, table: Tensor, ids: Tensor | None) -> Tensor:
        """Some rows of an embedding table, or with no ids all of it."""
        return table if ids is None else gather(table, ids)


def penalty(mask: Tensor) -> Tensor:
    """Finite and in float32, so that a row of nothing but padding stays finite."""
    return ops.where(mask, 0.0, -1e9)[:, None, None, :]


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
