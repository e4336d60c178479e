"""The encoder's blocks as one layer, which does no more work than a task's head needs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

from keras_bert_layers.backend import Tensor, keras, ops, register
from keras_bert_layers.layers.base import BertLayer
from keras_bert_layers.layers.block import EncoderBlock
from keras_bert_layers.layers.kernels import current_kernels
from keras_bert_layers.layers.padding import Padded
from keras_bert_layers.layers.positions import Positions, Relative

States = list[tuple[Tensor, Padded]]  # each block's matrix of tokens, with its layout

_watched: ContextVar[States | None] = ContextVar("watched", default=None)


@contextmanager
def watching_states() -> Iterator[States]:
    """Collect the output of each block that a stack runs."""
    token = _watched.set(states := States())
    try:
        yield states
    finally:
        _watched.reset(token)


@register
class BlockStack(BertLayer):
    """Built blocks in a row, as the task models run them.

    Padding is removed once for all blocks. Given `positions` (B, P), or `first_only` for [CLS],
    the last block computes those states alone: (B, P, H) or (B, H). A block may be repeated.

    Where a training step packs rows into lanes, the inputs are lanes: the embedding was given the
    same `padding_mask`. The outputs are always rows.
    """

    def __init__(
        self, blocks: Sequence[EncoderBlock], first_only: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.blocks = list(blocks)
        self.first_only = first_only
        self.built = True

    def call(
        self,
        inputs: Tensor,
        padding_mask: Tensor,
        positions: Tensor | None = None,
        relative: Relative | None = None,
        training: bool | None = None,
    ) -> Tensor:
        if self.first_only:
            positions = ops.zeros((ops.shape(padding_mask)[0], 1), "int32")
        kernels = current_kernels()
        lanes = kernels.lanes(padding_mask)
        layout = kernels.layout(inputs, lanes.mask if lanes else padding_mask, self.blocks[0].unpad)
        x, places = layout.pack(inputs), Positions(layout, relative, lanes)
        seen = States() if (watched := _watched.get()) is None else watched
        for block in self.blocks[:-1]:
            x = block.transform(x, places, training)
            seen.append((x, layout))
        x, layout = self._last_block(x, places, training, positions)
        seen.append((x, layout))
        states = layout.unpack(ops.cast(x, self.blocks[-1].compute_dtype))
        return states[:, 0] if self.first_only else states

    def _last_block(
        self, x: Tensor, places: Positions, training: bool | None, wanted: Tensor | None
    ) -> tuple[Tensor, Padded]:
        """Its `wanted` tokens, and their layout in rows."""
        block, layout, lanes = self.blocks[-1], places.layout, places.lanes
        if wanted is None:
            x = block.transform(x, places, training)
            return lanes.unpack(x, layout) if lanes else (x, layout)
        if lanes is None:
            return block.transform(x, places, training, wanted), layout.of(wanted)
        selection = lanes.select(wanted)
        x = block.transform(x, places, training, selection.slots)
        return selection.unpack(x, layout.of(selection.slots))

    def get_config(self) -> dict[str, Any]:
        blocks = keras.saving.serialize_keras_object(self.blocks)
        return super().get_config() | {"blocks": blocks, "width": self.blocks[0].ffn_out.units}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        blocks = keras.saving.deserialize_keras_object(config["blocks"])
        for block in blocks:
            if not block.built:  # tf-keras leaves that to a call, which they never get
                block.build((None, None, config["width"]))
        return cls(blocks, **{k: v for k, v in config.items() if k not in ("blocks", "width")})

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def compute_output_spec(
        self, inputs: Tensor, padding_mask: Tensor, positions: Tensor | None = None, **kwargs: Any
    ) -> Tensor:
        rows, length, width = inputs.shape
        if self.first_only:
            return self.symbolic((rows, width))
        return self.symbolic((rows, length if positions is None else positions.shape[1], width))
