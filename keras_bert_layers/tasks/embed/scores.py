"""An embedder's report, and its mistakes."""

from collections.abc import Sequence

import numpy as np

from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.metrics.correlations import DEPTH, correlations, ranking_scores, spearman
from keras_bert_layers.metrics.intervals import correlation_interval
from keras_bert_layers.tasks.task import Scored
from keras_bert_layers.workflows.search.collection import Collection
from keras_bert_layers.workflows.search.nearest import Hits, Searcher


def score_pairs(rows: Rows, searcher: Searcher) -> Scored:
    """Similarities against the pairs' scores."""
    numbers = {text: number for number, text in enumerate(dict.fromkeys(rows["text"]))}
    queries, of_row = searcher.queries([*numbers]), [numbers[text] for text in rows["text"]]
    actual, found = np.array(rows["target"]), searcher.paired(queries, of_row, rows["text_pair"])
    gaps = abs(np.argsort(np.argsort(actual)) - np.argsort(np.argsort(found))) / len(actual)
    shown = rows.adding(label=rows["target"], predicted=found.tolist(), confidence=gaps.tolist())
    keys = "text", "text_pair", "label", "predicted", "confidence"
    wrong = {n: row for n, row in enumerate(shown.records(*keys)) if row["confidence"]}
    report = correlations(actual, found)
    report["spearman_interval"] = correlation_interval(np.c_[actual, found], spearman)
    return Scored(report | {"rows": len(rows), "truncated": searcher.truncated}, wrong, keys)


def score_search(rows: Rows, searcher: Searcher) -> tuple[Scored, list[Hits]]:
    """A search for each query: in its corpus, or in a table among all the second texts."""
    collection = collection_of(rows)
    queries = searcher.queries([*collection.queries.values()])
    hits = searcher.search(collection, queries, DEPTH)
    report = scores_of(collection, hits)
    sizes = {"rows": len(rows), "queries": len(queries), "documents": collection.size}
    sizes["truncated"] = searcher.truncated
    if collection.missing:
        sizes["missing_documents"] = len(collection.missing)
    triplets = [row for row in rows.records("text", "text_pair", "negative") if row.get("negative")]
    if triplets and not rows.collection:
        numbers = {text: number for number, text in enumerate(collection.queries)}
        asked = [numbers[row["text"]] for row in triplets] * 2
        texts = [row[role] for role in ("text_pair", "negative") for row in triplets]
        right, wrong = np.split(searcher.paired(queries, asked, texts), 2)
        report["triplet_accuracy"] = float(np.mean(wrong < right))
    return Scored(report | sizes, *mistakes(rows, hits)), hits


def collection_of(rows: Rows, negatives: bool = False) -> Collection:
    """That which the rows came from; or else their second texts, and perhaps their negatives."""
    if rows.collection:
        return rows.collection
    grades = {"text_pair": 1} | ({"negative": 0} if negatives and "negative" in rows else {})
    judged = (
        (line, query, text, grade)
        for role, grade in grades.items()
        for line, query, text in zip(rows.lines, rows["text"], rows[role], strict=True)
        if text
    )
    return Collection.of_pairs(rows.origin, judged)


def scores_of(collection: Collection, hits: Sequence[Hits]) -> Row:
    each = zip(collection.grades.values(), hits, strict=True)
    return ranking_scores(([x.get(key, 0) for key in own.ids], x.values()) for x, own in each)


def mistakes(rows: Rows, hits: Sequence[Hits]) -> tuple[dict[int, Row], Sequence[str]]:
    """The first row of each query whose best document is not relevant; and their columns."""
    collection, firsts = collection_of(rows), dict[tuple[int, str], int]()
    for number, place in enumerate(zip(rows.lines, rows["text"], strict=True)):
        firsts.setdefault(place, number)
    wrong = {
        firsts[place]: (query, own.ids[0], float(own.scores[0]))
        for (query, text), own in zip(collection.queries.items(), hits, strict=True)
        if (place := (collection.lines[query], text)) in firsts
        if own.ids and collection.grades[query].get(own.ids[0], 0) <= 0
    }
    texts = collection.texts(key for _, key, _ in wrong.values())
    ids = ("query_id", "predicted_id") if rows.collection else ()
    columns, errors = ("text", "text_pair", "predicted", "confidence", *ids), {}
    for n, (query, key, score) in wrong.items():
        cells = rows["text"][n], rows["text_pair"][n], texts[key], score, query, key
        errors[n] = dict(zip(columns, cells, strict=False))
    return errors, columns
