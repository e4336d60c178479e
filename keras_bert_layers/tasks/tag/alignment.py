"""Where entities fall among a text's tokens, and what that asks of a tagger's options."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from keras_bert_layers.data.formats.spans import Entity
from keras_bert_layers.fitting.batching import CHUNK
from keras_bert_layers.tasks.options import Need
from keras_bert_layers.tasks.tag.options import LONGEST_ENTITY
from keras_bert_layers.tasks.tag.tag_set import TagSet
from keras_bert_layers.tasks.tag.words import Annotated
from keras_bert_layers.text.sentences import HAS_CHINESE
from keras_bert_layers.text.splitter import visible
from keras_bert_layers.text.tokenizer import Tokenizer, as_strings


class TextTokens(NamedTuple):
    """One text's tokens. The `begins` flags have one more entry, True, for the text's end."""

    ids: list[int]
    starts: list[int]
    ends: list[int]
    begins_word: list[bool]
    begins_character: list[bool]  # some tokenizers give a rare character several tokens
    visible: list[bool]  # and some have tokens of white space

    def touched(self, entity: Entity) -> tuple[int, int]:
        """Return the first token that has a part of the entity, and the one after the last."""
        first = min(bisect_right(self.ends, entity.start), bisect_left(self.starts, entity.start))
        return first, bisect_left(self.starts, entity.end)

    def place(self, entity: Entity) -> tuple[int, int] | None:
        """As `touched`, or None if those tokens hold other text too, or only white space."""
        first, after = self.touched(entity)
        if not any(self.visible[first:after]):
            return None
        if self.starts[first] < entity.start or self.ends[after - 1] > entity.end:
            return None
        return first, after


def aligned(
    tokenizer: Tokenizer, rows: Sequence[Annotated]
) -> Iterator[tuple[Annotated, TextTokens]]:
    """Yield each text with its tokens."""
    for at in range(0, len(rows), CHUNK):
        chunk = rows[at : at + CHUNK]
        texts = as_strings([row.text for row in chunk])
        tokens = tokenizer.split(texts, special_tokens=False)
        are_visible = tokens.ids.with_values(visible(tokens, texts))
        columns = [column.to_list() for column in (*tokens, are_visible)]
        for row, ids, starts, ends, begins, shown in zip(chunk, *columns, strict=True):
            # The two numbers differ from every offset, and from each other.
            begins_character = [a != b for a, b in pairwise([-1, *starts, -2])]
            yield row, TextTokens(ids, starts, ends, [*begins, True], begins_character, shown)


def needs_of(task: TagSet, tokenizer: Tokenizer, texts: Sequence[Annotated]) -> list[Need]:
    """Return the options without which the head could not express these entities."""
    if not task.marks_entities or task.inside_words:
        return []
    lengths = []
    inside = []  # for each entity that begins or ends inside a word, its whole text
    for row, tokens in aligned(tokenizer, texts):
        for first, after in filter(None, map(tokens.place, row.entities)):
            lengths.append(after - first)
            if not (tokens.begins_word[first] and tokens.begins_word[after]):
                inside.append(row.text)
    if task.head == "spans":
        longest = max(lengths, default=0)
        limit = max(min(longest, 4 * LONGEST_ENTITY), task.max_entity_length or 0)
        return [Need("max_entity_length", limit, f"The longest entity has {longest} tokens")]
    # Where most words are one token, as in Chinese, tagging the other tokens too costs nothing.
    if len(inside) > len(lengths) / 100 or any(map(HAS_CHINESE, inside)):
        return [Need("inside_words", True, f"{len(inside)} entities begin or end inside a word")]
    return []
