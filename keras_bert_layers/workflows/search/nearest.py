"""Exact nearest-neighbour search, in one pass over a corpus, with a block of vectors at a time."""

from collections.abc import Sequence
from itertools import tee
from typing import NamedTuple

import numpy as np

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.tasks.embed.losses import compare
from keras_bert_layers.tasks.embed.scores import PairEmbedder, in_blocks
from keras_bert_layers.workflows.search.collection import Collection
from keras_bert_layers.workflows.search.metrics import best_first

MOST_VALUES = 1 << 24  # held at a time


class Hits(NamedTuple):
    """A query's documents and their scores, best first."""

    ids: list[str]
    scores: np.ndarray

    @classmethod
    def ranked(cls, ids: Sequence[str], scores: Sequence[float]) -> "Hits":
        order = best_first(scores, ids)
        return cls([ids[place] for place in order], np.array(scores, float)[order])


def search(
    embedder: PairEmbedder,
    collection: Collection,
    queries: np.ndarray,
    depth: int,
    ceilings: float | np.ndarray = np.inf,
) -> list[Hits]:
    """Return each query's best `depth` documents, of those that score below its ceiling."""
    for_ids, for_texts = tee(collection.documents())
    keys = (key for key, _ in for_ids)
    vectors = embedder.second_vectors((text for _, text in for_texts), collection.size)
    limits = np.broadcast_to(ceilings, len(queries))[:, None]
    kept = depth + 1 if collection.own_documents else depth  # as a query may find itself
    best = np.full((len(queries), kept), -np.inf, "float32")
    ids = np.full(best.shape, None)
    for block in in_blocks(zip(keys, vectors, strict=True)):
        new_ids = np.array([key for key, _ in block], object)
        documents = tf.constant(np.array([vector for _, vector in block]))
        step = _queries_at_a_time(documents, embedder.similarity)
        for start in range(0, len(queries), step):
            rows = slice(start, start + step)
            scores = compare(queries[rows], documents, embedder.similarity)
            scores = tf.where(scores < limits[rows], scores, -np.inf)
            best[rows], ids[rows] = _merged(best[rows], ids[rows], scores, new_ids)
    found = []
    for query, own_ids, scores in zip(collection.queries, ids, best, strict=True):
        real = scores > -np.inf
        if query in collection.own_documents:
            real &= own_ids != query
        hits = Hits.ranked(own_ids[real].tolist(), scores[real].tolist())
        found.append(Hits(hits.ids[:depth], hits.scores[:depth]))
    return found


def _queries_at_a_time(documents: Tensor, similarity: str) -> int:
    values_per_query, width = documents.shape
    if similarity not in ("cosine", "dot"):  # a distance holds every difference
        values_per_query *= width
    return max(MOST_VALUES // values_per_query, 1)


def _merged(
    best: np.ndarray, ids: np.ndarray, scores: Tensor, new_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's `best` scores and their `ids`, after it has met some new documents."""
    kept = best.shape[1]
    every = tf.concat([best, scores], 1)
    top, order = map(np.array, tf.math.top_k(every, kept + 1))
    cut = top[:, kept - 1]
    # Where the cut falls between equal scores, `top_k` keeps the earlier ones, not the greater ids.
    for row in np.flatnonzero((cut == top[:, kept]) & (cut > -np.inf)):
        own = np.asarray(every[row])
        near = np.flatnonzero(own >= cut[row])
        ranked = best_first(own[near], np.concatenate([ids[row], new_ids])[near])
        order[row, :kept] = near[ranked[:kept]]
    order = order[:, :kept]
    from_old = np.take_along_axis(ids, np.minimum(order, kept - 1), 1)
    from_new = new_ids[np.maximum(order - kept, 0)]
    return top[:, :kept], np.where(order < kept, from_old, from_new)
