"""The `Splitter` protocol: the part of a tokenizer that cuts texts into tokens, in the graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from keras_bert_layers.backend import tf
from keras_bert_layers.text.code_points import among, decode
from keras_bert_layers.text.vectors import bounds_of, following, indices, owners

TokenIds = Mapping[str, int]


class Tokens(NamedTuple):
    """Ragged (rows, tokens) tensors. Offsets count code points."""

    ids: tf.RaggedTensor
    starts: tf.RaggedTensor
    ends: tf.RaggedTensor
    begins_word: tf.RaggedTensor


class Splitter(Protocol):
    def __call__(self, texts: tf.Tensor, verbatim: TokenIds, added: TokenIds) -> Tokens:
        """Tokenize (rows,) strings.

        `verbatim` tokens are matched whole before normalisation, and `added` tokens after it.
        """

    def words(self, texts: tf.Tensor) -> tf.Tensor:
        """Return the normalised words of all the texts, for learning a vocabulary."""


def visible(tokens: Tokens, texts: tf.Tensor) -> tf.Tensor:
    """Mark each token of the batch that covers some text other than white space."""
    typed = decode(texts)
    seen = bounds_of(tf.cast(~among(typed.values, "white"), tf.int32))
    origin = tf.gather(typed.row_splits, owners(tokens.ids.row_splits))
    before, after = (tf.gather(seen, origin + x.values) for x in (tokens.starts, tokens.ends))
    return after > before


def word_spans(tokens: Tokens) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the flat index of each word's first token, and the word's start and end offsets."""
    first = indices(tokens.begins_word.values)
    last = following(first, tf.size(tokens.ids.values)) - 1
    return first, tf.gather(tokens.starts.values, first), tf.gather(tokens.ends.values, last)
