"""Telling a user how much of the text a model will not see."""

import logging

import numpy as np

from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.batching import Batches, Examples
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

MOST_UNKNOWN = 0.5  # of the tokens


def warn_of_lost_text(tokenizer: Tokenizer, examples: Batches) -> None:
    if isinstance(examples, Examples):
        if examples.truncated:
            counts = f"{examples.truncated:,} of {len(examples):,}"
            log.warning("%s rows were truncated to %d tokens.", counts, examples.max_length)
        ids = examples.token_ids.values
        unknown = np.count_nonzero(ids == tokenizer.special.unk)
        warn_of_unknown(tokenizer, unknown / max(len(ids) - 2 * len(examples), 1))


def warn_of_unknown(tokenizer: Tokenizer, rate: float) -> None:
    if rate > 0.01:
        hint = "Is it meant for this language?"
        if not (tokenizer.lowercase or tokenizer.pipeline):
            sign = f"{hint} If it is uncased," if "A" in tokenizer.ids else "It has no capitals:"
            hint = f"{sign} load it with {argument('lowercase', True)}."
        unknown = tokenizer.vocabulary[tokenizer.special.unk]
        found = f"{100 * rate:.1f}% of the tokens are {unknown} in this vocabulary."
        if rate > MOST_UNKNOWN:
            raise InputError(f"{found} The model could not read most of this text. {hint}")
        log.warning("%s %s", found, hint)
