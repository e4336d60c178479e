"""Flagging, in the graph, the rows whose text the vocabulary mostly lacks."""

from __future__ import annotations

import unicodedata

import numpy as np

from keras_bert_layers.backend import HOST, tf
from keras_bert_layers.text.splitter import Tokens
from keras_bert_layers.text.tokenizer import Texts, Tokenizer
from keras_bert_layers.text.vectors import OnHost


class Unreadable:
    """A text is unreadable if over half of its tokens are unknown, leaving out punctuation.

    Each unknown token votes 1 and each known one -1, so such a text's votes add up to over 0.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        votes = np.array([-_has_content(token) for token in tokenizer.vocabulary], np.int8)
        votes[list(tokenizer.special)] = 0
        votes[tokenizer.special.unk] = 1
        self._votes_by_id = OnHost(votes)

    def __call__(self, ids: tf.RaggedTensor, prefix: str = "") -> tf.Tensor:
        """Flag each unreadable text, given its ids. The tokens of its `prefix` do not count."""
        prefix_votes = 0
        if prefix:
            with tf.init_scope():
                prefix_ids = self.tokenizer.split(prefix, special_tokens=False).ids.values
                prefix_votes = int(tf.reduce_sum(self._votes(prefix_ids)))
        with tf.device(HOST):
            running_total = tf.concat([[0], tf.cumsum(self._votes(ids.values))], 0)
            at_splits = tf.gather(running_total, ids.row_splits)
            votes = at_splits[1:] - at_splits[:-1]
            return votes > prefix_votes

    def of_packed(self, token_ids: tf.Tensor) -> tf.Tensor:
        """Flag each of a model's rows whose text is unreadable, or either text of whose pair is."""
        votes = self._votes(token_ids)
        separators = tf.cast(token_ids == self.tokenizer.special.sep, tf.int32)
        in_first = tf.cumsum(separators, axis=1) == 0
        first = tf.reduce_sum(tf.where(in_first, votes, 0), axis=1)
        second = tf.reduce_sum(votes, axis=1) - first
        return (first > 0) | (second > 0)

    def _votes(self, ids: tf.Tensor) -> tf.Tensor:
        with tf.device(HOST):
            return tf.cast(tf.gather(self._votes_by_id(), ids), tf.int32)


class Recording(Tokenizer):
    """Stands in for a tokenizer, and keeps the ids of each column of texts that it splits."""

    original: Tokenizer
    columns: list[tf.RaggedTensor]

    def __init__(self, original: Tokenizer) -> None:
        # A tokenizer is frozen, so its attributes cannot be assigned.
        vars(self).update(vars(original), original=original, columns=[])

    def split(self, texts: Texts, special_tokens: bool) -> Tokens:
        tokens = self.original.split(texts, special_tokens)
        self.columns.append(tokens.ids)
        return tokens


def _has_content(token: str) -> bool:
    """Whether a token has more than punctuation and spaces, which SentencePiece writes as ▁."""
    return any(unicodedata.category(character)[0] not in "PZ" for character in token.strip("▁"))
