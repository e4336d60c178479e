"""Loading and saving models, in every format.

`io.sources` finds the files and `formats` recognises them. A format's module describes them as a
`Checkpoint`, and `assembly` makes that a model, by the names that its family and its task declare.
"""

import os
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NoReturn

from keras_bert_layers.backend import keras
from keras_bert_layers.checkpoints import formats
from keras_bert_layers.checkpoints.assembly import require_bert, require_finite
from keras_bert_layers.checkpoints.formats import huggingface, kerashub, peft
from keras_bert_layers.checkpoints.formats.peft_head import GivenHead
from keras_bert_layers.checkpoints.formats.reading import Reader, read_model
from keras_bert_layers.data.label_names import read_labels
from keras_bert_layers.data.opening import is_file
from keras_bert_layers.errors import InputError, without_secrets
from keras_bert_layers.io.places import PathLike, place_of
from keras_bert_layers.io.provenance import Provenance
from keras_bert_layers.io.sources import opened
from keras_bert_layers.layers.base import set_untracked
from keras_bert_layers.models.given_labels import GivenLabels, with_labels
from keras_bert_layers.models.task_model import OurModel, TaskModel
from keras_bert_layers.models.wrapping.wrapped import refuse_wrapped


def load(
    source: PathLike | keras.Model,
    *,
    revision: str | None = None,
    lowercase: bool | None = None,
    labels: GivenLabels = None,
    kind: str | None = None,
) -> OurModel:
    """Open a checkpoint. No code that it names is ever run.

    Args:
        source: a Hugging Face Hub name, a path or URL in any format, or a KerasHub BERT model.
            A PEFT adapter is merged into the base that it names.
        revision: a branch, tag or commit on the Hub.
        lowercase: overrides what the checkpoint says about its tokenizer.
        labels: a list or a file of names, for the outputs of a head in an adapter that PEFT
            saved, which records none. They make an Embedder a Classifier, as in `kbl.predict`.
        kind: whether that classifier is "multi-class", "multi-label" or a "regression".

    Returns:
        The model that it holds, with its heads, labels and tokenizer: a task model, or an Encoder
        if it has no head. Either way, `.encoder` is the Encoder.

    Example:
        >>> model = kbl.load("google/bert_uncased_L-2_H-128_A-2")
        >>> type(model).__name__, model.encoder.config.num_layers
        ('Pretrainer', 2)
    """
    if is_file(labels):
        labels = read_labels(labels)
    given = GivenHead(labels, kind)
    model = load_as_stored(source, given, revision=revision, lowercase=lowercase)
    return with_labels(model, labels, kind)


def load_as_stored(
    source: PathLike | keras.Model,
    given: GivenHead,
    *,
    revision: str | None = None,
    lowercase: bool | None = None,
) -> OurModel:
    """Open a checkpoint, and use `given` only for what an adapter's files do not say."""
    read_adapter = partial(peft.read, load=_load_base, given=given)
    return _load(source, revision, lowercase, read_adapter)


def _load_base(source: str, revision: str | None) -> OurModel:
    return _load(source, revision, None, _refuse_adapter)


def _refuse_adapter(folder: Path, source: str, tokenizer: object) -> NoReturn:
    raise InputError(f"{source} is itself an adapter, and a base must be a whole model.")


def _load(
    source: PathLike | keras.Model,
    revision: str | None,
    lowercase: bool | None,
    read_adapter: Reader,
) -> OurModel:
    given = type(source).__name__  # for a KerasHub model
    if isinstance(source, str | os.PathLike):
        given = os.fspath(source)
    name = without_secrets(given)
    with ExitStack() as stack:
        if not isinstance(source, str | os.PathLike):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="kbl-"))
            source = kerashub.as_preset(source, Path(folder))
        path = stack.enter_context(opened(source, revision, huggingface.further_files))
        model = read_model(path, name, lowercase, read_adapter)
        set_untracked(model.encoder, provenance=Provenance.read(given, path))
    require_finite(model, name)
    encoder = model.encoder
    encoder.source = name
    encoder.revision = revision
    fine_tuned = isinstance(model, TaskModel) and model.task.label is not None
    encoder.open_casing = lowercase is None and not fine_tuned
    if isinstance(model, TaskModel):
        model.count_as_trained()
    if lowercase is not None:
        if encoder.tokenizer is None:
            raise InputError(f"{name} has no tokenizer for `lowercase` to change.")
        set_untracked(encoder, tokenizer=encoder.tokenizer.replace(lowercase=lowercase))
    return model


def save(
    model: OurModel, path: PathLike, *, format: str = "huggingface", overwrite: bool = False
) -> None:
    """Write a model, whole or not at all. A format that would lose its head is refused.

    Args:
        model: an Encoder or a task model.
        path: a folder; for "keras" a `.keras` file; for "google" a folder or a `.zip` file.
            It may be a URL.
        format: "huggingface", "google", "keras" or "kerashub", which merge any adapter; or "peft",
            for the adapter and the head alone.
        overwrite: replace the model that is there. Other files in its folder stay.

    Example:
        >>> kbl.save(kbl.Classifier(encoder, ["no", "yes"]), "my-model")
        >>> kbl.load("my-model").labels
        ['no', 'yes']
    """
    if format not in formats.WRITERS:
        raise InputError(f"Unknown format {format!r}; choose from {', '.join(formats.WRITERS)}.")
    if format != "keras":
        cure = 'Save it as a .keras file, with `model.save` or format="keras"'
        refuse_wrapped(model, f"the format {format!r} has no names for its layers. {cure}")
    require_finite(_ours(model), "The model")
    if format == "peft":
        peft.require_base(model, _load_base)
    formats.write_model(model, place_of(path), format, overwrite)


def to_kerashub(model: OurModel) -> keras.Model:
    """Copy a model's encoder into KerasHub, which the extra `keras-nlp` installs.

    Args:
        model: an Encoder or a task model.

    Returns:
        A `keras_hub.models.BertBackbone`.

    Example:
        >>> kbl.to_kerashub(encoder).num_layers
        2
    """
    refuse_wrapped(model, "KerasHub has no place for its layers")
    require_bert(_ours(model), "kerashub")
    return kerashub.backbone_of(model)


def _ours(model: object) -> OurModel:
    if not isinstance(model, OurModel):
        raise InputError(
            f"Expected an Encoder or a task model, not a {type(model).__name__}. "
            "Save a Keras model of your own with its `save` method."
        )
    return model
