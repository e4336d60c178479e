"""The feed-forward part of a block, which works on each token alone."""

from dataclasses import dataclass

from keras_bert_layers.backend import Tensor
from keras_bert_layers.layers.base import Linear
from keras_bert_layers.layers.dropout import Dropout
from keras_bert_layers.layers.positions import Positions


@dataclass(frozen=True)
class FeedForward:
    """`out(activation(up(x)))`, or gated, `out(activation(gate(x)) * up(x))` (Shazeer 2020)."""

    up: Linear
    gate: Linear | None
    out: Linear
    drop_output: Dropout
    activation: str

    def __call__(self, x: Tensor, positions: Positions, residual: Tensor) -> Tensor:
        """Return `residual + feed_forward(x)`, all of shape (N, H)."""
        kernels = positions.kernels
        if self.gate is None:
            inner = kernels.dense(self.up, x, self.activation)
        else:
            inner = kernels.gated(self.gate, self.up, x, self.activation)
        return kernels.add_dense(residual, self.out, inner, positions.dropout(self.drop_output))
