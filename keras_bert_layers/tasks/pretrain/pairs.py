"""Drawing pretraining rows from tokens (Devlin et al. 2018, section 3.1), many at once.

Chance comes in as `noise`: uniform draws, a column for each choice and a row for each row. So a row
is the same whichever others are drawn with it.
"""

from typing import NamedTuple

import numpy as np

from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.tasks.pretrain.shards import Tokenized
from keras_bert_layers.tasks.pretrain.store import Store

SHORT_RATE = 0.1
IS_NEXT, IS_RANDOM = 0, 1
DRAWS = 6  # columns of noise: two for the length, and four for the text


class TooFewDocuments(InputError):
    pass


class Spans(NamedTuple):
    """A stretch of the tokens for each row."""

    start: np.ndarray
    size: np.ndarray


def check_pairs_possible(store: Store) -> None:
    documents = store.facts["documents"]
    if documents < 2 or store.size == documents:
        raise TooFewDocuments(
            f"Next sentence prediction needs two or more documents of several words; the corpus "
            f"has {documents}. Put a blank line between documents, "
            f"or leave that task out, with {argument('nsp', False)}."
        )


def draw_length(noise: np.ndarray, room: int) -> np.ndarray:
    """Mostly the full length; sometimes less, as fine-tuning will see short texts."""
    return np.where(noise[:, 0] < SHORT_RATE, 2 + below(noise[:, 1], room - 1), room)


def draw_text(text: Tokenized, noise: np.ndarray, longest: int) -> Spans:
    """Tokens of one document, from the start of a sentence."""
    room, token = draw_length(noise, longest), below(noise[:, 2], len(text.tokens))
    start = _start_near(text, token, room)
    return Spans(start, np.minimum(room, _around(text.document_ends, token)[1] - start))


def draw_pair(text: Tokenized, noise: np.ndarray, longest: int) -> tuple[Spans, Spans, np.ndarray]:
    """Segments A and B with `longest` tokens at most, and whether B is random.

    Both candidates for B are drawn and cut to one length before the coin is tossed, so that
    length says nothing of the label.
    """
    room, (where, elsewhere, cut, coin) = draw_length(noise, longest), noise.T[2:DRAWS]
    sentences, documents, divisible = text.sentence_ends, text.document_ends, text.divisible
    nth = below(where, divisible[-1])
    document = divisible.searchsorted(nth, "right")
    token = documents[document] - (divisible[document] - nth)
    first, last = _around(documents, token)
    start = _start_near(text, token, room)
    closing = (_around(sentences, start)[1] == last) & (start > first)  # it has no successor
    start = np.where(closing, _start_near(text, start - closing, room), start)
    start = np.minimum(start, last - 2)
    end = np.minimum(start + room, last)

    # A ends with one of the sentences that end within reach. If its first is too long for that,
    # A is that sentence's end. If that is the document's last, B starts in the middle of it.
    low, high = sentences.searchsorted(start + 1), sentences.searchsorted(end)
    split = sentences[low + below(cut, high - low)]
    midway = split == last
    split = np.where(midway, start + 1 + below(cut, end - start - 1), split)
    start = np.where((high == low) & ~midway, np.maximum(start, split - room // 2), start)

    other = below(elsewhere, len(text.tokens) - (last - first))
    other += (last - first) * (other >= first)
    other = np.where(midway, other, _around(sentences, other)[0])
    size = np.minimum(np.minimum(start + room, last) - split, _around(documents, other)[1] - other)
    labels = np.where(coin < 0.5, IS_NEXT, IS_RANDOM)
    return Spans(start, split - start), Spans(np.where(labels, other, split), size), labels


def below(noise: np.ndarray, limit: np.ndarray | int) -> np.ndarray:
    """Whole numbers from 0 up to a limit, which is left out."""
    return (noise * limit).astype(np.int64)


def _around(ends: np.ndarray, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bounds of the sentence or document that holds each token."""
    index = ends.searchsorted(tokens, "right")
    return np.where(index > 0, ends[index - 1], 0), ends[index]


def _start_near(text: Tokenized, tokens: np.ndarray, room: np.ndarray) -> np.ndarray:
    """The start of a token's sentence, or of its own part of a sentence too long for a row."""
    return tokens - (tokens - _around(text.sentence_ends, tokens)[0]) % room
