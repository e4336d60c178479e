"""What a family declares: the names that checkpoints give its settings and its weights."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from keras_bert_layers.errors import InputError
from keras_bert_layers.io.storage import reading
from keras_bert_layers.models.config import BertConfig
from keras_bert_layers.models.designs import DESIGNS
from keras_bert_layers.tasks.stored_head import Names

Settings = Mapping[str, Any]  # a config, as its file has it

# Theirs to ours. Of several names for one function, we write the first.
ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}
FIXED: dict[str, Any] = {"position_embedding_type": "absolute", "directionality": "bidi"}
# Settings that must be absent or empty, and what they ask for.
UNSUPPORTED = {
    "is_decoder": "causal attention",
    "is_causal": "causal attention",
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
            number. `{qkv}` stands for three tensors, which we keep side by side in one. `[0]`
            or `[1]` is one half of a tensor's outputs.
        tokenizer_class: its kind of tokenizer, by transformers' name.
        position_offset: the rows at the start of its position table that no token uses. If it has
            any, a checkpoint's `pad_token_id` decides how many.
        prefix: of its encoder's weights, in a model with a head.
        defaults: the fields of `BertConfig` that its config lacks or may leave out, where they are
            not its design's usual ones.
        heads: for one of transformers' classes, without `class_prefix`, its names where they are
            not BERT's; or None if transformers has no such class, or one that is not our head.
        ties: each name under which a file may repeat a weight, and that weight's own.
        head_dropout: the setting that holds a classifier's dropout.
        fixed: settings that may be absent, but can have only one value.
        required: such settings that must be there, as transformers' default is another.
        older_keys: for each key that older configs have, today's.
        segments_optional: whether transformers can run it with no segment table.
        names_own_code: whether its configs name their makers' code, which transformers also has.
        read, write: the fields of `BertConfig` that are not one setting each, both ways.
        modules: the layers that a live transformers model names otherwise than its files do.
        renames: given a config, patterns for the starts of tensors' names, and what replaces each.
            A tensor with no name left is dropped.
    """

    model_type: str
    class_prefix: str
    config_names: Mapping[str, str]
    weights: Names
    tokenizer_class: str = "BertTokenizer"
    position_offset: int = 0
    prefix: str = "bert"
    defaults: Mapping[str, Any] = field(default_factory=dict)
    heads: Mapping[str, Mapping[str, str | None] | None] = field(default_factory=dict)
    ties: Mapping[str, str] = field(default_factory=dict)
    head_dropout: str = "classifier_dropout"
    fixed: Settings = field(default_factory=FIXED.copy)
    required: Settings = field(default_factory=dict)
    older_keys: Mapping[str, str] = field(default_factory=dict)
    segments_optional: bool = False
    names_own_code: bool = False
    read: Callable[[Settings], dict[str, Any]] = lambda settings: {}
    write: Callable[[BertConfig], dict[str, Any]] = lambda config: {}
    modules: Mapping[str, str] = field(default_factory=dict)
    renames: Callable[[Settings], Mapping[str, str]] = lambda settings: {}

    def as_modules(self) -> "Family":
        """With the names of a live transformers model, which PEFT's files have."""
        heads = {name: table and {**table, **self.modules} for name, table in self.heads.items()}
        weights = {"huggingface": {**self.weights["huggingface"], **self.modules}}
        return replace(self, weights=weights, heads=heads)

    def has_class(self, name: str) -> bool:
        return self.heads.get(name, {}) is not None

    def parse(self, settings: Settings, where: object) -> BertConfig:
        """The encoder's config. Whatever would need another block than ours is refused."""
        self._refuse_unsupported(settings, where)
        older = {key: settings[old] for old, key in self.older_keys.items() if old in settings}
        settings, design = {**older, **settings}, DESIGNS[self.defaults.get("family", "bert")]
        values = {ours: settings[key] for ours, key in self.config_names.items() if key in settings}
        values["head_dropout"] = settings.get(self.head_dropout)
        with reading(where):
            for ours in {"activation", "head_activation"} & values.keys():
                if (name := values[ours]) not in ACTIVATIONS:
                    key = self.config_names[ours]
                    raise InputError(f"{key} {name!r} is not one of {', '.join(ACTIVATIONS)}.")
                values[ours] = ACTIVATIONS[name]
            config = BertConfig(
                **{**design.usual, **self.defaults, **values, **self.read(settings)}
            )
            size, width = config.hidden_size // config.num_heads, config.embedding_size
            sizes = {"embedding_size": width or config.hidden_size}
            for key, value in (sizes | {"head_dim": size, "attention_head_size": size}).items():
                if settings.get(key) not in (value, None):
                    raise InputError(f"{key} is {settings[key]!r}; only {value} is supported.")
            if width == config.hidden_size and not design.repeated:  # ALBERT always widens
                config = replace(config, embedding_size=None)
            return replace(config, max_positions=config.max_positions - self.position_offset)

    def settings_of(self, config: BertConfig) -> dict[str, Any]:
        values = asdict(config) | {"max_positions": config.max_positions + self.position_offset}
        values["embedding_size"] = config.embedding_size or config.hidden_size
        for name in ("activation", "head_activation"):
            values[name] = next(
                (k for k, ours in ACTIVATIONS.items() if ours == values[name]), None
            )
        settings = {theirs: values[ours] for ours, theirs in self.config_names.items()}
        settings |= {**self.required, **self.write(config)}
        if config.head_dropout is not None:
            settings[self.head_dropout] = config.head_dropout
        held = asdict(self.parse(settings, ""))
        if "num_segments" in self.config_names and not self.segments_optional:
            held["num_segments"] = config.num_segments or 1
        for name, value in held.items():
            if value != (ours := getattr(config, name)):
                raise InputError(
                    f"{self.class_prefix}'s config cannot hold {name}={ours!r}, though it can hold "
                    f"{value!r}. Only a .keras file holds this model."
                )
        return settings

    def _refuse_unsupported(self, settings: Settings, where: object) -> None:
        if (found := settings.get("model_type")) not in (self.model_type, None):
            raise InputError(
                f"{where} has model_type {found!r}; only {', '.join(DESIGNS)} are supported."
            )
        for key, value in {**self.fixed, **self.required}.items():
            if (found := settings.get(key)) != value and (
                found is not None or key in self.required
            ):
                raise InputError(f"{where} has {key} {found!r}; only {value!r} is supported.")
        for key, meaning in UNSUPPORTED.items():
            if settings.get(key) and not (key == "auto_map" and self.names_own_code):
                raise InputError(f"{where} asks for {meaning} ({key}), which is not supported.")


def rotary_base(settings: Settings, newer: Settings | None, older_key: str) -> float | None:
    """The base, from a config's `rope_parameters` or else from an older key."""
    plain = {"rope_type": "default", "type": "default", "partial_rotary_factor": 1}
    for part in (settings, newer or {}, settings.get("rope_scaling") or {}):
        for key, value in plain.items():
            if part.get(key) not in (value, None):
                raise InputError(f"Its rotary {key} is {part[key]!r}; only {value!r} is supported.")
    return (newer or {}).get("rope_theta", settings.get(older_key))
