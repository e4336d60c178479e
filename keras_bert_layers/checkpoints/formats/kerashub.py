"""Reading KerasHub presets. They are read as data, so KerasHub need not be installed."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from keras_bert_layers.checkpoints.assembly import Checkpoint
from keras_bert_layers.checkpoints.heads import with_head
from keras_bert_layers.checkpoints.notes import Notes
from keras_bert_layers.checkpoints.tensors import StoredTensor, in_hdf5
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.storage import optional_json, read_json, reading
from keras_bert_layers.models.config import BertConfig
from keras_bert_layers.tasks.spec import TASKS
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.text.vocabulary import read_vocabulary

FORM = "kerashub"
VOCABULARY = "assets/tokenizer/vocabulary.txt"
FILES = ("metadata.json", "task.json", "preprocessor.json", VOCABULARY)
NAMES = {
    "vocab_size": "vocabulary_size",
    "hidden_size": "hidden_dim",
    "num_layers": "num_layers",
    "num_heads": "num_heads",
    "intermediate_size": "intermediate_dim",
    "max_positions": "max_sequence_length",
    "num_segments": "num_segments",
    "dropout": "dropout",
}
FIXED_TOKENIZER = {"split": True, "suffix_indicator": "##", "oov_token": "[UNK]"}


def read(folder: Path, source: str, lowercase: bool | None) -> Checkpoint:
    notes = Notes.read(folder)
    with reading(folder / "config.json"):
        settings = _settings(read_json(folder / "config.json"), "BertBackbone")
        sizes = {ours: settings[theirs] for ours, theirs in NAMES.items()}
        implied = {"activation": "gelu_tanh", "attention_dropout": sizes["dropout"]}
        config = BertConfig(**sizes | implied | notes.config)
    tensors = _tensors(folder, config.num_heads)
    if not notes.pooler and "task/dense/vars/0" not in tensors:
        tensors = {k: v for k, v in tensors.items() if not k.startswith("model/dense/")}
    checkpoint = Checkpoint(source, FORM, config, read_tokenizer(folder), tensors)
    checkpoint = replace(checkpoint, saved_here=bool(notes.tokenizer))

    record = optional_json(folder / "task.json")
    if not record:
        return checkpoint
    theirs = {task.name: task.head.kerashub for task in TASKS.values() if task.head.kerashub}
    tasks = {class_name: name for name, task in theirs.items() for class_name in task.classes}
    with reading(folder / "task.json"):
        if record["class_name"] not in tasks:
            raise InputError(f"A {record['class_name']} is not one of {', '.join(tasks)}.")
        if (name := tasks[record["class_name"]]) != notes.task:
            notes = Notes(name, dict(theirs[name].options(record["config"])))
    return with_head(checkpoint, notes)


def read_tokenizer(folder: Path) -> Tokenizer | None:
    if not (folder / VOCABULARY).exists():
        return None
    preprocessor = optional_json(folder / "preprocessor.json")
    with reading(folder):
        settings = _settings(read_json(folder / "tokenizer.json"), "BertTokenizer")
        for key, value in FIXED_TOKENIZER.items():
            if settings.get(key, value) != value:
                raise InputError(f"The tokenizer has {key} {settings[key]!r}, not {value!r}.")
        typed = settings.get("special_tokens_in_strings") and settings.get("special_tokens")
        return Notes.read(folder).new_tokenizer(
            read_vocabulary(folder / VOCABULARY),
            lowercase=settings.get("lowercase", False),
            strip_accents=settings.get("strip_accents", False),
            split_chinese=settings.get("split_on_cjk", True),
            verbatim_tokens=typed or (),
            max_length=preprocessor.get("config", {}).get("sequence_length", 512),
        )


def _settings(record: Mapping[str, Any], expected: str) -> dict[str, Any]:
    if record["class_name"] != expected:
        raise InputError(f"It has a {record['class_name']}; only {expected} is supported.")
    return record["config"]


def _tensors(folder: Path, num_heads: int) -> dict[str, StoredTensor]:
    """The backbone's tensors under `model/`, and the head's under `task/`."""
    tensors = {}
    for part in ("model", "task"):
        path = folder / f"{part}.weights.h5"
        for name, tensor in in_hdf5(path).items() if path.exists() else ():
            group, _, name = name.partition("/")
            if group not in ("optimizer", "metrics"):
                name = re.sub(r"^transformer_encoder/", "transformer_encoder_0/", name)
                tensors[f"{part}/{name}"] = _heads_merged(name, tensor, num_heads)
    return tensors


def _heads_merged(name: str, tensor: StoredTensor, num_heads: int) -> StoredTensor:
    """Attention's (heads, width) axes as one. An odd shape stays, for assembly to name."""
    shape = tensor.shape
    if "_self_attention_layer/" not in name or len(shape) < 2:
        return tensor
    axis = 0 if "output_dense" in name else len(shape) - 2
    if shape[axis] != num_heads:
        return tensor
    merged = (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])
    return replace(tensor, shape=merged, read=lambda: tensor.read().reshape(merged))
