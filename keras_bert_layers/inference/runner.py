"""Running a model inside a graph that answers: rows of similar length go through it together.

Only the model, and what shrinks its outputs, runs on a GPU. The rest is small steps on integers,
each of which would make the host wait for the device.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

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

WIDTHS = (16, 32, 48, *sizes_to(1 << 20, 32, 4)[1:])  # to which rows are padded
SHORT = 64  # below this length, attention over padding costs less than another pass would
SPLIT_TOKENS = 512  # from here, two halves at once gain more than reading the weights twice costs
ROW_NUMBERS = "row numbers"  # kept beside the outputs of the passes
# Tracing in a precision changes the model's layers meanwhile, which no other trace may see.
TRACING = threading.RLock()

Step = Callable[[Tensors], Tensors]


class Runner:
    """Calling it gives a model's outputs by name, in float32.

    Args:
        max_length: tokens in a row or window.
        kernels: the arithmetic under its blocks.
        pad_id: the token that fills rows up, by which a user's model may tell padding.
    """

    def __init__(
        self,
        model: keras.Model,
        max_length: int,
        passes: Passes,
        kernels: Fusable | None = None,
        pad_id: int = 0,
    ) -> None:
        self.model, self.max_length, self.passes = model, max_length, passes
        self.fill = {"token_ids": pad_id, "segment_ids": 0, "padding_mask": 0}
        # Only a CPU gains from few shapes. A user's own model may read its padding, though an
        # export makes sure that it does not.
        on_cpu = passes.device.kind == "CPU"
        self.kernels = kernels or Fusable(rounded=on_cpu and isinstance(model, TokenModel))
        self.kernels.longest = max_length
        self.slots = passes.slots or self.kernels.group_slots
        self.in_halves = on_cpu and not passes.compiled
        self.heights = sizes_to(self.slots, 1, 2)
        self.widths = (*(n for n in WIDTHS if n < max_length), max_length)
        self.further = further_inputs(model)
        self.fixed_lengths = input_lengths(model)
        self.input_names = list(declared(model) or INPUT_NAMES)
        self.specs = self._specs(self._pass_names())
        self.outputs = dict(task_of(model).outputs)
        self._one_pass = self._trace_pass()
        self.variables = self._one_pass.get_concrete_function().variables

    def __call__(self, inputs: Tensors, shrink: Step = dict) -> Tensors:
        """A lone row goes straight to the model. `shrink` reduces each pass's outputs."""

        def run(group: Tensors, plan: Tensors) -> Tensors:
            outputs = self._one_pass(group, plan)
            return shrink({name: self._fitted(name, x, group) for name, x in outputs.items()})

        specs = self._one_pass.input_signature
        step = tf.function(run, autograph=False).get_concrete_function(*specs)
        inputs = {name: inputs[name] for name in self.specs}
        with tf.device(HOST):
            is_lone = tf.cast(height(inputs) == 1, tf.int32)
        # Grappler would copy the model's function for a call under `tf.cond`, but not under this.
        ways = [lambda: self._run_all(inputs, step), lambda: step(inputs, self._plan_lone(inputs))]
        return tf.switch_case(is_lone, ways)

    @cached_property
    def forward(self) -> Step:
        """The same as a graph of its own, for rows that are tokenized already."""
        return tf.function(lambda inputs: self(inputs), [self.specs], autograph=False)

    def _plan_pass(self, lengths: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
        """Of rows with these lengths, longest first: those of the next pass, and how it runs."""
        longest = lengths[0]
        alike = tf.math.count_nonzero((2 * lengths > longest) | (longest <= SHORT), dtype=tf.int32)
        return tf.range(tf.clip_by_value(self.slots // longest, 1, alike)), {}

    def _plan_lone(self, inputs: Tensors) -> Tensors:
        return {}

    def _run_all(self, inputs: Tensors, step: Any) -> Tensors:
        """Sort any number of rows, run them a pass at a time, and put them back in order."""
        with tf.device(HOST):
            rows = height(inputs)
            inputs = {name: pad_to(x, [tf.maximum(rows, 1)]) for name, x in inputs.items()}
            lengths = self._lengths(inputs)
            shares = self._shares(*tf.math.top_k(lengths, tf.maximum(rows, 1)))
        done = [self._run_share(inputs, lengths, share, step) for share in shares]
        with tf.device(HOST):
            joined = {name: _joined(*(x[name] for x in done)) for name in done[0]}
            places = tf.math.invert_permutation(joined[ROW_NUMBERS])[:rows]
            return {
                name: tf.ensure_shape(tf.gather(joined[name], places), (None, *spec.shape[1:]))
                for name, spec in step.structured_outputs.items()
            }

    def _shares(self, lengths: tf.Tensor, order: tf.Tensor) -> list[tf.Tensor]:
        """TensorFlow spreads small matmuls poorly over cores. Two halves fill each other's gaps."""
        if not self.in_halves:
            return [order]
        total = tf.reduce_sum(lengths)
        middle = tf.math.count_nonzero(2 * tf.cumsum(lengths) - lengths < total, dtype=tf.int32)
        middle = tf.where(total >= SPLIT_TOKENS, middle, tf.size(order))
        return [order[:middle], order[middle:]]

    def _run_share(
        self, inputs: Tensors, lengths: tf.Tensor, share: tf.Tensor, step: Any
    ) -> dict[str, tf.TensorArray]:
        """The outputs of some rows, which are given by their numbers, longest first."""

        def any_left(waiting: tf.Tensor, _: Any) -> tf.Tensor:
            with tf.device(HOST):
                return tf.size(waiting) > 0

        def run_next(waiting: tf.Tensor, done: dict[str, Any]) -> tuple[tf.Tensor, dict[str, Any]]:
            with tf.device(HOST):
                chosen, plan = self._plan_pass(tf.gather(lengths, waiting))
                numbers = tf.gather(waiting, chosen)
                group = {name: tf.gather(x, numbers) for name, x in inputs.items()}
                waiting = tf.gather(waiting, indices(count_at(chosen, tf.size(waiting)) == 0))
            outputs = step(group, plan) | {ROW_NUMBERS: numbers}
            with tf.device(HOST):
                return waiting, {name: x.write(x.size(), outputs[name]) for name, x in done.items()}

        dtypes = {name: x.dtype for name, x in step.structured_outputs.items()}
        with tf.device(HOST):
            empty = {
                name: tf.TensorArray(dtype, size=0, dynamic_size=True, infer_shape=False)
                for name, dtype in (dtypes | {ROW_NUMBERS: tf.int32}).items()
            }
        share = _with_unknown_shape(share, (None,))
        return tf.while_loop(any_left, run_next, (share, empty), parallel_iterations=1)[1]

    def _trace_pass(self) -> Any:
        """A function of a group of rows and its plan."""
        specs = self._specs(self.input_names)
        self._forward = tf.function(self._call_model, [specs], autograph=False)
        self._note_outputs(self._forward.get_concrete_function().structured_outputs)
        # One copy of the model's kernels, and so of its packed weights, however many calls.
        # No public option stops Grappler from inlining a function.
        once = {"experimental_attributes": {"_noinline": True}, "autograph": False}
        return tf.function(self._run_group, [self.specs, {}], **once)

    def _note_outputs(self, outputs: Tensors) -> None:
        for name, x in outputs.items():
            if name not in self.outputs:  # the model is a user's own
                self.outputs[name] = output_of(x.shape)

    def _run_group(self, group: Tensors, plan: Tensors) -> Tensors:
        """One pass, padded to a few shapes. Outputs for each token end with the longest row."""
        with tf.device(HOST):
            rows, length = height(group), tf.reduce_max(self._lengths(group))
            group = group | {name: group[name][:, :length] for name in INPUT_NAMES}
            if self.kernels.rounded:
                group = self._rounded(group, bucket_for(length, self.widths))
        outputs = self._forward({name: group[name] for name in self.input_names})
        return {
            name: x[:rows, :length] if self._axis(name) == Axis.TOKEN else x[:rows]
            for name, x in outputs.items()
        }

    def _rounded(self, group: Tensors, width: tf.Tensor | int) -> Tensors:
        """With spare rows, which keep only their first token, and with spare slots."""
        rows, group = height(group), self._with_spare_rows(group)
        kept = (tf.range(height(group)) < rows)[:, None] | (tf.range(width) == 0)
        for name, fill in self.fill.items():
            group[name] = tf.where(kept, pad_to(group[name], (None, width), fill), fill)
        return {name: _with_unknown_shape(x, self.specs[name].shape) for name, x in group.items()}

    def _with_spare_rows(self, group: Tensors) -> Tensors:
        rows = height(group)
        index = tf.minimum(tf.range(bucket_for(rows, self.heights)), rows - 1)
        return {name: tf.gather(x, index) for name, x in group.items()}

    def _fitted(self, name: str, x: tf.Tensor, group: Tensors) -> tf.Tensor:
        """An output for each token or mask, as wide as the input that has those."""
        axes = {Axis.TOKEN: "token_ids", Axis.MASK: "mask_positions"}
        if (source := axes.get(self._axis(name))) not in group:
            return x
        width = tf.shape(group[source])[1]
        return pad_to(x[:, :width], (None, width))

    def _axis(self, name: str) -> Any:
        return (*self.outputs[name].axes, None)[1]

    def _pass_names(self) -> list[str]:
        return [*dict.fromkeys([*INPUT_NAMES, *self.input_names])]

    def _call_model(self, inputs: Tensors, kernels: Kernels | None = None) -> Tensors:
        fixed = {name: size for name, size in self.fixed_lengths.items() if size}
        inputs = inputs | {
            n: pad_to(inputs[n], (None, x), self.fill.get(n, 0)) for n, x in fixed.items()
        }
        structure = getattr(self.model, "input", None) if declared(self.model) else None
        by_name = isinstance(structure, Mapping) and structure.keys() == inputs.keys()
        if structure is not None and not by_name:
            inputs = tf.nest.pack_sequence_as(structure, [inputs[n] for n in self.input_names])
        in_precision = computing_in(self.passes.precision, [self.model])
        with TRACING, using_kernels(kernels or self.kernels), in_precision:
            outputs = self.model(inputs, training=False)
        if isinstance(outputs, list | tuple):
            outputs = {f"output_{index}": x for index, x in enumerate(outputs)}
        elif not isinstance(outputs, Mapping):
            outputs = {next(iter(self.outputs), "output"): outputs}
        if taken := outputs.keys() & {"count", "invalid", *FLAGS}:
            raise InputError(f"Answers have a `{taken.pop()}` of their own. Rename that output.")
        if nested := [name for name, x in outputs.items() if tf.nest.is_nested(x)]:
            raise InputError(f"The output {nested[0]} holds several tensors. Give each a name.")
        return {n: tf.cast(x, tf.float32) if x.dtype.is_floating else x for n, x in outputs.items()}

    def _lengths(self, inputs: Tensors) -> tf.Tensor:
        return tf.maximum(row_lengths(inputs["padding_mask"]), 1)

    def _specs(self, names: Sequence[str]) -> dict[str, tf.TensorSpec]:
        ids = tf.TensorSpec((None, None), tf.int32)
        return {name: self.further[name].spec() if name in self.further else ids for name in names}


class TextRunner(Runner):
    """For a model that takes strings, and has a Preprocessor. Its outputs are whole answers."""

    def _lengths(self, inputs: Tensors) -> tf.Tensor:
        """Estimates: few texts have more than a token for every three bytes."""
        sizes = (tf.strings.length(x) for x in inputs.values() if x.dtype == tf.string)
        total = sum(tf.reduce_sum(x, list(range(1, x.shape.rank))) for x in sizes)
        return tf.minimum(total // 3 + 2, self.max_length)

    def _pass_names(self) -> list[str]:
        return self.input_names

    def _run_group(self, group: Tensors, plan: Tensors) -> Tensors:
        outputs = self._forward(self._with_spare_rows(group) if self.kernels.rounded else group)
        return {name: x[: height(group)] for name, x in outputs.items()}

    def _call_model(self, inputs: Tensors, kernels: Kernels | None = None) -> Tensors:
        with watching(self.max_length, self.widths if self.kernels.rounded else ()) as calls:
            outputs = super()._call_model(inputs, kernels)
        for name, x in list(outputs.items()):
            if output_of(x.shape).per_token:
                if len(calls) != 1:
                    raise InputError(
                        f"The output {name} has a value for each token, but of which text?"
                    )
                real = calls[0].padding_mask
                outputs[name] = pad_to(fill_padding(x, real > 0, 0), (None, self.max_length))
                outputs["count"] = tf.reduce_sum(real, axis=1)
        unread = [Unreadable(call.tokenizer).of_packed(call.token_ids) for call in calls]
        outputs["unreadable"] = tf.reduce_any(unread, axis=0)
        return outputs | {"truncated": tf.reduce_any([call.truncated for call in calls], axis=0)}


def height(inputs: Tensors) -> tf.Tensor:
    return tf.shape(next(iter(inputs.values())))[0]


def _with_unknown_shape(x: tf.Tensor, shape: Any) -> tf.Tensor:
    return tf.compat.v1.placeholder_with_default(x, shape)


def _joined(first: tf.TensorArray, second: tf.TensorArray | None = None) -> tf.Tensor:
    """The second may be empty, and then has no shape to join by."""
    if second is None:
        return first.concat()

    def both() -> tf.Tensor:
        return tf.concat([first.concat(), second.concat()], 0)

    return tf.cond(second.size() > 0, both, first.concat)


def input_lengths(model: keras.Model) -> dict[str, int | None]:
    """A functional model's token inputs, each with its length if that is fixed."""
    return {name: x.shape[1] for name, x in declared(model).items() if name in TOKEN_INPUTS}
