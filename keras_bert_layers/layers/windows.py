"""Running a long row as several windows, and pooling their logits."""

from keras_bert_layers.backend import Tensor, ops, register
from keras_bert_layers.layers.base import BertLayer
from keras_bert_layers.layers.padding import Padded, layout_for
from keras_bert_layers.layers.shapes import at_most


def pool(logits: Tensor, owner: Tensor, texts: Tensor, mean: bool) -> Tensor:
    """Pool the logits of each text's windows, by their mean or else by a soft maximum."""
    counts = ops.maximum(ops.segment_sum(ops.ones_like(logits), owner, texts), 1.0)
    if mean:
        return ops.segment_sum(logits, owner, texts) / counts
    top = ops.stop_gradient(ops.maximum(ops.segment_max(logits, owner, texts), -1e4))
    total = ops.segment_sum(ops.exp(logits - ops.take(top, owner, axis=0)), owner, texts)
    return top + ops.log(ops.maximum(total, 1.0) / counts)


def folded(x: Tensor, size: int) -> Tensor:
    """(B, L) to (B, windows, tokens)."""
    rows, length = ops.shape(x)
    size = at_most(length, size)
    count = (length + size - 1) // size
    return ops.reshape(ops.pad(x, [[0, 0], [0, count * size - length]]), (rows, count, size))


class _Windows(BertLayer):
    def __init__(self, size: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.size = size

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def layout(self, padding_mask: Tensor) -> tuple[Padded, Tensor]:
        """Return the windows' layout, and which to run: where shapes may vary, only real ones."""
        has_tokens = ops.max(folded(padding_mask, self.size), axis=2)
        layout = layout_for(padding_mask, has_tokens, unpad=None)
        slots = ops.arange(layout.rows * layout.length)
        slots = ops.reshape(slots, (layout.rows, layout.length, 1))
        return layout, layout.pack(slots)[:, 0]


@register
class SplitWindows(_Windows):
    """Turns an input with a row for each text into one with a row for each window."""

    def call(self, inputs: Tensor, padding_mask: Tensor) -> Tensor:
        x = folded(inputs, self.size)
        _, slots = self.layout(padding_mask)
        return ops.take(ops.reshape(x, (-1, ops.shape(x)[2])), slots, axis=0)

    def compute_output_spec(self, inputs: Tensor, padding_mask: Tensor) -> Tensor:
        return self.symbolic((None, None), inputs.dtype)


@register
class RepeatForWindows(_Windows):
    """Gives each window its text's value of an input that is not tokens."""

    def call(self, inputs: Tensor, padding_mask: Tensor) -> Tensor:
        layout, slots = self.layout(padding_mask)
        return ops.take(inputs, slots // layout.length, axis=0)

    def compute_output_spec(self, inputs: Tensor, padding_mask: Tensor) -> Tensor:
        return self.symbolic((None, *inputs.shape[1:]), inputs.dtype)


@register
class PoolWindows(_Windows):
    """Turns the logits of windows into those of their texts."""

    def __init__(self, size: int, mean: bool, **kwargs: object) -> None:
        super().__init__(size, **kwargs)
        self.mean = mean

    def call(self, inputs: Tensor, padding_mask: Tensor) -> Tensor:
        layout, slots = self.layout(padding_mask)
        real = ops.take(ops.reshape(layout.mask, (-1,)), slots)
        owner = ops.where(real, slots // layout.length, layout.rows)  # padding goes to a spare text
        return pool(inputs, owner, layout.rows + 1, self.mean)[:-1]

    def compute_output_spec(self, inputs: Tensor, padding_mask: Tensor) -> Tensor:
        return self.symbolic((padding_mask.shape[0], inputs.shape[1]), "float32")
