from collections.abc import Sequence

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.pairs import Pairs
from keras_bert_layers.io.progress import progress
from keras_bert_layers.metrics.ranking import TOP, correlations, ranking_scores
from keras_bert_layers.tasks.embed.examples import scores_of
from keras_bert_layers.tasks.embed.losses import compare
from keras_bert_layers.tasks.embed.model import Embedder, prompt_names
from keras_bert_layers.tasks.spec import Predict, Scored

MOST_VALUES = 1 << 24  # held at a time


def main_score(model: Embedder, data: Pairs) -> str:
    return "spearman" if data.label else "ndcg_at_10"


def score(model: Embedder, data: Pairs, predict: Predict) -> Scored:
    """Similarities against the pairs' scores; or a search for each first text among the seconds."""
    first, second = map(predict.with_prompt, prompt_names(model, bool(data.label)))
    queries, query_of, asked, cut = _vectors(first, data.text)
    documents, document_of, stored, also_cut = _vectors(second, data.text_pair or ())
    cut |= also_cut
    found = _paired(asked, query_of, stored, document_of, model.similarity)
    if (actual := scores_of(data)) is not None:
        gaps = abs(np.argsort(np.argsort(actual)) - np.argsort(np.argsort(found))) / len(actual)
        rows = zip(
            data.lines,
            data.text,
            data.text_pair or (),
            actual.tolist(),
            found.tolist(),
            gaps.tolist(),
            strict=True,
        )
        keys = data.unit, "text", "text_pair", "label", "predicted", "confidence"
        errors = [dict(zip(keys, row, strict=True)) for row in rows if row[-1]]
        return Scored(
            correlations(actual, found) | {"rows": len(actual), "truncated": int(cut.sum())},
            errors,
            keys,
        )

    relevant: list[set[int]] = [set() for _ in queries]
    for query, document in zip(query_of.tolist(), document_of.tolist(), strict=True):
        relevant[query].add(document)
    nearest, closeness = _nearest(asked, stored, model.similarity)
    each = (
        ([n in wanted for n in row], [1] * len(wanted))
        for row, wanted in zip(nearest, relevant, strict=True)
    )
    report: Row = ranking_scores(each)
    if data.negative:
        _, negative_of, unwanted, also_cut = _vectors(second, data.negative)
        cut |= also_cut
        beaten = _paired(asked, query_of, unwanted, negative_of, model.similarity) < found
        report["triplet_accuracy"] = float(beaten.mean())
    errors = [
        {
            "text": text,
            "text_pair": documents[min(wanted)],
            "predicted": documents[row[0]],
            "confidence": float(best),
        }
        for text, wanted, row, best in zip(queries, relevant, nearest, closeness, strict=True)
        if row[0] not in wanted
    ]
    sizes = {"rows": len(data.text), "queries": len(queries), "documents": len(documents)}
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
