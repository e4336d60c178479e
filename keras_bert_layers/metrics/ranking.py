"""Scores of rankings, and correlations."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from keras_bert_layers.metrics.intervals import share_interval

DEPTH = 100
DISCOUNTS = 1 / np.log2(np.arange(DEPTH) + 2)
CUTS = {"ndcg": (10, 100), "mrr": (10, 100), "recall": (1, 10, 100)}


def ranking_scores(queries: Iterable[tuple[Sequence[float], Collection[float]]]) -> dict[str, Any]:
    """Each query has the relevance of its results, best first, and that of all its documents.

    As in `trec_eval`, the gain is the relevance itself, and a query with nothing relevant scores 0.
    """
    rows = []
    for ranked, every in queries:
        gains, ideal = (_to_depth(x) for x in (ranked, sorted(every, reverse=True)))
        at_each_rank = {
            "ndcg": np.cumsum(gains * DISCOUNTS) / np.maximum(np.cumsum(ideal * DISCOUNTS), 1e-30),
            "mrr": np.maximum.accumulate((gains > 0) / np.arange(1, DEPTH + 1)),
            "recall": np.cumsum(gains > 0) / max(sum(x > 0 for x in every), 1),
        }
        rows.append([at_each_rank[name][cut - 1] for name, cuts in CUTS.items() for cut in cuts])
    names = [f"{name}_at_{cut}" for name, cuts in CUTS.items() for cut in cuts]
    report = dict(zip(names, np.mean(rows, axis=0).tolist(), strict=True))
    return report | {f"{names[0]}_interval": share_interval([row[0] for row in rows])}


def _to_depth(relevance: Sequence[float]) -> np.ndarray:
    return np.maximum([*relevance[:DEPTH], *[0] * (DEPTH - len(relevance))], 0)


def best_first(scores: Iterable[float], ids: Iterable[str]) -> list[int]:
    """The order of any ranking. Of equal scores the greater id comes first, as in `trec_eval`."""
    keys = list(zip(map(float, scores), ids, strict=True))
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=True)


def candidate_scores(queries: Iterable[Sequence[tuple[float, str, float]]]) -> dict[str, Any]:
    """Each query has its candidates' scores, ids and relevance."""
    ranked = []
    for candidates in queries:
        scores, ids, gains = zip(*candidates, strict=True)
        ranked.append([gains[place] for place in best_first(scores, ids)])
    return ranking_scores((gains, gains) for gains in ranked)


def correlations(actual: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    pairs, once = np.c_[actual, predicted], np.ones(len(actual), int)
    return {"pearson": pearson(pairs, once), "spearman": spearman(pairs, once)}


def pearson(pairs: np.ndarray, counts: np.ndarray) -> float:
    """Of two columns, whose rows each count so many times. It is 0 if either never varies."""
    if not np.ptp(pairs[counts > 0], axis=0).all():
        return 0.0
    covariance = np.cov(pairs.T, fweights=counts)
    return float(np.clip(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()), -1, 1))


def spearman(pairs: np.ndarray, counts: np.ndarray) -> float:
    return pearson(np.transpose([_ranks(column, counts) for column in pairs.T]), counts)


def _ranks(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    place = np.unique(values, return_inverse=True)[1]
    equal = np.bincount(place, counts)
    return (np.cumsum(equal) - (equal - 1) / 2)[place]
