"""What follows from a tagger's options: its entity types, and the size of its windows."""

from dataclasses import dataclass

from keras_bert_layers.layers.tags import marks_spans, tag_types
from keras_bert_layers.tasks.options import Need
from keras_bert_layers.tasks.tag.options import TagOptions
from keras_bert_layers.text.template import Template


@dataclass(frozen=True, kw_only=True)
class TagSet(TagOptions):
    @property
    def marks_entities(self) -> bool:
        """False for tags that name each word, such as parts of speech."""
        return self.head == "spans" or marks_spans(self.labels)

    @property
    def types(self) -> list[str]:
        if self.head == "spans":
            return self.labels
        return tag_types(self.labels)

    def window(self, template: Template, max_length: int | None) -> tuple[int, int]:
        """Return the tokens in a window, and how many of them it shares with the next."""
        room = template.room(max_length or 512)
        overlap = max(room // 4, 2 * (self.max_entity_length or 0))
        return room, min(overlap, room // 2)

    def needs_when_new(self) -> list[Need]:
        if self.head == "tokens" and self.marks_entities:
            return [Need("valid_tags", True, "The tags mark entities")]
        return []
