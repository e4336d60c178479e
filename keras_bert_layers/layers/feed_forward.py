"""The feed-forward part of a block, which works on each token alone."""

from dataclasses import dataclass

from keras_bert_layers.backend import Tensor
from keras_bert_layers.layers.base import Linear
from keras_bert_layers.layers.kernels import current_kernels


@dataclass(frozen=True)
class FeedForward:
    """`activation(up(x))`, or with a gate `activation(gate(x)) * up(x)` (Shazeer 2020).

    The block adds that to its input through `out`.
    """

    up: Linear
    gate: Linear | None
    out: Linear
    activation: str

    def __call__(self, x: Tensor, training: bool | None) -> Tensor:
        kernels = current_kernels(training)
        if self.gate is None:
            return kernels.dense(self.up, x, self.activation)
        return kernels.gated(self.gate, self.up, x, self.activation)
