"""Where entities fall among a text's tokens."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keras_bert_layers.data.spans import Entity
from keras_bert_layers.fitting.batching import CHUNK
from keras_bert_layers.tasks.tag.words import Annotated
from keras_bert_layers.text.tokenizer import Tokenizer


class TextTokens(NamedTuple):
    """One text's tokens. Each flag has one more entry, True, for the text's end."""

    ids: list[int]
    starts: list[int]
    ends: list[int]
    begins_word: list[bool]
    begins_character: list[bool]  # some tokenizers give a rare character several tokens

    def touched(self, entity: Entity) -> tuple[int, int]:
        """The first token that has a part of the entity, and the one after the last."""
        first = min(bisect_right(self.ends, entity.start), bisect_left(self.starts, entity.start))
        return first, bisect_left(self.starts, entity.end)

    def place(self, entity: Entity) -> tuple[int, int] | None:
        """Those, if the tokens hold nothing else."""
        first, after = self.touched(entity)
        if first >= after or self.starts[first] < entity.start or self.ends[after - 1] > entity.end:
            return None
        return first, after


def aligned(
    tokenizer: Tokenizer, rows: Sequence[Annotated]
) -> Iterator[tuple[Annotated, TextTokens]]:
    for at in range(0, len(rows), CHUNK):
        chunk = rows[at : at + CHUNK]
        tokens = tokenizer.split([row.text for row in chunk], special_tokens=False)
        columns = (column.to_list() for column in tokens)
        for row, ids, starts, ends, begins in zip(chunk, *columns, strict=True):
            fresh = [a != b for a, b in zip([-1, *starts], [*starts, -2], strict=True)]
            yield row, TextTokens(ids, starts, ends, [*begins, True], fresh)
