"""How each family of encoders differs from BERT."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Design:
    """What all the models of a family have in common. The defaults are BERT's.

    Attributes:
        norm, gated, bias, relative: as for `EncoderBlock`.
        learned_positions: whether the embedding has a position table.
        segments: whether it can have a segment table.
        repeated: whether there is one block, which is run `num_layers` times.
        pooler: the activation of the layer between [CLS] and a classifier. A family with the
            setting `head_activation` has a `SharedHead` in its place.
        mlm_activation: that of the masked-LM head, if it is not the blocks'.
        scaled_logits: whether a new last layer starts with a deviation of the inverse root of its
            width, as in transformers, and not of `initializer_range`.
        fused_qkv: whether transformers holds Q, K and V as one matrix, which LoRA adapts whole.
        nsp: whether it has a head for next sentence prediction.
        tagger_head_dropout: whether `head_dropout` is a tagger's rate too, as in transformers.
        settings: the fields of `BertConfig` that only some families have, with their defaults.
        usual: what `BertConfig.named` changes of BERT's other settings.
    """

    norm: str = "post"
    gated: bool = False
    bias: bool | tuple[str, ...] = True
    relative: str | None = None
    learned_positions: bool = True
    segments: bool = True
    repeated: bool = False
    pooler: str = "tanh"
    mlm_activation: str | None = None
    scaled_logits: bool = False
    fused_qkv: bool = False
    nsp: bool = False
    tagger_head_dropout: bool = True
    settings: Mapping[str, object] = field(default_factory=dict)
    usual: Mapping[str, object] = field(default_factory=dict)


_NO_DROPOUT = {"dropout": 0.0, "attention_dropout": 0.0}

DESIGNS = {
    "bert": Design(nsp=True),
    "roberta": Design(),
    "xlm-roberta": Design(),
    "camembert": Design(),
    "distilbert": Design(pooler="relu", tagger_head_dropout=False),
    "electra": Design(pooler="gelu"),
    "ernie": Design(nsp=True, settings={"num_tasks": 0}),
    "albert": Design(repeated=True, usual={"activation": "gelu_tanh"} | _NO_DROPOUT),
    "mpnet": Design(
        relative="bias",
        mlm_activation="gelu",
        settings={"relative_buckets": 32, "relative_distance": 128},
        segments=False,
    ),
    "deberta-v2": Design(
        relative="disentangled",
        learned_positions=False,
        pooler="gelu",
        tagger_head_dropout=False,
        settings={"relative_buckets": 512, "relative_distance": 512},
        usual={"num_segments": 0, "layer_norm_epsilon": 1e-7},
    ),
    "modernbert": Design(
        norm="pre",
        gated=True,
        bias=False,
        learned_positions=False,
        scaled_logits=True,
        fused_qkv=True,
        settings={
            "rotary_base": 160_000.0,
            "local_rotary_base": 10_000.0,
            "window": 64,
            "global_blocks": None,
            "pooling": "cls",
            "head_activation": "gelu",
            "embedding_dropout": 0.0,
        },
        segments=False,
        usual={"layer_norm_epsilon": 1e-5, "max_positions": 8192} | _NO_DROPOUT,
    ),
    "nomic_bert": Design(
        gated=True,
        bias=("norms",),
        learned_positions=False,
        settings={"rotary_base": 1000.0},
        usual={"activation": "silu", "max_positions": 2048} | _NO_DROPOUT,
    ),
    "gte": Design(
        gated=True,
        bias=("qkv", "attention_out", "ffn_out", "norms"),
        learned_positions=False,
        mlm_activation="gelu",
        settings={"rotary_base": 160_000.0},
        usual={"num_segments": 1, "max_positions": 8192, "attention_dropout": 0.0},
    ),
}
