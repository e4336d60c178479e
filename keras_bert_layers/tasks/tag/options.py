"""A tagger's options."""

from dataclasses import dataclass, field

from keras_bert_layers.errors import InputError
from keras_bert_layers.options import option
from keras_bert_layers.tasks.options import (
    SHAPES_EXAMPLES,
    SHAPES_MODEL,
    STORED_IF_SET,
    TaskOptions,
)

LONGEST_ENTITY = 32  # in tokens, by default
# The options that suit only some heads, and those heads.
HEADS_FOR = {
    "inside_words": ("tokens", "crf"),
    "valid_tags": ("tokens",),
    "max_entity_length": ("spans",),
}


@dataclass(frozen=True, kw_only=True)
class TagOptions(TaskOptions):
    """`Tagger` explains each. With no `labels`, they have yet to be suited to their data."""

    name = "tag"

    labels: list[str] = field(default_factory=list)
    dropout: float | None = None
    head: str = option(
        "tokens",
        "The head: a softmax for each token, a CRF that learns which tag follows which, or a "
        "scorer of spans for nested entities. Default: tokens.",
        choices=("tokens", "crf", "spans"),
        traits=[STORED_IF_SET],
    )
    inside_words: bool = option(False, traits=[STORED_IF_SET, SHAPES_EXAMPLES])
    valid_tags: bool = option(False, traits=[STORED_IF_SET])
    max_entity_length: int | None = option(
        None, traits=[STORED_IF_SET, SHAPES_MODEL, SHAPES_EXAMPLES]
    )

    def require_consistent(self) -> None:
        """Refuse an option that this head does not read."""
        for name, heads in HEADS_FOR.items():
            if getattr(self, name) and self.head not in heads:
                raise InputError(f"{name} has no use with the head {self.head!r}.")
