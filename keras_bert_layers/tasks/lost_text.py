"""Telling a user how much of the text a model will not see."""

import logging
import math
from collections.abc import Iterator

import numpy as np

from keras_bert_layers.data.cells import as_text
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.batching import Batches, Examples
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

MOST_UNKNOWN = 0.5  # of the tokens
FLAGS = ("truncated", "unreadable")  # of an answer to a row that the model did not see whole
TEXT_ROLES = ("text", "text_pair", "negative", "question", "context")
SAMPLED_ROWS = 1000
SAMPLED_CHARACTERS = 500


def warn_of_lost_text(tokenizer: Tokenizer, examples: Batches) -> None:
    """Warn of training rows that were truncated, and of tokens that are unknown."""
    if not isinstance(examples, Examples):
        return
    if examples.truncated:
        counts = f"{examples.truncated:,} of {len(examples):,}"
        log.warning("%s rows were truncated to %d tokens.", counts, examples.max_length)
    ids = examples.token_ids.values
    unknown = np.count_nonzero(ids == tokenizer.special.unk)
    of_text = len(ids) - 2 * len(examples)  # without [CLS] and [SEP]
    warn_of_unknown(tokenizer, unknown / max(of_text, 1))


def require_readable(tokenizer: Tokenizer, rows: Rows) -> None:
    """Check each column of rows that are only scored for unknown tokens, as in training."""
    rates = [0.0]
    for texts in sampled_texts(rows, SAMPLED_ROWS):
        ids = tokenizer.split(texts, special_tokens=False).ids.values
        rates.append(np.count_nonzero(ids == tokenizer.special.unk) / max(len(ids), 1))
    warn_of_unknown(tokenizer, max(rates))


def sampled_texts(rows: Rows, most: int) -> Iterator[list[str]]:
    """For each column of texts, yield the starts of some that are spread evenly over it."""
    for role in TEXT_ROLES:
        texts = [text for text in rows.get(role) or () if text]
        if texts:
            step = math.ceil(len(texts) / most)
            yield [as_text(text)[:SAMPLED_CHARACTERS] for text in texts[::step]]


def warn_of_unknown(tokenizer: Tokenizer, rate: float) -> None:
    """Warn if this share of the tokens is unknown. Raises if it is most of them."""
    if rate <= 0.01:
        return
    unknown = tokenizer.vocabulary[tokenizer.special.unk]
    found = f"{100 * rate:.1f}% of the tokens are {unknown} in this vocabulary."
    if rate > MOST_UNKNOWN:
        raise InputError(f"{found} The model could not read most of this text. {_hint(tokenizer)}")
    log.warning("%s %s", found, _hint(tokenizer))


def _hint(tokenizer: Tokenizer) -> str:
    """Suggest why so many tokens are unknown."""
    question = "Is it meant for this language? docs/models.md lists models by language."
    if tokenizer.lowercase or tokenizer.pipeline:
        return question
    remedy = f"load it with {argument('lowercase', True)}."
    if "A" in tokenizer.ids:
        return f"{question} If it is uncased, {remedy}"
    return f"It has no capitals: {remedy}"
