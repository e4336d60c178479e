"""An embedder's report on a search, and its mistakes."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.types import Report
from keras_bert_layers.tasks.embed.scores import PairEmbedder
from keras_bert_layers.tasks.embed.task import Embed
from keras_bert_layers.tasks.scoring import Scorer
from keras_bert_layers.tasks.task import Predict, Scored, Task
from keras_bert_layers.workflows.search.collection import Collection, JudgedRows, collection_of
from keras_bert_layers.workflows.search.metrics import DEPTH, ranking_scores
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


def with_mistakes(report: Report, rows: Rows, hits: Sequence[Hits]) -> Scored:
    """Add to a report the first row of each query whose best document is not relevant."""
    collection = collection_of(rows)
    first_rows: dict[tuple[int, str], int] = {}  # by line and query
    for row, place in enumerate(zip(rows.lines, rows["text"], strict=True)):
        first_rows.setdefault(place, row)
    wrong = {}
    for (query, text), own in zip(collection.queries.items(), hits, strict=True):
        place = collection.lines[query], text
        if place in first_rows and own.ids and collection.grades[query].get(own.ids[0], 0) <= 0:
            wrong[first_rows[place]] = query, own.ids[0], float(own.scores[0])
    texts = collection.texts(document for _, document, _ in wrong.values())
    columns = ["text", "text_pair", "predicted", "confidence"]
    if isinstance(rows, JudgedRows):
        columns += ["query_id", "predicted_id"]
    mistakes = {}
    for row, (query, document, score) in wrong.items():
        cells = rows["text"][row], rows["text_pair"][row], texts[document], score, query, document
        mistakes[row] = dict(zip(columns, cells, strict=False))
    return Scored(report, mistakes, columns)
