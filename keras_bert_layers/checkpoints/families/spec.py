"""What a family declares: the names that checkpoints give its settings and its weights."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from keras_bert_layers.checkpoints.families.heads import Names
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.storage import reading
from keras_bert_layers.models.config import FAMILIES, BertConfig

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
FIXED = {"position_embedding_type": "absolute", "directionality": "bidi"}
# Settings that must be absent or empty, and what they ask for.
UNSUPPORTED = {
    "is_decoder": "causal attention",
    "add_cross_attention": "cross-attention",
    "use_relative_position": "relative position embeddings",
    "pruned_heads": "pruned attention heads",
    "quantization_config": "quantised weights",
    "auto_map": "model code of its own",
}


@dataclass(frozen=True)
class Family:
    """Models that are our encoder under other names.

    Attributes:
        model_type: as in transformers' config.
        class_prefix: how the names of its transformers classes begin.
        config_names: their name for each field of `BertConfig`.
        weights: each format's names for the encoder's layers or weights. `{n}` is a block's
            number. `{qkv}` stands for three tensors, which we keep side by side in one.
        tokenizer_class: its kind of tokenizer, by transformers' name.
        position_offset: the rows at the start of its position table that no token uses. If it has
            any, a checkpoint's `pad_token_id` decides how many.
        prefix: of its encoder's weights, in a model with a head.
        defaults: the fields of `BertConfig` that its config lacks, or may leave out.
        heads: for one of transformers' classes, without `class_prefix`, its names where they are
            not BERT's; or None if the family has no such head of ours.
        ties: each name under which a file may repeat a weight, and that weight's own.
        head_dropout: the setting that holds a classifier's dropout.
    """

    model_type: str
    class_prefix: str
    config_names: Mapping[str, str]
    weights: Names
    tokenizer_class: str = "BertTokenizer"
    position_offset: int = 0
    prefix: str = "bert"
    defaults: Mapping[str, Any] = field(default_factory=dict)
    heads: Mapping[str, Mapping[str, str] | None] = field(default_factory=dict)
    ties: Mapping[str, str] = field(default_factory=dict)
    head_dropout: str = "classifier_dropout"

    def has_class(self, name: str) -> bool:
        return self.heads.get(name, {}) is not None

    def parse(self, settings: Mapping[str, Any], where: object) -> BertConfig:
        """The encoder's config. Whatever would need another block than ours is refused."""
        if (found := settings.get("model_type")) not in (self.model_type, None):
            raise InputError(
                f"{where} has model_type {found!r}; only {', '.join(FAMILIES)} are supported."
            )
        for key, value in FIXED.items():
            if (found := settings.get(key)) not in (value, None):
                raise InputError(f"{where} has {key} {found!r}; only {value!r} is supported.")
        for key, meaning in UNSUPPORTED.items():
            if settings.get(key):
                raise InputError(f"{where} asks for {meaning} ({key}), which is not supported.")
        values = {ours: settings[key] for ours, key in self.config_names.items() if key in settings}
        values = {**self.defaults, **values}
        with reading(where):
            if (name := values.get("activation", "gelu")) not in ACTIVATIONS:
                raise InputError(f"hidden_act {name!r} is not one of {', '.join(ACTIVATIONS)}.")
            values["activation"] = ACTIVATIONS[name]
            config = BertConfig(**values)
            if config.embedding_size == config.hidden_size:
                config = replace(config, embedding_size=None)
            widths = config.embedding_size, config.hidden_size, None
            if settings.get("embedding_size") not in widths:
                raise InputError("embedding_size differs from hidden_size, as in ALBERT.")
            return replace(config, max_positions=config.max_positions - self.position_offset)

    def settings_of(self, config: BertConfig) -> dict[str, Any]:
        activation = next(key for key, ours in ACTIVATIONS.items() if ours == config.activation)
        positions = config.max_positions + self.position_offset
        values = asdict(config) | {"activation": activation, "max_positions": positions}
        values["embedding_size"] = config.embedding_size or config.hidden_size
        settings = {theirs: values[ours] for ours, theirs in self.config_names.items()}
        read_back = asdict(self.parse(settings, ""))
        if lost := [name for name, value in read_back.items() if value != getattr(config, name)]:
            raise InputError(
                f"A {self.class_prefix} config cannot hold this {lost[0]}. Save it as .keras."
            )
        return settings
