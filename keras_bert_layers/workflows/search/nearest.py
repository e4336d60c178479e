"""Exact search, in one pass over a corpus. Only a block of its vectors is held at a time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, tee
from typing import NamedTuple, TypeVar

import numpy as np

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.io.progress import progress
from keras_bert_layers.metrics.correlations import best_first
from keras_bert_layers.tasks.embed.losses import compare
from keras_bert_layers.tasks.task import Predict
from keras_bert_layers.workflows.search.collection import Collection

T = TypeVar("T")

BLOCK = 4096  # documents
MOST_VALUES = 1 << 24  # held at a time


class Hits(NamedTuple):
    """A query's documents and their scores, best first."""

    ids: list[str]
    scores: np.ndarray

    @classmethod
    def ranked(cls, ids: Sequence[str], scores: Sequence[float]) -> "Hits":
        order = best_first(scores, ids)
        return cls([ids[place] for place in order], np.array(scores, float)[order])


class Searcher:
    """An embedder, with its two prompts. It counts the texts that were `truncated`."""

    def __init__(self, first: Predict, second: Predict, similarity: str) -> None:
        self.first, self.second, self.similarity = first, second, similarity
        self.truncated = 0

    def queries(self, texts: Sequence[str]) -> np.ndarray:
        blocks = _blocks(self._vectors(self.first, texts, len(texts)))
        return np.concatenate([np.array(block) for block in blocks])

    def paired(
        self, queries: np.ndarray, numbers: Sequence[int], texts: Sequence[str]
    ) -> np.ndarray:
        """The similarity of each text to the query whose number is at its place."""
        distinct, found = dict[str, list[int]](), np.empty(len(texts), "float32")
        for place, text in enumerate(texts):
            distinct.setdefault(text, []).append(place)
        vectors, of_query = self._vectors(self.second, distinct, len(distinct)), np.array(numbers)
        for block in _blocks(zip(distinct.values(), vectors, strict=True)):
            for part in _blocks((n, vector) for places, vector in block for n in places):
                places, own = map(np.array, zip(*part, strict=True))
                scores = compare(queries[of_query[places], None], own[:, None], self.similarity)
                found[places] = scores[:, 0, 0]
        return found

    def search(
        self,
        collection: Collection,
        queries: np.ndarray,
        depth: int,
        ceilings: float | np.ndarray = np.inf,
    ) -> list[Hits]:
        """Each query's best documents, of those that score below its ceiling."""
        listed, read = tee(collection.documents())
        vectors = self._vectors(self.second, (text for _, text in read), collection.size)
        limits = np.broadcast_to(ceilings, len(queries))[:, None]
        kept = depth + bool(collection.own_documents)
        best = np.full((len(queries), kept), -np.inf, "float32")
        ids = np.full(best.shape, None)
        for block in _blocks(zip((key for key, _ in listed), vectors, strict=True)):
            new = np.array([key for key, _ in block], object)
            documents = tf.constant(np.array([vector for _, vector in block]))
            by_product = self.similarity in ("cosine", "dot")
            step = max(MOST_VALUES // (len(block) * (1 if by_product else documents.shape[1])), 1)
            for rows in (slice(at, at + step) for at in range(0, len(queries), step)):
                scores = compare(queries[rows], documents, self.similarity)
                scores = tf.where(scores < limits[rows], scores, -np.inf)
                best[rows], ids[rows] = _merged(best[rows], ids[rows], scores, new)
        found = []
        for query, keys, scores in zip(collection.queries, ids, best, strict=True):
            real = (scores > -np.inf) & ((keys != query) | (query not in collection.own_documents))
            hits = Hits.ranked(keys[real], scores[real])
            found.append(Hits(hits.ids[:depth], hits.scores[:depth]))
        return found

    def _vectors(self, predict: Predict, texts: Iterable[str], total: int) -> Iterator[np.ndarray]:
        answers = predict.with_arrays().stream({"text": text} for text in texts)
        for answer in progress("Embedding", answers, unit="texts", total=total):
            self.truncated += "truncated" in answer
            yield np.asarray(answer["embedding"], "float32")


def _merged(
    best: np.ndarray, ids: np.ndarray, scores: Tensor, new: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's `best` scores and their `ids`, after it has met some `new` documents."""
    kept = best.shape[1]
    every = tf.concat([best, scores], 1)
    top, order = (np.array(x) for x in tf.math.top_k(every, kept + 1))
    cut = top[:, kept - 1]
    # Where the cut parts equal scores, `top_k` keeps those that came first.
    for row in np.flatnonzero((cut == top[:, kept]) & (cut > -np.inf)):
        own = np.asarray(every[row])
        near = np.flatnonzero(own >= cut[row])
        ranked = best_first(own[near], np.concatenate([ids[row], new])[near])
        order[row, :kept] = near[ranked[:kept]]
    order = order[:, :kept]
    old = np.take_along_axis(ids, np.minimum(order, kept - 1), 1)
    return top[:, :kept], np.where(order < kept, old, new[np.maximum(order - kept, 0)])


def _blocks(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, BLOCK)), [])
