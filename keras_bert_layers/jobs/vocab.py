"""Learning a vocabulary from a corpus, or extending a model's."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import chain

from keras_bert_layers.checkpoints import load, save
from keras_bert_layers.checkpoints.formats import huggingface_tokenizer
from keras_bert_layers.data.corpus import read_corpus
from keras_bert_layers.data.types import Report
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.outputs import Guard
from keras_bert_layers.io.places import Place
from keras_bert_layers.io.progress import progress
from keras_bert_layers.models.surgery import add_words
from keras_bert_layers.tasks.pretrain.store import find_corpus
from keras_bert_layers.text.learning import count_words, learn_vocabulary, missing_words
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.text.vocabulary import SPECIAL_TOKENS

log = logging.getLogger(__name__)


def learn(
    corpus: Sequence[str], size: int, out: Place, *, lowercase: bool, **reading: str | None
) -> Report:
    """Write a new WordPiece vocabulary of at most `size` tokens, and report how it fits."""
    with Guard().folder(out).writing() as folder:
        blank = Tokenizer(SPECIAL_TOKENS, lowercase=lowercase)
        counts = _count(corpus, blank, **reading)
        log.info("Learning pieces from %s distinct words.", f"{len(counts):,}")
        tokenizer = blank.replace(vocabulary=learn_vocabulary(counts, size))
        huggingface_tokenizer.write(tokenizer, folder)
    return _report(counts, tokenizer)


def extend(
    corpus: Sequence[str],
    size: int,
    out: Place,
    *,
    source: str,
    revision: str | None = None,
    **reading: str | None,
) -> Report:
    """Write a model with the corpus's commonest words added to its vocabulary.

    `size` is the new total; or, if it is below the model's, the number of words to add.
    """
    with Guard().folder(out).writing() as folder:
        model = load(source, revision=revision)
        known = model.encoder.config.vocab_size
        counts = _count(corpus, model.tokenizer, **reading)
        to_add = size - known if size >= known else size
        words = missing_words(counts, model.tokenizer, to_add)
        log.info("Adding %d words to %d, such as: %s", len(words), known, " ".join(words[:10]))
        model = add_words(model, words)
        save(model, folder)
    return {"added": len(words)} | _report(counts, model.tokenizer)


def _count(corpus: Sequence[str], tokenizer: Tokenizer, **reading: str | None) -> Counter[str]:
    files = find_corpus(corpus)
    if files[0].is_dir():
        raise InputError(f"{files[0]} is tokenized already. A vocabulary is learned from text.")
    lines = chain.from_iterable(read_corpus(path, **reading) for path in files)
    counts = count_words(progress("Counting words", filter(None, lines), unit="lines"), tokenizer)
    if not counts:
        raise InputError(f"The corpus is empty: there is no text in {', '.join(corpus[:5])}.")
    return counts


def _report(counts: Counter[str], tokenizer: Tokenizer) -> Report:
    pieces = tokenizer.split(list(counts), special_tokens=False).ids.to_list()
    pairs = list(zip(pieces, counts.values(), strict=True))
    tokens = sum(len(ids) * times for ids, times in pairs)
    unknown = sum(ids.count(tokenizer.special.unk) * times for ids, times in pairs)
    return {
        "size": len(tokenizer.vocabulary),
        "words": counts.total(),
        "tokens": tokens,
        "unknown_rate": unknown / tokens,
    }
