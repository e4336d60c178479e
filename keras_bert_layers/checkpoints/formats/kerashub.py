"""Reading KerasHub presets. They are read as data, so KerasHub need not be installed."""

import re
from dataclasses import replace
from pathlib import Path

from keras_bert_layers.checkpoints.assembly import Checkpoint
from keras_bert_layers.checkpoints.families.heads import HEADS
from keras_bert_layers.checkpoints.heads import with_head
from keras_bert_layers.checkpoints.notes import Notes
from keras_bert_layers.checkpoints.tensors import StoredTensor, in_hdf5
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.model_files import kerashub_settings
from keras_bert_layers.io.storage import optional_json, read_json, reading
from keras_bert_layers.models.config import BertConfig
from keras_bert_layers.text.tokenizer import Tokenizer

FORM = "kerashub"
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


def read(folder: Path, source: str, tokenizer: Tokenizer | None) -> Checkpoint:
    notes = Notes.read(folder)
    with reading(folder / "config.json"):
        settings = kerashub_settings(read_json(folder / "config.json"), "BertBackbone")
        sizes = {ours: settings[theirs] for ours, theirs in NAMES.items()}
        implied = {"activation": "gelu_tanh", "attention_dropout": sizes["dropout"]}
        config = BertConfig(**sizes | implied | notes.config)
    tensors = _tensors(folder, config.num_heads)
    if not notes.pooler and "task/dense/vars/0" not in tensors:
        tensors = {k: v for k, v in tensors.items() if not k.startswith("model/dense/")}
    checkpoint = Checkpoint(source, FORM, config, tokenizer, tensors)
    checkpoint = replace(checkpoint, saved_here=bool(notes.tokenizer))

    record = optional_json(folder / "task.json")
    if not record:
        return checkpoint
    theirs = {name: head.kerashub for name, head in HEADS.items() if head.kerashub}
    tasks = {class_name: name for name, task in theirs.items() for class_name in task.classes}
    with reading(folder / "task.json"):
        if record["class_name"] not in tasks:
            raise InputError(f"A {record['class_name']} is not one of {', '.join(tasks)}.")
        if (name := tasks[record["class_name"]]) != notes.task:
            notes = Notes(name, dict(theirs[name].options(record["config"])))
    return with_head(checkpoint, notes)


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
