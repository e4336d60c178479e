"""The sizes and constants that define a BERT."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from keras_bert_layers.activations import check_activation
from keras_bert_layers.errors import InputError
from keras_bert_layers.models.designs import DESIGNS, Design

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
EXPORT_PRECISIONS = (*PRECISIONS, "int8", "int8_bfloat16")
TARGETS = ("portable", "x86", "gpu")
OPTIONAL = {name for design in DESIGNS.values() for name in design.settings}
GLOBAL_EVERY = 3
ROTARY_DEFAULT_LENGTH = 512
ALBERT_EMBEDDING_SIZE = 128


class _Default(int):
    """A default that can be told from the same number when it is given."""


TWO_SEGMENTS = _Default(2)


@dataclass(frozen=True, kw_only=True)
class BertConfig:
    """An encoder's architecture. The defaults are BERT-base's.

    Only some families have the arguments after `family`. For them, None is the family's default.

    Args:
        vocab_size: the rows of the token embedding matrix.
        hidden_size: the width of each token's state.
        num_layers: the number of blocks.
        num_heads: of attention. They must divide `hidden_size`.
        intermediate_size: the width of each feed-forward layer.
        max_positions: the longest sequence.
        num_segments: how many segment ids there are. With 0, as in DistilBERT, they are not used.
            ModernBERT and MPNet always have 0.
        activation: "gelu" (the exact form), "gelu_tanh", "relu" or "silu".
        dropout: the rate on states.
        attention_dropout: the rate on attention weights.
        layer_norm_epsilon: added to the variance in each LayerNorm.
        initializer_range: the standard deviation of new matrices.
        embedding_size: the tables' width, if a linear layer widens them, as in small ELECTRA.
            ALBERT always has that layer, and 128 by default.
        head_dropout: the rate before a new head's last layer, if it is not `dropout`. In DistilBERT
            and DeBERTa it is only a classifier's.
        family: "bert", "distilbert", "roberta", "xlm-roberta", "camembert", "electra", "ernie",
            "albert", "mpnet", "deberta-v2", "modernbert", "nomic_bert" or "gte". It decides the
            kind of block, of positions and of pooler, and the names under which a model is saved.
        rotary_base: of the rotary positions in ModernBERT, NomicBERT and GTE.
        local_rotary_base: the same, in ModernBERT's blocks that have a window.
        window: how far a token sees to each side, in those blocks.
        global_blocks: the numbers of the blocks with no window. By default every third, from 0.
        pooling: "cls" or "mean": how ModernBERT's classifier sums up a text.
        head_activation: of the layer that ModernBERT's heads share.
        embedding_dropout: ModernBERT's rate on the embeddings.
        relative_buckets: the rows of the table of relative positions, in MPNet and DeBERTa.
        relative_distance: from which on, offsets share that table's last row.
        num_tasks: the rows of ERNIE's task table.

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
    num_segments: int = TWO_SEGMENTS
    activation: str = "gelu"
    dropout: float = 0.1
    attention_dropout: float = 0.1
    layer_norm_epsilon: float = 1e-12
    initializer_range: float = 0.02
    embedding_size: int | None = None
    head_dropout: float | None = None
    family: str = "bert"
    rotary_base: float | None = None
    local_rotary_base: float | None = None
    window: int | None = None
    global_blocks: tuple[int, ...] | None = None
    pooling: str | None = None
    head_activation: str | None = None
    embedding_dropout: float | None = None
    relative_buckets: int | None = None
    relative_distance: int | None = None
    num_tasks: int | None = None

    def __post_init__(self) -> None:
        self._fill_in_family_defaults()
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                _check(field.name, field.type, value)
        if self.hidden_size % self.num_heads:
            raise InputError(f"{self.num_heads} heads do not divide a width of {self.hidden_size}.")
        if self.relative_buckets and self.relative_distance:
            self._check_relative(self.relative_buckets, self.relative_distance)
        if self.global_blocks is not None:
            self._normalise_global_blocks(set(self.global_blocks))

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)  # as the class is frozen

    def _fill_in_family_defaults(self) -> None:
        design = _design_of(self.family)
        if isinstance(self.num_segments, _Default):
            self._set("num_segments", 2 if design.segments else 0)
        if self.num_segments and not design.segments:
            raise InputError(f"The family {self.family!r} has no segments.")
        if design.repeated and self.embedding_size is None:
            self._set("embedding_size", ALBERT_EMBEDDING_SIZE)
        for name in sorted(OPTIONAL):
            if getattr(self, name) is None:
                self._set(name, design.settings.get(name))
            elif name not in design.settings:
                raise InputError(f"The family {self.family!r} has no {name}.")

    def _check_relative(self, buckets: int, distance: int) -> None:
        least = min(buckets // 4 + 2, self.max_positions)  # a quarter of the rows are exact
        if buckets % 2 or buckets < 4 or not least <= distance <= 1 << 16:
            raise InputError(
                f"relative_buckets must be even and at least 4, and relative_distance from "
                f"{least} to 65,536; they are {buckets} and {distance}."
            )

    def _normalise_global_blocks(self, numbers: set[int]) -> None:
        """Sort the numbers, or store None if they are the default ones."""
        if not numbers <= set(range(self.num_layers)):
            raise InputError(f"global_blocks must be numbers from 0 to {self.num_layers - 1}.")
        if numbers == set(range(0, self.num_layers, GLOBAL_EVERY)):
            self._set("global_blocks", None)
        else:
            self._set("global_blocks", tuple(sorted(numbers)))

    @property
    def design(self) -> Design:
        return DESIGNS[self.family]

    def default_max_length(self, length: int) -> int:
        """Cap a length to train on by default. Rotary positions allow far more than memory does."""
        if self.rotary_base:
            return min(length, ROTARY_DEFAULT_LENGTH)
        return length

    def dropout_of_head(self, per_token: bool = False) -> float:
        """Return the dropout rate before a head's last layer, if the head sets none itself."""
        if self.head_dropout is None or (per_token and not self.design.tagger_head_dropout):
            return self.dropout
        return self.head_dropout

    def has_window(self, block: int) -> bool:
        if self.global_blocks is None:
            return self.window is not None and block % GLOBAL_EVERY > 0
        return block not in self.global_blocks

    def stored(self) -> dict[str, Any]:
        """Return the fields to save: those that the family has, and `head_dropout` if it is set."""
        lacking = OPTIONAL - self.design.settings.keys()
        if self.head_dropout is None:
            lacking.add("head_dropout")
        return {name: value for name, value in asdict(self).items() if name not in lacking}

    @classmethod
    def named(cls, size: str, **changes: Any) -> Self:
        """One of Google's sizes.

        Args:
            size: "tiny", "mini", "small", "medium", "base" or "large".
            **changes: arguments of `BertConfig`. A `family` brings its block and its usual
                settings. A gated feed-forward layer is narrower, so that it has as many weights.

        Returns:
            The config.

        Example:
            >>> kbl.BertConfig.named("tiny", vocab_size=8000).num_heads
            2
        """
        if size not in SIZES:
            raise InputError(f"Unknown size {size!r}; choose from {', '.join(SIZES)}.")
        layers, width = SIZES[size]
        design = _design_of(changes.get("family", "bert"))
        shape = {
            "num_layers": layers,
            "hidden_size": width,
            "num_heads": width // 64,
            "intermediate_size": 64 * round(width / 24) if design.gated else 4 * width,
        }
        return cls(**{**shape, **design.usual, **changes})


def _design_of(family: str) -> Design:
    if family not in DESIGNS:
        raise InputError(f"family must be one of {', '.join(DESIGNS)}, not {family!r}.")
    return DESIGNS[family]


def _check(name: str, kind: object, value: Any) -> None:
    if name.endswith("activation"):
        check_activation(value)
    elif name == "pooling" and value not in ("cls", "mean"):
        raise InputError(f'pooling must be "cls" or "mean", not {value!r}.')
    elif name.endswith("rotary_base"):
        if not (isinstance(value, int | float) and value > 1):
            raise InputError(f"{name} must be a number above 1, not {value!r}.")
    elif kind in (int, int | None):
        least = 0 if name in ("num_segments", "num_tasks") else 1
        if not (type(value) is int and value >= least):
            raise InputError(f"{name} must be a positive integer, not {value!r}.")
    elif kind in (float, float | None) and not (isinstance(value, int | float) and 0 <= value < 1):
        raise InputError(f"{name} must be at least 0 and below 1, not {value!r}.")
