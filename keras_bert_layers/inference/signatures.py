"""The one way from text to answer, which `predict` calls and `export` saves."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from keras_bert_layers.backend import HOST, keras, layers_within, tf
from keras_bert_layers.devices.hardware import Device, device_holding
from keras_bert_layers.devices.passes import Passes
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.inference.compiled_runner import CompiledRunner
from keras_bert_layers.inference.fusing import Fusable
from keras_bert_layers.inference.requests import checked
from keras_bert_layers.inference.runner import Runner, TextRunner, input_lengths
from keras_bert_layers.inference.unreadable import Recording, Unreadable
from keras_bert_layers.layers import PositionSegmentEmbedding
from keras_bert_layers.layers.shapes import fill_padding, pad_to
from keras_bert_layers.models.encoder import check_vocabulary
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.models.wrapping.wrapped import is_wrapped
from keras_bert_layers.tasks.abilities import ChecksHead, prefixes_of, signature_for
from keras_bert_layers.tasks.custom import task_of
from keras_bert_layers.tasks.inputs import further_inputs, preprocessors, tokenizer_of
from keras_bert_layers.tasks.reply_size import MOST_CELLS
from keras_bert_layers.tasks.task import DEFAULT, Setup, Task, Tensors
from keras_bert_layers.text.code_points import clip
from keras_bert_layers.text.template import INPUT_NAMES
from keras_bert_layers.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from tensorflow.types.experimental import ConcreteFunction

OVERFLOW = "A value in the model overflowed float16"
TOKENS = "tokens"  # the signature that takes ids in place of texts
LEAST_MAX_LENGTH = 8


class Signatures:
    """A model's functions from string tensors to dense answers. A limit of None is no limit."""

    def __init__(
        self,
        model: keras.Model,
        tokenizer: Tokenizer | None = None,
        max_length: int | None = None,
        max_characters: int | None = None,
        max_results: int | None = None,
        *,
        passes: Passes = Passes(),  # noqa: B008 (it is frozen)
        kernels: Fusable | None = None,
        pairs: bool = False,
        prompt: str | None = None,
        max_cells: int = MOST_CELLS,
    ) -> None:
        self.embedding = _embedding_of(model)
        self.task = _task_with(task_of(model), pairs, prompt)
        self.inputs = self.task.signatures()
        tokenizer = tokenizer_of(model, tokenizer)
        max_length = _checked_max_length(model, tokenizer, max_length)
        check_vocabulary(tokenizer, self.embedding.vocab_size)
        self.max_characters = max_characters
        self.device = passes.device
        self.unreadable = Unreadable(tokenizer)
        self._runner_for = partial(
            runner_for, model, max_length, kernels=kernels, pad_id=tokenizer.special.pad
        )
        self.run = self._runner_for(passes)
        head = model.head if isinstance(model, TaskModel) else {}
        if isinstance(self.task, ChecksHead):
            self.task.require_ready(head)
        self.setup = Setup(tokenizer, max_length, max_results, head, self.run.outputs, max_cells)
        self.names = list(self.inputs)
        if not preprocessors(model):
            self.names.append(TOKENS)
        self._traced: dict[Hashable, ConcreteFunction] = {}
        self._tracing = threading.Lock()

    def __getitem__(self, name: str) -> ConcreteFunction:
        """Return a signature's function, traced on first use. Equal signatures share one."""
        with self._tracing:
            if name == TOKENS:
                return self._for_tokens()
            return self._for_texts(name)

    def halve_passes(self, failed: ConcreteFunction) -> bool:
        """Halve the passes after `failed` ran out of memory. Returns whether to try again.

        Threads that fail with the same function halve its passes only once.
        """
        with self._tracing:
            if not any(failed is function for function in self._traced.values()):
                return True
            if self.run.slots <= self.run.max_length:
                return False
            halved = replace(self.run.passes, slots=self.run.slots // 2)
            self.run = self._runner_for(halved)
            self._traced.clear()
            return True

    def _for_tokens(self) -> ConcreteFunction:
        if TOKENS not in self._traced:
            names = dict.fromkeys([*INPUT_NAMES, *self.run.input_names])
            self._traced[TOKENS] = self._trace(self._from_tokens, names, (None, None), tf.int32)
        return self._traced[TOKENS]

    def _for_texts(self, name: str) -> ConcreteFunction:
        prefix = prefixes_of(self.task).get(name, "")
        key = (prefix, self.inputs[name])
        if key not in self._traced:
            answer = partial(self._from_text, prefix)
            self._traced[key] = self._trace(answer, self.inputs[name], (None,), tf.string)
        return self._traced[key]

    def _trace(
        self,
        function: Callable[..., Tensors],
        names: Iterable[str],
        shape: Sequence[int | None],
        dtype: tf.DType,
    ) -> ConcreteFunction:
        """Trace a function of these inputs. A user's further inputs keep their own specs."""
        further = self.run.further
        specs = {}
        for name in names:
            if name in further:
                specs[name] = further[name].spec(name)
            else:
                specs[name] = tf.TensorSpec(shape, dtype, name)

        def call(**given: tf.Tensor) -> Tensors:
            if dtype == tf.string:
                with tf.device(HOST):
                    given = checked(given, specs)
                return function(**given)
            for name, column in further.items():
                if column.shape == (1,):  # a request may give a lone number without brackets
                    rows = tf.shape(given[name])[0]
                    given[name] = tf.reshape(given[name], (rows, 1))
            return function(**given)

        return tf.function(call, autograph=False).get_concrete_function(**specs)

    def _from_text(self, prefix: str, /, **texts: tf.Tensor) -> Tensors:
        """Answer texts. All but the model runs on the host, to save copies and kernel launches."""
        recording = Recording(self.setup.tokenizer)
        with tf.device(HOST):
            texts, clipped = self._clipped(texts)
            if prefix:
                texts["text"] = tf.strings.join([prefix, texts["text"]])
            prepared = self.task.prepared(self.setup._replace(tokenizer=recording), texts)
            others_truncated, others_unreadable = self._flags_of_other_texts(texts)
        outputs = self.run(prepared.inputs, prepared.shrink)
        with tf.device(HOST):
            outputs = self._without_overflow(outputs)
            answer = self.task.finish(self.setup, outputs, prepared)
            truncated = [prepared.truncated, answer.get("truncated"), *clipped, *others_truncated]
            truncated = [flags for flags in truncated if flags is not None]
            answer = answer | {"truncated": tf.reduce_any(truncated, axis=0)}
            if recording.columns:  # else the model has a Preprocessor, and its runner flags rows
                prompt = prefix or getattr(self.task, "prefix", "")
                unreadable = [self.unreadable(ids, prompt) for ids in recording.columns]
                answer["unreadable"] = tf.reduce_any(unreadable + others_unreadable, axis=0)
        return answer

    def _flags_of_other_texts(self, texts: Tensors) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Flag the rows that a wrapped model's further Preprocessors cut, or cannot read."""
        model = self.run.model
        if not is_wrapped(model):
            return [], []
        truncated = []
        unreadable = []
        for layer, names in model.encoder.other_texts:
            first = texts[names[0]]
            second = texts[names[1]] if len(names) > 1 else None
            tokens, cut = layer.tokenizer.encode(first, second, layer.max_length, False)
            truncated.append(cut)
            unreadable.append(Unreadable(layer.tokenizer).of_packed(tokens["token_ids"]))
        return truncated, unreadable

    def _clipped(self, texts: Tensors) -> tuple[Tensors, list[tf.Tensor]]:
        """Cut the texts at `max_characters`. Also returns, for each column, which rows were cut."""
        texts = dict(texts)
        if not self.max_characters:
            return texts, []
        clipped = []
        for name, column in texts.items():
            if column.dtype == tf.string and column.shape[1:].num_elements() == 1:
                flat, cut = clip(tf.reshape(column, [-1]), self.max_characters)
                texts[name] = tf.reshape(flat, (-1, *column.shape[1:]))
                clipped.append(cut)
        return texts, clipped

    def _without_overflow(self, outputs: Tensors) -> Tensors:
        """Fail if float16 overflowed. A label or an entity would still be chosen from its NaNs."""
        if self.run.passes.precision != "mixed_float16":
            return outputs
        floats = [x for x in outputs.values() if x.dtype.is_floating]
        has_nan = tf.reduce_any([tf.reduce_any(tf.math.is_nan(x)) for x in floats])
        check = tf.Assert(~has_nan, [f"{OVERFLOW}. Use mixed_bfloat16."])
        with tf.control_dependencies([check]):
            return {name: tf.identity(x) for name, x in outputs.items()}

    def _from_tokens(self, **given: tf.Tensor) -> Tensors:
        """Return the model's outputs. A bad id is replaced and flagged, so it fails no batch."""
        limit = self.run.max_length
        special = self.setup.tokenizer.special
        width = tf.clip_by_value(tf.shape(given["token_ids"])[1], 1, limit)
        inputs = {name: pad_to(given[name][:, :width], (None, width)) for name in INPUT_NAMES}
        real = inputs["padding_mask"] != 0
        ids = tf.where(real, inputs["token_ids"], special.pad)

        # A row with no token becomes a lone [CLS], as a mean over nothing is not finite.
        blank = tf.reduce_all(ids == special.pad, axis=1)
        added = blank[:, None] & (tf.range(width) == 0)
        real |= added
        inputs["token_ids"] = tf.where(added, special.cls, ids)
        inputs["padding_mask"] = tf.cast(real, tf.int32)

        # For each input: the end of its range, and what replaces a value outside that range.
        ranges = {
            "token_ids": (self.embedding.vocab_size, special.unk),
            "segment_ids": (self.embedding.num_segments or 2, 0),
        }
        if "mask_positions" in given:
            ends = tf.reduce_max(tf.where(real, tf.range(width) + 1, 0), axis=1, keepdims=True)
            inputs["mask_positions"] = given["mask_positions"][:, :limit]
            ranges["mask_positions"] = (tf.maximum(ends, 1), 0)
        invalid = [blank]
        for name, (end, replacement) in ranges.items():
            bad = (inputs[name] < 0) | (inputs[name] >= end)
            inputs[name] = tf.where(bad, replacement, inputs[name])
            invalid.append(tf.reduce_any(bad, axis=1))

        further = {name: given[name] for name in self.run.further}
        outputs = self.run(inputs | further)
        with tf.device(HOST):
            outputs = self._without_overflow(outputs)
        for name, x in outputs.items():
            output = self.run.outputs[name]
            if output.per_token:
                outputs[name] = fill_padding(x, real, output.at_padding)
        truncated = tf.reduce_any(given["padding_mask"][:, limit:] != 0, axis=1)
        return outputs | {"truncated": truncated, "invalid": tf.reduce_any(invalid, axis=0)}


def runner_for(
    model: keras.Model,
    max_length: int,
    passes: Passes,
    kernels: Fusable | None = None,
    pad_id: int = 0,
) -> Runner:
    """Make the runner that suits a model. It is compiled if `passes` ask for that, and XLA can."""
    if passes.compiled and can_compile(model):
        return CompiledRunner(model, max_length, passes, kernels=kernels, pad_id=pad_id)
    passes = replace(passes, compiled=False)
    if preprocessors(model):
        return TextRunner(model, max_length, passes, kernels=kernels, pad_id=pad_id)
    return Runner(model, max_length, passes, kernels=kernels, pad_id=pad_id)


def can_compile(model: keras.Model) -> bool:
    """Whether XLA can run a model. XLA has no strings, which a user's own model may take."""
    return all(column.dtype != "string" for column in further_inputs(model).values())


def device_of_model(model: keras.Model) -> Device:
    """Return the device that holds a model's embedding matrix."""
    matrix = _embedding_of(model).tokens
    if not isinstance(matrix, tf.Variable):  # Keras 3 wraps it
        matrix = matrix.value
    return device_holding(matrix)


def _task_with(task: Task, pairs: bool, prompt: str | None) -> Task:
    """Return the task whose default signature takes pairs, or has this prompt, if so asked."""
    changes: dict[str, Any] = {}
    if pairs:
        if "pairs" not in task.signatures():
            takes = " and ".join(task.signatures()[DEFAULT])
            raise InputError(f"{argument('pairs', True)} does not suit a model that takes {takes}.")
        changes["pairs"] = True
    if prompt is not None:
        signature_for(task, prompt)  # raises if the model has no such prompt
        changes["default_prompt"] = prompt
    return replace(task, **changes)


def _checked_max_length(model: keras.Model, tokenizer: Tokenizer, asked: int | None) -> int:
    """Return the length that was asked for, if the model can read it, or else the model's own."""
    positions = _embedding_of(model).max_positions
    fixed = input_lengths(model).get("token_ids")
    if fixed:
        positions = min(positions, fixed)

    usual = task_of(model).max_length or tokenizer.max_length
    text_layers = preprocessors(model)
    if text_layers:
        usual = max(layer.max_length for layer in text_layers)
        if asked and asked > usual:
            raise InputError(
                f"This model's Preprocessor cuts texts at {usual} tokens; set it there."
            )

    max_length = asked or min(usual, positions)
    if not min(LEAST_MAX_LENGTH, usual) <= max_length <= positions:
        raise InputError(
            f"The maximum length must be from {LEAST_MAX_LENGTH} to {positions}, not {max_length}."
        )
    return max_length


def _embedding_of(model: keras.Model) -> PositionSegmentEmbedding:
    for layer in layers_within(model):
        if isinstance(layer, PositionSegmentEmbedding):
            return layer
    raise InputError(f"Expected a model with a PositionSegmentEmbedding, not {model!r}.")
