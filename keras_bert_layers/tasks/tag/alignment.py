"""Where entities fall among a text's tokens."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keras_bert_layers.data.formats.spans import Entity
from keras_bert_layers.fitting.batching import CHUNK
from keras_bert_layers.tasks.tag.words import Annotated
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
        """The first token that has a part of the entity, and the one after the last."""
        first = min(bisect_right(self.ends, entity.start), bisect_left(self.starts, entity.start))
        return first, bisect_left(self.starts, entity.end)

    def place(self, entity: Entity) -> tuple[int, int] | None:
        """Those, if the tokens hold nothing else, and more than white space."""
        first, after = self.touched(entity)
        if not any(self.visible[first:after]):
            return None
        if self.starts[first] < entity.start or self.ends[after - 1] > entity.end:
            return None
        return first, after


def aligned(
    tokenizer: Tokenizer, rows: Sequence[Annotated]
) -> Iterator[tuple[Annotated, TextTokens]]:
    for at in range(0, len(rows), CHUNK):
        chunk = rows[at : at + CHUNK]
        texts = as_strings([row.text for row in chunk])
        tokens = tokenizer.split(texts, special_tokens=False)
        columns = (x.to_list() for x in (*tokens, tokens.ids.with_values(visible(tokens, texts))))
        for row, ids, starts, ends, begins, seen in zip(chunk, *columns, strict=True):
            fresh = [a != b for a, b in zip([-1, *starts], [*starts, -2], strict=True)]
            yield row, TextTokens(ids, starts, ends, [*begins, True], fresh, seen)
