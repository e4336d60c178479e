"""Learning WordPiece vocabularies from text.

The learner is tensorflow-text's, which has it only among its tools and not in its public API.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterable

import tensorflow as tf
from tensorflow_text.tools.wordpiece_vocab import wordpiece_tokenizer_learner_lib as learner

from keras_bert_layers.errors import InputError
from keras_bert_layers.text.sentences import CHINESE
from keras_bert_layers.text.tokenizer import Tokenizer, as_strings
from keras_bert_layers.text.vocabulary import SPECIAL_TOKENS

MAX_DISTINCT_WORDS = 2_000_000  # past this, the rarer half is forgotten, to bound memory


def count_words(texts: Iterable[str], tokenizer: Tokenizer) -> Counter[str]:
    """Count each word, after the tokenizer's own normalisation."""
    counts: Counter[str] = Counter()
    source = iter(texts)
    while True:
        chunk = list(itertools.islice(source, 500))
        if not chunk:
            break
        words, _, times = tf.unique_with_counts(tokenizer.splitter.words(as_strings(chunk)))
        found = zip(map(bytes.decode, words.numpy()), times.numpy().tolist(), strict=True)
        counts.update(dict(found))
        if len(counts) > MAX_DISTINCT_WORDS:
            counts = Counter(dict(counts.most_common(MAX_DISTINCT_WORDS // 2)))
    return counts


def learn_vocabulary(counts: Counter[str], size: int) -> list[str]:
    """Learn a vocabulary of at most `size` tokens, with the special tokens first."""
    if size < 100:
        raise InputError(f"A vocabulary of {size} tokens is too small; use 100 or more.")
    # The learner gives every character a "##" twin, which a Chinese character can never use.
    is_chinese = re.compile(f"[{CHINESE}]").fullmatch
    characters = [word for word, _ in counts.most_common() if is_chinese(word)]
    others = {word: count for word, count in counts.items() if not is_chinese(word)}
    share = 1 - sum(others.values()) / counts.total()
    most_characters = int(size * min(0.8, 20 * share))
    characters = [c for c in characters[:most_characters] if counts[c] > 1]

    room = size - len(characters)
    pieces = list(SPECIAL_TOKENS)
    if others:
        pieces = learner.learn(
            others,
            room,
            reserved_tokens=pieces,
            lower_thresh=2,
            max_unique_chars=min(1000, max(room // 8, min(room // 3, 64))),
            slack_ratio=0.02,
        )
    return pieces[:room] + characters


def missing_words(counts: Counter[str], tokenizer: Tokenizer, limit: int) -> list[str]:
    """List the repeated words whose addition to the vocabulary would save the most tokens."""
    words = [word for word, n in counts.items() if n > 1 and word not in tokenizer.ids]
    sizes = tokenizer.split(words, special_tokens=False).ids.row_lengths().numpy()
    saved = {word: counts[word] * max(size - 1, 1) for word, size in zip(words, sizes, strict=True)}
    return [word for word, _ in Counter(saved).most_common() if len(word) <= 40][:limit]
