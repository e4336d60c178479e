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
    """The sentence as it would be typed, and where each word starts in it.

    Chinese that is given by character gets no spaces, so that 1998 is one token here as it is in
    raw text.
    """
    by_character = all(len(word) <= 1 for word in words) and any(map(HAS_CHINESE, words))
    gap = "" if by_character else " "
    starts = itertools.accumulate((len(word) + len(gap) for word in words), initial=0)
    return gap.join(words), np.array(list(starts)[:-1], int)


def as_spans(words: Sequence[str], tags: Sequence[str], spans: bool, line: int) -> Annotated:
    """With `spans`, tags are in a scheme such as IOB2. Otherwise each word is an entity."""
    text, starts = join_words(words)
    found = []
    for kind, first, after in schemes.entities(tags, spans):
        start, end = int(starts[first]), int(starts[after - 1]) + len(words[after - 1])
        found.append(Entity(kind, start, end))
    return Annotated(text, tuple(found), line, tuple(words))


def in_words(entities: Iterable[Entity], words: Sequence[str]) -> list[Entity]:
    """With offsets in words. A word belongs to what its first visible character does."""
    anchors = join_words(words)[1] + [
        next((at for at, c in enumerate(word) if c.isprintable() and not c.isspace()), 0)
        for word in words
    ]
    found = (Entity(e.type, *np.searchsorted(anchors, e[1:]).tolist()) for e in entities)
    return [entity for entity in found if entity.start < entity.end]


def joined(sentences: tf.Tensor) -> tuple[tf.Tensor, tf.RaggedTensor, tf.Tensor]:
    """`join_words`, in a graph, for words with tabs between them.

    Returns the texts, the number of each character's word, and which texts have spaces for tabs.
    """
    given = decode(sentences)
    clean = encode(given.values, given.row_splits)
    spaced = ~(
        tf.strings.regex_full_match(clean, r"([^\t]?\t)*[^\t]?")
        & tf.strings.regex_full_match(clean, f"(?s).*[{CHINESE}].*")
    )
    gap = given.values == ord(BETWEEN)
    kept = tf.where(~gap | tf.gather(spaced, given.value_rowids()))[:, 0]
    splits = tf.searchsorted(tf.cast(kept, tf.int32), given.row_splits)
    codes = tf.gather(tf.where(gap, ord(" "), given.values), kept)
    numbers = tf.gather(tf.cumsum(tf.cast(gap, tf.int32)), kept)
    return encode(codes, splits), ragged(numbers, splits), spaced
