"""BERT's JSON config, which Google defined and transformers extended."""

from collections.abc import Mapping
from typing import Any

from keras_bert_layers.config import BertConfig
from keras_bert_layers.errors import InputError
from keras_bert_layers.storage import reading

NAMES = {
    "vocab_size": "vocab_size",
    "hidden_size": "hidden_size",
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "intermediate_size": "intermediate_size",
    "max_positions": "max_position_embeddings",
    "num_segments": "type_vocab_size",
    "activation": "hidden_act",
    "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
    "layer_norm_epsilon": "layer_norm_eps",
    "initializer_range": "initializer_range",
}
# Theirs to ours. Of several names for one function, we write the first.
ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "relu": "relu",
}
# Settings that may be absent, but can have only one value.
FIXED = {"model_type": "bert", "position_embedding_type": "absolute", "directionality": "bidi"}
# Settings that must be absent or empty, and what they ask for.
UNSUPPORTED = {
    "is_decoder": "causal attention",
    "add_cross_attention": "cross-attention",
    "use_relative_position": "relative position embeddings",
    "pruned_heads": "pruned attention heads",
    "quantization_config": "quantised weights",
    "auto_map": "model code of its own",
}


def parse(settings: Mapping[str, Any], where: object) -> BertConfig:
    """The encoder's config. Whatever would make it another model than BERT is refused."""
    for key, value in FIXED.items():
        if settings.get(key) not in (value, None):
            raise InputError(f"{where} has {key} {settings[key]!r}; only {value!r} is supported.")
    for key, meaning in UNSUPPORTED.items():
        if settings.get(key):
            raise InputError(f"{where} asks for {meaning} ({key}), which is not supported.")
    values = {ours: settings[theirs] for ours, theirs in NAMES.items() if theirs in settings}
    with reading(where):
        activation = values.get("activation", "gelu")
        if activation not in ACTIVATIONS:
            raise InputError(f"hidden_act {activation!r} is not one of {', '.join(ACTIVATIONS)}.")
        values["activation"] = ACTIVATIONS[activation]
        config = BertConfig(**values)
        if settings.get("embedding_size") not in (config.hidden_size, None):
            raise InputError("embedding_size differs from hidden_size, as in ALBERT or ELECTRA.")
    return config


def settings_of(config: BertConfig) -> dict[str, Any]:
    settings = {theirs: getattr(config, ours) for ours, theirs in NAMES.items()}
    activation = next(theirs for theirs, ours in ACTIVATIONS.items() if ours == config.activation)
    return settings | {"hidden_act": activation}
