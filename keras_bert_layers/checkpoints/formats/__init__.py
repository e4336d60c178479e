"""How files are laid out: a module for each format, and here how to tell them apart."""

from collections.abc import Callable
from pathlib import Path

from keras_bert_layers.checkpoints.assembly import assemble, require_bert
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.io import archives, model_files, provenance
from keras_bert_layers.io.places import Place, matching
from keras_bert_layers.io.storage import is_occupied, new_file, new_folder, scratch_folder
from keras_bert_layers.models.task_model import OurModel
from keras_bert_layers.text.tokenizer import Tokenizer

from . import google, huggingface, keras_file, kerashub, peft, sentence_transformers

WRITERS: dict[str, Callable[[OurModel, Path], None]] = {
    "huggingface": huggingface.write,
    "google": google.write,
    "keras": keras_file.write,
    "kerashub": kerashub.write,
    "peft": peft.write,
}
READERS = {"huggingface": huggingface.read, "google": google.read, "kerashub": kerashub.read}


def read_model(path: Path, source: str, lowercase: bool | None, base: peft.Load | None) -> OurModel:
    """The model at a path. `lowercase` counts where no file states the casing.

    `base` loads an adapter's base. Without it, an adapter is refused.
    """
    if path.is_dir():
        has_modules = (path / model_files.MODULES).exists()
        home = model_files.body_of(path) if has_modules else path
        huggingface.check_config(home)  # another architecture is refused before its other files are
        if (form := _format_of(home, source)) != "peft":
            body = READERS[form](home, source, Tokenizer.at(path, lowercase))
        elif base:
            body = peft.read(home, source, Tokenizer.at(path, lowercase), base)
        else:
            raise InputError(f"{source} is itself an adapter, and a base must be a whole model.")
        return assemble(sentence_transformers.read(path, body) if has_modules else body)
    if path.suffix == ".keras":
        return keras_file.read(path)
    if model_files.prefix_named(path):
        return assemble(google.read(path, source, Tokenizer.at(path, lowercase)))
    raise InputError(
        f"{source} is not a checkpoint. Name a model's folder, a zip of one, a .keras file "
        "or a TensorFlow checkpoint."
    )


def write_model(model: OurModel, path: Place, form: str, overwrite: bool) -> None:
    if (form == "keras") != (path.suffix == ".keras"):
        raise InputError(f'{path}: the format "keras" and a name ending in .keras go together.')
    if path.suffix == ".zip" and form != "google":
        raise InputError(f'{path}: only the format "google" is written as a zip.')
    if form in ("google", "kerashub"):
        require_bert(model, form)
    is_file = path.suffix in (".keras", ".zip")
    if is_file and path.is_dir():
        raise InputError(f"{path} is a folder; name a file.")
    taken = path.exists() if is_file else is_occupied(path)
    if taken and not overwrite:
        state, flag = "exists" if is_file else "is not empty", argument("overwrite", True)
        raise InputError(f"{path} {state}. Name another, or ask to overwrite it ({flag}).")
    if path.suffix == ".keras":
        with new_file(path) as file:
            WRITERS[form](model, file)
    elif path.suffix == ".zip":
        with new_file(path) as file, scratch_folder(file.parent) as folder:
            WRITERS[form](model, folder)
            archives.pack(folder, file)
    elif taken and not matching(path, model_files.ALL_WEIGHTS):
        raise InputError(f"{path} is not empty and holds no model to overwrite. Name another.")
    elif taken and form == "peft" and matching(path, model_files.WHOLE_WEIGHTS):
        raise InputError(f"{path} holds a whole model, which an adapter may need. Name another.")
    else:
        stale = [*model_files.model_files(path), *provenance.own_card(path)]
        with new_folder(path, overwrite=overwrite, stale=stale) as folder:
            WRITERS[form](model, folder)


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
