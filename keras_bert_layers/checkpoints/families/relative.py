"""The families with relative positions."""

from dataclasses import replace

from keras_bert_layers.checkpoints.families.bert import (
    CONFIG_NAMES,
    ROBERTA,
    lm_head_ties,
    with_prefix,
    without,
)
from keras_bert_layers.checkpoints.families.spec import Family, Settings
from keras_bert_layers.errors import InputError

# Song et al. 2020. transformers fixes the buckets and the padding's id, whatever the config says.
_MPNET_BLOCK = "mpnet.encoder.layer.{n}.attention."
MPNET = replace(
    ROBERTA,
    model_type="mpnet",
    class_prefix="MPNet",
    config_names=without(CONFIG_NAMES, "num_segments"),
    weights={
        "huggingface": without(with_prefix("mpnet"), "embedding/segments")
        | {
            "relative/table": "mpnet.encoder.relative_attention_bias.weight",
            "block_{n}/qkv": _MPNET_BLOCK + "attn.{qkv:.1}",
            "block_{n}/attention_out": _MPNET_BLOCK + "attn.o",
            "block_{n}/attention_norm": _MPNET_BLOCK + "LayerNorm",
        }
    },
    tokenizer_class="MPNetTokenizer",
    prefix="mpnet",
    defaults={"family": "mpnet"},
    ties=lm_head_ties("mpnet"),
    fixed={"relative_attention_num_buckets": 32, "pad_token_id": 1},
)


def _read_deberta(settings: Settings) -> dict[str, object]:
    terms = settings.get("pos_att_type") or ()
    buckets = settings.get("position_buckets", -1)
    listed = terms
    if isinstance(terms, str):
        listed = terms.lower().replace(" ", "").split("|")
    if set(listed) != {"c2p", "p2c"}:
        raise InputError(f"pos_att_type is {terms!r}; only c2p with p2c is supported.")
    if buckets < 1:
        raise InputError(f"position_buckets is {buckets}; only a positive number is supported.")
    distance = settings.get("max_relative_positions", -1)
    if distance < 1:
        distance = settings.get("max_position_embeddings", 512)
    return {"relative_buckets": 2 * buckets, "relative_distance": distance}


def _deberta_renames(settings: Settings) -> dict[str, str]:
    # Microsoft's own files hold tables that the model never reads.
    renames = {r".*(position_embeddings\..*|\._weight)": ""}
    # Their `lm_predictions` was not trained with the model. It counts only in a file where
    # transformers wrote it, as its newer head.
    if settings.get("legacy") is False:
        renames[r"lm_predictions\.lm_head\.(dense|LayerNorm)"] = r"cls.predictions.transform.\1"
        renames[r"lm_predictions\.lm_head"] = "cls.predictions"
    return renames


# He et al. 2021. Version 3 is the same model, trained in another way.
_DEBERTA = without(with_prefix("deberta"), "embedding/positions")
DEBERTA = Family(
    "deberta-v2",
    "DebertaV2",
    CONFIG_NAMES,
    {
        "huggingface": _DEBERTA
        | {
            "relative/table": "deberta.encoder.rel_embeddings.weight",
            "relative/norm": "deberta.encoder.LayerNorm",
            "block_{n}/qkv": _DEBERTA["block_{n}/qkv"] + "_proj",
            "pooler": "pooler.dense",
        }
    },
    prefix="deberta",
    defaults={"family": "deberta-v2", "num_heads": 24},
    heads={"ForPreTraining": None},
    ties=lm_head_ties("deberta", "cls.predictions"),
    head_dropout="cls_dropout",
    segments_optional=True,
    fixed={"conv_kernel_size": 0, "pooler_hidden_act": "gelu"},
    required={
        "relative_attention": True,
        "position_biased_input": False,
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
    },
    read=_read_deberta,
    write=lambda config: {
        "pos_att_type": ["p2c", "c2p"],
        "position_buckets": (config.relative_buckets or 0) // 2,
        "max_relative_positions": config.relative_distance,
    },
    renames=_deberta_renames,
)
