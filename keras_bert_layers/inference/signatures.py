"""The one way from text to answer, which `predict` calls and `export` saves."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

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
from keras_bert_layers.tasks.task import DEFAULT, Setup, Tensors
from keras_bert_layers.text.code_points import clip
from keras_bert_layers.text.template import INPUT_NAMES
from keras_bert_layers.text.tokenizer import Tokenizer

OVERFLOW = "A value in the model overflowed float16"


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
        task = task_of(model)
        if pairs and "pairs" not in task.signatures():
            takes = " and ".join(task.signatures()[DEFAULT])
            raise InputError(f"{argument('pairs', True)} does not suit a model that takes {takes}.")
        changes: dict[str, Any] = {"pairs": True} if pairs else {}
        if prompt is not None:
            signature_for(task, prompt)  # raises if the model has no such prompt
            changes["default_prompt"] = prompt
        self.task = replace(task, **changes)
        self.inputs = self.task.signatures()
        tokenizer, text_layers = tokenizer_of(model, tokenizer), preprocessors(model)
        longest = self.embedding.max_positions
        positions = min(longest, input_lengths(model).get("token_ids") or longest)
        usual = task.max_length or tokenizer.max_length
        usual = max((layer.max_length for layer in text_layers), default=usual)
        if text_layers and (max_length or 0) > usual:
            raise InputError(
                f"This model's Preprocessor cuts texts at {usual} tokens; set it there."
            )
        max_length = max_length or min(usual, positions)
        if not min(8, usual) <= max_length <= positions:
            raise InputError(f"The maximum length must be from 8 to {positions}, not {max_length}.")
        check_vocabulary(tokenizer, self.embedding.vocab_size)
        self.max_characters, self.device = max_characters, passes.device
        self.unreadable = Unreadable(tokenizer)
        self._runner_for = partial(
            runner_for, model, max_length, kernels=kernels, pad_id=tokenizer.special.pad
        )
        self.run = self._runner_for(passes)
        head = model.head if isinstance(model, TaskModel) else {}
        if isinstance(task, ChecksHead):
            task.require_ready(head)
        self.setup = Setup(tokenizer, max_length, max_results, head, self.run.outputs, max_cells)
        self.names = [*self.inputs] if text_layers else [*self.inputs, "tokens"]
        self._traced: dict[Any, Any] = {}
        self._tracing = threading.Lock()

    def __getitem__(self, name: str) -> Any:
        """The concrete function of a text signature, or of `tokens`. Equal signatures share one."""
        prefix = prefixes_of(self.task).get(name, "")
        key = name if name == "tokens" else (prefix, self.inputs[name])
        with self._tracing:
            if key in self._traced:
                return self._traced[key]
            if name == "tokens":
                names = dict.fromkeys([*INPUT_NAMES, *self.run.input_names])
                self._traced[key] = self._trace(self._from_tokens, names, (None, None), tf.int32)
            else:
                answer = partial(self._from_text, prefix)
                self._traced[key] = self._trace(answer, self.inputs[name], (None,), tf.string)
            return self._traced[key]

    def halve_passes(self, failed: Any) -> bool:
        """After one of our functions ran out of memory. Says whether there are smaller passes now.

        Threads that fail with the same function halve its passes only once.
        """
        with self._tracing:
            if not any(failed is function for function in self._traced.values()):
                return True
            if self.run.slots <= self.run.max_length:
                return False
            self.run = self._runner_for(replace(self.run.passes, slots=self.run.slots // 2))
            self._traced.clear()
            return True

    def _trace(self, function: Callable[..., Tensors], names: Any, shape: Any, dtype: Any) -> Any:
        further = self.run.further

        def call(**given: tf.Tensor) -> Tensors:
            if dtype == tf.string:
                with tf.device(HOST):
                    given = checked(given, specs)
                return function(**given)
            # A request may give a lone number without brackets.
            lone = (name for name, column in further.items() if column.shape == (1,))
            columns = {n: tf.reshape(given[n], (tf.shape(given[n])[0], 1)) for n in lone}
            return function(**given | columns)

        specs = {
            n: further[n].spec(n) if n in further else tf.TensorSpec(shape, dtype, n) for n in names
        }
        return tf.function(call, autograph=False).get_concrete_function(**specs)

    def _from_text(self, prefix: str, /, **texts: tf.Tensor) -> Tensors:
        """All but the model runs on the host, where small steps need no copies and no launches."""
        recording = Recording(self.setup.tokenizer)
        with tf.device(HOST):
            texts, clipped = self._clipped(texts)
            if prefix:
                texts["text"] = tf.strings.join([prefix, texts["text"]])
            prepared = self.task.prepared(self.setup._replace(tokenizer=recording), texts)
            clipped_too, unread_too = self._flags_of_other_texts(texts)
        outputs = self.run(prepared.inputs, prepared.shrink)
        with tf.device(HOST):
            answer = self.task.finish(self.setup, self._without_overflow(outputs), prepared)
            cuts = prepared.truncated, answer.get("truncated"), *clipped, *clipped_too
            flags = [x for x in cuts if x is not None]
            answer = answer | {"truncated": tf.reduce_any(flags, axis=0)}
            if recording.columns:  # else the model has a Preprocessor, and its runner flags rows
                prompt = prefix or getattr(self.task, "prefix", "")
                unread = [self.unreadable(ids, prompt) for ids in recording.columns]
                answer["unreadable"] = tf.reduce_any(unread + unread_too, axis=0)
        return answer

    def _flags_of_other_texts(self, texts: Tensors) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Flag the rows that a wrapped model's further Preprocessors cut, or cannot read."""
        truncated = []
        unreadable = []
        model = self.run.model
        for layer, names in model.encoder.other_texts if is_wrapped(model) else ():
            first, second, *_ = *(texts[name] for name in names), None
            tokens, cut = layer.tokenizer.encode(first, second, layer.max_length, False)
            truncated.append(cut)
            unreadable.append(Unreadable(layer.tokenizer).of_packed(tokens["token_ids"]))
        return truncated, unreadable

    def _clipped(self, texts: Tensors) -> tuple[Tensors, list[tf.Tensor]]:
        """The texts as far as they are read; and for each column, which rows were longer."""
        texts, clipped = dict(texts), []
        if self.max_characters:
            for name, column in texts.items():
                if column.dtype == tf.string and column.shape[1:].num_elements() == 1:
                    flat, cut = clip(tf.reshape(column, [-1]), self.max_characters)
                    texts[name] = tf.reshape(flat, (-1, *column.shape[1:]))
                    clipped.append(cut)
        return texts, clipped

    def _without_overflow(self, outputs: Tensors) -> Tensors:
        """An overflow ends as NaN, from which a label or an entity would still be chosen."""
        if self.run.passes.precision != "mixed_float16":
            return outputs
        floats = (x for x in outputs.values() if x.dtype.is_floating)
        lost = tf.reduce_any([tf.reduce_any(tf.math.is_nan(x)) for x in floats])
        with tf.control_dependencies([tf.Assert(~lost, [f"{OVERFLOW}. Use mixed_bfloat16."])]):
            return {name: tf.identity(x) for name, x in outputs.items()}

    def _from_tokens(self, **given: tf.Tensor) -> Tensors:
        """The model's outputs. No id may fail a batch, so a bad one is replaced and flagged."""
        limit, special = self.run.max_length, self.setup.tokenizer.special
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
        ranges = {
            "token_ids": (self.embedding.vocab_size, special.unk),
            "segment_ids": (self.embedding.num_segments or 2, 0),
        }
        if "mask_positions" in given:
            ends = tf.reduce_max(tf.where(real, tf.range(width) + 1, 0), axis=1, keepdims=True)
            inputs["mask_positions"] = given["mask_positions"][:, :limit]
            ranges["mask_positions"] = (tf.maximum(ends, 1), 0)
        invalid = [blank]
        for name, (size, instead) in ranges.items():
            bad = (inputs[name] < 0) | (inputs[name] >= size)
            inputs[name] = tf.where(bad, instead, inputs[name])
            invalid.append(tf.reduce_any(bad, axis=1))
        outputs = self.run(inputs | {name: given[name] for name in self.run.further})
        with tf.device(HOST):
            outputs = self._without_overflow(outputs)
        for name, x in outputs.items():
            if (output := self.run.outputs[name]).per_token:
                outputs[name] = fill_padding(x, real, output.at_padding)
        truncated = tf.reduce_any(given["padding_mask"][:, limit:] != 0, axis=1)
        return outputs | {"truncated": truncated, "invalid": tf.reduce_any(invalid, axis=0)}


def runner_for(model: keras.Model, max_length: int, passes: Passes, **options: Any) -> Runner:
    if passes.compiled and can_compile(model):
        return CompiledRunner(model, max_length, passes, **options)
    kind = TextRunner if preprocessors(model) else Runner
    return kind(model, max_length, replace(passes, compiled=False), **options)


def can_compile(model: keras.Model) -> bool:
    """XLA has no strings, which a model of a user's own may take."""
    return all(column.dtype != "string" for column in further_inputs(model).values())


def device_of_model(model: keras.Model) -> Device:
    table = _embedding_of(model).tokens
    return device_holding(table if isinstance(table, tf.Variable) else table.value)


def _embedding_of(model: keras.Model) -> PositionSegmentEmbedding:
    for layer in layers_within(model):
        if isinstance(layer, PositionSegmentEmbedding):
            return layer
    raise InputError(f"Expected a model with a PositionSegmentEmbedding, not {model!r}.")
