"""Running a model under XLA: a few static shapes, with rows packed into lanes as in training."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from keras_bert_layers.backend import HOST, tf
from keras_bert_layers.devices.compiled_kernels import CompiledKernels
from keras_bert_layers.devices.passes import Shape, static_shapes
from keras_bert_layers.inference.runner import Runner, height
from keras_bert_layers.layers.lanes import Packing, fill_lanes
from keras_bert_layers.layers.shapes import pad_to
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.task import Axis, Tensors

MASKS = 8  # of a row, in one pass. A row that has more goes through the model again
LAUNCH_SHARE = 16  # launching any pass costs about as much as this share of the widest one


class CompiledRunner(Runner):
    """A pass's plan is the number of its `shape`, and each row's first slot, in `starts`."""

    shapes: list[Shape]

    def _trace_pass(self) -> Any:
        # A masked LM's logits would be too large for the many rows that lanes hold.
        self.takes_masks = "mask_positions" in self.input_names
        packable = isinstance(self.model, TaskModel) and self.model.packs_rows
        self.packed = packable and not self.takes_masks
        self.shapes = static_shapes(self.slots, self.max_length, self.packed)
        if not isinstance(self.model, TaskModel):  # static shapes would hide which axes vary
            plain = tf.function(self._call_model, [self._specs(self.input_names)], autograph=False)
            self._note_outputs(plain.get_concrete_function().structured_outputs)
        self._compiled = tf.function(self._call_packed, jit_compile=True, autograph=False)
        plan = {"shape": tf.TensorSpec((), tf.int32), "starts": tf.TensorSpec((None,), tf.int32)}
        return tf.function(self._run_group, [self.specs, plan], autograph=False)

    def _plan_pass(self, lengths: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
        number = self._cheapest_shape(lengths)
        width, lanes, rows = tf.unstack(tf.gather(self.shapes, number))
        chosen, starts = fill_lanes(lengths, lanes, width, rows // lanes)
        return chosen, {"shape": number, "starts": starts}

    def _plan_lone(self, inputs: Tensors) -> Tensors:
        with tf.device(HOST):
            too_narrow = [shape.width for shape in self.shapes] < self._lengths(inputs)
            number = tf.math.count_nonzero(too_narrow, dtype=tf.int32)
            return {"shape": number, "starts": tf.zeros(1, tf.int32)}

    def _cheapest_shape(self, lengths: tf.Tensor) -> tf.Tensor:
        """For the rows that need the longest one's width. Shorter ones only fill the gaps."""
        widths, lanes, most_rows = np.array(self.shapes, np.int32).T
        fits = widths >= lengths[0]
        narrower = tf.reduce_max(tf.where(fits, 0, widths))
        needing = tf.cast(lengths > narrower, tf.int32)
        by_tokens = -(-tf.reduce_sum(lengths * needing) // (widths * lanes))
        by_rows = -(-tf.reduce_sum(needing) // most_rows)
        passes = tf.cast(tf.maximum(by_tokens, by_rows), tf.float32)
        cost = passes * (widths * lanes + self.slots // LAUNCH_SHARE)
        return tf.argmin(tf.where(fits, cost, np.inf), output_type=tf.int32)

    def _run_group(self, group: Tensors, plan: Tensors) -> Tensors:
        if self.takes_masks:
            return self._for_all_masks(group, plan)
        return self._in_its_shape(group, plan)

    def _in_its_shape(self, group: Tensors, plan: Tensors) -> Tensors:
        ways = [partial(self._in_shape, shape, group, plan["starts"]) for shape in self.shapes]
        return tf.switch_case(plan["shape"], ways)

    def _in_shape(self, shape: Shape, group: Tensors, starts: tf.Tensor) -> Tensors:
        """Spare rows have no tokens."""
        with tf.device(HOST):
            rows, packing = height(group), None
            if self.packed:
                lengths = pad_to(self._lengths(group), [shape.rows])
                packing = Packing.of(
                    pad_to(starts, [shape.rows]), lengths, shape.lanes, shape.width
                )
            inputs = {name: self._padded(name, group[name], shape) for name in self.input_names}
        return {name: x[:rows] for name, x in self._compiled(inputs, packing).items()}

    def _padded(self, name: str, x: tf.Tensor, shape: Shape) -> tf.Tensor:
        if name in self.fill:
            return pad_to(x[:, : shape.width], (shape.rows, shape.width), self.fill[name])
        return pad_to(x, [shape.rows])

    def _call_packed(self, inputs: Tensors, packing: Packing | None) -> Tensors:
        has_cudnn = self.passes.device.has_cudnn_attention
        return self._call_model(inputs, CompiledKernels(packing, has_cudnn, right_padded=False))

    def _for_all_masks(self, group: Tensors, plan: Tensors) -> Tensors:
        """A pass for each `MASKS` of the rows' masks."""
        with tf.device(HOST):
            rows, masks = tf.unstack(tf.shape(group["mask_positions"]))
            turns = tf.maximum(-(-masks // MASKS), 1)
            positions = pad_to(group["mask_positions"], (None, turns * MASKS))
            by_turn = tf.transpose(tf.reshape(positions, (rows, turns, MASKS)), (1, 0, 2))
        run = tf.function(self._in_its_shape, autograph=False).get_concrete_function(
            group | {"mask_positions": tf.TensorSpec((None, MASKS), tf.int32)}, plan
        )
        specs = {
            name: tf.TensorSpec(x.shape, x.dtype) for name, x in run.structured_outputs.items()
        }
        found = tf.map_fn(
            lambda some: run(group | {"mask_positions": some}, plan),
            by_turn,
            fn_output_signature=specs,
            parallel_iterations=1,
        )
        outputs = {name: x[0] for name, x in found.items()}
        for name, x in found.items():
            if self._axis(name) == Axis.MASK:
                by_row = tf.experimental.numpy.swapaxes(x, 0, 1)
                outputs[name] = tf.reshape(by_row, (rows, turns * MASKS, *x.shape[3:]))
        return outputs
