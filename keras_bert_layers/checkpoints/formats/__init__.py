"""How files are laid out: a module for each format, and here how to tell them apart."""

import fnmatch
import posixpath
from collections.abc import Callable
from pathlib import Path

from keras_bert_layers.checkpoints import archives
from keras_bert_layers.checkpoints.assembly import Checkpoint, assemble, require_bert
from keras_bert_layers.checkpoints.notes import NOTES_FILE
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.io.places import Place, matching
from keras_bert_layers.io.storage import is_occupied, new_file, new_folder, reading, scratch_folder
from keras_bert_layers.tasks.base import OurModel
from keras_bert_layers.text import huggingface_tokenizer
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.text.vocabulary import read_vocabulary

from . import google, huggingface, keras_file, kerashub, kerashub_models, sentence_transformers

Reader = Callable[[Path, str, bool | None], Checkpoint]
WRITERS: dict[str, Callable[[OurModel, Path], None]] = {
    "huggingface": huggingface.write,
    "google": google.write,
    "keras": keras_file.write,
    "kerashub": kerashub_models.write,
}

# The files that hold weights, in order of preference, with the function that reads them.
WEIGHTS: dict[tuple[str, ...], Reader] = {
    ("model.safetensors",): huggingface.read,
    ("model.safetensors.index.json", "model-*-of-*.safetensors"): huggingface.read,
    ("tf_model.h5",): huggingface.read,
    ("tf_model.h5.index.json", "tf_model-*-of-*.h5"): huggingface.read,
    ("model.weights.h5", "task.weights.h5"): kerashub.read,
    ("*.ckpt*.index", "*.ckpt*.data-*"): google.read,
    ("pytorch_model.bin",): huggingface.read,
    ("pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin"): huggingface.read,
}
SETTINGS = (
    *("config.json", google.CONFIG, NOTES_FILE),
    *huggingface_tokenizer.FILES,
    *sentence_transformers.FILES,
)
# Names that a user's own files could have. They are a model's only beside its format's weights.
COMPANIONS: dict[object, tuple[str, ...]] = {
    kerashub.read: kerashub.FILES,
    google.read: ("checkpoint", "*.ckpt*.meta"),
}
_BODY = "0_*"  # older sentence-transformers models keep BERT in a folder of its own
_ALL_WEIGHTS = (*(name for group in WEIGHTS for name in group), "flax_model.msgpack")


def read_model(path: Path, source: str, lowercase: bool | None) -> OurModel:
    """The model at a path. `lowercase` counts where no file states the casing."""
    if path.is_dir():
        if (path / sentence_transformers.MODULES).exists():
            home = sentence_transformers.body_of(path)
            body = _reader(home, source)(home, source, lowercase)
            return assemble(sentence_transformers.read(path, body))
        return assemble(_reader(path, source)(path, source, lowercase))
    if path.suffix == ".keras":
        return keras_file.read(path)
    if google.prefix_named(path):
        return assemble(google.read(path, source, lowercase))
    raise InputError(
        f"{source} is not a checkpoint. Name a model's folder, a zip of one, a .keras file "
        "or a TensorFlow checkpoint."
    )


def read_tokenizer(path: Path, lowercase: bool | None) -> Tokenizer | None:
    if path.suffix == ".keras" and path.is_file():
        return keras_file.read_tokenizer(path)
    if google.prefix_named(path):
        return google.read_tokenizer(path.parent, lowercase)
    if path.name == "tokenizer.json":
        path = path.parent
    if path.is_file():
        with reading(path):
            bare = Tokenizer(read_vocabulary(path), lowercase=lowercase)
        return huggingface_tokenizer.announced(bare) if lowercase is None else bare
    if (path / kerashub.VOCABULARY).exists():
        return kerashub.read_tokenizer(path)
    if (path / sentence_transformers.MODULES).exists():
        tokenizer = huggingface_tokenizer.read(sentence_transformers.body_of(path), lowercase)
        return sentence_transformers.adjusted(tokenizer, path)
    if (path / google.CONFIG).exists() and not (path / "config.json").exists():
        return google.read_tokenizer(path, lowercase)
    return huggingface_tokenizer.read(path, lowercase)


def write_model(model: OurModel, path: Place, form: str, overwrite: bool) -> None:
    if (form == "keras") != (path.suffix == ".keras"):
        raise InputError(f'{path}: the format "keras" and a name ending in .keras go together.')
    if path.suffix == ".zip" and form != "google":
        raise InputError(f'{path}: only the format "google" is written as a zip.')
    if form in ("google", "kerashub"):
        require_bert(model, form)
    if path.suffix in (".keras", ".zip"):
        _write_file(model, path, form, overwrite)
        return
    if is_occupied(path) and not overwrite:
        flag = argument("overwrite", True)
        raise InputError(f"{path} is not empty. Name another, or ask to overwrite it ({flag}).")
    if is_occupied(path) and not matching(path, _ALL_WEIGHTS):
        raise InputError(f"{path} is not empty and holds no model to overwrite. Name another.")
    with new_folder(path, overwrite=overwrite, stale=model_files(path)) as folder:
        WRITERS[form](model, folder)


def needed(files: list[str], weights: bool) -> list[str]:
    """Of a folder's relative paths, those that loading reads."""
    settings = named_like(files, (*SETTINGS, *kerashub.FILES, *sentence_transformers.SETFIT))
    if not weights:
        return settings
    chosen = weights_among(files) or named_like(files, ("*.index", "*.data-*"))
    return [*settings, *chosen, *named_like(files, ("checkpoint", huggingface.CARD))]


def named_like(files: list[str], patterns: tuple[str, ...]) -> list[str]:
    patterns += tuple(f"{_BODY}/{pattern}" for pattern in patterns)
    return [file for file in files if any(fnmatch.fnmatch(file, p) for p in patterns)]


def weights_among(files: list[str]) -> list[str]:
    """Of a folder's relative paths, those of the one copy of the weights that would be read."""
    for home in ("", *fnmatch.filter({posixpath.dirname(file) for file in files}, _BODY)):
        names = [posixpath.basename(file) for file in files if posixpath.dirname(file) == home]
        group = next((group for group in WEIGHTS if fnmatch.filter(names, group[0])), ())
        if best := [name for pattern in group for name in fnmatch.filter(names, pattern)]:
            return [posixpath.join(home, name) for name in best]
    return []


def model_files(folder: Place) -> list[Place]:
    """The files in a folder that saving a model there would replace."""
    found = matching(folder, (*_ALL_WEIGHTS, *SETTINGS))
    for group, read in WEIGHTS.items():
        if read in COMPANIONS and matching(folder, group):
            found += matching(folder, COMPANIONS[read])
    return found


def _reader(folder: Path, source: str) -> Reader:
    for group, read in WEIGHTS.items():
        if matching(folder, group[:1]):
            return read
    if any(folder.glob("*.index")):
        return google.read
    huggingface.check_config(folder)
    if (folder / "saved_model.pb").exists() or any(folder.glob("*/saved_model.pb")):
        raise InputError(f"{source} is a SavedModel, which serves but is not a checkpoint.")
    raise InputError(
        f"{source} holds no weights: no model.safetensors, pytorch_model.bin, tf_model.h5, "
        "model.weights.h5 or bert_model.ckpt.index."
    )


def _write_file(model: OurModel, path: Place, form: str, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file.")
    if path.exists() and not overwrite:
        flag = argument("overwrite", True)
        raise InputError(f"{path} exists. Name another, or ask to overwrite it ({flag}).")
    with new_file(path) as file:
        if form == "keras":
            WRITERS[form](model, file)
            return
        with scratch_folder(file.parent) as folder:
            WRITERS[form](model, folder)
            archives.pack(folder, file)
