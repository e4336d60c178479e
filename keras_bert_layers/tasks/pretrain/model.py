from typing import Any

from keras_bert_layers.backend import Tensor, ops, register
from keras_bert_layers.encoder import Encoder, token_inputs
from keras_bert_layers.fitting.losses import CrossEntropy
from keras_bert_layers.layers import MaskedLMHead, NSPHead
from keras_bert_layers.layers.base import BertLayer
from keras_bert_layers.tasks import base


@register
class Pretrainer(base.TaskModel):
    """An encoder with BERT's pretraining heads.

    Beside the encoder's inputs it takes `mask_positions` (batch, masks). It gives `mlm_logits`
    (batch, masks, vocabulary) and `nsp_logits` (batch, 2). To continue a published model with its
    trained heads, use the Pretrainer that `kbl.load` returns.

    Args:
        nsp: False leaves out next sentence prediction.
        max_length: the tokens that a row is cut to in prediction; by default the tokenizer's.
    """

    TASK = "pretrain"
    OPTIONS = ("nsp",)

    def __init__(
        self, encoder: Encoder, *, nsp: bool = True, max_length: int | None = None, **kwargs: Any
    ) -> None:
        inputs = token_inputs("mask_positions")
        states = base.encode(encoder, inputs, AfterFirst()(inputs["mask_positions"]))
        config, dtype = encoder.config, base.policy(encoder)
        head = {
            "mlm": MaskedLMHead(
                encoder.embedding, activation=config.activation, name="mlm", dtype=dtype
            )
        }
        outputs = {"mlm_logits": head["mlm"](WithoutFirst(dtype=dtype)(states))}
        if nsp:
            head["pooler"] = base.pooler_of(encoder)
            head["nsp"] = NSPHead(
                initializer_range=config.initializer_range, name="nsp", dtype=dtype
            )
            outputs["nsp_logits"] = head["nsp"](head["pooler"](states))

        base.announce_new(encoder, "pretraining head")
        graph = {"inputs": inputs, "outputs": outputs}
        super().__init__(encoder, head, {"nsp": nsp}, max_length, **graph, **kwargs)

    def with_nsp(self, nsp: bool) -> "Pretrainer":
        """The same encoder and a copy of the masked-LM head, with a new NSP head or none."""
        source, self.encoder.source = self.encoder.source, None  # the masked-LM head is not new
        model = Pretrainer(self.encoder, nsp=nsp, max_length=self.max_length)
        self.encoder.source = source
        model.head["mlm"].set_weights(self.head["mlm"].get_weights())
        if nsp:
            base.announce_new(self.encoder, "next-sentence head")
        return model

    def default_loss(self) -> tuple[Any, Any]:
        return {name: CrossEntropy() for name in ("mlm_logits", "nsp_logits")[: 1 + self.nsp]}, None


class AfterFirst(BertLayer):
    """Puts position 0, where [CLS] is, before the masked positions."""

    def call(self, positions: Tensor) -> Tensor:
        return ops.pad(positions, ((0, 0), (1, 0)))


class WithoutFirst(BertLayer):
    def call(self, states: Tensor) -> Tensor:
        return states[:, 1:]
