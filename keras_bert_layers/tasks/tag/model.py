import logging
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from keras_bert_layers.backend import register
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers import crf, pointer
from keras_bert_layers.layers.dropout import Dropout
from keras_bert_layers.layers.heads import Logits
from keras_bert_layers.layers.tags import OUTSIDE, tag_types
from keras_bert_layers.models.encoder import Encoder, token_inputs
from keras_bert_layers.tasks import base
from keras_bert_layers.text.template import Template

HEADS = ("tokens", "crf", "spans")
LONGEST_ENTITY = 32


@register
class Tagger(base.TaskModel):
    """Logits (batch, length, labels) from every token's state.

    Args:
        encoder: the body, whose weights are shared and not copied.
        labels: the tags, such as `["O", "B-PER", "I-PER"]` or `["NOUN", "VERB"]`. The span head
            keeps only their types, and may be given just those.
        head: "tokens" tags each word on its own. "crf" also learns which tag follows which.
            "spans" scores every span, so entities may nest or overlap; its logits are
            (batch, first token, length - 1, types).
        inside_words: whether every token takes a tag, so that an entity may be part of a word.
        valid_tags: for the head "tokens", whether to answer with the likeliest valid sequence of
            tags, in which `I-LOC` cannot follow `O`. It changes nothing in training.
        max_entity_length: for the span head, in tokens; by default 32.
        dropout: before the last layer; by default the encoder's.
        max_length: the tokens in a window; by default the tokenizer's.
        **kwargs: as for `keras.Model`, such as `name`.

    Example:
        >>> model = kbl.Tagger(encoder, ["O", "B-LOC", "I-LOC"])
        >>> model(model.tokenizer(["Snow in Oslo"])).shape
        TensorShape([1, 5, 3])
    """

    TASK = "tag"
    UNLESS_SET: ClassVar = {
        "head": "tokens",
        "inside_words": False,
        "valid_tags": False,
        "max_entity_length": None,
    }
    OPTIONS = ("labels", "dropout", *UNLESS_SET)

    def __init__(
        self,
        encoder: Encoder,
        labels: Sequence[str],
        *,
        head: str = "tokens",
        inside_words: bool = False,
        valid_tags: bool = False,
        max_entity_length: int | None = None,
        dropout: float | None = None,
        max_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        names = base.label_names(labels)
        if head not in HEADS:
            raise InputError(f"head must be one of {HEADS}, not {head!r}.")
        if inside_words if head == "spans" else max_entity_length is not None:
            unused = "inside_words" if head == "spans" else "max_entity_length"
            raise InputError(f"{unused} has no use with the head {head!r}.")
        if valid_tags and head != "tokens":
            raise InputError(f"valid_tags has no use with the head {head!r}.")
        if head == "spans":
            names = tag_types(names) if OUTSIDE in names else names
            max_entity_length = LONGEST_ENTITY if max_entity_length is None else max_entity_length
            if not (names and 1 <= max_entity_length <= encoder.config.max_positions):
                raise InputError("The span head needs a type, and a max_entity_length that fits.")

        inputs = token_inputs()
        rate = encoder.config.dropout if dropout is None else dropout
        states = base.encode(encoder, inputs)
        states = Dropout(rate, dtype=base.policy(encoder))(states)
        new_scores = new_edge_scores if head == "spans" else base.new_logits
        layers = {"classifier": new_scores(encoder, len(names), "classifier")}
        logits = layers["classifier"](states)
        if head == "crf":
            layers["crf"] = crf.Transitions(names, name="crf", dtype="float32")
            logits = layers["crf"](logits)
        elif max_entity_length:
            layers["span_pairs"] = base.new_logits(encoder, 2 * pointer.SIZE, "span_pairs")
            layers["span_ends"] = new_scores(encoder, len(names), "span_ends")
            pairs, ends = (layers[name](states) for name in ("span_pairs", "span_ends"))
            scores = pointer.SpanScores(max_entity_length, name="spans", dtype="float32")
            logits = scores(pairs, logits, ends, inputs["padding_mask"])

        base.announce_new(encoder, "tagging head", logging.INFO)
        options = {"labels": names, "dropout": dropout, "head_kind": head, "valid_tags": valid_tags}
        options |= {"inside_words": inside_words, "max_entity_length": max_entity_length}
        super().__init__(encoder, layers, options, max_length, (inputs, logits), **kwargs)

    def _option(self, name: str) -> Any:
        return super()._option("head_kind" if name == "head" else name)  # `head` holds its layers

    def rate_factor(self) -> float:
        return 5 / 3


def window_size(model: Tagger, template: Template, max_length: int) -> tuple[int, int]:
    """The tokens in a window, and how many of them it shares with the next."""
    room = template.room(max_length)
    return room, min(max(room // 4, 2 * (model.max_entity_length or 0)), room // 2)


FIRST_LOGIT = -8.0  # the log-odds of 1 in 3,000: few spans are an entity of a given type


def new_edge_scores(encoder: Encoder, types: int, name: str) -> Logits:
    """A new layer that scores each token as the start, or as the end, of each type.

    A bias hardly moves in a short run, so each of the two starts at half of `FIRST_LOGIT`. From
    zero, the run would go to pushing all spans down. An entity must then rise by as much, for
    which BERT's usual matrix is too small, so this one keeps the variance of its inputs.
    """
    width = encoder.config.hidden_size
    layer = Logits(types, width**-0.5, name=name, dtype=base.policy(encoder))
    layer.build((None, width))
    layer.bias.assign(np.full(types, FIRST_LOGIT / 2, "float32"))
    return layer
