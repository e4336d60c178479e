"""LoRA (Hu et al. 2022): a frozen matrix is trained by adding a product of two thin ones."""

from collections.abc import Sequence

import numpy as np

from keras_bert_layers.backend import Tensor, keras, layers_within, ops, unlocked
from keras_bert_layers.layers.base import BertLayer, Shape, Store, set_untracked
from keras_bert_layers.layers.block import EncoderBlock

# Which equal parts of the `qkv` matrix get an adapter.
QUERIES_AND_VALUES = (True, False, True)
WHOLE = (True,)


class Adapter(BertLayer):
    """Adds `alpha / rank * down @ up` to some parts of a matrix, each with a pair of its own.

    Args:
        adapted: for each equal part of the matrix's outputs, whether it has a pair.

    Attributes:
        down: (inputs, pairs * rank).
        up: (pairs * rank, a part's outputs). It starts at zero, so that nothing changes at first.
    """

    PARTS = ("down", "up")

    def __init__(self, rank: int, alpha: float, adapted: Sequence[bool], **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.rank = rank
        self.alpha = alpha
        self.adapted = tuple(adapted)

    def build(self, matrix_shape: Shape) -> None:
        inputs, outputs = (size or 0 for size in matrix_shape)
        inner = sum(self.adapted) * self.rank
        limit = inputs**-0.5
        uniform = keras.initializers.RandomUniform(-limit, limit)
        self.down = self.new_weight("down", (inputs, inner), uniform)
        self.up = self.new_weight("up", (inner, outputs // len(self.adapted)))
        self.built = True

    def factors(self, dtype: str = "float32") -> tuple[Tensor, Tensor]:
        """Return two thin matrices, whose product is the change to the whole matrix."""
        one_hot = np.eye(len(self.adapted), dtype="float32")[list(self.adapted)]
        parts = one_hot.repeat(self.rank, 0)  # which part each row of `up` adds to
        up = ops.expand_dims(self.up, 1) * (parts[:, :, None] * np.float32(self.alpha / self.rank))
        return ops.cast(self.down, dtype), ops.cast(ops.reshape(up, (len(parts), -1)), dtype)

    def save_own_variables(self, store: Store) -> None:
        """Save nothing: the adapted layer saves and loads these weights."""

    def load_own_variables(self, store: Store) -> None:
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
