"""Retrieval metrics: nDCG, MRR and recall."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from keras_bert_layers.metrics.intervals import share_interval
from keras_bert_layers.metrics.outcomes import Outcome

DEPTH = 100
DISCOUNTS = 1 / np.log2(np.arange(DEPTH) + 2)
CUTS = {"ndcg": (10, 100), "mrr": (10, 100), "recall": (1, 10, 100)}
MAIN = "ndcg_at_10"


def ranking_scores(
    queries: Iterable[tuple[Sequence[float], Collection[float]]],
) -> dict[str, object]:
    """Average nDCG, MRR and recall over queries.

    Each query is the relevance of its results, best first, and that of all its judged documents.

    As in `trec_eval`, the gain is the relevance itself, and a query with nothing relevant scores 0.
    """
    rows = [query_scores(ranked, judged) for ranked, judged in queries]
    means = np.mean([list(row.values()) for row in rows], axis=0).tolist()
    report = dict(zip(rows[0], means, strict=True))
    return report | {f"{MAIN}_interval": share_interval([row[MAIN] for row in rows])}


def query_scores(ranked: Sequence[float], judged: Collection[float]) -> dict[str, float]:
    gains = _to_depth(ranked)
    ideal = _to_depth(sorted(judged, reverse=True))
    at_each_rank = {
        "ndcg": np.cumsum(gains * DISCOUNTS) / np.maximum(np.cumsum(ideal * DISCOUNTS), 1e-30),
        "mrr": np.maximum.accumulate((gains > 0) / np.arange(1, DEPTH + 1)),
        "recall": np.cumsum(gains > 0) / max(sum(x > 0 for x in judged), 1),
    }
    scores: dict[str, float] = {}
    for name, cuts in CUTS.items():
        scores |= {f"{name}_at_{cut}": float(at_each_rank[name][cut - 1]) for cut in cuts}
    return scores


def query_outcome(
    row: int | None,
    query: str,
    documents: tuple[str | None, str | None],
    ranked: Sequence[float],
    judged: Collection[float],
) -> Outcome:
    """Return how a query was answered. `documents` are a relevant one, and the one ranked first."""
    ndcg = query_scores(ranked, judged)[MAIN]
    right = bool(ranked and ranked[0] > 0)
    return Outcome(row, {"text": query}, *documents, right, ndcg, (ndcg, 1))


def _to_depth(relevance: Sequence[float]) -> np.ndarray:
    """Cut or pad a list to DEPTH gains. Negative relevance counts as 0."""
    padding = [0] * (DEPTH - len(relevance))
    return np.maximum([*relevance[:DEPTH], *padding], 0)


def best_first(scores: Iterable[float], ids: Iterable[str]) -> list[int]:
    """Sort indices by falling score. In a tie the greater id comes first, as in `trec_eval`."""
    keys = list(zip(map(float, scores), ids, strict=True))
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=True)


def candidate_scores(queries: Iterable[Sequence[tuple[float, str, float]]]) -> dict[str, object]:
    """Score a reranker. Each query is a list of its candidates' (score, id, relevance)."""
    ranked = []
    for candidates in queries:
        scores, ids, gains = zip(*candidates, strict=True)
        ranked.append([gains[place] for place in best_first(scores, ids)])
    return ranking_scores((gains, gains) for gains in ranked)
