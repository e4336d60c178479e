"""Checkpoint formats. Each has a module, and this one writes a model in any of them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from keras_bert_layers.checkpoints.assembly import require_bert
from keras_bert_layers.errors import InputError
from keras_bert_layers.io import archives, model_files, provenance
from keras_bert_layers.io.outputs import Guard, OutputFile, OutputFolder
from keras_bert_layers.io.places import Place, matching
from keras_bert_layers.io.storage import scratch_folder
from keras_bert_layers.models.task_model import OurModel

from . import google, huggingface, keras_file, kerashub, peft

WRITERS: dict[str, Callable[[OurModel, Path], None]] = {
    "huggingface": huggingface.write,
    "google": google.write,
    "keras": keras_file.write,
    "kerashub": kerashub.write,
    "peft": peft.write,
}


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
