"""LoRA (Hu et al. 2022): a frozen matrix is trained by adding a product of two thin ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_bert_layers.backend import Tensor, keras, layers_within, ops, unlocked
from keras_bert_layers.layers.base import BertLayer, Shape, set_untracked
from keras_bert_layers.layers.block import EncoderBlock

QUERIES_AND_VALUES, WHOLE = (True, False, True), (True,)


class Adapter(BertLayer):
    """Adds `alpha / rank * down @ up` to some parts of a matrix, each with a pair of its own.

    Args:
        adapted: for each equal part of the matrix's outputs, whether it has a pair.

    Attributes:
        down: (inputs, pairs * rank).
        up: (pairs * rank, a part's outputs). It starts at zero, so that nothing changes at first.
    """

    PARTS = ("down", "up")

    def __init__(self, rank: int, alpha: float, adapted: Sequence[bool], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rank, self.alpha, self.adapted = rank, alpha, tuple(adapted)

    def build(self, matrix_shape: Shape) -> None:
        inputs, outputs = (size or 0 for size in matrix_shape)
        inner, limit = sum(self.adapted) * self.rank, inputs**-0.5
        uniform = keras.initializers.RandomUniform(-limit, limit)
        self.down = self.new_weight("down", (inputs, inner), uniform)
        self.up = self.new_weight("up", (inner, outputs // len(self.adapted)))
        self.built = True

    def factors(self, dtype: str = "float32") -> tuple[Tensor, Tensor]:
        """Two matrices, whose product is the change to the whole one."""
        parts = np.eye(len(self.adapted), dtype="float32")[[*self.adapted]].repeat(self.rank, 0)
        up = ops.expand_dims(self.up, 1) * (parts[:, :, None] * np.float32(self.alpha / self.rank))
        return ops.cast(self.down, dtype), ops.cast(ops.reshape(up, (len(parts), -1)), dtype)

    def save_own_variables(self, store: Any) -> None:
        """The adapted layer saves and loads them."""

    def load_own_variables(self, store: Any) -> None:
        pass


def adapt(block: EncoderBlock, rank: int, alpha: float, adapted: Sequence[bool]) -> None:
    """Freeze a block's weights, and give it an adapter on `qkv`.

    The block owns the adapter, as tf-keras trains nothing that lies inside a frozen layer.
    """
    for layer in layers_within(block)[1:]:
        layer.trainable = False
    adapter = Adapter(rank, alpha, adapted, name="adapter", dtype=block.dtype_policy)
    adapter.build(block.qkv.kernel.shape)
    adapter.trainable = block.trainable
    for weight in adapter.weights:
        set_untracked(weight, level=block.qkv.kernel.level)
    with unlocked(block):
        block.adapter = adapter
    set_untracked(block.qkv, adapter=adapter)
