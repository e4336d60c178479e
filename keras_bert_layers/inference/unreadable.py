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

    So each unknown token has a vote of 1, and each known one -1.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        votes = np.array([-_has_content(token) for token in tokenizer.vocabulary], np.int8)
        votes[list(tokenizer.special)] = 0
        votes[tokenizer.special.unk] = 1
        self._table = OnHost(votes)

    def __call__(self, ids: tf.RaggedTensor, prefix: str = "") -> tf.Tensor:
        """For each text, given its tokens. Those of a prompt before it have no vote."""
        bar = 0
        if prefix:
            with tf.init_scope():
                own = self.tokenizer.split(prefix, special_tokens=False).ids.values
                bar = int(tf.reduce_sum(self._votes(own)))
        with tf.device(HOST):
            so_far = tf.concat([[0], tf.cumsum(self._votes(ids.values))], 0)
            at_splits = tf.gather(so_far, ids.row_splits)
            return at_splits[1:] - at_splits[:-1] > bar

    def of_packed(self, token_ids: tf.Tensor) -> tf.Tensor:
        """For each of a model's rows, whether its text is unreadable, or either of its two."""
        votes = self._votes(token_ids)
        separators = tf.cast(token_ids == self.tokenizer.special.sep, tf.int32)
        first = tf.reduce_sum(tf.where(tf.cumsum(separators, axis=1) == 0, votes, 0), axis=1)
        second = tf.reduce_sum(votes, axis=1) - first
        return (first > 0) | (second > 0)

    def _votes(self, ids: tf.Tensor) -> tf.Tensor:
        with tf.device(HOST):
            return tf.cast(tf.gather(self._table(), ids), tf.int32)


class Recording(Tokenizer):
    """Stands in for a tokenizer, and keeps the ids of each column of texts that it splits."""

    original: Tokenizer
    columns: list[tf.RaggedTensor]

    def __init__(self, original: Tokenizer) -> None:
        vars(self).update(vars(original), original=original, columns=[])

    def split(self, texts: Texts, special_tokens: bool) -> Tokens:
        tokens = self.original.split(texts, special_tokens)
        self.columns.append(tokens.ids)
        return tokens


def _has_content(token: str) -> bool:
    """Whether it is more than punctuation, and the mark by which SentencePiece writes a space."""
    return any(unicodedata.category(character)[0] not in "PZ" for character in token.strip("▁"))
