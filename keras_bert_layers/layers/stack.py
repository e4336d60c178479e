"""The encoder's blocks as one layer, which does no more work than a task's head needs."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

from keras_bert_layers.backend import Tensor, keras, ops, register
from keras_bert_layers.layers.base import BertLayer
from keras_bert_layers.layers.block import EncoderBlock
from keras_bert_layers.layers.kernels import BlockObserver, call_context, using
from keras_bert_layers.layers.padding import Padded
from keras_bert_layers.layers.positions import Positions, Relative


def observing_blocks(observer: BlockObserver) -> AbstractContextManager[None]:
    """Call `observer(tokens, layout)` after each block that a stack runs in a `with` block."""
    return using(on_block_output=observer)


@register
class BlockStack(BertLayer):
    """Runs built blocks one after another, as the task models do.

    Padding is removed once for all blocks. Given `positions` (B, P), or `first_only` for [CLS],
    the last block computes those states alone: (B, P, H) or (B, H). A block may be repeated.

    If the embedding packed the rows into lanes, the inputs are those lanes. The outputs are always
    rows.
    """

    def __init__(
        self, blocks: Sequence[EncoderBlock], first_only: bool = False, **kwargs: object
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
        wanted = positions
        if self.first_only:
            wanted = ops.zeros((ops.shape(padding_mask)[0], 1), "int32")

        context = call_context()
        kernels = context.kernels_for(training)
        lanes = kernels.lanes
        mask = lanes.mask if lanes else padding_mask
        layout = kernels.layout(inputs, mask, self.blocks[0].unpad)
        shared = Positions(
            layout,
            kernels,
            training,
            context.dropout_keys,
            relative,
            lanes,
            context.on_block_output,
        )

        x, layout = self._run_blocks(layout.pack(inputs), shared, wanted)
        states = layout.unpack(ops.cast(x, self.blocks[-1].compute_dtype))
        return states[:, 0] if self.first_only else states

    def _run_blocks(
        self, x: Tensor, positions: Positions, wanted: Tensor | None
    ) -> tuple[Tensor, Padded]:
        """Return the `wanted` tokens after the last block, and their layout in rows."""
        for block in self.blocks[:-1]:
            x = block.transform(x, positions)
            if positions.on_block_output:
                positions.on_block_output(x, positions.layout)
        x, layout = self._run_last_block(x, positions, wanted)
        if positions.on_block_output:
            positions.on_block_output(x, layout)
        return x, layout

    def _run_last_block(
        self, x: Tensor, positions: Positions, wanted: Tensor | None
    ) -> tuple[Tensor, Padded]:
        block = self.blocks[-1]
        layout = positions.layout
        lanes = positions.lanes
        if lanes is None:
            x = block.transform(x, positions, wanted)
            if wanted is None:
                return x, layout
            return x, layout.of(wanted)
        if wanted is None:
            return lanes.unpack(block.transform(x, positions), layout)
        selection = lanes.select(wanted)
        x = block.transform(x, positions, selection.slots)
        return selection.unpack(x, layout.of(selection.slots))

    def get_config(self) -> dict[str, object]:
        blocks = keras.saving.serialize_keras_object(self.blocks)
        return super().get_config() | {"blocks": blocks, "width": self.blocks[0].ffn_out.units}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        blocks = keras.saving.deserialize_keras_object(config["blocks"])
        for block in blocks:
            if not block.built:  # tf-keras leaves that to a call, which they never get
                block.build((None, None, config["width"]))
        options = {name: x for name, x in config.items() if name not in ("blocks", "width")}
        return cls(blocks, **options)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def compute_output_spec(
        self,
        inputs: Tensor,
        padding_mask: Tensor,
        positions: Tensor | None = None,
        **kwargs: object,
    ) -> Tensor:
        rows, length, width = inputs.shape
        if self.first_only:
            return self.symbolic((rows, width))
        if positions is not None:
            length = positions.shape[1]
        return self.symbolic((rows, length, width))
