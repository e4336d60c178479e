"""Comparing two models' answers to the same texts, with no labels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_bert_layers.data.names import Row
from keras_bert_layers.metrics.ranking import correlations


class Agreement(NamedTuple):
    """How alike two lists of answers are, as a `score` up to 1. Below `poor`, they differ."""

    measure: str
    score: Callable[[list[Row], list[Row]], float]
    poor: float


def _mean_cosine(first: list[Row], second: list[Row]) -> float:
    """Of whichever output agrees least."""
    cosines: dict[str, list[float]] = {}
    for row, other in zip(first, second, strict=True):
        for name in row.keys() - {"count", "truncated", "unreadable"}:
            a, b = np.ravel(row[name]).astype(float), np.ravel(other[name]).astype(float)
            cosine = a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-30)
            # One number has no direction, so it is compared by its relative error.
            close = 1 - abs(a - b).sum() / max(abs(a).sum(), abs(b).sum(), 1e-30)
            cosines.setdefault(name, []).append(close if a.size == 1 or not a.any() else cosine)
    return float(min(map(np.mean, cosines.values())))


def same(measure: str, part: Callable[[Row], object], poor: float) -> Agreement:
    """The share of rows in which one part of the answer is unchanged."""

    def score(first: list[Row], second: list[Row]) -> float:
        return float(np.mean([part(a) == part(b) for a, b in zip(first, second, strict=True)]))

    return Agreement(measure, score, poor)


def _rank_correlation(*sides: list[Row]) -> float:
    first, second = (np.array([row["score"] for row in rows]) for rows in sides)
    return correlations(first, second)["spearman"]


RANKS = Agreement("rank correlation", _rank_correlation, 0.99)
COSINE = Agreement("mean cosine", _mean_cosine, 0.995)
