"""Loading and saving models."""

from pathlib import Path
from typing import Any

from keras_bert_layers.checkpoints import huggingface
from keras_bert_layers.checkpoints.assembly import assemble
from keras_bert_layers.checkpoints.huggingface_tokenizer import read_tokenizer
from keras_bert_layers.checkpoints.sources import locate
from keras_bert_layers.errors import InputError
from keras_bert_layers.storage import PathLike, new_folder
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.text.vocabulary import read_vocabulary


def load(source: PathLike, *, revision: str | None = None, lowercase: bool | None = None) -> Any:
    """The model that a checkpoint holds, with its heads, labels and tokenizer.

    Args:
        source: a Hugging Face Hub name or a path.
        revision: a branch, tag or commit on the Hub.
        lowercase: overrides what the checkpoint says about its tokenizer.
    """
    model = assemble(huggingface.read(locate(source, revision, weights=True), str(source)))
    if lowercase is not None:
        object.__setattr__(model.encoder, "tokenizer", model.tokenizer.replace(lowercase=lowercase))
    return model


def save(model: Any, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a model as a Hugging Face folder, whole or not at all."""
    with new_folder(Path(path), overwrite=overwrite) as folder:
        huggingface.write(model, folder)


def load_tokenizer(source: PathLike, revision: str | None) -> Tokenizer:
    path = locate(source, revision, weights=False)
    tokenizer = read_tokenizer(path) if path.is_dir() else Tokenizer(read_vocabulary(path))
    if tokenizer is None:
        raise InputError(f"{source} has no vocab.txt.")
    return tokenizer
