"""From the states of tokens to what a head reads or gives: vectors, chosen states, and logits."""

from keras_bert_layers.backend import Tensor, ops, register
from keras_bert_layers.layers.base import BertLayer

PADDING_LOGIT = -1e4


@register
class Pooling(BertLayer):
    """Makes one vector of a text's states, by "cls", "mean" or "max" pooling."""

    def __init__(self, pooling: str, normalize: bool, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.pooling = pooling
        self.normalize = normalize

    def call(self, states: Tensor, padding_mask: Tensor) -> Tensor:
        x = ops.cast(states, "float32")
        real = ops.cast(padding_mask, "float32")[:, :, None]
        if self.pooling == "cls" and len(x.shape) == 3:
            x = x[:, 0]
        elif self.pooling == "mean":  # states are zero at padding
            x = ops.sum(x, axis=1) / ops.maximum(ops.sum(real, axis=1), 1.0)
        elif self.pooling == "max":
            x = ops.max(ops.where(real > 0, x, -1e9), axis=1) * ops.max(real, axis=1)
        return unit(x) if self.normalize else x

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None


@register
class Finish(BertLayer):
    """Normalises an embedder's vectors if asked, and truncates them to `size`."""

    def __init__(self, normalize: bool, size: int | None, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.normalize = normalize
        self.size = size

    def call(self, x: Tensor) -> Tensor:
        if self.normalize:
            x = unit(x)
        return x[:, : self.size]


def unit(x: Tensor) -> Tensor:
    """Scale each vector to length 1."""
    return x * ops.rsqrt(ops.maximum(ops.sum(ops.square(x), axis=-1, keepdims=True), 1e-24))


@register
class AfterFirst(BertLayer):
    """Puts position 0, where [CLS] is, before the masked positions."""

    def call(self, positions: Tensor) -> Tensor:
        return ops.pad(positions, ((0, 0), (1, 0)))


@register
class WithoutFirst(BertLayer):
    """Drops the state of [CLS], which `AfterFirst` asked for."""

    def call(self, states: Tensor) -> Tensor:
        return states[:, 1:]


@register
class SpanLogits(BertLayer):
    """Splits (B, L, 2) into start and end logits, and masks the padding out of both."""

    def call(self, logits: Tensor, padding_mask: Tensor) -> tuple[Tensor, Tensor]:
        logits = ops.where(ops.cast(padding_mask, "bool")[:, :, None], logits, PADDING_LOGIT)
        return logits[:, :, 0], logits[:, :, 1]
