"""Rerankers: scored on a query's given candidates, or as the second stage of a search."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import cast

import numpy as np

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.types import Answer, Row
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.io.outputs import Guard, OutputFile
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.io.progress import progress
from keras_bert_layers.jobs.evaluate import ScoreRows
from keras_bert_layers.metrics.outcomes import Outcomes
from keras_bert_layers.metrics.positive import named_positive, positive_of
from keras_bert_layers.tasks.classify.options import MULTI_CLASS, MULTI_LABEL
from keras_bert_layers.tasks.classify.task import LOGIT, Classify
from keras_bert_layers.tasks.embed.task import Embed
from keras_bert_layers.tasks.scoring import Scorer
from keras_bert_layers.tasks.task import Predict, Scored, Task
from keras_bert_layers.workflows.search.collection import Collection, JudgedRows, collection_of
from keras_bert_layers.workflows.search.metrics import (
    MAIN,
    best_first,
    candidate_scores,
    query_outcome,
)
from keras_bert_layers.workflows.search.nearest import Hits
from keras_bert_layers.workflows.search.scores import score_search, scores_of, with_mistakes

RUN_NAME = "kbl"
TINY = 1e-45  # the least probability above 0, in float32

Candidates = list[tuple[float, str, float]]  # of one query: each one's score, id and relevance


def relevance(answer: Answer, positive: int) -> float:
    """Return what a pair is ranked by: its logit, or the nearest to it that the answer shows."""
    if "logit" in answer:
        return answer["logit"]
    if "scores" not in answer:
        return answer["score"]
    logs = [math.log(max(score, TINY)) for score in answer["scores"].values()]
    return logs[positive] - sum(logs[:positive] + logs[positive + 1 :])


# A classifier of pairs, on a table of each query's candidates.


class CandidateScorer(Scorer):
    """Adds nDCG, MRR and recall to the report of a classifier of pairs that could rank them."""

    def takes(self, task: Task, rows: Rows) -> bool:
        if not (isinstance(task, Classify) and "text_pair" in rows):
            return False
        return task.kind != MULTI_LABEL and len(task.labels) <= 2

    def check(self, task: Task, rows: Rows) -> None:
        """Refuse pairs that all match, on which a model that always says so would be perfect."""
        assert isinstance(task, Classify)
        if isinstance(rows, JudgedRows):
            if _has_both_grades(rows.collection):
                return
            cause = "has no query with both a relevant document and one judged irrelevant"
        else:
            positive = named_positive(task.labels) if task.kind == MULTI_CLASS else 1
            if set(rows["target"]) != {positive}:
                return
            cause = "has only pairs that match"
        raise InputError(
            f"{rows.origin.name} {cause}, so it cannot score a reranker. Give the rows that "
            "`kbl mine` writes for it; or score an embedder, and give this model as "
            f"{argument('rerank')}."
        )

    def score(self, task: Task, rows: Rows, predict: Predict) -> Scored:
        assert isinstance(task, Classify)
        to_decline = [False] * len(rows)
        if task.abstain_below is not None:
            to_decline = [target == IGNORED for target in rows["target"]]
        numbers = [row for row in range(len(rows)) if not to_decline[row]]
        labelled = rows.take(numbers)
        grades = np.array(labelled["target"])
        positive = 0
        if task.kind == MULTI_CLASS:
            positive = positive_of(task.labels, labelled["target"])
            grades = np.equal(grades, positive)
        recorder = _Recorder(predict.including(LOGIT), positive)
        scored = task.score(rows, cast(Predict, recorder))
        relevances = np.array(recorder.relevances)[np.logical_not(to_decline)]
        return _with_ranking(scored, labelled, numbers, grades, relevances)


class _Recorder:
    """Passes a model's answers on to a classifier's `score`, and keeps the relevance of each."""

    def __init__(self, predict: Predict, positive: int) -> None:
        self._predict = predict
        self._positive = positive
        self.relevances: list[float] = []

    def stream(self, rows: Iterable[Row]) -> Iterator[Answer]:
        for answer in self._predict.stream(rows):
            self.relevances.append(relevance(answer, self._positive))
            yield answer


def _has_both_grades(collection: Collection) -> bool:
    """Whether some query has a relevant document and an irrelevant one."""
    for query in collection.grades:
        grades = collection.present_grades(query).values()
        if grades and min(grades) <= 0 < max(grades):
            return True
    return False


def _with_ranking(
    scored: Scored, rows: Rows, numbers: list[int], grades: np.ndarray, scores: np.ndarray
) -> Scored:
    """Add the ranking scores, if most rows are a query's candidates.

    They come first, and so choose the best epoch, if those queries have irrelevant candidates.
    `numbers` are those of the rows among all that were scored.
    """
    by_query = defaultdict[str, Candidates](list)
    ids = _document_ids(rows)
    for query, key, grade, score in zip(rows["text"], ids, grades, scores, strict=True):
        by_query[query].append((float(score), key, max(float(grade), 0)))
    ranked = {}
    rows_beside_irrelevant = 0
    for query, candidates in by_query.items():
        own = [grade for _, _, grade in candidates]
        if min(own) < max(own):
            ranked[query] = candidates
            if min(own) == 0:
                rows_beside_irrelevant += len(own)
    is_judged = isinstance(rows, JudgedRows)
    most_are_ranked = 2 * sum(map(len, ranked.values())) > len(rows)
    if not ranked or not (is_judged or most_are_ranked):
        return scored
    ranking = candidate_scores(ranked.values()) | {"queries": len(ranked)}
    if is_judged or 2 * rows_beside_irrelevant > len(rows):
        outcomes = {"": lambda: _candidate_outcomes(rows, ranked).renumbered(numbers)}
        return scored._replace(report=ranking | scored.report, outcomes=outcomes)
    return scored._replace(report=scored.report | ranking)


def _candidate_outcomes(rows: Rows, by_query: Mapping[str, Candidates]) -> Outcomes:
    rows_of = defaultdict[str, list[int]](list)
    for row, query in enumerate(rows["text"]):
        rows_of[query].append(row)
    each = []
    for query, candidates in by_query.items():
        scores, ids, gains = zip(*candidates, strict=True)
        order = best_first(scores, ids)
        texts = [rows["text_pair"][row] for row in rows_of[query]]
        documents = texts[gains.index(max(gains))], texts[order[0]]
        ranked = [gains[place] for place in order]
        each.append(query_outcome(rows_of[query][0], query, documents, ranked, gains))
    return Outcomes(MAIN, each)


def _document_ids(rows: Rows) -> list[str]:
    """Return the id of each row's document. In a table, a text is its own id."""
    if not isinstance(rows, JudgedRows):
        return rows["text_pair"]
    collection = rows.collection
    ids = defaultdict[tuple[str, str], deque[str]](deque)  # two documents may have one text
    for query in collection.grades:
        for key in collection.present_grades(query):
            ids[collection.queries[query], collection.judged[key]].append(key)
    found = []
    for query, text in zip(rows["text"], rows["text_pair"], strict=True):
        waiting = ids[query, text]
        found.append(waiting.popleft() if waiting else text)
    return found


# `kbl.evaluate` with `rerank` or `run`.


def scoring_for(keywords: Mapping[str, object], guard: Guard) -> ScoreRows | None:
    """Return the function that scores a search, if it is to be reranked or written as a run."""
    reranker = keywords["rerank"]
    run = None
    if keywords["run"]:
        run = guard.file(cast(PathLike, keywords["run"]))
        if run.place.suffix == ".gz":
            raise InputError(
                f"A run is written as plain text, so its name cannot end in .gz: {keywords['run']}."
            )
    if run is None and reranker is None:
        return None
    precision = cast(str | None, keywords["precision"])
    return partial(_score_in_stages, reranker=reranker, run=run, precision=precision)


def _score_in_stages(
    rows: Rows, embedder: Predictor, reranker: object, run: OutputFile | None, precision: str | None
) -> Scored:
    """Score a search, and then its reranking. The run and the mistakes are the last stage's."""
    if not isinstance(embedder.task, Embed) or "target" in rows:
        raise InputError(
            f"{argument('run' if run else 'rerank')} is for an embedder that searches: in a folder "
            "of judgements, or in pairs that have no scores."
        )
    if run and not isinstance(rows, JudgedRows):
        raise InputError(f"{argument('run')} needs ids, which only a folder of judgements has.")
    collection = collection_of(rows)
    if run and collection.spaced_id:
        spaced = quote(collection.spaced_id)
        raise InputError(f"A TREC run cannot hold an id with a space in it: {spaced}.")
    second_stage = None
    if reranker is not None:
        second_stage = _Reranker(Predictor.of(reranker, precision=precision), rows)
    scored, hits = score_search(rows, embedder.task.pair_embedder(embedder))
    if second_stage:
        hits = second_stage.rerank(collection, hits)
        reranked = scores_of(collection, hits) | {"truncated": second_stage.truncated}
        scored = with_mistakes(scored.report | {"reranked": reranked}, rows, hits, "reranked")
    if run:
        _write_run(run, collection, hits)
    return scored


class _Reranker:
    """A cross-encoder that reorders a search's hits. It counts the pairs that it `truncated`."""

    def __init__(self, predictor: Predictor, rows: Rows) -> None:
        self._positive = _relevant_label(predictor.task)
        predictor.require_readable(rows)
        self._predictor = predictor.including(LOGIT)
        self.truncated = 0

    def rerank(self, collection: Collection, hits: Sequence[Hits]) -> list[Hits]:
        answers = self._predictor.stream(_pairs(collection, hits))
        total = sum(len(own.ids) for own in hits)
        answers = iter(progress("Reranking", answers, unit="pairs", total=total))
        reranked = []
        for own in hits:
            own_answers = list(islice(answers, len(own.ids)))
            scores = [relevance(answer, self._positive) for answer in own_answers]
            reranked.append(Hits.ranked(own.ids, scores))
            self.truncated += sum("truncated" in answer for answer in own_answers)
        return reranked


def _pairs(collection: Collection, hits: Sequence[Hits]) -> Iterator[Row]:
    texts = collection.texts(key for own in hits for key in own.ids)
    for query, own in zip(collection.queries.values(), hits, strict=True):
        for key in own.ids:
            yield {"text": query, "text_pair": texts[key]}


def _relevant_label(task: Task) -> int:
    """Return the index of the output that ranks a pair."""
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


def _write_run(run: OutputFile, collection: Collection, hits: Sequence[Hits]) -> None:
    """Write a TREC run. Tools break ties differently, so a tied score is lowered by a hair."""
    with run.writing() as path, path.open("w", encoding="utf-8") as file:
        for query, (ids, scores) in zip(collection.queries, hits, strict=True):
            last = np.float32(np.inf)
            for rank, (key, score) in enumerate(zip(ids, scores, strict=True), 1):
                last = min(np.float32(score), np.nextafter(last, np.float32(-np.inf)))
                file.write(f"{query} Q0 {key} {rank} {last!s} {RUN_NAME}\n")
