"""How files are laid out: a module for each format, and here how to tell them apart."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from keras_bert_layers.checkpoints.assembly import assemble, require_bert
from keras_bert_layers.errors import InputError
from keras_bert_layers.io import archives, model_files, provenance
from keras_bert_layers.io.outputs import Guard, OutputFile, OutputFolder
from keras_bert_layers.io.places import Place, matching
from keras_bert_layers.io.storage import scratch_folder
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
    output = output_for(path, form, Guard(overwrite=overwrite))
    if form in ("google", "kerashub"):
        require_bert(model, form)
    if isinstance(output, OutputFolder):
        with output.writing(stale=provenance.own_card(path)) as folder:
            WRITERS[form](model, folder)
    elif path.suffix == ".zip":
        with output.writing() as file, scratch_folder(file.parent) as folder:
            WRITERS[form](model, folder)
            archives.pack(folder, file)
    else:
        with output.writing() as file:
            WRITERS[form](model, file)


def output_for(path: Place, form: str, guard: Guard) -> OutputFile | OutputFolder:
    """Check that a model of this format may be written there."""
    if (form == "keras") != (path.suffix == ".keras"):
        raise InputError(f'{path}: the format "keras" and a name ending in .keras go together.')
    if path.suffix == ".zip" and form != "google":
        raise InputError(f'{path}: only the format "google" is written as a zip.')
    if path.suffix in (".keras", ".zip"):
        return guard.file(path)
    return guard.folder(path, partial(_replaced_by, form))


def _replaced_by(form: str, folder: Place) -> list[Place]:
    if not matching(folder, model_files.ALL_WEIGHTS):
        raise InputError(f"{folder} is not empty and holds no model to overwrite. Name another.")
    if form == "peft" and matching(folder, model_files.WHOLE_WEIGHTS):
        raise InputError(f"{folder} holds a whole model, which an adapter may need. Name another.")
    return model_files.model_files(folder)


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
