"""Running a model inside a graph that answers: rows of similar length go through it together.

One call of the model on a group of rows is a *pass*. Only the model, and what shrinks its outputs,
runs on a GPU. The rest is small steps on integers, each of which would make the host wait for the
device.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from keras_bert_layers.backend import HOST, keras, tf
from keras_bert_layers.devices.passes import Passes
from keras_bert_layers.errors import InputError
from keras_bert_layers.inference.fusing import Fusable
from keras_bert_layers.inference.unreadable import Unreadable
from keras_bert_layers.layers.kernels import Kernels, using_kernels
from keras_bert_layers.layers.lanes import row_lengths
from keras_bert_layers.layers.shapes import bucket_for, fill_padding, pad_to, sizes_to
from keras_bert_layers.models.encoder import TokenModel
from keras_bert_layers.models.precision import computing_in
from keras_bert_layers.tasks.custom import output_of, task_of
from keras_bert_layers.tasks.inputs import TOKEN_INPUTS, declared, further_inputs
from keras_bert_layers.tasks.lost_text import FLAGS
from keras_bert_layers.tasks.task import Axis, Tensors
from keras_bert_layers.text.preprocessor import watching
from keras_bert_layers.text.template import INPUT_NAMES
from keras_bert_layers.text.vectors import count_at, indices

if TYPE_CHECKING:
    from tensorflow.types.experimental import ConcreteFunction, PolymorphicFunction

WIDTHS = (16, 32, 48, *sizes_to(1 << 20, 32, 4)[1:])  # to which rows are padded
SHORT = 64  # below this length, attention over padding costs less than another pass would
SPLIT_TOKENS = 512  # from here, two halves at once gain more than reading the weights twice costs
ROW_NUMBERS = "row numbers"  # kept beside the outputs of the passes
# The input that has as many columns as an output with this second axis.
INPUT_OF_AXIS = {Axis.TOKEN: "token_ids", Axis.MASK: "mask_positions"}
# Tracing in a precision changes the model's layers for a while, and no other trace may see that.
TRACING = threading.RLock()

Step = Callable[[Tensors], Tensors]
Collected = dict[str, "tf.TensorArray"]  # for each output, an entry for each pass so far


class Runner:
    """Runs a model on any number of rows, and gives its outputs by name, in float32.

    Args:
        max_length: the most tokens in a row or window.
        kernels: what the model's blocks compute with.
        pad_id: the id to pad with. A user's model may recognize padding by it.
    """

    def __init__(
        self,
        model: keras.Model,
        max_length: int,
        passes: Passes,
        kernels: Fusable | None = None,
        pad_id: int = 0,
    ) -> None:
        self.model = model
        self.max_length = max_length
        self.passes = passes
        self.pad_values = {"token_ids": pad_id, "segment_ids": 0, "padding_mask": 0}
        # Only a CPU gains from few shapes. A user's own model may read its padding, though an
        # export makes sure that it does not.
        on_cpu = passes.device.kind == "CPU"
        self.kernels = kernels or Fusable(rounded=on_cpu and isinstance(model, TokenModel))
        self.kernels.longest = max_length
        self.slots = passes.slots or self.kernels.group_slots
        self.in_halves = on_cpu and not passes.compiled
        self.row_counts = sizes_to(self.slots, 1, 2)
        self.widths = (*(width for width in WIDTHS if width < max_length), max_length)
        self.further = further_inputs(model)
        self.fixed_lengths = input_lengths(model)
        self.input_names = list(declared(model) or INPUT_NAMES)
        self.specs = self._specs(self._pass_names())
        self.outputs = dict(task_of(model).outputs)
        self._one_pass = self._trace_pass()
        self.variables = self._one_pass.get_concrete_function().variables

    def __call__(self, inputs: Tensors, shrink: Step = dict) -> Tensors:
        """Run the model, and apply `shrink` to each pass's outputs. A lone row is not sorted."""

        def run(group: Tensors, plan: Tensors) -> Tensors:
            outputs = self._one_pass(group, plan)
            widened = {name: self._to_input_width(name, x, group) for name, x in outputs.items()}
            return shrink(widened)

        specs = self._one_pass.input_signature
        step = tf.function(run, autograph=False).get_concrete_function(*specs)
        inputs = {name: inputs[name] for name in self.specs}

        def run_all() -> Tensors:
            return self._run_all(inputs, step)

        def run_lone() -> Tensors:
            return step(inputs, self._plan_lone(inputs))

        with tf.device(HOST):
            is_lone = tf.cast(count_rows(inputs) == 1, tf.int32)
        # Grappler would copy the model's function for a call under `tf.cond`, but not under this.
        return tf.switch_case(is_lone, [run_all, run_lone])

    @cached_property
    def forward(self) -> Step:
        """This runner as a graph of its own, for rows that are already tokenized."""
        return tf.function(lambda inputs: self(inputs), [self.specs], autograph=False)

    def _plan_pass(self, lengths: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
        """Choose the next pass's rows, given the waiting rows' lengths, longest first.

        Returns their indices, and the pass's plan, which only a compiled runner needs.
        """
        longest = lengths[0]
        is_similar = (2 * lengths > longest) | (longest <= SHORT)
        similar = tf.math.count_nonzero(is_similar, dtype=tf.int32)
        rows = tf.clip_by_value(self.slots // longest, 1, similar)
        return tf.range(rows), {}

    def _plan_lone(self, inputs: Tensors) -> Tensors:
        return {}

    def _run_all(self, inputs: Tensors, step: ConcreteFunction) -> Tensors:
        """Sort any number of rows, run them a pass at a time, and put them back in order."""
        with tf.device(HOST):
            rows = count_rows(inputs)
            inputs = {name: pad_to(x, [tf.maximum(rows, 1)]) for name, x in inputs.items()}
            lengths = self._lengths(inputs)
            sorted_lengths, order = tf.math.top_k(lengths, tf.maximum(rows, 1))
            parts = self._split(sorted_lengths, order)
        done = [self._run_part(inputs, lengths, part, step) for part in parts]
        with tf.device(HOST):
            joined = {}
            for name in done[0]:
                joined[name] = _joined(*(part[name] for part in done))
            places = tf.math.invert_permutation(joined[ROW_NUMBERS])[:rows]
            outputs = {}
            for name, spec in step.structured_outputs.items():
                in_order = tf.gather(joined[name], places)
                outputs[name] = tf.ensure_shape(in_order, (None, *spec.shape[1:]))
            return outputs

    def _split(self, lengths: tf.Tensor, order: tf.Tensor) -> list[tf.Tensor]:
        """Split the sorted rows into parts that run at the same time.

        TensorFlow spreads small matmuls poorly over cores, so two halves keep more cores busy.
        """
        if not self.in_halves:
            return [order]
        total = tf.reduce_sum(lengths)
        in_first_half = 2 * tf.cumsum(lengths) - lengths < total
        middle = tf.math.count_nonzero(in_first_half, dtype=tf.int32)
        middle = tf.where(total >= SPLIT_TOKENS, middle, tf.size(order))
        return [order[:middle], order[middle:]]

    def _run_part(
        self, inputs: Tensors, lengths: tf.Tensor, part: tf.Tensor, step: ConcreteFunction
    ) -> Collected:
        """Run the rows whose numbers `part` lists, longest first, and collect their outputs."""

        def any_left(waiting: tf.Tensor, done: Collected) -> tf.Tensor:
            with tf.device(HOST):
                return tf.size(waiting) > 0

        def run_next(waiting: tf.Tensor, done: Collected) -> tuple[tf.Tensor, Collected]:
            with tf.device(HOST):
                chosen, plan = self._plan_pass(tf.gather(lengths, waiting))
                numbers = tf.gather(waiting, chosen)
                group = {name: tf.gather(x, numbers) for name, x in inputs.items()}
                is_left = count_at(chosen, tf.size(waiting)) == 0
                waiting = tf.gather(waiting, indices(is_left))
            outputs = step(group, plan) | {ROW_NUMBERS: numbers}
            with tf.device(HOST):
                done = {name: x.write(x.size(), outputs[name]) for name, x in done.items()}
            return waiting, done

        dtypes = {name: x.dtype for name, x in step.structured_outputs.items()}
        dtypes[ROW_NUMBERS] = tf.int32
        empty = {}
        with tf.device(HOST):
            for name, dtype in dtypes.items():
                empty[name] = tf.TensorArray(dtype, size=0, dynamic_size=True, infer_shape=False)
        part = _with_unknown_shape(part, (None,))
        _, collected = tf.while_loop(any_left, run_next, (part, empty), parallel_iterations=1)
        return collected

    def _trace_pass(self) -> PolymorphicFunction:
        """Return the function that runs one pass, given a group of rows and its plan."""
        specs = self._specs(self.input_names)
        self._forward = tf.function(self._call_model, [specs], autograph=False)
        self._note_outputs(self._forward.get_concrete_function().structured_outputs)
        # All calls share one copy of the model's kernels, and so of its packed weights.
        # No public option stops Grappler from inlining a function.
        return tf.function(
            self._run_group,
            [self.specs, {}],
            autograph=False,
            experimental_attributes={"_noinline": True},
        )

    def _note_outputs(self, outputs: Tensors) -> None:
        """Infer the axes of a user's own model's outputs, which no task declares."""
        for name, x in outputs.items():
            if name not in self.outputs:
                self.outputs[name] = output_of(x.shape)

    def _run_group(self, group: Tensors, plan: Tensors) -> Tensors:
        """Run one pass. An output for each token comes back as wide as the longest row."""
        with tf.device(HOST):
            rows = count_rows(group)
            length = tf.reduce_max(self._lengths(group))
            group = group | {name: group[name][:, :length] for name in INPUT_NAMES}
            if self.kernels.rounded:
                group = self._rounded(group, bucket_for(length, self.widths))
        outputs = self._forward({name: group[name] for name in self.input_names})
        trimmed = {}
        for name, x in outputs.items():
            if self.outputs[name].per_token:
                trimmed[name] = x[:rows, :length]
            else:
                trimmed[name] = x[:rows]
        return trimmed

    def _rounded(self, group: Tensors, width: tf.Tensor | int) -> Tensors:
        """Pad a group to one of a few shapes. Each spare row keeps only its first token."""
        rows = count_rows(group)
        group = self._with_spare_rows(group)
        is_real_row = tf.range(count_rows(group)) < rows
        kept = is_real_row[:, None] | (tf.range(width) == 0)
        for name, pad_value in self.pad_values.items():
            padded = pad_to(group[name], (None, width), pad_value)
            group[name] = tf.where(kept, padded, pad_value)
        return {name: _with_unknown_shape(x, self.specs[name].shape) for name, x in group.items()}

    def _with_spare_rows(self, group: Tensors) -> Tensors:
        """Repeat the last row until the number of rows is one of `row_counts`."""
        rows = count_rows(group)
        rounded = bucket_for(rows, self.row_counts)
        index = tf.minimum(tf.range(rounded), rows - 1)
        return {name: tf.gather(x, index) for name, x in group.items()}

    def _to_input_width(self, name: str, x: tf.Tensor, group: Tensors) -> tf.Tensor:
        """Cut or pad an output for each token or mask, to the width of the input that has those."""
        axis = self._second_axis(name)
        if axis not in INPUT_OF_AXIS or INPUT_OF_AXIS[axis] not in group:
            return x
        width = tf.shape(group[INPUT_OF_AXIS[axis]])[1]
        return pad_to(x[:, :width], (None, width))

    def _second_axis(self, name: str) -> Axis | None:
        axes = self.outputs[name].axes
        if len(axes) < 2:
            return None
        return axes[1]

    def _pass_names(self) -> list[str]:
        """List a pass's inputs: all the tokenizer's outputs, and whatever else the model takes."""
        return list(dict.fromkeys([*INPUT_NAMES, *self.input_names]))

    def _call_model(self, inputs: Tensors, kernels: Kernels | None = None) -> Tensors:
        structured = self._as_model_takes(inputs)
        in_precision = computing_in(self.passes.precision, [self.model])
        with TRACING, using_kernels(kernels or self.kernels), in_precision:
            outputs = self.model(structured, training=False)
        named = self._by_name(outputs)
        _check_outputs(named)
        for name, x in named.items():
            if x.dtype.is_floating:
                named[name] = tf.cast(x, tf.float32)
        return named

    def _as_model_takes(self, inputs: Tensors) -> object:
        """Pad the inputs to any fixed lengths, and nest them as a functional model's inputs are."""
        inputs = dict(inputs)
        for name, length in self.fixed_lengths.items():
            if length:
                inputs[name] = pad_to(inputs[name], (None, length), self.pad_values.get(name, 0))
        if not declared(self.model):
            return inputs
        structure = getattr(self.model, "input", None)
        by_name = isinstance(structure, Mapping) and structure.keys() == inputs.keys()
        if structure is None or by_name:
            return inputs
        return tf.nest.pack_sequence_as(structure, [inputs[name] for name in self.input_names])

    def _by_name(self, outputs: Tensors | Sequence[tf.Tensor] | tf.Tensor) -> Tensors:
        if isinstance(outputs, Mapping):
            return dict(outputs)
        if isinstance(outputs, list | tuple):
            return {f"output_{index}": x for index, x in enumerate(outputs)}
        name = next(iter(self.outputs), "output")
        return {name: outputs}

    def _lengths(self, inputs: Tensors) -> tf.Tensor:
        return tf.maximum(row_lengths(inputs["padding_mask"]), 1)

    def _specs(self, names: Sequence[str]) -> dict[str, tf.TensorSpec]:
        specs = {}
        for name in names:
            if name in self.further:
                specs[name] = self.further[name].spec()
            else:
                specs[name] = tf.TensorSpec((None, None), tf.int32)
        return specs


class TextRunner(Runner):
    """Runs a model that takes strings, and has a Preprocessor. Its outputs are whole answers."""

    def _lengths(self, inputs: Tensors) -> tf.Tensor:
        """Estimate each row's tokens. Few texts have more than one for every three bytes."""
        total_bytes = 0
        for x in inputs.values():
            if x.dtype == tf.string:
                sizes = tf.strings.length(x)
                total_bytes += tf.reduce_sum(sizes, list(range(1, sizes.shape.rank)))
        return tf.minimum(total_bytes // 3 + 2, self.max_length)

    def _pass_names(self) -> list[str]:
        return self.input_names

    def _run_group(self, group: Tensors, plan: Tensors) -> Tensors:
        padded = group
        if self.kernels.rounded:
            padded = self._with_spare_rows(group)
        outputs = self._forward(padded)
        return {name: x[: count_rows(group)] for name, x in outputs.items()}

    def _call_model(self, inputs: Tensors, kernels: Kernels | None = None) -> Tensors:
        widths = self.widths if self.kernels.rounded else ()
        with watching(self.max_length, widths) as calls:
            outputs = super()._call_model(inputs, kernels)
        per_token = [name for name, x in outputs.items() if output_of(x.shape).per_token]
        for name in per_token:
            if len(calls) != 1:
                raise InputError(
                    f"The output {name} has a value for each token, so the model must call a "
                    f"Preprocessor once, and not {len(calls)} times."
                )
            real = calls[0].padding_mask
            zeroed = fill_padding(outputs[name], real > 0, 0)
            outputs[name] = pad_to(zeroed, (None, self.max_length))
            outputs["count"] = tf.reduce_sum(real, axis=1)
        unreadable = [Unreadable(call.tokenizer).of_packed(call.token_ids) for call in calls]
        outputs["unreadable"] = tf.reduce_any(unreadable, axis=0)
        outputs["truncated"] = tf.reduce_any([call.truncated for call in calls], axis=0)
        return outputs


def count_rows(inputs: Tensors) -> tf.Tensor:
    first = next(iter(inputs.values()))
    return tf.shape(first)[0]


def input_lengths(model: keras.Model) -> dict[str, int | None]:
    """Return the length of each token input of a functional model, or None if it is not fixed."""
    return {name: x.shape[1] for name, x in declared(model).items() if name in TOKEN_INPUTS}


def _check_outputs(outputs: Tensors) -> None:
    reserved = outputs.keys() & {"count", "invalid", *FLAGS}
    if reserved:
        raise InputError(f"Answers have a `{min(reserved)}` of their own. Rename that output.")
    for name, x in outputs.items():
        if tf.nest.is_nested(x):
            raise InputError(f"The output {name} holds several tensors. Give each a name.")


def _with_unknown_shape(x: tf.Tensor, shape: Sequence[int | None]) -> tf.Tensor:
    """Hide all of a tensor's static shape that `shape` leaves open."""
    return tf.compat.v1.placeholder_with_default(x, shape)


def _joined(first: tf.TensorArray, second: tf.TensorArray | None = None) -> tf.Tensor:
    """Concatenate the passes of one part or two. An empty second part has no shape to join by."""
    if second is None:
        return first.concat()

    def both() -> tf.Tensor:
        return tf.concat([first.concat(), second.concat()], 0)

    return tf.cond(second.size() > 0, both, first.concat)
