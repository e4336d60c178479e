"""An embedder's report, and its mistakes."""

from collections.abc import Sequence

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.io.progress import progress
from keras_bert_layers.metrics.ranking import TOP, correlations, ranking_scores
from keras_bert_layers.tasks.embed.losses import compare
from keras_bert_layers.tasks.task import Predict, Scored

MOST_VALUES = 1 << 24  # held at a time


def score(rows: Rows, first: Predict, second: Predict, similarity: str) -> Scored:
    """Similarities against the pairs' scores; or a search for each first text among the seconds."""
    queries, query_of, asked, cut = _vectors(first, rows["text"])
    documents, document_of, stored, also_cut = _vectors(second, rows["text_pair"])
    cut |= also_cut
    found = _paired(asked, query_of, stored, document_of, similarity)
    if "target" in rows:
        actual = np.array(rows["target"])
        gaps = abs(np.argsort(np.argsort(actual)) - np.argsort(np.argsort(found))) / len(actual)
        shown = rows.adding(label=rows["target"], predicted=found.tolist())
        shown = shown.adding(confidence=gaps.tolist())
        keys = "text", "text_pair", "label", "predicted", "confidence"
        wrong = {n: row for n, row in enumerate(shown.records(*keys)) if row["confidence"]}
        sizes = {"rows": len(rows), "truncated": int(cut.sum())}
        return Scored(correlations(actual, found) | sizes, wrong, keys)
    relevant: list[set[int]] = [set() for _ in queries]
    for query, document in zip(query_of.tolist(), document_of.tolist(), strict=True):
        relevant[query].add(document)
    nearest, closeness = _nearest(asked, stored, similarity)
    each = (
        ([n in wanted for n in row], [1] * len(wanted))
        for row, wanted in zip(nearest, relevant, strict=True)
    )
    report: Row = ranking_scores(each)
    if "negative" in rows:
        _, negative_of, unwanted, also_cut = _vectors(second, rows["negative"])
        cut |= also_cut
        beaten = _paired(asked, query_of, unwanted, negative_of, similarity) < found
        report["triplet_accuracy"] = float(beaten.mean())
    firsts = np.unique(query_of, return_index=True)[1].tolist()
    errors = {
        n: {"text": rows["text"][n], "text_pair": rows["text_pair"][n]}
        | {"predicted": documents[ranked[0]], "confidence": float(best)}
        for n, wanted, ranked, best in zip(firsts, relevant, nearest, closeness, strict=True)
        if ranked[0] not in wanted
    }
    sizes = {"rows": len(rows), "queries": len(queries), "documents": len(documents)}
    columns = "text", "text_pair", "predicted", "confidence"
    return Scored(report | sizes | {"truncated": int(cut.sum())}, errors, columns)


def _vectors(
    predict: Predict, texts: Sequence[str]
) -> tuple[list[str], np.ndarray, np.ndarray, np.ndarray]:
    """The distinct texts, each row's place among them, their vectors, and which rows were cut."""
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    answers = predict.stream({"text": text} for text in places)
    vectors, cut = np.empty(0), np.zeros(len(places), bool)
    for place, answer in enumerate(progress("Embedding", answers, unit="texts", total=len(places))):
        vector = np.array(answer["embedding"])
        vectors = vectors if place else np.empty((len(places), len(vector)), "float32")
        vectors[place], cut[place] = vector, "truncated" in answer
    rows = np.array([places[text] for text in texts])
    return list(places), rows, vectors, cut[rows]


def _paired(
    a: np.ndarray, in_a: np.ndarray, b: np.ndarray, in_b: np.ndarray, similarity: str
) -> np.ndarray:
    """The similarity of `a[i]` to `b[j]`, for each `i` and `j` at the same place."""
    step = MOST_VALUES // a.shape[1]
    parts = (slice(at, at + step) for at in range(0, len(in_a), step))
    found = [compare(a[in_a[part], None], b[in_b[part], None], similarity) for part in parts]
    return np.concatenate(found)[:, 0, 0]


def _nearest(
    queries: np.ndarray, documents: np.ndarray, similarity: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's nearest documents in order, and its similarity to the first."""
    if similarity == "cosine":  # normalise once, and not for every group of queries
        queries, documents = (tf.math.l2_normalize(x, axis=1).numpy() for x in (queries, documents))
        similarity = "dot"
    per_query = len(documents) if similarity == "dot" else documents.size
    step, top = max(MOST_VALUES // per_query, 1), min(TOP, len(documents))
    nearest, closeness, stored = [], [], tf.constant(documents)
    for at in range(0, len(queries), step):
        best, places = tf.math.top_k(compare(queries[at : at + step], stored, similarity), top)
        nearest.append(places.numpy())
        closeness.append(best.numpy()[:, 0])
    return np.concatenate(nearest), np.concatenate(closeness)
