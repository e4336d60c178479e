"""Small layers between the batches that we make and the layers of a user's wrapped model.

A batch may be filled up with rows that have no tokens, and no weight in the loss. A user's layers
never see such a row as empty: a mean over no tokens is NaN, and so is its gradient at any weight.
"""

from keras_bert_layers.backend import Tensor, ops, register
from keras_bert_layers.layers.base import BertLayer


class _Joint(BertLayer):
    """Casts nothing by itself, and passes on no Keras mask."""

    def __init__(self, **kwargs: object) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.built = True

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        return None

    def compute_output_spec(self, inputs: Tensor, *args: Tensor, **kwargs: object) -> Tensor:
        return self.symbolic(inputs.shape, inputs.dtype)


@register
class AsDeclared(_Joint):
    """Gives token ids, segment ids or a padding mask (B, L) the type and length of a user's input.

    Args:
        at_padding: the value of every slot that has no token.
        in_empty_row: that of the first slot, in a row that has no tokens.
    """

    def __init__(
        self, kind: str, length: int | None, at_padding: int, in_empty_row: int, **kwargs: object
    ) -> None:
        super().__init__(**kwargs)
        self.kind = kind
        self.length = length
        self.at_padding = at_padding
        self.in_empty_row = in_empty_row

    def call(self, inputs: Tensor, padding_mask: Tensor) -> Tensor:
        x = ops.where(padding_mask != 0, inputs, self.at_padding)
        is_first = ops.arange(ops.shape(x)[1]) == 0
        x = ops.where(_is_empty(padding_mask)[:, None] & is_first, self.in_empty_row, x)
        if self.length:
            x = _with_length(x, self.length, self.at_padding)
        return ops.cast(x, self.kind)

    def compute_output_spec(self, inputs: Tensor, *args: Tensor, **kwargs: object) -> Tensor:
        return self.symbolic((inputs.shape[0], self.length), self.kind)


@register
class Converted(_Joint):
    """Casts to another type."""

    def __init__(self, kind: str, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.kind = kind

    def call(self, inputs: Tensor) -> Tensor:
        return ops.cast(inputs, self.kind)

    def compute_output_spec(self, inputs: Tensor, *args: Tensor, **kwargs: object) -> Tensor:
        return self.symbolic(inputs.shape, self.kind)


@register
class OnesInEmptyRows(_Joint):
    """Adds 1 to the zeros of the rows that have no tokens, so that they have a norm and a log."""

    def call(self, inputs: Tensor, padding_mask: Tensor) -> Tensor:
        ones = ops.cast(_is_empty(padding_mask), inputs.dtype)
        return inputs + ops.reshape(ones, (-1, *[1] * (len(inputs.shape) - 1)))


@register
class AsLongAs(_Joint):
    """Pads or cuts (B, L, ...) to the length of a padding mask."""

    def call(self, inputs: Tensor, padding_mask: Tensor) -> Tensor:
        return _with_length(inputs, ops.shape(padding_mask)[1], 0)

    def compute_output_spec(self, inputs: Tensor, *args: Tensor, **kwargs: object) -> Tensor:
        [padding_mask] = args
        return self.symbolic((*padding_mask.shape, *inputs.shape[2:]), inputs.dtype)


@register
class WithMask(_Joint):
    """Attaches a Keras mask, as a block does to its output."""

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return inputs + 0  # Keras keeps the mask that a tensor has already

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        return None if mask is None else ops.cast(mask, "bool")


@register
class FirstPosition(_Joint):
    """Gives position 0, where [CLS] is, for each row of a padding mask: (B, 1)."""

    def call(self, inputs: Tensor) -> Tensor:
        return ops.zeros((ops.shape(inputs)[0], 1), "int32")

    def compute_output_spec(self, inputs: Tensor, *args: Tensor, **kwargs: object) -> Tensor:
        return self.symbolic((inputs.shape[0], 1), "int32")


def _is_empty(padding_mask: Tensor) -> Tensor:
    return ops.all(padding_mask == 0, axis=1)


def _with_length(x: Tensor, length: Tensor, fill: int) -> Tensor:
    x = x[:, :length]
    paddings = [[0, 0] for _ in x.shape]
    paddings[1][1] = length - ops.shape(x)[1]
    padded = ops.pad(x, paddings, constant_values=fill)
    return ops.reshape(padded, (ops.shape(x)[0], length, *x.shape[2:]))  # which restores the shape
