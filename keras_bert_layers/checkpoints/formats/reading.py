"""Telling the formats apart, and reading a model from any of them."""

from collections.abc import Callable
from pathlib import Path

from keras_bert_layers.checkpoints.assembly import Checkpoint, assemble
from keras_bert_layers.errors import InputError
from keras_bert_layers.io import model_files
from keras_bert_layers.io.model_files import ADAPTER_CONFIG
from keras_bert_layers.io.places import matching
from keras_bert_layers.models.task_model import OurModel
from keras_bert_layers.text.tokenizer import Tokenizer

from . import google, huggingface, keras_file, kerashub, sentence_transformers

Reader = Callable[[Path, str, Tokenizer | None], Checkpoint]  # from a folder, and its name

READERS: dict[str, Reader] = {
    "huggingface": huggingface.read,
    "google": google.read,
    "kerashub": kerashub.read,
}


def read_model(path: Path, source: str, lowercase: bool | None, read_adapter: Reader) -> OurModel:
    """Read the model at a path. `lowercase` applies if no file states the casing."""
    model_files.refuse_pointers(path, weights=True)
    if path.is_dir():
        return assemble(_read_folder(path, source, lowercase, read_adapter))
    if path.suffix == ".keras":
        return keras_file.read(path)
    if model_files.prefix_named(path):
        return assemble(google.read(path, source, Tokenizer.at(path, lowercase)))
    raise InputError(
        f"{source} is not a checkpoint. Name a model's folder, a zip of one, a .keras file "
        "or a TensorFlow checkpoint."
    )


def _read_folder(
    folder: Path, source: str, lowercase: bool | None, read_adapter: Reader
) -> Checkpoint:
    has_modules = (folder / model_files.MODULES).exists()
    home = model_files.body_of(folder) if has_modules else folder
    huggingface.check_config(home)  # another architecture is refused before its other files are
    form = _format_of(home, source)
    if form == "peft":
        read = read_adapter
    else:
        _refuse_adapter_beside_weights(home, source)
        read = READERS[form]
    body = read(home, source, Tokenizer.at(folder, lowercase))
    if has_modules:
        return sentence_transformers.read(folder, body)
    return body


def _format_of(folder: Path, source: str) -> str:
    for group, form in model_files.WEIGHTS.items():
        if matching(folder, group[:1]):
            return form
    if any(folder.glob("*.index")):
        return "google"
    if (folder / "saved_model.pb").exists() or any(folder.glob("*/saved_model.pb")):
        raise InputError(f"{source} is a SavedModel, which serves but is not a checkpoint.")
    raise InputError(
        f"{source} holds no weights: no model.safetensors, pytorch_model.bin, tf_model.h5, "
        "model.weights.h5 or bert_model.ckpt.index."
    )


def _refuse_adapter_beside_weights(folder: Path, source: str) -> None:
    # This looks for the adapter's config, as only one copy of a remote folder's weights is fetched.
    if (folder / ADAPTER_CONFIG).exists():
        raise InputError(
            f"{source} holds both a whole model and an adapter ({ADAPTER_CONFIG}), and nothing "
            "says whether the adapter is already merged into those weights. If it is, load a copy "
            "of the folder without the adapter_* files. If it is not, put those files in a folder "
            "of their own, and load that."
        )
