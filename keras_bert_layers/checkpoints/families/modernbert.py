"""ModernBERT (Warner et al. 2024)."""

from keras_bert_layers.checkpoints.families.spec import Family, Settings, rotary_base
from keras_bert_layers.errors import InputError
from keras_bert_layers.models.config import BertConfig

GLOBAL = "full_attention"
LOCAL = "sliding_attention"
# Each kind of block, our name for its rotary base, and the older key. The newer keys win.
BASES = (
    (GLOBAL, "rotary_base", "global_rope_theta"),
    (LOCAL, "local_rotary_base", "local_rope_theta"),
)


def _layer_types(count: int, every: int) -> list[str]:
    """List the kinds of `count` blocks, of which one in `every` has global attention."""
    return [LOCAL if n % every else GLOBAL for n in range(count)]


def _read(settings: Settings) -> dict[str, object]:
    count = settings.get("num_hidden_layers", 22)
    kinds = settings.get("layer_types")
    if not kinds:
        every = settings.get("global_attn_every_n_layers", 3)
        if every < 1:
            raise InputError(f"global_attn_every_n_layers must be 1 or more, not {every}.")
        kinds = _layer_types(count, every)
    if len(kinds) != count or {*kinds} - {GLOBAL, LOCAL}:
        raise InputError(f"layer_types must be {GLOBAL} or {LOCAL} for each of {count} blocks.")
    newer = settings.get("rope_parameters") or {}
    values = {ours: rotary_base(settings, newer.get(kind), older) for kind, ours, older in BASES}
    return values | {
        "num_layers": count,
        "global_blocks": [n for n in range(count) if kinds[n] == GLOBAL],
        "window": settings.get("sliding_window", settings.get("local_attention", 128) // 2),
    }


def _global_period(kinds: list[str]) -> int | None:
    """Find the period of global attention, if the blocks have one. The default, 3, goes first."""
    for every in (3, *range(1, len(kinds) + 1)):
        if kinds == _layer_types(len(kinds), every):
            return every
    return None


def _write(config: BertConfig) -> dict[str, object]:
    """Write the newer keys, and also the older ones that transformers 4 and some servers read."""
    kinds = [LOCAL if config.has_window(n) else GLOBAL for n in range(config.num_layers)]
    return {
        "num_hidden_layers": config.num_layers,
        "layer_types": kinds,
        "global_attn_every_n_layers": _global_period(kinds),
        "local_attention": 2 * (config.window or 0),
        "rope_parameters": {
            kind: {"rope_type": "default", "rope_theta": getattr(config, ours)}
            for kind, ours, _ in BASES
        },
        **{older: getattr(config, ours) for _, ours, older in BASES},
        "pad_token_id": None,  # their default lies outside a small vocabulary
    }


MODERNBERT = Family(
    "modernbert",
    "ModernBert",
    {
        "vocab_size": "vocab_size",
        "hidden_size": "hidden_size",
        "num_heads": "num_attention_heads",
        "intermediate_size": "intermediate_size",
        "max_positions": "max_position_embeddings",
        "activation": "hidden_activation",
        "dropout": "mlp_dropout",
        "attention_dropout": "attention_dropout",
        "embedding_dropout": "embedding_dropout",
        "layer_norm_epsilon": "norm_eps",
        "initializer_range": "initializer_range",
        "pooling": "classifier_pooling",
        "head_activation": "classifier_activation",
    },
    {
        "huggingface": {
            "embedding/tokens": "model.embeddings.tok_embeddings.weight",
            "embedding/norm": "model.embeddings.norm",
            "block_{n}/attention_norm": "model.layers.{n}.attn_norm",
            "block_{n}/qkv": "model.layers.{n}.attn.Wqkv",
            "block_{n}/attention_out": "model.layers.{n}.attn.Wo",
            "block_{n}/ffn_norm": "model.layers.{n}.mlp_norm",
            "block_{n}/ffn_gate": "model.layers.{n}.mlp.Wi[0]",
            "block_{n}/ffn_in": "model.layers.{n}.mlp.Wi[1]",
            "block_{n}/ffn_out": "model.layers.{n}.mlp.Wo",
            "block_{n}/final_norm": "model.final_norm",
            "pooler/dense": "head.dense",
            "pooler/norm": "head.norm",
        }
    },
    prefix="model",
    defaults={"family": "modernbert", "vocab_size": 50368, "intermediate_size": 1152},
    heads={
        "ForPreTraining": None,
        "ForMaskedLM": {"mlm/dense": None, "mlm/norm": None, "mlm/bias": "decoder.bias"},
        "ForQuestionAnswering": {"span": "classifier"},
    },
    ties={"decoder.weight": "model.embeddings.tok_embeddings.weight"},
    # Published configs also carry a position_embedding_type, which transformers ignores.
    fixed={"decoder_bias": True}
    | {f"{part}_bias": False for part in ("attention", "mlp", "norm", "classifier")},
    read=_read,
    write=_write,
)
