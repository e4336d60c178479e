"""Google's TensorFlow 1 checkpoints: `bert_config.json`, `bert_model.ckpt.*` and `vocab.txt`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.checkpoints.assembly import Checkpoint
from keras_bert_layers.checkpoints.families import BERT, Naming
from keras_bert_layers.checkpoints.heads import promised_by, with_head
from keras_bert_layers.checkpoints.notes import Notes, warn_of_loss
from keras_bert_layers.checkpoints.tensors import StoredTensor
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.model_files import GOOGLE_CONFIG, NOTES_FILE, prefix_named
from keras_bert_layers.io.storage import read_json, reading, write_json
from keras_bert_layers.models.kinds import head_of
from keras_bert_layers.models.task_model import OurModel, all_weights
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.text.vocabulary import is_uncased, write_vocabulary

FORM = "google"
PREFIX = "bert_model.ckpt"


def read(path: Path, source: str, tokenizer: Tokenizer | None) -> Checkpoint:
    if path.is_dir():
        prefix = _prefix_in(path, source)
    else:
        prefix = prefix_named(path) or path
    folder = prefix.parent
    config_path = _config_in(folder, source)
    notes = Notes.read(folder)
    settings = read_json(config_path)
    config = BERT.parse(settings, config_path)
    with reading(folder / NOTES_FILE):
        config = replace(config, **notes.config)
    tensors, trained = _tensors(prefix)
    ours = bool(notes.tokenizer)
    body = Checkpoint(source, FORM, config, tokenizer, tensors, saved_here=ours, trained=trained)
    with reading(config_path):
        promised, _ = promised_by(settings, BERT)
    return with_head(body, notes, promised)


def write(model: OurModel, folder: Path) -> None:
    config = model.encoder.config
    tokenizer = model.encoder.tokenizer
    settings = BERT.settings_of(config)
    del settings["layer_norm_eps"]
    settings["hidden_act"] = config.activation.removesuffix("_tanh")
    write_json(folder / GOOGLE_CONFIG, settings)
    notes = Notes.of(model, ("activation", "layer_norm_epsilon"))
    write_json(folder / NOTES_FILE, notes.record())
    if tokenizer:
        write_vocabulary(folder / "vocab.txt", tokenizer.vocabulary)
    lost = list(_lost_settings(model, notes))
    if lost:
        warn_of_loss("Google's format", lost)

    naming = Naming(FORM, head_of(model))
    names, values = zip(*naming.tensors(all_weights(model)), strict=True)
    with tf.device("CPU"):
        tf.raw_ops.SaveV2(
            prefix=str(folder / PREFIX),
            tensor_names=names,
            shape_and_slices=[""] * len(names),  # each tensor is whole
            tensors=values,
        )
    (folder / "checkpoint").write_text(f'model_checkpoint_path: "{PREFIX}"\n')


def _lost_settings(model: OurModel, notes: Notes) -> Iterator[str]:
    """Name, for a warning, each setting that Google's format cannot hold."""
    config = model.encoder.config
    tokenizer = model.encoder.tokenizer
    yield from head_of(model).lost_in_google(notes.options)
    if config.activation == "gelu_tanh":
        yield "the choice of GELU"
    if config.layer_norm_epsilon != 1e-12:
        yield f"a LayerNorm epsilon of {config.layer_norm_epsilon}"
    if tokenizer:
        uncased = bool(is_uncased(tokenizer.vocabulary))
        plain = Tokenizer(tokenizer.vocabulary, lowercase=uncased, max_length=tokenizer.max_length)
        if tokenizer != plain:
            yield "the tokenizer's settings"


def _prefix_in(folder: Path, source: str) -> Path:
    """Find a folder's only checkpoint, or the one that its `checkpoint` file calls the latest."""
    names = sorted(file.stem for file in folder.glob("[!.]*.index"))
    state = folder / "checkpoint"
    text = state.read_text(errors="replace") if state.is_file() else ""
    # The file records a path on the machine that trained the model.
    latest = [PureWindowsPath(p).name for p in re.findall(r'model_checkpoint_path: "(.*)"', text)]
    chosen = [name for name in latest if name in names] or names
    if len(chosen) != 1:
        raise InputError(f"{source} has the checkpoints {', '.join(names)}. Name one of them.")
    return folder / chosen[0]


def _config_in(folder: Path, source: str) -> Path:
    for pattern in (GOOGLE_CONFIG, "*bert_config*.json", "config.json"):
        found = list(folder.glob(pattern))
        if len(found) == 1:
            return found[0]
    raise InputError(
        f"{source} has no {GOOGLE_CONFIG}. Copy in that of the model it was trained from."
    )


def _tensors(prefix: Path) -> tuple[dict[str, StoredTensor], frozenset[str]]:
    """Return the weights, and the names of the encoder's weights that have optimizer slots."""

    @contextmanager
    def intact() -> Iterator[None]:
        try:
            yield
        except (tf.errors.OpError, IndexError, RuntimeError, ValueError) as error:
            raise InputError(f"{prefix} is incomplete or corrupt: {error}.") from error

    def read(name: str) -> np.ndarray:
        with intact():
            return reader.get_tensor(name)

    with intact():
        reader = tf.train.load_checkpoint(str(prefix))
        shapes = reader.get_variable_to_shape_map()
        dtypes = reader.get_variable_to_dtype_map()
    if "_CHECKPOINTABLE_OBJECT_GRAPH" in shapes:
        raise InputError(f"{prefix} is a TensorFlow 2 checkpoint, without Google's variable names.")
    # A slot is named after its weight. Counters, such as `global_step`, are scalars.
    parents = {name: name.rpartition("/")[0] for name in shapes}
    slots = {name: parent for name, parent in parents.items() if parent in shapes}
    tensors = {
        name: StoredTensor(tuple(shape), dtypes[name].name, partial(read, name))
        for name, shape in shapes.items()
        if shape and name not in slots
    }
    return tensors, frozenset(name for name in slots.values() if name.startswith("bert/"))
