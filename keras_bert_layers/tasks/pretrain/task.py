"""Masked language modelling and next sentence prediction."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from inspect import signature
from typing import Any, ClassVar

from keras_bert_layers.backend import keras, tf
from keras_bert_layers.data.opening import as_table, is_file
from keras_bert_layers.data.reading import stream_rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.table import Reading
from keras_bert_layers.data.types import Answer, FoundToken, Report, Row
from keras_bert_layers.errors import InputError, refuse_unknown
from keras_bert_layers.fitting.batching import Batches
from keras_bert_layers.fitting.losses import CrossEntropy
from keras_bert_layers.fitting.objectives import Objective, OutputLosses
from keras_bert_layers.layers import MaskedLMHead, NSPHead
from keras_bert_layers.layers.pooling import AfterFirst, WithoutFirst
from keras_bert_layers.layers.shapes import pad_to
from keras_bert_layers.metrics.agreement import Agreement, same
from keras_bert_layers.tasks.abilities import AdaptsCalibration, DrawsExamples, Wraps
from keras_bert_layers.tasks.body import Body
from keras_bert_layers.tasks.own_body import OwnBody, has_axes, shapes_of
from keras_bert_layers.tasks.pretrain import examples
from keras_bert_layers.tasks.pretrain.options import PretrainOptions
from keras_bert_layers.tasks.pretrain.scores import scoring_corpus
from keras_bert_layers.tasks.pretrain.stored import STORED
from keras_bert_layers.tasks.reply_size import within_limit
from keras_bert_layers.tasks.task import (
    Axis,
    Output,
    Prepared,
    Setup,
    Task,
    TensorRow,
    Tensors,
    text_or_pairs,
)
from keras_bert_layers.text.sentences import CHINESE

CANDIDATES = 5


@dataclass(frozen=True, kw_only=True)
class Pretrain(PretrainOptions, Task, DrawsExamples, AdaptsCalibration, Wraps):
    """Its examples are drawn from a corpus: see `examples.py`."""

    outputs: ClassVar = {
        "mlm_logits": Output((Axis.ROW, Axis.MASK, Axis.LABEL)),
        "nsp_logits": Output((Axis.ROW, Axis.LABEL)),
    }
    label = None
    stored = STORED
    pipeline_tag = "fill-mask"
    lists = ("tokens", "scores")
    sample = "Ada Lovelace was born in [MASK]."
    rate_factor = 10 / 3

    def build(self, body: Body) -> Tensors:
        config = body.config
        dtype = body.dtype
        if config.family == "electra":
            raise InputError("ELECTRA's discriminator has no masked-LM head. Fine-tune it instead.")
        if self.nsp and not can_have_nsp(body.encoder):
            raise InputError("Only BERT and ERNIE have next sentence prediction. Pass nsp=False.")
        body.inputs["mask_positions"] = keras.Input((None,), dtype="int32", name="mask_positions")
        states = body.states(positions=AfterFirst()(body.inputs["mask_positions"]))
        masked = body.for_tokens(WithoutFirst(dtype=dtype)(states))
        activation = None
        if not config.head_activation:  # or else `for_tokens` has done the dense layer's work
            activation = config.design.mlm_activation or config.activation
        mlm = MaskedLMHead(body.encoder.embedding, activation=activation, name="mlm", dtype=dtype)
        outputs = {"mlm_logits": body.add(mlm)(masked)}
        if self.nsp:
            pooler = body.pooler()
            nsp = NSPHead(initializer_range=config.initializer_range, name="nsp", dtype=dtype)
            outputs["nsp_logits"] = body.add(nsp)(pooler(states))
        return outputs

    def build_around(self, body: OwnBody) -> Tensors:
        if self.further_inputs:
            names = ", ".join(self.further_inputs)
            raise InputError(f"A corpus has only text, so it cannot give the input {names}.")
        if "mask_positions" not in body.inputs:
            raise InputError(
                "A masked LM scores only the masked tokens. Give the model an input "
                "mask_positions, and call its head as MaskedLMHead(embedding)(x, mask_positions)."
            )
        given = body.run(body.inputs)
        mlm = [x for x in given if has_axes(x, ["masks", body.vocab_size])]
        nsp = [x for x in given if has_axes(x, [2])]
        if len(mlm) != 1 or len(given) != len(mlm + nsp[:1]):
            raise InputError(
                f"A pretrainer needs an output of shape (batch, masks, {body.vocab_size}), and for "
                f"next sentence prediction one of (batch, 2). This model gives {shapes_of(given)}."
            )
        if not self.nsp:
            return {"mlm_logits": mlm[0]}
        if not nsp:
            raise InputError("This model has no output for next sentence prediction.")
        return {"mlm_logits": mlm[0], "nsp_logits": nsp[0]}

    def schema(self, labelled: bool) -> Schema:
        """A document to learn from may be a list of its sentences."""
        return Schema(words=True) if labelled else super().schema(labelled)

    def draw_examples(self, model: keras.Model, table: object, keywords: dict[str, Any]) -> Batches:
        known = [name for name in signature(examples.examples).parameters if name != "model"]
        refuse_unknown(keywords, known, "This dataset")
        if is_file(table):
            keywords["corpus"] = table
        elif table is not None:
            schema = self.schema(labelled=True)
            texts = as_table(table, schema, keywords={"text": keywords.get("text")})
            rows = stream_rows(texts, schema)
            keywords["text"] = [row.get("words", row.get("text")) for row in rows]
        return examples.examples(model, **keywords)

    def scoring_corpus(
        self, model: keras.Model, corpus: object, max_length: int | None, reading: Reading
    ) -> AbstractContextManager[Callable[[], Report]]:
        return scoring_corpus(model, corpus, max_length, reading)

    def objective(self) -> Objective:
        losses = {"mlm_logits": CrossEntropy()}
        if self.nsp:
            losses["nsp_logits"] = CrossEntropy()
        return OutputLosses(losses, vocabulary_output="mlm_logits")

    def signatures(self) -> dict[str, tuple[str, ...]]:
        return text_or_pairs(self.pairs)

    def prepare(self, setup: Setup, texts: Tensors) -> Prepared:
        tokenizer = setup.tokenizer
        predicts_next = self.nsp and "text_pair" in texts
        mask = tokenizer.special_tokens[-1]
        if mask != "[MASK]":  # which means a mask to every model
            texts = {
                role: tf.strings.regex_replace(x, r"\[MASK\]", mask) for role, x in texts.items()
            }
        inputs, truncated = tokenizer.encode(
            texts["text"], texts.get("text_pair"), setup.max_length, special_tokens=True
        )
        is_mask = tf.cast(inputs["token_ids"] == tokenizer.special.mask, tf.int32)
        found = tf.reduce_sum(is_mask, axis=1)
        width = setup.results_width(found)
        count = within_limit(tf.minimum(found, width), width, setup.max_cells)
        # top_k keeps equal values in order, so this lists the masks from left to right.
        real, positions = tf.math.top_k(is_mask, tf.maximum(tf.reduce_max(count), 1))

        def best(outputs: Tensors) -> Tensors:
            scores = tf.nn.softmax(outputs["mlm_logits"])[:, :, : len(tokenizer.vocabulary)]
            scores, ids = tf.math.top_k(scores, CANDIDATES)
            kept = {"scores": scores, "ids": ids}
            if predicts_next:
                kept["is_next"] = tf.nn.softmax(outputs["nsp_logits"])[:, 0]
            return kept

        inputs |= {"mask_positions": positions * real}
        return Prepared(inputs, truncated | (found > count), (count, width), best)

    def finish(self, setup: Setup, outputs: Tensors, prepared: Prepared) -> Tensors:
        count, width = prepared.kept
        shape = (None, width)
        shown = tf.sequence_mask(count, width)[:, :, None]
        tokens = tf.gather(setup.tokenizer.vocabulary_tensor, pad_to(outputs.pop("ids"), shape))
        scores = tf.where(shown, pad_to(outputs["scores"], shape), 0.0)
        return outputs | {"tokens": tf.where(shown, tokens, ""), "scores": scores, "count": count}

    def decode(self, answer: TensorRow, asked: Row) -> Answer:
        masks = []
        for index in range(answer["count"]):
            candidates = zip(answer["tokens"][index], answer["scores"][index], strict=True)
            masks.append([FoundToken(token=token, score=score) for token, score in candidates])
        decoded = Answer(masks=masks)
        if "is_next" in answer:
            decoded["is_next"] = answer["is_next"]
        return decoded

    def for_calibration(self, row: Row) -> Row:
        return {**row, "text": with_a_mask(row["text"])}

    def agreement(self) -> Agreement:
        return same("same best tokens", _best_tokens, 0.85)


def _best_tokens(answer: Answer) -> list[str]:
    return [candidates[0]["token"] for candidates in answer["masks"]]


def can_have_nsp(encoder: keras.Model) -> bool:
    """Whether an encoder's family and tokenizer allow next sentence prediction."""
    tokenizer = encoder.tokenizer
    return encoder.config.design.nsp and not (tokenizer and tokenizer.template.two_separators)


def with_a_mask(text: str) -> str:
    """Hide a word or a Chinese character early in a text, unless one is hidden already."""
    words = list(re.finditer(rf"[{CHINESE}]|[^\W{CHINESE}]+", text[:200]))
    if "[MASK]" in text or "<mask>" in text or not words:
        return text
    start, end = words[len(words) // 2].span()
    return f"{text[:start]}[MASK]{text[end:]}"
