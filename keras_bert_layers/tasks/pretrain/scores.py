from typing import Any

import numpy as np

from keras_bert_layers.fitting.steps import evaluate
from keras_bert_layers.progress import progress
from keras_bert_layers.tasks.pretrain.examples import Sampler
from keras_bert_layers.tasks.pretrain.model import Pretrainer

BATCH_SIZE = 32
MIN_BATCHES, MAX_BATCHES = 10, 200


def score(model: Pretrainer, held_out: Any, trained_on: Any = None) -> dict[str, float]:
    """Losses and accuracies on a fixed sample of about the corpus's size.

    Given the training corpus, also `unigram_loss`: the loss on the same targets of guessing by
    each token's frequency there, which any model should beat.
    """
    if isinstance(held_out, Sampler):
        size = len(held_out.store.tokens) // (BATCH_SIZE * held_out.max_length)
        batches = held_out.stream(BATCH_SIZE, 0, 0).take(
            int(np.clip(size, MIN_BATCHES, MAX_BATCHES))
        )
    else:
        batches = held_out.once(BATCH_SIZE, None).take(MAX_BATCHES)
    scores = evaluate(model, progress("Scoring", batches, unit="batches"))
    if isinstance(trained_on, Sampler):
        counts = trained_on.store.frequencies(model.encoder.config.vocab_size) + 1
        targets = np.concatenate([y["mlm_logits"].numpy().ravel() for _, y in batches])
        scores["unigram_loss"] = float(-np.log(counts / counts.sum())[targets[targets >= 0]].mean())
    return scores
