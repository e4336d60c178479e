"""Scores of rankings, and correlations."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

TOP = 10
DISCOUNTS = 1 / np.log2(np.arange(TOP) + 2)


def ranking_scores(
    queries: Iterable[tuple[Sequence[float], Collection[float]]],
) -> dict[str, float]:
    """Each query has the relevance of its results, best first, and that of all its documents."""
    rows = []
    for ranked, every in queries:
        found, best = np.array(ranked[:TOP]), np.array(sorted(every, reverse=True)[:TOP])
        gain = found @ DISCOUNTS[: len(found)] / (best @ DISCOUNTS[: len(best)])
        hits, relevant = np.flatnonzero(found > 0), sum(x > 0 for x in every)
        first = 1 / (hits[0] + 1) if len(hits) else 0
        rows.append((gain, first, (found[0] > 0) / relevant, len(hits) / relevant))
    names = "ndcg_at_10", "mrr_at_10", "recall_at_1", "recall_at_10"
    return dict(zip(names, np.mean(rows, axis=0).tolist(), strict=True))


def reranked(queries: Sequence[str], relevance: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """For the queries whose documents differ in relevance, if those have most of the rows."""
    groups: dict[str, list[float]] = {}
    for row in np.lexsort((relevance, -scores)):  # a tie must not favour the right answer
        groups.setdefault(queries[row], []).append(max(float(relevance[row]), 0))
    ranked = [gains for gains in groups.values() if min(gains) < max(gains)]
    if 2 * sum(map(len, ranked)) <= len(queries):
        return {}
    return ranking_scores((gains, gains) for gains in ranked) | {"queries": len(ranked)}


def correlations(actual: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    return {
        "pearson": _correlation(actual, predicted),
        "spearman": _correlation(_ranks(actual), _ranks(predicted)),
    }


def _correlation(x: np.ndarray, y: np.ndarray) -> float:
    return float(np.corrcoef(x, y)[0, 1]) if np.ptp(x) and np.ptp(y) else 0.0


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[place]
