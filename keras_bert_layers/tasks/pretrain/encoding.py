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
    """Return, for each id, whether its token is one Chinese character."""
    return np.array([bool(_CHINESE.fullmatch(token)) for token in tokenizer.vocabulary])


class Encoding:
    """Tokenizes paragraphs into a shard's arrays. Threads may share one."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.is_chinese = chinese_tokens(tokenizer)
        self.dtype = "<u2" if len(tokenizer.vocabulary) <= 1 << 15 else "<u4"
        whole = "".join((*tokenizer.added_tokens, *tokenizer.verbatim_tokens))
        # WordPiece cuts a word in the same way wherever it stands, unless a token spans a space.
        self.by_words = not (tokenizer.pipeline or re.search(r"\s", whole))
        split = tf.function(self._split_each_once, autograph=False)
        with tf.device(HOST):
            self._split = split.get_concrete_function(tf.TensorSpec([None], tf.string))

    def __call__(self, paragraphs: Sequence[str | None]) -> tuple[Tokenized, dict[str, int]]:
        """Return the arrays, and the counts that are not their sizes. None ends a document."""
        sentences, document_ends = self._sentences(paragraphs)
        tokens, word_indices, word_splits = self._split(as_strings(sentences))

        # For the tokens of each distinct word.
        ids, starts, ends, begins_word = (column.values.numpy() for column in tokens)
        splits = tokens.ids.row_splits.numpy().astype(np.int64)
        chinese = self.is_chinese[ids]
        continues_run = chinese & np.roll(chinese, 1) & (starts == np.roll(ends, 1))
        continues_run[splits[splits < len(ids)]] = False
        codes = (2 * ids + (~begins_word | continues_run)).astype(self.dtype)

        # From those to the tokens of the text.
        word_indices = word_indices.numpy()
        sizes = np.diff(splits)[word_indices]
        word_starts = np.concatenate([[0], np.cumsum(sizes)])
        shifts = np.repeat(splits[word_indices] - word_starts[:-1], sizes)
        in_text = shifts + np.arange(word_starts[-1])
        counted = {
            "unknown": ids == self.tokenizer.special.unk,
            "chinese": chinese,
            "chinese_runs": chinese & ~continues_run,
        }
        counts = {name: int(found[in_text].sum()) for name, found in counted.items()}
        sentence_ends = word_starts[word_splits.numpy()]
        return Tokenized(codes[in_text], sentence_ends, sentence_ends[document_ends]), counts

    def _sentences(self, paragraphs: Sequence[str | None]) -> tuple[list[str], list[int]]:
        """Return the sentences, and how many of them come before each document's end."""
        sentences: list[str] = []
        document_ends = []
        for paragraph in paragraphs:
            if paragraph is None:
                document_ends.append(len(sentences))
            else:
                sentences += split_sentences(paragraph)
        if self.tokenizer.pipeline:  # byte-level pieces know whether a space came before them
            sentences = [text if _CHINESE.match(text) else f" {text}" for text in sentences]
        return sentences, document_ends

    def _split_each_once(self, sentences: tf.Tensor) -> tuple[Tokens, tf.Tensor, tf.Tensor]:
        """Return the distinct words' tokens, each word's index among those, and the row splits.

        Most words recur, so this is several times as fast. Without `by_words`, each sentence
        counts as one word.
        """
        if self.by_words:
            split = tf.strings.split(sentences, " ")
            words = split.values
            row_splits = split.row_splits
        else:
            words = sentences
            row_splits = tf.range(tf.size(sentences) + 1)
        distinct, indices = tf.unique(words)
        return self.tokenizer.split(distinct, special_tokens=False), indices, row_splits
