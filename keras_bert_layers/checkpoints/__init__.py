"""Loading and saving models, in every format.

`sources` finds the files and `formats` recognises them. A format's module describes them as a
`Checkpoint`, and `assembly` makes that a model, through the table in `names`.
"""

import os
from pathlib import Path
from typing import Any

from keras_bert_layers.checkpoints import formats, huggingface_tokenizer, kerashub_models
from keras_bert_layers.checkpoints.sources import opened
from keras_bert_layers.encoder import Encoder
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.base import hold
from keras_bert_layers.storage import PathLike
from keras_bert_layers.tasks import TaskModel
from keras_bert_layers.text.tokenizer import Tokenizer

FORMATS = tuple(formats.WRITERS)


def load(source: Any, *, revision: str | None = None, lowercase: bool | None = None) -> Any:
    """The model that a checkpoint holds, with its heads, labels and tokenizer.

    Args:
        source: a Hugging Face Hub name, a path in any format, or a KerasHub BERT model.
        revision: a branch, tag or commit on the Hub.
        lowercase: overrides what the checkpoint says about its tokenizer.
    """
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else type(source).__name__
    with opened(source, revision, weights=True) as path:
        model = formats.read_model(path, name)
    encoder = model.encoder
    encoder.source = name
    if lowercase is not None:
        if encoder.tokenizer is None:
            raise InputError(f"{name} has no tokenizer for `lowercase` to change.")
        hold(encoder, tokenizer=encoder.tokenizer.replace(lowercase=lowercase))
    return model


def save(
    model: Any, path: PathLike, *, format: str = "huggingface", overwrite: bool = False
) -> None:
    """Write a model, whole or not at all. What the format cannot hold is named in a warning.

    Args:
        path: a folder; for "keras" a `.keras` file; for "google" a folder or a `.zip` file.
        format: "huggingface", "google", "keras" or "kerashub".
        overwrite: replace the model that is there. Other files in its folder stay.
    """
    if format not in FORMATS:
        raise InputError(f"Unknown format {format!r}; choose from {', '.join(FORMATS)}.")
    formats.write_model(_ours(model), Path(path).expanduser(), format, overwrite)


def load_tokenizer(source: PathLike, revision: str | None = None) -> Tokenizer:
    """The tokenizer of a checkpoint, of a folder of tokenizer files, or of a vocabulary file."""
    with opened(source, revision, weights=False) as path:
        tokenizer = formats.read_tokenizer(path)
    if tokenizer is None:
        raise InputError(f"{source} has no tokenizer: neither vocab.txt nor tokenizer.json.")
    return tokenizer


def save_tokenizer(tokenizer: Tokenizer, folder: PathLike) -> None:
    """Write Hugging Face's tokenizer files into an existing folder, in place of any there."""
    huggingface_tokenizer.replace(tokenizer, Path(folder).expanduser())


def to_kerashub(model: Any) -> Any:
    """A copy of a model's encoder as a `keras_hub.models.BertBackbone`."""
    return kerashub_models.backbone_of(_ours(model))


def _ours(model: Any) -> Any:
    if not isinstance(model, Encoder | TaskModel):
        raise InputError(
            f"Expected an Encoder or a task model, not a {type(model).__name__}. "
            "Save a Keras model of your own with its `save` method."
        )
    return model
