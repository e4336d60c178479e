"""Scoring a Pretrainer on a corpus."""

import logging
import tempfile
from functools import cached_property
from typing import Any

import numpy as np

from keras_bert_layers.backend import keras
from keras_bert_layers.data.memory import is_table
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.opening import as_table, is_file
from keras_bert_layers.data.reading import stream_rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.table import Reading
from keras_bert_layers.fitting.batching import Batches
from keras_bert_layers.fitting.steps import evaluator
from keras_bert_layers.io.progress import progress
from keras_bert_layers.metrics.intervals import loss_interval
from keras_bert_layers.tasks.pretrain.examples import Sampler, examples
from keras_bert_layers.tasks.pretrain.pairs import TooFewDocuments
from keras_bert_layers.tasks.pretrain.store import find_corpus

log = logging.getLogger(__name__)

BATCH_SIZE = 32
MIN_BATCHES, MAX_BATCHES, QUICK_BATCHES = 10, 200, 10


def score_corpus(model: keras.Model, corpus: Any, max_length: int | None, reading: Reading) -> Row:
    with tempfile.TemporaryDirectory() as store:
        options: Row = {"store": store, "max_length": max_length}
        if is_table(corpus):
            rows = stream_rows(as_table(corpus, Schema(), reading), Schema())
            options["text"] = [row["text"] for row in rows]
        else:  # its files are found once, as one may be a pipe
            options["corpus"] = find_corpus([corpus]) if is_file(corpus) else corpus
            options["store"] = None if is_file(corpus) and options["corpus"][0].is_dir() else store
            options |= {"encoding": reading.encoding, "column": reading.columns.get("text")}
        try:
            held_out = examples(model, **options)
        except TooFewDocuments:
            log.warning(
                "The model has only pretraining heads, so %s is read as a corpus. It has too few "
                "documents to score next sentence prediction.",
                corpus if is_file(corpus) else "this",
            )
            model = model.with_nsp(False)
            held_out = examples(model, **options)
        return Scorer(model, held_out).final()


class Scorer:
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

    def quick(self) -> Row:
        """The scores on the first few batches, for use during training."""
        return self.evaluate(self._first)

    def final(self, trained_on: Batches | None = None) -> Row:
        """Given the training corpus, also `unigram_loss`, which any model should beat.

        That is the loss on the same targets of guessing by each token's frequency there.
        """
        so_far = list[dict[str, tuple[float, float]]]()
        scores = self.evaluate(progress("Scoring", self.batches, unit="batches"), so_far)
        losses, counts = np.diff([(0, 0), *(sums["mlm_loss"] for sums in so_far)], axis=0).T
        if len(counts) > 1 and counts.any():
            scores["mlm_loss_interval"] = loss_interval(losses, counts, self._reuse(counts.sum()))
        if isinstance(trained_on, Sampler):
            counts = trained_on.store.frequencies(self.vocab_size) + 1
            ids = np.concatenate([y["mlm_logits"].numpy().ravel() for _, y in self.batches])
            scores["unigram_loss"] = float(-np.log(counts / counts.sum())[ids[ids >= 0]].mean())
        return scores

    def _reuse(self, targets: float) -> float:
        """How often each token of the held-out text was drawn, if so many were masked."""
        if not isinstance(self.held_out, Sampler):
            return 0.0
        return targets / self.held_out.masker.rate / self.held_out.store.size

    @cached_property
    def _first(self) -> list[Any]:
        return list(self.batches.take(QUICK_BATCHES))
