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
IS_NEXT = 0
IS_RANDOM = 1
DRAWS = 6  # columns of noise: two for the length, and four for the text


class TooFewDocuments(InputError):
    """The corpus cannot give a second segment from another document."""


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
    """Draw mostly the full length; sometimes less, as fine-tuning will see short texts."""
    return np.where(noise[:, 0] < SHORT_RATE, 2 + below(noise[:, 1], room - 1), room)


def draw_text(text: Tokenized, noise: np.ndarray, longest: int) -> Spans:
    """Draw tokens of one document, from the start of a sentence."""
    room = draw_length(noise, longest)
    token = below(noise[:, 2], len(text.tokens))
    start = _start_near(text, token, room)
    _, document_end = _around(text.document_ends, token)
    return Spans(start, np.minimum(room, document_end - start))


def draw_pair(text: Tokenized, noise: np.ndarray, longest: int) -> tuple[Spans, Spans, np.ndarray]:
    """Draw segments A and B with `longest` tokens at most, and whether B is random.

    Both candidates for B are drawn and cut to one length before the coin is tossed, so that
    length says nothing of the label.
    """
    room = draw_length(noise, longest)
    where, elsewhere, cut, coin = noise.T[2:DRAWS]
    sentences = text.sentence_ends
    token = _token_of_divisible(text, where)
    first, last = _around(text.document_ends, token)
    start = _start_near(text, token, room)
    _, sentence_end = _around(sentences, start)
    has_no_successor = (sentence_end == last) & (start > first)  # so go back a sentence
    start = np.where(has_no_successor, _start_near(text, start - has_no_successor, room), start)
    start = np.minimum(start, last - 2)
    end = np.minimum(start + room, last)

    # A ends with one of the sentences that end within reach. If its first is too long for that,
    # A is that sentence's end. If that is the document's last, B starts in the middle of it.
    low = sentences.searchsorted(start + 1)
    high = sentences.searchsorted(end)
    split = sentences[low + below(cut, high - low)]
    midway = split == last
    split = np.where(midway, start + 1 + below(cut, end - start - 1), split)
    start = np.where((high == low) & ~midway, np.maximum(start, split - room // 2), start)

    # The random candidate starts in another document: like the next one, midway or at a sentence.
    other = below(elsewhere, len(text.tokens) - (last - first))
    other += (last - first) * (other >= first)
    other = np.where(midway, other, _around(sentences, other)[0])
    next_size = np.minimum(start + room, last) - split
    other_size = _around(text.document_ends, other)[1] - other
    labels = np.where(coin < 0.5, IS_NEXT, IS_RANDOM)
    second = Spans(np.where(labels, other, split), np.minimum(next_size, other_size))
    return Spans(start, split - start), second, labels


def _token_of_divisible(text: Tokenized, noise: np.ndarray) -> np.ndarray:
    """Draw a token from the documents that have more than one."""
    nth = below(noise, text.divisible[-1])
    document = text.divisible.searchsorted(nth, "right")
    return text.document_ends[document] - (text.divisible[document] - nth)


def below(noise: np.ndarray, limit: np.ndarray | int) -> np.ndarray:
    """Turn noise into whole numbers from 0 up to a limit, which is left out."""
    return (noise * limit).astype(np.int64)


def _around(ends: np.ndarray, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds of the sentence or document that holds each token."""
    index = ends.searchsorted(tokens, "right")
    return np.where(index > 0, ends[index - 1], 0), ends[index]


def _start_near(text: Tokenized, tokens: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Return the start of a token's sentence, or of its part of a sentence too long for a row."""
    sentence_start, _ = _around(text.sentence_ends, tokens)
    return tokens - (tokens - sentence_start) % room
