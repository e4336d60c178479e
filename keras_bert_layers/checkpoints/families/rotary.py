"""The families that are BERT with rotary positions and a gated feed-forward layer."""

from keras_bert_layers.checkpoints.families.bert import CONFIG_NAMES, lm_head_ties
from keras_bert_layers.checkpoints.families.spec import Family, Settings, rotary_base
from keras_bert_layers.models.config import BertConfig


def _read(settings: Settings) -> dict[str, object]:
    older = "rotary_emb_base" if "rotary_emb_base" in settings else "rope_theta"
    return {"rotary_base": rotary_base(settings, settings.get("rope_parameters"), older)}


def _write(config: BertConfig) -> dict[str, object]:
    return {"rope_parameters": {"rope_type": "default", "rope_theta": config.rotary_base}}


def _modules(prefix: str) -> dict[str, str]:
    """Return the names of a live transformers model's modules, which differ from its files'."""
    block = prefix + ".layers.{n}."
    return {
        "block_{n}/qkv": block + "self_attn.{qkv:.1}_proj",
        "block_{n}/attention_out": block + "self_attn.o_proj",
        "block_{n}/attention_norm": block + "post_attention_layernorm",
        "block_{n}/ffn_norm": block + "post_mlp_layernorm",
        "block_{n}/ffn_in": block + "mlp.up_proj",
        "block_{n}/ffn_gate": block + "mlp.gate_proj",
        "block_{n}/ffn_out": block + "mlp.down_proj",
        "embedding/norm": f"{prefix}.embeddings.LayerNorm",
    }


# Nussbaum et al. 2024. Its first configs have GPT-2's names, and settings for its makers' own code.
_NOMIC_BLOCK = "nomic_bert.encoder.layers.{n}."
NOMIC = Family(
    "nomic_bert",
    "NomicBert",
    CONFIG_NAMES,
    {
        "huggingface": {
            "embedding/tokens": "nomic_bert.embeddings.word_embeddings.weight",
            "embedding/segments": "nomic_bert.embeddings.token_type_embeddings.weight",
            "embedding/norm": "nomic_bert.emb_ln",
            "block_{n}/qkv": _NOMIC_BLOCK + "attn.Wqkv",
            "block_{n}/attention_out": _NOMIC_BLOCK + "attn.out_proj",
            "block_{n}/attention_norm": _NOMIC_BLOCK + "norm1",
            "block_{n}/ffn_in": _NOMIC_BLOCK + "mlp.fc11",
            "block_{n}/ffn_gate": _NOMIC_BLOCK + "mlp.fc12",
            "block_{n}/ffn_out": _NOMIC_BLOCK + "mlp.fc2",
            "block_{n}/ffn_norm": _NOMIC_BLOCK + "norm2",
            "pooler": "nomic_bert.pooler.dense",
        }
    },
    prefix="nomic_bert",
    defaults={"family": "nomic_bert", "vocab_size": 30528},
    heads={
        "ForPreTraining": None,
        "ForQuestionAnswering": None,
        "ForMaskedLM": {"mlm/norm": "cls.predictions.transform.layer_norm"},
    },
    ties=lm_head_ties("nomic_bert", "cls.predictions"),
    older_keys={
        "n_embd": "hidden_size",
        "n_layer": "num_hidden_layers",
        "n_head": "num_attention_heads",
        "n_inner": "intermediate_size",
        "layer_norm_epsilon": "layer_norm_eps",
    },
    fixed={
        "activation_function": "swiglu",
        "rotary_emb_fraction": 1,
        "rotary_scaling_factor": None,
        "prenorm": False,
        "causal": False,
        "parallel_block": False,
        "use_rms_norm": False,
        "rotary_emb_interleaved": False,
        "scale_attn_by_inverse_layer_idx": False,
        "scale_attn_weights": True,
        "moe_every_n_layers": 0,
        "rotary_emb_scale_base": None,
    },
    names_own_code=True,
    read=_read,
    write=_write,
    modules=_modules("nomic_bert"),
)

# Zhang et al. 2024.
_GTE_BLOCK = "gte.encoder.layer.{n}."
GTE = Family(
    "gte",
    "Gte",
    CONFIG_NAMES,
    {
        "huggingface": {
            "embedding/tokens": "gte.embeddings.word_embeddings.weight",
            "embedding/segments": "gte.embeddings.token_type_embeddings.weight",
            "embedding/norm": "gte.embeddings.LayerNorm",
            "block_{n}/qkv": _GTE_BLOCK + "attention.qkv_proj",
            "block_{n}/attention_out": _GTE_BLOCK + "attention.o_proj",
            "block_{n}/attention_norm": _GTE_BLOCK + "attn_ln",
            "block_{n}/ffn_in": _GTE_BLOCK + "mlp.up_gate_proj[0]",
            "block_{n}/ffn_gate": _GTE_BLOCK + "mlp.up_gate_proj[1]",
            "block_{n}/ffn_out": _GTE_BLOCK + "mlp.down_proj",
            "block_{n}/ffn_norm": _GTE_BLOCK + "mlp_ln",
            "pooler": "gte.pooler.dense",
        }
    },
    prefix="gte",
    defaults={"family": "gte", "vocab_size": 250048},
    heads={
        "ForPreTraining": None,
        "ForQuestionAnswering": None,
        "ForMaskedLM": {
            "mlm/dense": "lm_head.dense",
            "mlm/norm": "lm_head.norm",
            "mlm/bias": "lm_head.decoder.bias",
        },
    },
    ties={"lm_head.decoder.weight": "gte.embeddings.word_embeddings.weight"},
    fixed={
        "position_embedding_type": "rope",
        "layer_norm_type": "layer_norm",
        "logn_attention_scale": False,
    },
    segments_optional=True,
    names_own_code=True,
    read=_read,
    write=_write,
    modules=_modules("gte") | {"mlm/norm": "lm_head.layer_norm"},
    renames=lambda settings: {r"new\.": "gte."},
)
