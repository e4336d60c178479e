"""An embedder's similarities for pairs of texts, and its report on pairs that have scores."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

import numpy as np

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.io.progress import progress
from keras_bert_layers.metrics.correlations import correlations, spearman
from keras_bert_layers.metrics.intervals import correlation_difference, correlation_interval
from keras_bert_layers.metrics.outcomes import Outcome, Outcomes
from keras_bert_layers.tasks.embed.losses import compare
from keras_bert_layers.tasks.task import Predict, Scored

T = TypeVar("T")

BLOCK = 4096  # vectors that are held at a time
MISTAKE_COLUMNS = ("text", "text_pair", "label", "predicted", "confidence")


class PairEmbedder:
    """An embedder with a prompt for each side of a pair. It counts the `truncated` texts."""

    def __init__(self, first: Predict, second: Predict, similarity: str) -> None:
        self._first = first
        self._second = second
        self.similarity = similarity
        self.truncated = 0

    def first_vectors(self, texts: Sequence[str]) -> np.ndarray:
        """Return a matrix with a row for each first text."""
        vectors = self._vectors(self._first, texts, len(texts))
        return np.concatenate([np.array(block) for block in in_blocks(vectors)])

    def second_vectors(self, texts: Iterable[str], total: int) -> Iterator[np.ndarray]:
        """Yield a vector for each of `total` second texts."""
        return self._vectors(self._second, texts, total)

    def similarities(
        self, firsts: np.ndarray, indices: Sequence[int], texts: Sequence[str]
    ) -> np.ndarray:
        """Compare each second text with the row of `firsts` whose index is at its place."""
        places_by_text: dict[str, list[int]] = {}
        for place, text in enumerate(texts):
            places_by_text.setdefault(text, []).append(place)
        vectors = self.second_vectors(places_by_text, len(places_by_text))
        first_of_place = np.array(indices)
        found = np.empty(len(texts), "float32")
        for block in in_blocks(zip(places_by_text.values(), vectors, strict=True)):
            placed = ((place, vector) for places, vector in block for place in places)
            for part in in_blocks(placed):
                places, seconds = map(np.array, zip(*part, strict=True))
                own_firsts = firsts[first_of_place[places], None]
                found[places] = compare(own_firsts, seconds[:, None], self.similarity)[:, 0, 0]
        return found

    def _vectors(self, predict: Predict, texts: Iterable[str], total: int) -> Iterator[np.ndarray]:
        answers = predict.with_arrays().stream({"text": text} for text in texts)
        for answer in progress("Embedding", answers, unit="texts", total=total):
            self.truncated += "truncated" in answer
            yield np.asarray(answer["embedding"], "float32")


def in_blocks(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, BLOCK)), [])


def score_pairs(rows: Rows, embedder: PairEmbedder) -> Scored:
    """Correlate the pairs' similarities with their scores. A mistake is a gap between the ranks."""
    index_of = {text: index for index, text in enumerate(dict.fromkeys(rows["text"]))}
    firsts = embedder.first_vectors(list(index_of))
    indices = [index_of[text] for text in rows["text"]]
    found = embedder.similarities(firsts, indices, rows["text_pair"])
    actual = np.array(rows["target"])
    gaps = abs(_ranks(actual) - _ranks(found)) / len(actual)
    shown = rows.adding(label=rows["target"], predicted=found.tolist(), confidence=gaps.tolist())
    records = shown.records(*MISTAKE_COLUMNS)
    mistakes = {row: dict(records[row]) for row in np.flatnonzero(gaps).tolist()}
    report = {
        **correlations(actual, found),
        "spearman_interval": correlation_interval(np.c_[actual, found], spearman),
        "rows": len(rows),
        "truncated": embedder.truncated,
    }
    outcomes = {"": partial(_outcomes, rows, found.tolist(), gaps.tolist())}
    return Scored(report, mistakes, MISTAKE_COLUMNS, outcomes=outcomes)


def _outcomes(rows: Rows, similarities: list[float], gaps: list[float]) -> Outcomes:
    each = []
    for row, asked in enumerate(rows.records("text", "text_pair")):
        values = rows["target"][row], similarities[row]
        label = float(f"{values[0]:.7g}")
        each.append(Outcome(row, asked, label, similarities[row], False, -gaps[row], values))
    return Outcomes("spearman", each, partial(correlation_difference, correlation=spearman))


def _ranks(values: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(values))
