from typing import Any

from keras_bert_layers.backend import register
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers import MaskedLMHead, NSPHead
from keras_bert_layers.layers.pooling import AfterFirst, WithoutFirst
from keras_bert_layers.models.encoder import Encoder, token_inputs
from keras_bert_layers.tasks import base


@register
class Pretrainer(base.TaskModel):
    """An encoder with BERT's pretraining heads.

    Beside the encoder's inputs it takes `mask_positions` (batch, masks). It gives `mlm_logits`
    (batch, masks, vocabulary) and `nsp_logits` (batch, 2). To continue a published model with its
    trained heads, use the Pretrainer that `kbl.load` returns.

    Args:
        encoder: the body, whose weights are shared and not copied.
        nsp: False leaves out next sentence prediction, as BERT's relatives must.
        max_length: the tokens that a row is cut to in prediction; by default the tokenizer's.
        **kwargs: as for `keras.Model`, such as `name`.

    Example:
        >>> model = kbl.Pretrainer(encoder)
        >>> inputs = model.tokenizer("Snow is [MASK].") | {"mask_positions": tf.constant([[3]])}
        >>> model(inputs)["mlm_logits"].shape
        TensorShape([1, 1, 30522])
    """

    TASK = "pretrain"
    OPTIONS = ("nsp",)

    def __init__(
        self, encoder: Encoder, *, nsp: bool = True, max_length: int | None = None, **kwargs: Any
    ) -> None:
        if encoder.config.family == "electra":
            raise InputError("ELECTRA's discriminator has no masked-LM head. Fine-tune it instead.")
        if nsp and not can_have_nsp(encoder):
            raise InputError("Only BERT has next sentence prediction. Pass nsp=False.")
        inputs = token_inputs("mask_positions")
        states = base.encode(encoder, inputs, AfterFirst()(inputs["mask_positions"]))
        config, dtype = encoder.config, base.policy(encoder)
        mlm = MaskedLMHead(encoder.embedding, activation=config.activation, name="mlm", dtype=dtype)
        head, outputs = {"mlm": mlm}, {"mlm_logits": mlm(WithoutFirst(dtype=dtype)(states))}
        if nsp:
            head["pooler"], stddev = base.pooler_of(encoder), config.initializer_range
            head["nsp"] = NSPHead(initializer_range=stddev, name="nsp", dtype=dtype)
            outputs["nsp_logits"] = head["nsp"](head["pooler"](states))

        base.announce_new(encoder, "pretraining head")
        super().__init__(encoder, head, {"nsp": nsp}, max_length, (inputs, outputs), **kwargs)

    def rate_factor(self) -> float:
        """Pretraining goes on at a higher rate than fine-tuning does."""
        return 10 / 3

    def with_nsp(self, nsp: bool) -> "Pretrainer":
        """Add or remove next sentence prediction.

        Args:
            nsp: whether the result has that head. It starts afresh, even if this model has one.

        Returns:
            A model with the same encoder and a copy of the masked-LM head.

        Example:
            >>> kbl.Pretrainer(encoder).with_nsp(False).nsp
            False
        """
        source, self.encoder.source = self.encoder.source, None  # the masked-LM head is not new
        model = Pretrainer(self.encoder, nsp=nsp, max_length=self.max_length)
        self.encoder.source = source
        model.head["mlm"].set_weights(self.head["mlm"].get_weights())
        if nsp:
            base.announce_new(self.encoder, "next-sentence head")
        return model


def can_have_nsp(encoder: Encoder) -> bool:
    return encoder.config.family == "bert" and not (
        encoder.tokenizer and encoder.tokenizer.pipeline
    )
