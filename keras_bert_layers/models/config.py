"""The sizes and constants that define a BERT."""

from dataclasses import dataclass, fields
from typing import Any, Self

from keras_bert_layers.errors import InputError

# Blocks and width (Turc et al. 2019). All have heads of width 64 and a 4x feed-forward layer.
SIZES = {
    "tiny": (2, 128),
    "mini": (4, 256),
    "small": (4, 512),
    "medium": (8, 512),
    "base": (12, 768),
    "large": (24, 1024),
}
PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")
# Each family, and the activation of the layer between [CLS] and a classifier.
FAMILIES = dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert"), "tanh")
FAMILIES |= {"distilbert": "relu", "electra": "gelu"}
ACTIVATIONS = ("gelu", "gelu_tanh", "relu")


@dataclass(frozen=True, kw_only=True)
class BertConfig:
    """An encoder's architecture. The defaults are BERT-base's.

    Args:
        vocab_size: the rows of the token table.
        hidden_size: the width of each token's state.
        num_layers: the number of blocks.
        num_heads: of attention. They must divide `hidden_size`.
        intermediate_size: the width of each feed-forward layer.
        max_positions: the longest sequence.
        num_segments: how many segment ids there are. With 0, as in DistilBERT, they are not used.
        activation: "gelu" (the exact form), "gelu_tanh" or "relu".
        dropout: the rate on states.
        attention_dropout: the rate on attention weights.
        layer_norm_epsilon: added to the variance in each LayerNorm.
        initializer_range: the standard deviation of new matrices.
        embedding_size: the tables' width, if a linear layer widens them, as in small ELECTRA.
        family: "bert", "distilbert", "roberta", "xlm-roberta", "camembert" or "electra". It decides
            the pooler's activation, and the names under which a model is saved.

    Example:
        >>> kbl.BertConfig(num_layers=6).hidden_size
        768
    """

    vocab_size: int = 30522
    hidden_size: int = 768
    num_layers: int = 12
    num_heads: int = 12
    intermediate_size: int = 3072
    max_positions: int = 512
    num_segments: int = 2
    activation: str = "gelu"
    dropout: float = 0.1
    attention_dropout: float = 0.1
    layer_norm_epsilon: float = 1e-12
    initializer_range: float = 0.02
    embedding_size: int | None = None
    family: str = "bert"

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            counted = field.type is int or (field.name == "embedding_size" and value is not None)
            if counted and not (type(value) is int and value >= (field.name != "num_segments")):
                raise InputError(f"{field.name} must be a positive integer, not {value!r}.")
            if field.type is float and not (isinstance(value, int | float) and 0 <= value < 1):
                raise InputError(f"{field.name} must be at least 0 and below 1, not {value!r}.")
        if self.activation not in ACTIVATIONS:
            raise InputError(f"activation must be one of {ACTIVATIONS}, not {self.activation!r}.")
        if self.family not in FAMILIES:
            raise InputError(f"family must be one of {', '.join(FAMILIES)}, not {self.family!r}.")
        if self.hidden_size % self.num_heads:
            raise InputError(f"{self.num_heads} heads do not divide a width of {self.hidden_size}.")

    @classmethod
    def named(cls, size: str, **changes: Any) -> Self:
        """One of Google's sizes.

        Args:
            size: "tiny", "mini", "small", "medium", "base" or "large".
            **changes: arguments of `BertConfig`.

        Returns:
            The config.

        Example:
            >>> kbl.BertConfig.named("tiny", vocab_size=8000).num_heads
            2
        """
        if size not in SIZES:
            raise InputError(f"Unknown size {size!r}; choose from {', '.join(SIZES)}.")
        layers, width = SIZES[size]
        shape: dict[str, Any] = {"num_layers": layers, "hidden_size": width}
        shape |= {"num_heads": width // 64, "intermediate_size": 4 * width}
        return cls(**shape | changes)
