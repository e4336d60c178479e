"""Which of two labels is the positive one: the one that `f1` scores, and a reranker ranks by."""

import re
from collections.abc import Sequence

import numpy as np

from keras_bert_layers.data.names import NO, YES

POSITIVE = YES | {"label_1", "+1", "pos", "positive", "relevant", "match"}
NEGATIVE = NO | {"label_0", "-1", "neg", "negative", "irrelevant"}
NEGATION = re.compile(r"^(not|non|no)[\s_-]*")


def named_positive(names: Sequence[str]) -> int | None:
    """Return the positive label's index, if two names show it: `yes`, or `spam` and `not spam`."""
    if len(names) != 2:
        return None
    keys = [name.strip().casefold() for name in names]
    candidates = []
    for index, (own, other) in enumerate([keys, keys[::-1]]):
        if own in POSITIVE or other in NEGATIVE or NEGATION.sub("", other) == own:
            candidates.append(index)
    if len(candidates) != 1:
        return None
    return candidates[0]


def positive_of(names: Sequence[str], actual: Sequence[int] | np.ndarray) -> int:
    """Choose the positive label: by name, or else the one with fewer rows, or else the second."""
    named = named_positive(names)
    if named is not None:
        return named
    return 0 if np.mean(actual) > 0.5 else 1
