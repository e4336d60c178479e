"""A tagger's options, and what follows from them."""

from dataclasses import dataclass, field

from keras_bert_layers.layers.tags import marks_spans, tag_types
from keras_bert_layers.tasks.task import Task
from keras_bert_layers.text.template import Template

HEADS = ("tokens", "crf", "spans")
LONGEST_ENTITY = 32


@dataclass(frozen=True, kw_only=True)
class TagOptions(Task):
    """Those of `Tagger`. With no `labels`, they are yet to be suited to their data."""

    labels: list[str] = field(default_factory=list)
    dropout: float | None = None
    head: str = "tokens"
    inside_words: bool = False
    valid_tags: bool = False
    max_entity_length: int | None = None

    @property
    def marks_entities(self) -> bool:
        """False for tags that name each word, such as parts of speech."""
        return self.head == "spans" or marks_spans(self.labels)

    @property
    def types(self) -> list[str]:
        return self.labels if self.head == "spans" else tag_types(self.labels)

    def window(self, template: Template, max_length: int | None) -> tuple[int, int]:
        """The tokens in a window, and how many of them it shares with the next."""
        room = template.room(max_length or 512)
        return room, min(max(room // 4, 2 * (self.max_entity_length or 0)), room // 2)
