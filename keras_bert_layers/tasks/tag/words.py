"""Sentences that come as words: their text, and how the words line up with its tokens."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.data.formats.spans import Entity
from keras_bert_layers.tasks.tag import schemes
from keras_bert_layers.text.code_points import decode, encode, ragged
from keras_bert_layers.text.sentences import CHINESE, HAS_CHINESE


class Annotated(NamedTuple):
    """A text and its entities, whose offsets count code points."""

    text: str
    entities: tuple[Entity, ...]
    line: int
    words: tuple[str, ...] | None = None  # if the text came as words


BETWEEN = "\t"  # the words of a sentence, in a request


def join_words(words: Sequence[str]) -> tuple[str, np.ndarray]:
    """Return the sentence as it would be typed, and where each word starts in it.

    Chinese that is given by character gets no spaces, so that 1998 is one token here as it is in
    raw text.
    """
    by_character = all(len(word) <= 1 for word in words) and any(map(HAS_CHINESE, words))
    gap = "" if by_character else " "
    starts = itertools.accumulate((len(word) + len(gap) for word in words), initial=0)
    return gap.join(words), np.array(list(starts)[:-1], int)


def as_spans(words: Sequence[str], tags: Sequence[str], spans: bool, line: int) -> Annotated:
    """Join tagged words. With `spans` the tags are IOB2 or the like; else each is an entity."""
    text, starts = join_words(words)
    found = []
    for kind, first, after in schemes.entities(tags, spans):
        start = int(starts[first])
        end = int(starts[after - 1]) + len(words[after - 1])
        found.append(Entity(kind, start, end))
    return Annotated(text, tuple(found), line, tuple(words))


def in_words(entities: Iterable[Entity], words: Sequence[str]) -> list[Entity]:
    """Count entities' offsets in words. A word belongs where its first visible character does."""
    _, starts = join_words(words)
    anchors = starts + [_first_visible(word) for word in words]
    found = []
    for entity in entities:
        first, after = np.searchsorted(anchors, (entity.start, entity.end)).tolist()
        if first < after:
            found.append(Entity(entity.type, first, after))
    return found


def _first_visible(word: str) -> int:
    for at, character in enumerate(word):
        if character.isprintable() and not character.isspace():
            return at
    return 0


def joined(sentences: tf.Tensor) -> tuple[tf.Tensor, tf.RaggedTensor, tf.Tensor]:
    """`join_words`, in a graph, for words with tabs between them.

    Returns the texts, the number of each character's word, and which texts have spaces for tabs.
    """
    given = decode(sentences)
    clean = encode(given.values, given.row_splits)
    by_character = tf.strings.regex_full_match(clean, r"([^\t]?\t)*[^\t]?")
    has_chinese = tf.strings.regex_full_match(clean, f"(?s).*[{CHINESE}].*")
    spaced = ~(by_character & has_chinese)
    gap = given.values == ord(BETWEEN)
    kept = tf.where(~gap | tf.gather(spaced, given.value_rowids()))[:, 0]
    splits = tf.searchsorted(tf.cast(kept, tf.int32), given.row_splits)
    codes = tf.gather(tf.where(gap, ord(" "), given.values), kept)
    numbers = tf.gather(tf.cumsum(tf.cast(gap, tf.int32)), kept)
    return encode(codes, splits), ragged(numbers, splits), spaced
