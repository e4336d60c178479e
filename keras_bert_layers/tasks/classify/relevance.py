"""How a classifier of pairs ranks a query's candidates, and is scored for it."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np

from keras_bert_layers.backend import Tensor
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.metrics.correlations import candidate_scores
from keras_bert_layers.metrics.positive import named_positive
from keras_bert_layers.tasks.classify.labels import MULTI_CLASS, MULTI_LABEL

LOGIT = "logit"  # an output of the signatures, which `kbl.predict` leaves out
TINY = 1e-45  # the least probability above 0, in float32


def logit_output(logits: Tensor, names: Sequence[str], ranks: bool) -> dict[str, Tensor]:
    """For a model that `ranks` by a probability: its log-odds, which do not tie near 1."""
    positive = named_positive(names)
    if ranks and len(names) == 1:
        return {LOGIT: logits[:, 0]}
    if ranks and positive is not None:
        return {LOGIT: logits[:, positive] - logits[:, 1 - positive]}
    return {}


def relevance(answer: Row, positive: int) -> float:
    """What a pair is ranked by: a logit, as nearly as an answer with none of its own shows it."""
    if LOGIT in answer:
        return answer[LOGIT]
    if "scores" not in answer:
        return answer["score"]
    logs = [math.log(max(score, TINY)) for score in answer["scores"].values()]
    return logs[positive] - sum(logs[:positive] + logs[positive + 1 :])


def require_candidates(rows: Rows, kind: str, names: Sequence[str]) -> None:
    """Stop at pairs that all match, on which a model that always says so would be perfect."""
    if "text_pair" not in rows or kind == MULTI_LABEL or len(names) > 2:
        return
    if rows.collection:
        for grades in rows.collection.grades.values():
            present = [grade for key, grade in grades.items() if key in rows.collection.judged]
            if present and min(present) <= 0 < max(present):
                return
        cause = "has no query with both a relevant document and one judged irrelevant"
    else:
        targets = {*rows["target"]}
        positive = named_positive(names) if kind == MULTI_CLASS else 1
        if targets != {positive}:
            return
        cause = "has only pairs that match"
    raise InputError(
        f"{rows.origin.name} {cause}, so it cannot score a reranker. Give the rows that `kbl mine` "
        f"writes for it; or score an embedder, and give this model as {argument('rerank')}."
    )


def with_ranking(report: Row, rows: Rows, grades: np.ndarray, scores: np.ndarray) -> Row:
    """Add the ranking scores, if most rows are a query's candidates.

    They come first, and so choose the best epoch, if those queries have irrelevant candidates.
    """
    queries = defaultdict[str, list[tuple[float, str, float]]](list)
    for query, key, grade, score in zip(rows["text"], _ids(rows), grades, scores, strict=True):
        queries[query].append((float(score), key, max(float(grade), 0)))
    ranked = []
    with_irrelevant = 0
    for candidates in queries.values():
        own = [grade for _, _, grade in candidates]
        if min(own) < max(own):
            ranked.append(candidates)
            with_irrelevant += len(own) * (min(own) == 0)
    if not ranked or (not rows.collection and 2 * sum(map(len, ranked)) <= len(rows)):
        return report
    ranking = candidate_scores(ranked) | {"queries": len(ranked)}
    if rows.collection or 2 * with_irrelevant > len(rows):
        return ranking | report
    return report | ranking


def _ids(rows: Rows) -> list[str]:
    """Of each row's document. In a table, a text is its own id."""
    if not rows.collection:
        return rows["text_pair"]
    collection = rows.collection
    ids = defaultdict[tuple[str, str], deque[str]](deque)
    for query, grades in collection.grades.items():
        for key in grades:
            if key in collection.judged:
                ids[collection.queries[query], collection.judged[key]].append(key)
    pairs = zip(rows["text"], rows["text_pair"], strict=True)
    return [ids[pair].popleft() if ids[pair] else pair[1] for pair in pairs]
