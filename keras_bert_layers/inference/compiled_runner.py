"""Running a model under XLA: a few static shapes, with rows packed into lanes as in training."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from keras_bert_layers.backend import HOST, tf
from keras_bert_layers.devices.compiled_kernels import CompiledKernels
from keras_bert_layers.devices.passes import Shape, static_shapes
from keras_bert_layers.inference.runner import Runner, count_rows
from keras_bert_layers.layers.lanes import Packing, fill_lanes
from keras_bert_layers.layers.shapes import pad_to
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.task import Axis, Tensors

if TYPE_CHECKING:
    from tensorflow.types.experimental import PolymorphicFunction

MASKS = 8  # of a row, in one pass. A row that has more goes through the model again
LAUNCH_SHARE = 16  # launching a pass costs about as much as `slots` divided by this many tokens


class CompiledRunner(Runner):
    """Runs each pass in one of `shapes`, each of which XLA compiles once.

    A pass's plan has `shape`, an index into those, and `starts`, the first slot of each row.
    """

    shapes: list[Shape]

    def _trace_pass(self) -> PolymorphicFunction:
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
        index = self._cheapest_shape(lengths)
        width, lanes, rows = tf.unstack(tf.gather(self.shapes, index))
        chosen, starts = fill_lanes(lengths, lanes, width, rows // lanes)
        return chosen, {"shape": index, "starts": starts}

    def _plan_lone(self, inputs: Tensors) -> Tensors:
        """Choose the first shape that is wide enough, which is also the smallest."""
        widths = [shape.width for shape in self.shapes]
        with tf.device(HOST):
            too_narrow = widths < self._lengths(inputs)
            index = tf.math.count_nonzero(too_narrow, dtype=tf.int32)
            return {"shape": index, "starts": tf.zeros(1, tf.int32)}

    def _cheapest_shape(self, lengths: tf.Tensor) -> tf.Tensor:
        """Return the index of the cheapest shape for the rows that need the longest one's width.

        Shorter rows do not count, as they only fill the gaps.
        """
        widths, lanes, most_rows = np.array(self.shapes, np.int32).T
        slots = widths * lanes
        fits = widths >= lengths[0]
        next_narrower = tf.reduce_max(tf.where(fits, 0, widths))
        is_long = tf.cast(lengths > next_narrower, tf.int32)
        by_tokens = _divide_up(tf.reduce_sum(lengths * is_long), slots)
        by_rows = _divide_up(tf.reduce_sum(is_long), most_rows)
        passes = tf.cast(tf.maximum(by_tokens, by_rows), tf.float32)
        cost = passes * (slots + self.slots // LAUNCH_SHARE)
        return tf.argmin(tf.where(fits, cost, np.inf), output_type=tf.int32)

    def _run_group(self, group: Tensors, plan: Tensors) -> Tensors:
        if self.takes_masks:
            return self._run_all_masks(group, plan)
        return self._run_as_planned(group, plan)

    def _run_as_planned(self, group: Tensors, plan: Tensors) -> Tensors:
        starts = plan["starts"]
        branches = [partial(self._run_in_shape, shape, group, starts) for shape in self.shapes]
        return tf.switch_case(plan["shape"], branches)

    def _run_in_shape(self, shape: Shape, group: Tensors, starts: tf.Tensor) -> Tensors:
        """Pad a group to a static shape, and run it. The spare rows have no tokens."""
        with tf.device(HOST):
            rows = count_rows(group)
            packing = None
            if self.packed:
                lengths = pad_to(self._lengths(group), [shape.rows])
                starts = pad_to(starts, [shape.rows])
                packing = Packing.of(starts, lengths, shape.lanes, shape.width)
            inputs = {name: self._padded(name, group[name], shape) for name in self.input_names}
        outputs = self._compiled(inputs, packing)
        return {name: x[:rows] for name, x in outputs.items()}

    def _padded(self, name: str, x: tf.Tensor, shape: Shape) -> tf.Tensor:
        if name in self.pad_values:
            return pad_to(x[:, : shape.width], (shape.rows, shape.width), self.pad_values[name])
        return pad_to(x, [shape.rows])

    def _call_packed(self, inputs: Tensors, packing: Packing | None) -> Tensors:
        has_cudnn = self.passes.device.has_cudnn_attention
        return self._call_model(inputs, CompiledKernels(packing, has_cudnn, right_padded=False))

    def _run_all_masks(self, group: Tensors, plan: Tensors) -> Tensors:
        """Run a group in turns, each of which predicts the next `MASKS` masks of every row."""
        with tf.device(HOST):
            rows, masks = tf.unstack(tf.shape(group["mask_positions"]))
            turns = tf.maximum(_divide_up(masks, MASKS), 1)
            positions = pad_to(group["mask_positions"], (None, turns * MASKS))
            positions = tf.reshape(positions, (rows, turns, MASKS))
            by_turn = tf.transpose(positions, (1, 0, 2))

        one_turn = group | {"mask_positions": tf.TensorSpec((None, MASKS), tf.int32)}
        function = tf.function(self._run_as_planned, autograph=False)
        run = function.get_concrete_function(one_turn, plan)

        def run_turn(mask_positions: tf.Tensor) -> Tensors:
            return run(group | {"mask_positions": mask_positions}, plan)

        specs = {}
        for name, x in run.structured_outputs.items():
            specs[name] = tf.TensorSpec(x.shape, x.dtype)
        stacked = tf.map_fn(run_turn, by_turn, fn_output_signature=specs, parallel_iterations=1)
        outputs = {name: x[0] for name, x in stacked.items()}  # only the masks' outputs differ
        for name, x in stacked.items():
            if self._second_axis(name) == Axis.MASK:
                by_row = tf.experimental.numpy.swapaxes(x, 0, 1)
                outputs[name] = tf.reshape(by_row, (rows, turns * MASKS, *x.shape[3:]))
        return outputs


def _divide_up(x: tf.Tensor, divisor: np.ndarray | int) -> tf.Tensor:
    """Divide integers, and round up."""
    return -(-x // divisor)
