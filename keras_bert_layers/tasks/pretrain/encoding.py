"""From a corpus's paragraphs to its arrays of tokens, sentences and documents."""

import re
from collections.abc import Sequence

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.tasks.pretrain.shards import Tokenized
from keras_bert_layers.text.sentences import CHINESE, split_sentences
from keras_bert_layers.text.tokenizer import Tokenizer, as_strings

_CHINESE = re.compile(f"[{CHINESE}]")


def chinese_tokens(tokenizer: Tokenizer) -> np.ndarray:
    return np.array([bool(_CHINESE.fullmatch(token)) for token in tokenizer.vocabulary])


class Encoding:
    """Threads may share one."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, self.is_chinese = tokenizer, chinese_tokens(tokenizer)
        self.dtype = "<u2" if len(tokenizer.vocabulary) <= 1 << 15 else "<u4"
        split = tf.function(lambda texts: tokenizer.split(texts, False), autograph=False)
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
        tokens = self._split(as_strings(sentences))
        ids, starts, ends, begins = (column.values.numpy() for column in tokens)
        bounds = tokens.ids.row_splits.numpy().astype(np.int64)
        chinese = self.is_chinese[ids]
        attached = chinese & np.roll(chinese, 1) & (starts == np.roll(ends, 1))
        attached[bounds[bounds < len(ids)]] = False
        codes = (2 * ids + (~begins | attached)).astype(self.dtype)
        counted = {
            "unknown": ids == self.tokenizer.special.unk,
            "chinese": chinese,
            "chinese_runs": chinese & ~attached,
        }
        counts = {name: int(found.sum()) for name, found in counted.items()}
        return Tokenized(codes, bounds, bounds[closing]), counts
