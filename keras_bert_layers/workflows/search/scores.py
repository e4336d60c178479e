"""An embedder's report on a search, and its mistakes."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.types import Report
from keras_bert_layers.metrics.outcomes import Outcomes
from keras_bert_layers.tasks.embed.scores import PairEmbedder
from keras_bert_layers.tasks.embed.task import Embed
from keras_bert_layers.tasks.scoring import Scorer
from keras_bert_layers.tasks.task import Predict, Scored, Task
from keras_bert_layers.workflows.search.collection import Collection, JudgedRows, collection_of
from keras_bert_layers.workflows.search.metrics import DEPTH, MAIN, query_outcome, ranking_scores
from keras_bert_layers.workflows.search.nearest import Hits, search


class SearchScorer(Scorer):
    """Scores an embedder on pairs that have no scores, by a search for each query."""

    def takes(self, task: Task, rows: Rows) -> bool:
        return isinstance(task, Embed) and "target" not in rows

    def score(self, task: Task, rows: Rows, predict: Predict) -> Scored:
        scored, _ = score_search(rows, cast(Embed, task).pair_embedder(predict))
        return scored


def score_search(rows: Rows, embedder: PairEmbedder) -> tuple[Scored, list[Hits]]:
    """Search for each query: in its corpus, or in a table among all the second texts."""
    collection = collection_of(rows)
    queries = embedder.first_vectors(list(collection.queries.values()))
    hits = search(embedder, collection, queries, DEPTH)
    sizes = {
        "rows": len(rows),
        "queries": len(queries),
        "documents": collection.size,
        "truncated": embedder.truncated,
    }
    if collection.missing:
        sizes["missing_documents"] = len(collection.missing)
    report = scores_of(collection, hits)
    if not isinstance(rows, JudgedRows) and any(rows.get("negative") or ()):
        report["triplet_accuracy"] = _triplet_accuracy(rows, embedder, collection, queries)
    return with_mistakes({**report, **sizes}, rows, hits), hits


def _triplet_accuracy(
    rows: Rows, embedder: PairEmbedder, collection: Collection, queries: np.ndarray
) -> float:
    """Return the share of the rows with a negative in which the positive is nearer to the query."""
    triplets = rows.without([not negative for negative in rows["negative"]])
    index_of = {text: index for index, text in enumerate(collection.queries)}
    indices = [index_of[text] for text in triplets["text"]]
    texts = triplets["text_pair"] + triplets["negative"]
    positive, negative = np.split(embedder.similarities(queries, indices + indices, texts), 2)
    return float(np.mean(negative < positive))


def scores_of(collection: Collection, hits: Sequence[Hits]) -> Report:
    """Return nDCG, MRR and recall for each query's hits."""
    queries = []
    for grades, own in zip(collection.grades.values(), hits, strict=True):
        queries.append(([grades.get(key, 0) for key in own.ids], grades.values()))
    return ranking_scores(queries)


def with_mistakes(report: Report, rows: Rows, hits: Sequence[Hits], part: str = "") -> Scored:
    """Add to a report the first row of each query whose best document is not relevant.

    `part` is the key of the part of the report that scores these hits, if it is not the whole.
    """
    collection = collection_of(rows)
    first_rows = _first_rows(rows, collection)
    wrong = {}
    for query, row, own in zip(collection.queries, first_rows, hits, strict=True):
        if row is not None and own.ids and collection.grades[query].get(own.ids[0], 0) <= 0:
            wrong[row] = query, own.ids[0], float(own.scores[0])
    texts = collection.texts(document for _, document, _ in wrong.values())
    columns = ["text", "text_pair", "predicted", "confidence"]
    if isinstance(rows, JudgedRows):
        columns += ["query_id", "predicted_id"]
    mistakes = {}
    for row, (query, document, score) in wrong.items():
        cells = rows["text"][row], rows["text_pair"][row], texts[document], score, query, document
        mistakes[row] = dict(zip(columns, cells, strict=False))
    return Scored(report, mistakes, columns, outcomes={part: partial(_outcomes, rows, hits)})


def _first_rows(rows: Rows, collection: Collection) -> list[int | None]:
    """Return the number of each query's first row, if it has any."""
    by_place: dict[tuple[int, str], int] = {}  # a place is a line and a query
    for row, place in enumerate(zip(rows.lines, rows["text"], strict=True)):
        by_place.setdefault(place, row)
    return [by_place.get((collection.lines[key], text)) for key, text in collection.queries.items()]


def _outcomes(rows: Rows, hits: Sequence[Hits]) -> Outcomes:
    collection = collection_of(rows)
    texts = collection.texts(own.ids[0] for own in hits if own.ids)
    each = []
    for query, row, own in zip(
        collection.queries, _first_rows(rows, collection), hits, strict=True
    ):
        grades = collection.grades[query]
        relevant = next(iter(collection.positives(query)), None)
        best = texts[own.ids[0]] if own.ids else None
        ranked = [grades.get(key, 0) for key in own.ids]
        text = collection.queries[query]
        each.append(query_outcome(row, text, (relevant, best), ranked, grades.values()))
    return Outcomes(MAIN, each)
