"""Scoring a Pretrainer on a corpus."""

import logging
import tempfile
from typing import Any

import numpy as np

from keras_bert_layers.backend import keras
from keras_bert_layers.data.memory import is_table
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.opening import is_file
from keras_bert_layers.data.rows import stream_rows
from keras_bert_layers.data.table import Reading, Wanted
from keras_bert_layers.fitting.batching import Batches
from keras_bert_layers.fitting.steps import evaluate
from keras_bert_layers.io.progress import progress
from keras_bert_layers.tasks.pretrain.examples import Sampler, examples
from keras_bert_layers.tasks.pretrain.pairs import TooFewDocuments
from keras_bert_layers.tasks.pretrain.store import find_corpus

log = logging.getLogger(__name__)

BATCH_SIZE = 32
MIN_BATCHES, MAX_BATCHES = 10, 200


def score_corpus(model: keras.Model, corpus: Any, max_length: int | None, reading: Reading) -> Row:
    with tempfile.TemporaryDirectory() as store:
        options: Row = {"store": store, "max_length": max_length}
        if is_table(corpus):
            options["text"] = [row["text"] for row, _ in stream_rows(corpus, Wanted(), reading)]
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
        return score(model, held_out)


def score(model: keras.Model, held_out: Batches, trained_on: Batches | None = None) -> Row:
    """Losses and accuracies on a fixed sample of about the corpus's size.

    Given the training corpus, also `unigram_loss`: the loss on the same targets of guessing by
    each token's frequency there, which any model should beat.
    """
    if isinstance(held_out, Sampler):
        size = held_out.store.size // (BATCH_SIZE * held_out.max_length)
        batches = held_out.stream(BATCH_SIZE, 0, 0).take(min(max(size, MIN_BATCHES), MAX_BATCHES))
    else:
        batches = held_out.epoch(BATCH_SIZE, None).take(MAX_BATCHES)
    scores = evaluate(model, model.task.objective(), progress("Scoring", batches, unit="batches"))
    if isinstance(trained_on, Sampler):
        counts = trained_on.store.frequencies(model.encoder.config.vocab_size) + 1
        targets = np.concatenate([y["mlm_logits"].numpy().ravel() for _, y in batches])
        scores["unigram_loss"] = float(-np.log(counts / counts.sum())[targets[targets >= 0]].mean())
    return scores
