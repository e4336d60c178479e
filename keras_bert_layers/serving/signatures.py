"""The one way from text to answer, which `predict` calls and `export` saves."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_bert_layers import tasks
from keras_bert_layers.encoder import INPUT_NAMES
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.batching import length_buckets, pad_to
from keras_bert_layers.layers import PositionSegmentEmbedding
from keras_bert_layers.tasks.running import Runner, Tensors
from keras_bert_layers.text.slicing import clip
from keras_bert_layers.text.tokenizer import Tokenizer


class Signatures:
    """A model's functions from string tensors to dense answers. A limit of None is no limit."""

    def __init__(
        self,
        model: Any,
        tokenizer: Tokenizer | None = None,
        max_length: int | None = None,
        max_characters: int | None = None,
        max_results: int | None = None,
        xla: bool = False,
    ) -> None:
        ours = isinstance(model, tasks.TaskModel)
        self.task: str = model.TASK if ours else "custom"
        self.options: dict[str, Any] = model.options() if ours else {}
        self.answers = tasks.module(self.task, "answers")
        self.inputs: dict[str, tuple[str, ...]] = self.answers.signatures(self.options)
        self.embedding = _embedding_of(model)
        tokenizer = tokenizer or _tokenizer_of(model)
        positions = min([self.embedding.max_positions, *_fixed_lengths(model)])
        max_length = max_length or min(
            self.options.get("max_length", tokenizer.max_length), positions
        )
        if not 8 <= max_length <= positions:
            raise InputError(f"The maximum length must be from 8 to {positions}, not {max_length}.")
        if len(tokenizer.vocabulary) > self.embedding.vocab_size:
            raise InputError(
                f"The vocabulary has {len(tokenizer.vocabulary)} entries, but the embedding table "
                f"has {self.embedding.vocab_size} rows."
            )
        self.max_characters = max_characters
        buckets = length_buckets(max_length) if xla else None
        self.run = Runner(model, tokenizer, max_length, max_results, buckets)
        self._traced: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        """The concrete function of a text signature, or of `tokens`."""
        if name not in self._traced:
            if name == "tokens":
                names = dict.fromkeys([*INPUT_NAMES, *self.run.input_names])
                self._traced[name] = _trace(self._from_tokens, names, (None, None), tf.int32)
            else:
                self._traced[name] = _trace(self._from_text, self.inputs[name], (None,), tf.string)
        return self._traced[name]

    def _from_text(self, **texts: tf.Tensor) -> Tensors:
        clipped = []
        if self.max_characters:
            for name, column in texts.items():
                texts[name], cut = clip(column, self.max_characters)
                clipped.append(cut)
        outputs = self.answers.answer(self.run, **texts)
        return outputs | {"truncated": tf.reduce_any([outputs["truncated"], *clipped], axis=0)}

    def _from_tokens(self, **given: tf.Tensor) -> Tensors:
        """The model's outputs. No id may fail a batch, so a bad one is replaced and flagged."""
        limit, special = self.run.max_length, self.run.tokenizer.special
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
            "segment_ids": (self.embedding.num_segments, 0),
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
        outputs = self.run(inputs)
        if "mask_positions" not in given:
            fill = getattr(self.answers, "AT_PADDING", 0)
            outputs = {name: _fill_padding(x, real, fill) for name, x in outputs.items()}
        if "output" in outputs:
            outputs[self.answers.OUTPUT_NAME] = outputs.pop("output")
        truncated = tf.reduce_any(given["padding_mask"][:, limit:] != 0, axis=1)
        return outputs | {"truncated": truncated, "invalid": tf.reduce_any(invalid, axis=0)}


def _fill_padding(x: tf.Tensor, real: tf.Tensor, fill: float) -> tf.Tensor:
    """What a per-token output holds at padding would depend on the rows that it ran beside."""
    if x.shape.rank < 2 or x.shape[1] is not None:
        return x
    return tf.where(real[(..., *[None] * (x.shape.rank - 2))], x, tf.cast(fill, x.dtype))


def _fixed_lengths(model: Any) -> list[int]:
    inputs = getattr(model, "inputs", None) or []
    return [x.shape[1] for x in inputs if x.name == "token_ids" and x.shape[1]]


def _trace(function: Callable[..., Tensors], names: Any, shape: Sequence[Any], dtype: Any) -> Any:
    specs = {name: tf.TensorSpec(shape, dtype, name) for name in names}
    return tf.function(function, autograph=False).get_concrete_function(**specs)


def _embedding_of(model: Any) -> PositionSegmentEmbedding:
    for layer in _within(model):
        if isinstance(layer, PositionSegmentEmbedding):
            return layer
    raise InputError(f"Expected a model with a PositionSegmentEmbedding, not {model!r}.")


def _tokenizer_of(model: Any) -> Tokenizer:
    for layer in _within(model):
        if isinstance(found := getattr(layer, "tokenizer", None), Tokenizer):
            return found
    raise InputError("This model has no tokenizer of its own; pass one as tokenizer=.")


def _within(model: Any) -> list[Any]:
    """A model and all its layers. `layers` would miss those inside a user's own layer."""
    return list(model._flatten_layers()) if hasattr(model, "_flatten_layers") else []
