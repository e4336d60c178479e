"""Tokenizing a corpus ahead of training."""

from collections.abc import Sequence

from keras_bert_layers.data.names import Row
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.locks import locked
from keras_bert_layers.io.places import PathLike, place_of
from keras_bert_layers.io.spreading import for_workers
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
    beam: str | None = None,
    overwrite: bool = False,
) -> Row:
    """Returns the corpus's counts. A finished one is changed only with `overwrite`."""
    folder = place_of(out)
    check_folder(folder)
    files = find_corpus(corpus, folder)
    if files[0].is_dir() or is_record_file(files[0]):
        raise InputError(f"{files[0]} is tokenized already. Give it to kbl pretrain as it is.")
    for_workers([folder, *files], beam)  # which may refuse, before the lock makes the folder
    with locked(folder):
        store = prepare(files, tokenizer, folder, encoding, text, beam, overwrite)
    warn_of_unknown(tokenizer, store.unknown_rate)
    counts = {name: store.facts[name] for name in ("documents", "sentences", "tokens", "unknown")}
    return {"corpus": str(folder)} | counts
