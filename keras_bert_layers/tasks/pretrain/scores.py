import logging
import tempfile
from typing import Any

import numpy as np

from keras_bert_layers.data.corpus import find_files
from keras_bert_layers.data.names import Row
from keras_bert_layers.fitting.batching import Batches
from keras_bert_layers.fitting.losses import CrossEntropy
from keras_bert_layers.fitting.objectives import OutputLosses
from keras_bert_layers.fitting.steps import evaluate
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.io.progress import progress
from keras_bert_layers.tasks.pretrain.examples import Sampler, examples
from keras_bert_layers.tasks.pretrain.model import Pretrainer
from keras_bert_layers.tasks.pretrain.pairs import TooFewDocuments

log = logging.getLogger(__name__)

BATCH_SIZE = 32
MIN_BATCHES, MAX_BATCHES = 10, 200


def objective(model: Pretrainer) -> OutputLosses:
    names = ("mlm_logits", "nsp_logits") if model.nsp else ("mlm_logits",)
    return OutputLosses({name: CrossEntropy() for name in names})


def score_corpus(
    model: Pretrainer,
    corpus: PathLike,
    max_length: int | None,
    encoding: str | None,
    column: str | None,
) -> Row:
    with tempfile.TemporaryDirectory() as store:
        options: dict[str, Any] = {"store": store, "max_length": max_length, "encoding": encoding}
        options |= {"column": column}
        files = find_files([corpus])  # once, as it may be a pipe
        try:
            held_out = examples(model, corpus=files, **options)
        except TooFewDocuments:
            why = f"The model has only pretraining heads, so {corpus} is read as a corpus"
            log.warning("%s. It has too few documents to score next sentence prediction.", why)
            model = model.with_nsp(False)
            held_out = examples(model, corpus=files, **options)
        return score(model, held_out)


def score(model: Pretrainer, held_out: Batches, trained_on: Batches | None = None) -> Row:
    """Losses and accuracies on a fixed sample of about the corpus's size.

    Given the training corpus, also `unigram_loss`: the loss on the same targets of guessing by
    each token's frequency there, which any model should beat.
    """
    if isinstance(held_out, Sampler):
        size = len(held_out.store.tokens) // (BATCH_SIZE * held_out.max_length)
        batches = held_out.stream(BATCH_SIZE, 0, 0).take(min(max(size, MIN_BATCHES), MAX_BATCHES))
    else:
        batches = held_out.epoch(BATCH_SIZE, None).take(MAX_BATCHES)
    scores = evaluate(model, objective(model), progress("Scoring", batches, unit="batches"))
    if isinstance(trained_on, Sampler):
        counts = trained_on.store.frequencies(model.encoder.config.vocab_size) + 1
        targets = np.concatenate([y["mlm_logits"].numpy().ravel() for _, y in batches])
        scores["unigram_loss"] = float(-np.log(counts / counts.sum())[targets[targets >= 0]].mean())
    return scores
