"""Scoring a search in two stages, and writing its results as a TREC run."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.io.outputs import OutputFile
from keras_bert_layers.io.progress import progress
from keras_bert_layers.metrics.positive import named_positive
from keras_bert_layers.tasks.classify.labels import MULTI_CLASS
from keras_bert_layers.tasks.classify.relevance import LOGIT, relevance
from keras_bert_layers.tasks.classify.task import Classify
from keras_bert_layers.tasks.embed import scores
from keras_bert_layers.tasks.embed.task import Embed
from keras_bert_layers.tasks.task import Scored
from keras_bert_layers.workflows.search.collection import Collection
from keras_bert_layers.workflows.search.nearest import Hits

RUN_NAME = "kbl"


def score_ranking(
    rows: Rows, embedder: Predictor, reranker: Any, run: OutputFile | None, precision: str | None
) -> Scored:
    """The run and the mistakes are those of the last stage."""
    if not isinstance(embedder.task, Embed) or "target" in rows:
        raise InputError(
            f"{argument('run' if run else 'rerank')} is for an embedder that searches: in a folder "
            "of judgements, or in pairs that have no scores."
        )
    if run and not rows.collection:
        raise InputError(f"{argument('run')} needs ids, which only a folder of judgements has.")
    collection = scores.collection_of(rows)
    if run and (spaced := collection.spaced_id):
        raise InputError(f"A TREC run cannot hold an id with a space in it: {quote(spaced)}.")
    second = None if reranker is None else Predictor.of(reranker, precision=precision)
    relevant = 0
    if second:
        relevant = _relevant_label(second)
        second.require_readable(rows)
    scored, hits = scores.score_search(rows, embedder.task.searcher(embedder))
    if second:
        hits, cut = _reranked(collection, hits, second.including(LOGIT), relevant)
        after = scores.scores_of(collection, hits) | {"truncated": cut}
        scored = Scored(scored.report | {"reranked": after}, *scores.mistakes(rows, hits))
    if run:
        _write_run(run, collection, hits)
    return scored


def _relevant_label(reranker: Predictor) -> int:
    """The index of the output that ranks a pair."""
    task = reranker.task
    if not (isinstance(task, Classify) and "pairs" in task.signatures()):
        raise InputError(f"{argument('rerank')} takes a classifier of pairs: a cross-encoder.")
    if len(task.labels) == 1:
        return 0
    positive = named_positive(task.labels)
    if positive is None or not (task.pairs and task.kind == MULTI_CLASS):
        raise InputError(
            "A reranker is trained on pairs, and has one output, or two classes of which one is "
            f"called 1, true, yes or relevant. This model has {first_few(task.labels)}"
            f"{'' if task.pairs else ', and does not say that it takes pairs'}."
        )
    return positive


def _reranked(
    collection: Collection, hits: Sequence[Hits], reranker: Predictor, relevant: int
) -> tuple[list[Hits], int]:
    """The same documents in the reranker's order, and how many pairs it truncated."""
    texts = collection.texts(key for own in hits for key in own.ids)
    asked = zip(collection.queries.values(), hits, strict=True)
    pairs = ({"text": query, "text_pair": texts[key]} for query, own in asked for key in own.ids)
    total = sum(len(own.ids) for own in hits)
    answers = iter(progress("Reranking", reranker.stream(pairs), unit="pairs", total=total))
    found, cut = [], 0
    for own in hits:
        rows = list(islice(answers, len(own.ids)))
        found.append(Hits.ranked(own.ids, [relevance(row, relevant) for row in rows]))
        cut += sum("truncated" in row for row in rows)
    return found, cut


def _write_run(run: OutputFile, collection: Collection, hits: Sequence[Hits]) -> None:
    """Tools differ in how they break ties, so each score is just below an equal one before it."""
    with run.writing() as path, path.open("w", encoding="utf-8") as file:
        for query, (ids, found) in zip(collection.queries, hits, strict=True):
            last = np.float32(np.inf)
            for rank, (key, score) in enumerate(zip(ids, found, strict=True), 1):
                last = min(np.float32(score), np.nextafter(last, np.float32(-np.inf)))
                file.write(f"{query} Q0 {key} {rank} {last!s} {RUN_NAME}\n")
