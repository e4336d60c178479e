"""From a corpus's paragraphs to its arrays of tokens, sentences and documents."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from keras_bert_layers.backend import HOST, tf
from keras_bert_layers.tasks.pretrain.shards import Tokenized
from keras_bert_layers.text.sentences import CHINESE, split_sentences
from keras_bert_layers.text.splitter import Tokens
from keras_bert_layers.text.tokenizer import Tokenizer, as_strings

_CHINESE = re.compile(f"[{CHINESE}]")


def chinese_tokens(tokenizer: Tokenizer) -> np.ndarray:
    return np.array([bool(_CHINESE.fullmatch(token)) for token in tokenizer.vocabulary])


class Encoding:
    """Threads may share one."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, self.is_chinese = tokenizer, chinese_tokens(tokenizer)
        self.dtype = "<u2" if len(tokenizer.vocabulary) <= 1 << 15 else "<u4"
        whole = "".join((*tokenizer.added_tokens, *tokenizer.verbatim_tokens))
        # WordPiece cuts a word in the same way wherever it stands, unless a token spans a space.
        self.by_words = not (tokenizer.pipeline or re.search(r"\s", whole))
        split = tf.function(self._split_each_once, autograph=False)
        with tf.device(HOST):
            self._split = split.get_concrete_function(tf.TensorSpec([None], tf.string))

    def __call__(self, paragraphs: Sequence[str | None]) -> tuple[Tokenized, dict[str, int]]:
        """None ends a document. Also gives the counts that are not the arrays' sizes."""
        sentences: list[str] = []
        closing = []
        for paragraph in paragraphs:
            if paragraph is None:
                closing.append(len(sentences))
            else:
                sentences += split_sentences(paragraph)
        if self.tokenizer.pipeline:  # byte-level pieces know whether a space came before them
            sentences = [x if _CHINESE.match(x) else f" {x}" for x in sentences]
        tokens, kinds, bounds = self._split(as_strings(sentences))
        ids, starts, ends, begins = (column.values.numpy() for column in tokens)
        splits = tokens.ids.row_splits.numpy().astype(np.int64)
        chinese = self.is_chinese[ids]
        attached = chinese & np.roll(chinese, 1) & (starts == np.roll(ends, 1))
        attached[splits[splits < len(ids)]] = False
        codes = (2 * ids + (~begins | attached)).astype(self.dtype)

        # From the tokens of each distinct word to those of the text.
        kinds = kinds.numpy()
        sizes = np.diff(splits)[kinds]
        places = np.concatenate([[0], np.cumsum(sizes)])
        source = np.repeat(splits[kinds] - places[:-1], sizes) + np.arange(places[-1])
        counted = {
            "unknown": ids == self.tokenizer.special.unk,
            "chinese": chinese,
            "chinese_runs": chinese & ~attached,
        }
        counts = {name: int(found[source].sum()) for name, found in counted.items()}
        sentence_ends = places[bounds.numpy()]
        return Tokenized(codes[source], sentence_ends, sentence_ends[closing]), counts

    def _split_each_once(self, sentences: tf.Tensor) -> tuple[Tokens, tf.Tensor, tf.Tensor]:
        """The tokens of each distinct word, which of them each word is, and each sentence's words.

        Most words recur, so this is several times as fast. Without `by_words`, a sentence is one.
        """
        words, bounds = sentences, tf.range(tf.size(sentences) + 1)
        if self.by_words:
            split = tf.strings.split(sentences, " ")
            words, bounds = split.values, split.row_splits
        distinct, kinds = tf.unique(words)
        return self.tokenizer.split(distinct, special_tokens=False), kinds, bounds
