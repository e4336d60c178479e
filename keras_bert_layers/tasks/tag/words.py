"""Sentences that come as words: their text, and how the words line up with its tokens."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from keras_bert_layers.text.sentences import CHINESE

_HAS_CHINESE = re.compile(f"[{CHINESE}]").search


def join_words(words: Sequence[str]) -> tuple[str, np.ndarray]:
    """The sentence as it would be typed, and where each word starts in it.

    Chinese that is given by character gets no spaces, so that 1998 is one token here as it is in
    raw text.
    """
    by_character = all(len(word) <= 1 for word in words) and any(map(_HAS_CHINESE, words))
    gap = "" if by_character else " "
    starts = itertools.accumulate((len(word) + len(gap) for word in words), initial=0)
    return gap.join(words), np.array(list(starts)[:-1], int)


def word_at(word_starts: np.ndarray, offsets: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.searchsorted(word_starts, offsets, side="right") - 1
