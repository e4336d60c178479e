"""Running a model inside a graph that answers: rows of similar length go through it together."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from keras_bert_layers.backend import keras, tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.inference.batching import Queues
from keras_bert_layers.inference.fusing import Fusable
from keras_bert_layers.inference.unreadable import Unreadable
from keras_bert_layers.layers.kernels import using_kernels
from keras_bert_layers.layers.shapes import (
    bucket_for,
    fill_padding,
    length_buckets,
    pad_to,
    sizes_to,
)
from keras_bert_layers.models.encoder import TokenModel
from keras_bert_layers.tasks.custom import output_of, task_of
from keras_bert_layers.tasks.inputs import TOKEN_INPUTS, declared, further_inputs
from keras_bert_layers.tasks.lost_text import FLAGS
from keras_bert_layers.tasks.task import Axis, Tensors
from keras_bert_layers.text.preprocessor import watching
from keras_bert_layers.text.template import INPUT_NAMES

WIDTHS = (16, 32, 48, *sizes_to(1 << 20, 32, 4)[1:])  # to which rows are padded
SHORT = 64  # below this length, attention over padding costs less than another pass would
SPLIT_TOKENS = 512  # from here, two halves at once gain more than reading the weights twice costs


Step = Callable[[Tensors], Tensors]


class Runner:
    """Calling it gives a model's outputs by name, in float32.

    Args:
        max_length: tokens in a row or window.
        xla: compile the model, for a few shapes.
        kernels: the arithmetic under its blocks.
        batch: the rows that concurrent calls may run together, if they ask to.
        pad_id: the token that fills rows up, by which a user's model may tell padding.
    """

    def __init__(
        self,
        model: keras.Model,
        max_length: int,
        xla: bool = False,
        kernels: Fusable | None = None,
        batch: int | None = None,
        pad_id: int = 0,
    ) -> None:
        self.model, self.max_length, self.xla = model, max_length, xla
        self.fill = {"token_ids": pad_id, "segment_ids": 0, "padding_mask": 0}
        # A user's own model may read its padding. An export makes sure that it does not.
        self.kernels = kernels or Fusable(rounded=isinstance(model, TokenModel))
        self.kernels.longest, slots = max_length, self.kernels.group_slots
        self.heights = sizes_to(slots, 1, 1 if xla else 2)
        self.widths = (
            length_buckets(max_length)
            if xla
            else (*(n for n in WIDTHS if n < max_length), max_length)
        )
        self.further = further_inputs(model)
        self.fixed_lengths = input_lengths(model)
        self.input_names = list(declared(model) or INPUT_NAMES)
        self.outputs = dict(task_of(model).outputs)
        self._forward = tf.function(
            self._call_model, [self._specs(self.input_names)], autograph=False, jit_compile=xla
        )
        forward = self._forward.get_concrete_function()
        self.variables = forward.variables
        for name, x in forward.structured_outputs.items():
            if name not in self.outputs:  # the model is a user's own
                self.outputs[name] = output_of(x.shape, "mask_positions" in self.input_names)

        # One copy of the model's kernels, and so of its packed weights, however many calls.
        # No public option stops Grappler from inlining a function.
        self._pass_specs = specs = self._specs(self._pass_names())
        once = {"experimental_attributes": {"_noinline": True}, "autograph": False}
        self.one_pass = tf.function(self._run_group, [specs], **once)
        self._queues = None
        if batch:
            rows = {n: max(min(batch, slots // n), 1) for n in length_buckets(max_length)}
            self._queues = Queues(self._run_queued, specs, rows)

    def __call__(self, inputs: Tensors, shrink: Step = dict, batched: bool = False) -> Tensors:
        """A lone row goes straight to the model. `shrink` reduces each group's outputs."""
        queues = self._queues if batched else None

        def run(group: Tensors) -> Tensors:
            outputs = self._queue(queues, group) if queues else self.one_pass(group)
            return shrink({name: self._fitted(name, x, group) for name, x in outputs.items()})

        step = tf.function(run, autograph=False).get_concrete_function(self._pass_specs)
        most_rows = (
            queues.most_rows if queues else lambda length: self.kernels.group_slots // length
        )
        inputs = {name: inputs[name] for name in self._pass_specs}
        # Grappler would copy the model's function for a call under `tf.cond`, but not under this.
        ways = [lambda: self._run_all(inputs, step, most_rows), lambda: step(inputs)]
        return tf.switch_case(tf.cast(_height(inputs) == 1, tf.int32), ways)

    def _run_all(self, inputs: Tensors, step: Any, most_rows: Callable[[Any], Any]) -> Tensors:
        """Sort any number of rows, run them a group at a time, and put them back in order."""
        rows = _height(inputs)
        inputs = {name: pad_to(x, [tf.maximum(rows, 1)]) for name, x in inputs.items()}
        lengths, order = tf.math.top_k(self._lengths(inputs), tf.maximum(rows, 1))
        specs = step.structured_outputs

        def run(first: tf.Tensor | int, after: tf.Tensor) -> dict[str, tf.TensorArray]:
            def run_next(
                start: tf.Tensor, done: dict[str, Any]
            ) -> tuple[tf.Tensor, dict[str, Any]]:
                length = lengths[start]
                alike = tf.reduce_sum(tf.cast((2 * lengths > length) | (length <= SHORT), tf.int32))
                end = tf.reduce_min([after, alike, start + tf.maximum(most_rows(length), 1)])
                outputs = step({name: tf.gather(x, order[start:end]) for name, x in inputs.items()})
                return end, {name: x.write(x.size(), outputs[name]) for name, x in done.items()}

            array = partial(tf.TensorArray, size=0, dynamic_size=True, infer_shape=False)
            start = first, {name: array(x.dtype) for name, x in specs.items()}
            return tf.while_loop(lambda at, _: at < after, run_next, start, parallel_iterations=1)[
                1
            ]

        # TensorFlow spreads small products poorly over cores. Two halves fill each other's gaps.
        total, every = tf.reduce_sum(lengths), tf.size(order)
        middle = tf.math.count_nonzero(2 * tf.cumsum(lengths) - lengths < total, dtype=tf.int32)
        middle = tf.where((total >= SPLIT_TOKENS) & (not self.xla), middle, every)
        first, second = run(0, middle), run(middle, every)
        place = tf.math.invert_permutation(order)[:rows]
        return {n: tf.gather(_joined(first[n], second[n], x), place) for n, x in specs.items()}

    def _run_group(self, group: Tensors) -> Tensors:
        """One pass, padded to a few shapes. Outputs for each token end with the longest row."""
        rows, length = _height(group), tf.reduce_max(self._lengths(group))
        group = group | {name: group[name][:, :length] for name in INPUT_NAMES}
        if self.xla or self.kernels.rounded:
            group, width = self._with_spare_rows(group), bucket_for(length, self.widths)
            kept = (tf.range(_height(group)) < rows)[:, None] | (tf.range(width) == 0)
            for name, fill in self.fill.items():  # a spare row keeps only its first token
                group[name] = tf.where(kept, pad_to(group[name], (None, width), fill), fill)
            unknown_shape = tf.compat.v1.placeholder_with_default
            group = {n: unknown_shape(x, self._pass_specs[n].shape) for n, x in group.items()}
        outputs = self._forward({name: group[name] for name in self.input_names})
        return {
            name: x[:rows, :length] if self._axis(name) == Axis.TOKEN else x[:rows]
            for name, x in outputs.items()
        }

    def _with_spare_rows(self, group: Tensors) -> Tensors:
        rows = _height(group)
        index = tf.minimum(tf.range(bucket_for(rows, self.heights)), rows - 1)
        return {name: tf.gather(x, index) for name, x in group.items()}

    def _queue(self, queues: Queues, group: Tensors) -> Tensors:
        """Rows can only meet at one width. Positions of masks are filled up with -1."""
        length, widest = tf.reduce_max(self._lengths(group)), (None, self.max_length)
        fill = {n: x for n, x in (self.fill | {"mask_positions": -1}).items() if n in group}
        return queues(group | {n: pad_to(group[n], widest, x) for n, x in fill.items()}, length)

    def _run_queued(self, group: Tensors) -> Tensors:
        if (positions := group.get("mask_positions")) is not None:
            most = tf.reduce_max(tf.math.count_nonzero(positions >= 0, 1, dtype=tf.int32))
            group = group | {"mask_positions": tf.maximum(positions[:, :most], 0)}
        return self._run_group(group)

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

    def _call_model(self, inputs: Tensors) -> Tensors:
        fixed = {name: size for name, size in self.fixed_lengths.items() if size}
        inputs = inputs | {
            n: pad_to(inputs[n], (None, x), self.fill.get(n, 0)) for n, x in fixed.items()
        }
        structure = getattr(self.model, "input", None) if declared(self.model) else None
        by_name = isinstance(structure, Mapping) and structure.keys() == inputs.keys()
        if structure is not None and not by_name:
            inputs = tf.nest.pack_sequence_as(structure, [inputs[n] for n in self.input_names])
        with using_kernels(self.kernels):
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
        """Each row's length as far as its last real token, and at least 1."""
        real = inputs["padding_mask"] > 0
        return tf.reduce_max(tf.where(real, tf.range(tf.shape(real)[1]) + 1, 1), axis=1)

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

    def _run_group(self, group: Tensors) -> Tensors:
        outputs = self._forward(self._with_spare_rows(group) if self.kernels.rounded else group)
        return {name: x[: _height(group)] for name, x in outputs.items()}

    def _call_model(self, inputs: Tensors) -> Tensors:
        with watching(self.max_length, self.widths if self.kernels.rounded else ()) as calls:
            outputs = super()._call_model(inputs)
        for name, x in list(outputs.items()):
            if output_of(x.shape, takes_masks=False).per_token:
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


def _height(inputs: Tensors) -> tf.Tensor:
    return tf.shape(next(iter(inputs.values())))[0]


def _joined(first: tf.TensorArray, second: tf.TensorArray, spec: tf.Tensor) -> tf.Tensor:
    """The second may be empty, and then has no shape to join by."""

    def both() -> tf.Tensor:
        return tf.concat([first.concat(), second.concat()], 0)

    return tf.ensure_shape(tf.cond(second.size() > 0, both, first.concat), (None, *spec.shape[1:]))


def input_lengths(model: keras.Model) -> dict[str, int | None]:
    """A functional model's token inputs, each with its length if that is fixed."""
    return {name: x.shape[1] for name, x in declared(model).items() if name in TOKEN_INPUTS}
