"""Running a model inside a graph that answers: rows of similar length go through it together."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from keras_bert_layers.backend import keras, tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.inference.fusing import Fusable
from keras_bert_layers.layers.kernels import Kernels, using_kernels
from keras_bert_layers.layers.shapes import bucket_for, fill_padding, pad_to
from keras_bert_layers.tasks.custom import output_of, task_of
from keras_bert_layers.tasks.inputs import TOKEN_INPUTS, declared, further_inputs
from keras_bert_layers.tasks.task import Tensors
from keras_bert_layers.text.preprocessor import watching
from keras_bert_layers.text.template import INPUT_NAMES

GROUP_SLOTS = 2048  # rows times length, which bounds memory whatever the batch
SHORT = 64  # below this length, attention over padding costs less than another pass would
SPLIT_TOKENS = 512  # from here, two halves at once gain more than reading the weights twice costs


class Runner:
    """Calling it gives a model's outputs by name, in float32.

    Args:
        max_length: tokens in a row or window.
        buckets: compile the model with XLA, for these lengths.
        kernels: the arithmetic under its blocks.
    """

    def __init__(
        self,
        model: keras.Model,
        max_length: int,
        buckets: Sequence[int] | None = None,
        kernels: Kernels | None = None,
    ) -> None:
        self.model = model
        self.max_length, self.buckets = max_length, buckets
        self.kernels = kernels or Fusable()
        self.further = further_inputs(model)
        self.fixed_lengths = input_lengths(model)
        self.input_names = list(declared(model) or INPUT_NAMES)
        self.outputs = dict(task_of(model).outputs)
        self._forward = tf.function(
            self._call_model,
            [self._specs(self.input_names)],
            autograph=False,
            jit_compile=bool(buckets),
        )
        for name, x in self._forward.get_concrete_function().structured_outputs.items():
            if name not in self.outputs:  # the model is a user's own
                self.outputs[name] = output_of(x.shape, "mask_positions" in self.input_names)

    def __call__(self, inputs: Tensors, shrink: Callable[[Tensors], Tensors] = dict) -> Tensors:
        rows = tf.shape(next(iter(inputs.values())))[0]
        inputs = {name: pad_to(x, [tf.maximum(rows, 1)]) for name, x in inputs.items()}
        lengths, order = tf.math.top_k(self._lengths(inputs), tf.maximum(rows, 1))

        # One copy of the model, however many calls. No public option stops Grappler inlining it.
        @tf.function(
            input_signature=[self._specs(list(inputs))],
            experimental_attributes={"_noinline": True},
            autograph=False,
        )
        def in_groups(part: Tensors) -> Tensors:
            return self._run_sorted(part, shrink)

        def run(indices: tf.Tensor) -> Tensors:
            return in_groups({name: tf.gather(x, indices) for name, x in inputs.items()})

        # TensorFlow spreads small products poorly over cores. Two halves fill each other's gaps.
        def in_halves() -> Tensors:
            first, second = run(order[:middle]), run(order[middle:])
            return {name: tf.concat([x, second[name]], 0) for name, x in first.items()}

        total = tf.reduce_sum(lengths)
        middle = tf.math.count_nonzero(2 * tf.cumsum(lengths) - lengths < total, dtype=tf.int32)
        split = (total >= SPLIT_TOKENS) & (rows > 1) & (not self.buckets)
        outputs = tf.cond(split, in_halves, lambda: run(order))
        place = tf.math.invert_permutation(order)[:rows]
        return {name: tf.gather(x, place) for name, x in outputs.items()}

    def _run_sorted(self, inputs: Tensors, shrink: Callable[[Tensors], Tensors]) -> Tensors:
        """Run one row or more, which come longest first, a group at a time."""
        lengths = self._lengths(inputs)

        def run_group(group: Tensors, length: tf.Tensor) -> Tensors:
            return shrink(self._run_group(group, length))

        signature = self._specs(list(inputs)), tf.TensorSpec((), tf.int32)
        step = tf.function(run_group, autograph=False).get_concrete_function(*signature)

        def next_group(start: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
            length = lengths[start]
            alike = tf.reduce_sum(tf.cast((2 * lengths > length) | (length <= SHORT), tf.int32))
            end = tf.minimum(alike, start + tf.maximum(GROUP_SLOTS // length, 1))
            return end, step({name: x[start:end] for name, x in inputs.items()}, length)

        return in_parts(next_group, tf.size(lengths), step.structured_outputs)

    def _run_group(self, group: Tensors, length: tf.Tensor) -> Tensors:
        """Run the first `length` tokens. Outputs for each token get the group's width back."""
        rows, width = tf.unstack(tf.shape(group["token_ids"]))
        group = group | {name: group[name][:, :length] for name in INPUT_NAMES}
        if self.buckets:  # few shapes, so few compilations
            height = bucket_for(rows, [1 << n for n in range(GROUP_SLOTS.bit_length())])
            sizes = {name: (height, bucket_for(length, self.buckets)) for name in INPUT_NAMES}
            group = {name: pad_to(x, sizes.get(name, [height])) for name, x in group.items()}
            specs = self._specs(list(group))
            unknown_shape = tf.compat.v1.placeholder_with_default
            group = {name: unknown_shape(x, specs[name].shape) for name, x in group.items()}
        outputs = self._forward({name: group[name] for name in self.input_names})
        for name, x in outputs.items():
            per_token = self.outputs[name].per_token
            outputs[name] = pad_to(x[:rows, :length], (None, width)) if per_token else x[:rows]
        return outputs

    def _call_model(self, inputs: Tensors) -> Tensors:
        fixed = self.fixed_lengths
        inputs = {n: pad_to(x, (None, fixed[n])) if fixed.get(n) else x for n, x in inputs.items()}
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
        if taken := outputs.keys() & {"count", "invalid", "truncated"}:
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

    def _run_group(self, group: Tensors, length: tf.Tensor) -> Tensors:
        return self._forward(group)

    def _call_model(self, inputs: Tensors) -> Tensors:
        with watching(self.max_length) as calls:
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
        return outputs | {"truncated": tf.reduce_any([call.truncated for call in calls], axis=0)}


def in_parts(
    run_from: Callable[[tf.Tensor], tuple[tf.Tensor, Tensors]], rows: tf.Tensor, specs: Tensors
) -> Tensors:
    """Join the outputs of some rows, which run a part at a time in a loop of the graph.

    `run_from` takes a part's first row, and returns its end and outputs like `specs`.
    """

    def body(start: tf.Tensor, done: dict[str, Any]) -> tuple[tf.Tensor, dict[str, Any]]:
        end, outputs = run_from(start)
        return end, {name: x.write(x.size(), outputs[name]) for name, x in done.items()}

    array = partial(tf.TensorArray, size=0, dynamic_size=True, infer_shape=False)
    empty = {name: array(x.dtype) for name, x in specs.items()}
    _, done = tf.while_loop(lambda at, _: at < rows, body, (0, empty), parallel_iterations=1)
    return {n: tf.ensure_shape(done[n].concat(), (None, *x.shape[1:])) for n, x in specs.items()}


def input_lengths(model: keras.Model) -> dict[str, int | None]:
    """A functional model's token inputs, each with its length if that is fixed."""
    return {name: x.shape[1] for name, x in declared(model).items() if name in TOKEN_INPUTS}
