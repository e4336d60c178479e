"""Comparing two models' answers to the same texts, with no labels."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keras_bert_layers.data.types import Answer
from keras_bert_layers.metrics.correlations import correlations


class Agreement(NamedTuple):
    """A measure of how alike two lists of answers are.

    Attributes:
        measure: its name, for reports.
        score: computes it. Identical answers score 1.
        poor: the score below which the two models count as different.
    """

    measure: str
    score: Callable[[Sequence[Answer], Sequence[Answer]], float]
    poor: float


def _mean_cosine(
    first: Sequence[Mapping[str, object]], second: Sequence[Mapping[str, object]]
) -> float:
    """Return the mean cosine similarity of the output on which the models agree least."""
    cosines: dict[str, list[float]] = {}
    for row, other in zip(first, second, strict=True):
        for name in row.keys() - {"count", "truncated", "unreadable"}:
            a = np.asarray(row[name], float).ravel()
            b = np.asarray(other[name], float).ravel()
            cosines.setdefault(name, []).append(_similarity(a, b))
    return float(min(map(np.mean, cosines.values())))


def _similarity(a: np.ndarray, b: np.ndarray) -> float:
    if a.size == 1 or not a.any():
        # One number, or a zero vector, has no direction. It is compared by its relative error.
        return 1 - abs(a - b).sum() / max(abs(a).sum(), abs(b).sum(), 1e-30)
    return a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-30)


def same(measure: str, part: Callable[[Answer], object], poor: float) -> Agreement:
    """Make an Agreement that is the share of rows in which one part of the answer is equal."""

    def score(first: Sequence[Answer], second: Sequence[Answer]) -> float:
        return float(np.mean([part(a) == part(b) for a, b in zip(first, second, strict=True)]))

    return Agreement(measure, score, poor)


def _rank_correlation(first: Sequence[Answer], second: Sequence[Answer]) -> float:
    first_scores = np.array([row["score"] for row in first])
    second_scores = np.array([row["score"] for row in second])
    return correlations(first_scores, second_scores)["spearman"]


RANKS = Agreement("rank correlation", _rank_correlation, 0.99)
COSINE = Agreement("mean cosine", _mean_cosine, 0.995)
