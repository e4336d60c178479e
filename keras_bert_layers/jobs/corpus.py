"""Tokenizing a corpus ahead of training."""

from collections.abc import Sequence

from keras_bert_layers.data.types import Report
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.locks import locked
from keras_bert_layers.io.places import PathLike, place_of
from keras_bert_layers.io.spreading import IN_THIS_PROCESS, Spreader
from keras_bert_layers.tasks.lost_text import warn_of_unknown
from keras_bert_layers.tasks.pretrain.records import is_record_file
from keras_bert_layers.tasks.pretrain.store import find_corpus
from keras_bert_layers.tasks.pretrain.tokenizing import check_folder, prepare
from keras_bert_layers.text.tokenizer import Tokenizer


def tokenize_corpus(
    corpus: Sequence[str],
    tokenizer: Tokenizer,
    out: PathLike,
    *,
    encoding: str | None = None,
    text: str | None = None,
    spreader: Spreader = IN_THIS_PROCESS,
    overwrite: bool = False,
) -> Report:
    """Write a corpus, and return its counts. A finished one changes only with `overwrite`."""
    folder = place_of(out)
    check_folder(folder)
    files = find_corpus(corpus, folder)
    if files[0].is_dir() or is_record_file(files[0]):
        raise InputError(f"{files[0]} is tokenized already. Give it to kbl pretrain as it is.")
    spreader.for_workers([folder, *files])  # which may refuse, before the lock makes the folder
    with locked(folder):
        store = prepare(files, tokenizer, folder, encoding, text, spreader, overwrite)
    warn_of_unknown(tokenizer, store.unknown_rate)
    counts = {name: store.facts[name] for name in ("documents", "sentences", "tokens", "unknown")}
    return {"corpus": str(folder), **counts}
