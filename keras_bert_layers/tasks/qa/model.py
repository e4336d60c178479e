import logging
from typing import Any

from keras_bert_layers.backend import register
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.pooling import SpanLogits
from keras_bert_layers.models.encoder import Encoder, token_inputs
from keras_bert_layers.tasks import base

OUTPUTS = ("start_logits", "end_logits")


@register
class QuestionAnswerer(base.TaskModel):
    """`start_logits` and `end_logits`, each (batch, length), for the answer's first and last token.

    Args:
        encoder: the body, whose weights are shared and not copied.
        allow_no_answer: whether the answer may be empty, as in SQuAD 2.0. By default it may once
            the model has been trained or scored on a question that has no answer.
        max_answer_length: in tokens.
        max_length: the tokens in a window, question included; by default 384.
        **kwargs: as for `keras.Model`, such as `name`.

    Example:
        >>> model = kbl.QuestionAnswerer(encoder)
        >>> model(model.tokenizer("Who left?", "Ada left."))["start_logits"].shape
        TensorShape([1, 9])
    """

    TASK = "qa"
    OPTIONS = ("allow_no_answer", "max_answer_length")
    DEFAULT_LENGTH = 384

    def __init__(
        self,
        encoder: Encoder,
        *,
        allow_no_answer: bool | None = None,
        max_answer_length: int = 30,
        max_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        if max_answer_length < 1:
            raise InputError(f"max_answer_length must be positive, not {max_answer_length}.")
        inputs = token_inputs()
        states = base.encode(encoder, inputs)
        output = base.new_logits(encoder, 2, "span")
        logits = SpanLogits(dtype="float32")(output(states), inputs["padding_mask"])

        base.announce_new(encoder, "question-answering head", logging.INFO)
        options = {"allow_no_answer": allow_no_answer, "max_answer_length": max_answer_length}
        graph = inputs, dict(zip(OUTPUTS, logits, strict=True))
        super().__init__(encoder, {"span": output}, options, max_length, graph, **kwargs)
