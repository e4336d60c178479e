"""Retrieval metrics: nDCG, MRR and recall."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from keras_bert_layers.metrics.intervals import share_interval

DEPTH = 100
DISCOUNTS = 1 / np.log2(np.arange(DEPTH) + 2)
CUTS = {"ndcg": (10, 100), "mrr": (10, 100), "recall": (1, 10, 100)}


def ranking_scores(
    queries: Iterable[tuple[Sequence[float], Collection[float]]],
) -> dict[str, object]:
    """Average nDCG, MRR and recall over queries.

    Each query is the relevance of its results, best first, and that of all its judged documents.

    As in `trec_eval`, the gain is the relevance itself, and a query with nothing relevant scores 0.
    """
    measures = [(name, cut) for name, cuts in CUTS.items() for cut in cuts]
    rows = []
    for ranked, judged in queries:
        gains = _to_depth(ranked)
        ideal = _to_depth(sorted(judged, reverse=True))
        at_each_rank = {
            "ndcg": np.cumsum(gains * DISCOUNTS) / np.maximum(np.cumsum(ideal * DISCOUNTS), 1e-30),
            "mrr": np.maximum.accumulate((gains > 0) / np.arange(1, DEPTH + 1)),
            "recall": np.cumsum(gains > 0) / max(sum(x > 0 for x in judged), 1),
        }
        rows.append([at_each_rank[name][cut - 1] for name, cut in measures])
    names = [f"{name}_at_{cut}" for name, cut in measures]
    report = dict(zip(names, np.mean(rows, axis=0).tolist(), strict=True))
    return report | {f"{names[0]}_interval": share_interval([row[0] for row in rows])}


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
