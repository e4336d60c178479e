"""Scoring a Pretrainer on a corpus."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from keras_bert_layers.backend import keras
from keras_bert_layers.data.memory import is_table
from keras_bert_layers.data.opening import as_table, is_file
from keras_bert_layers.data.reading import stream_rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.table import Reading
from keras_bert_layers.data.types import Report
from keras_bert_layers.fitting.batching import Batches
from keras_bert_layers.fitting.steps import evaluator
from keras_bert_layers.io.progress import progress
from keras_bert_layers.metrics.intervals import loss_interval
from keras_bert_layers.tasks.pretrain.examples import Sampler, examples
from keras_bert_layers.tasks.pretrain.pairs import TooFewDocuments
from keras_bert_layers.tasks.pretrain.store import find_corpus

log = logging.getLogger(__name__)

BATCH_SIZE = 32
MIN_BATCHES = 10
MAX_BATCHES = 200
QUICK_BATCHES = 10


@contextmanager
def scoring_corpus(
    model: keras.Model, corpus: object, max_length: int | None, reading: Reading
) -> Iterator[Callable[[], Report]]:
    """Read files, a table or a list of documents. Yield what scores a Pretrainer on them."""
    with tempfile.TemporaryDirectory() as store:
        options = _corpus_keywords(corpus, reading, store)
        options["max_length"] = max_length
        try:
            score = CorpusScorer(model, examples(model, **options)).final
        except TooFewDocuments:
            log.warning(
                "The model has only pretraining heads, so %s is read as a corpus. It has too few "
                "documents to score next sentence prediction.",
                corpus if is_file(corpus) else "this",
            )
            score = _scorer_without_nsp(model, options)
        yield score


def _scorer_without_nsp(model: keras.Model, options: dict[str, Any]) -> Callable[..., Report]:
    """Score the masked LM alone, through a copy of its head that follows the model's own."""
    alone = model.with_nsp(False)
    scorer = CorpusScorer(alone, examples(alone, **options))

    def score() -> Report:
        if "mlm" in model.head:  # a wrapped model's is shared, and no copy
            for copy, own in zip(alone.head["mlm"].weights, model.head["mlm"].weights, strict=True):
                copy.assign(own.numpy())
        return scorer.final()

    return score


def _corpus_keywords(corpus: object, reading: Reading, store: str) -> dict[str, Any]:
    """Return the keywords of `examples`, such that it can be called twice."""
    if is_table(corpus):
        rows = stream_rows(as_table(corpus, Schema(), reading), Schema())
        return {"text": [row["text"] for row in rows], "store": store}
    keywords: dict[str, object] = {"corpus": corpus, "store": store}
    if is_file(corpus):
        files = find_corpus([corpus])  # once, as one may be a pipe
        keywords["corpus"] = files
        if files[0].is_dir():  # so it is tokenized already
            del keywords["store"]
    return keywords | {"encoding": reading.encoding, "column": reading.columns.get("text")}


class CorpusScorer:
    """Losses and accuracies on a fixed sample of held-out text, of about the text's size."""

    def __init__(self, model: keras.Model, held_out: Batches) -> None:
        self.held_out = held_out
        if isinstance(held_out, Sampler):
            size = held_out.store.size // (BATCH_SIZE * held_out.max_length)
            count = min(max(size, MIN_BATCHES), MAX_BATCHES)
            self.batches = held_out.stream(BATCH_SIZE, 0, 0).take(count)
        else:
            self.batches = held_out.epoch(BATCH_SIZE, None).take(MAX_BATCHES)
        self.evaluate = evaluator(model, model.task.objective())
        self.vocab_size = model.encoder.config.vocab_size

    def quick(self) -> Report:
        """Return the scores on the first few batches, for use during training."""
        return self.evaluate(self._first)

    def final(self, trained_on: Batches | None = None) -> Report:
        """Return the scores on all the batches; and given the training corpus, `unigram_loss`."""
        so_far: list[dict[str, tuple[float, float]]] = []
        scores = self.evaluate(progress("Scoring", self.batches, unit="batches"), so_far)
        running = [(0, 0), *(totals["mlm_loss"] for totals in so_far)]
        losses, counts = np.diff(running, axis=0).T
        if len(counts) > 1 and counts.any():
            scores["mlm_loss_interval"] = loss_interval(losses, counts, self._reuse(counts.sum()))
        if isinstance(trained_on, Sampler):
            scores["unigram_loss"] = self._unigram_loss(trained_on)
        return scores

    def _unigram_loss(self, trained_on: Sampler) -> float:
        """Return the loss of guessing by each token's frequency, which any model should beat."""
        counts = trained_on.store.frequencies(self.vocab_size) + 1
        log_shares = np.log(counts / counts.sum())
        ids = np.concatenate([targets["mlm_logits"].numpy().ravel() for _, targets in self.batches])
        return float(-log_shares[ids[ids >= 0]].mean())

    def _reuse(self, targets: float) -> float:
        """Return how often each token of the held-out text was drawn, if so many were masked."""
        if not isinstance(self.held_out, Sampler):
            return 0.0
        return targets / self.held_out.masker.rate / self.held_out.store.size

    @cached_property
    def _first(self) -> list[object]:
        return list(self.batches.take(QUICK_BATCHES))
