"""Hugging Face folders: `config.json`, `model.safetensors` and the tokenizer's files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from keras_bert_layers.checkpoints.assembly import Checkpoint, holds, tensors_of
from keras_bert_layers.checkpoints.huggingface_tokenizer import read_tokenizer, write_tokenizer
from keras_bert_layers.config import BertConfig
from keras_bert_layers.errors import InputError
from keras_bert_layers.storage import check_version, read_json, write_json

FORM = "huggingface"
FORMAT_VERSION = 1  # of our own section of config.json
SECTION = "keras_bert_layers"

CONFIG_NAMES = {
    "vocab_size": "vocab_size",
    "hidden_size": "hidden_size",
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "intermediate_size": "intermediate_size",
    "max_positions": "max_position_embeddings",
    "num_segments": "type_vocab_size",
    "activation": "hidden_act",
    "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
    "layer_norm_epsilon": "layer_norm_eps",
    "initializer_range": "initializer_range",
}
ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "relu": "relu",
}
REQUIRED = {"model_type": "bert", "position_embedding_type": "absolute", "is_decoder": False}
ARCHITECTURES = {
    "classify": "BertForSequenceClassification",
    "tag": "BertForTokenClassification",
    "qa": "BertForQuestionAnswering",
    "pretrain": "BertForPreTraining",
}
PROBLEM_TYPES = {
    "multi-class": "single_label_classification",
    "multi-label": "multi_label_classification",
    "regression": "regression",
}
REDUNDANT = ("position_ids", "cls.predictions.decoder.weight", "cls.predictions.decoder.bias")


def read(folder: Path, source: str) -> Checkpoint:
    settings = read_json(folder / "config.json")
    config = _config(settings, source)
    path = folder / "model.safetensors"
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = {_standard(name): name for name in file.keys() if not name.endswith(REDUNDANT)}
            shapes = {new: tuple(file.get_slice(old).get_shape()) for new, old in names.items()}
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is missing, cut off or corrupt: {error}.") from error

    def read_tensor(name: str) -> np.ndarray:
        with safetensors.safe_open(path, "numpy") as file:
            return file.get_tensor(names[name])

    task, options = _task(settings, shapes, source)
    return Checkpoint(
        source, FORM, config, read_tokenizer(folder), shapes, read_tensor, task, options
    )


def write(model: Any, folder: Path) -> None:
    encoder, task = model.encoder, getattr(model, "TASK", None)
    options = model.options() if task else {}
    settings = {theirs: getattr(encoder.config, ours) for ours, theirs in CONFIG_NAMES.items()}
    settings["hidden_act"] = next(k for k, v in ACTIVATIONS.items() if v == settings["hidden_act"])
    architecture = ARCHITECTURES.get(task or "", "BertModel")
    settings |= {
        "model_type": "bert",
        "architectures": ["BertForMaskedLM" if options.get("nsp") is False else architecture],
        SECTION: {"format_version": FORMAT_VERSION, "task": task, "options": options},
    }
    if labels := options.pop("labels", None):
        settings["id2label"] = dict(enumerate(labels))
        settings["label2id"] = {label: index for index, label in enumerate(labels)}
        settings["classifier_dropout"] = options.pop("dropout")
    if kind := options.pop("kind", None):
        settings["problem_type"] = PROBLEM_TYPES[kind]
    if encoder.tokenizer:
        settings["pad_token_id"] = encoder.tokenizer.special.pad
        write_tokenizer(encoder.tokenizer, folder)
    tensors = tensors_of(model.named_weights(), FORM)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    write_json(folder / "config.json", settings)


def _config(settings: Mapping[str, Any], source: str) -> BertConfig:
    for key, value in REQUIRED.items():
        if settings.get(key, value) != value:
            raise InputError(f"{source} has {key} {settings[key]!r}; only {value!r} is supported.")
    values = {ours: settings[theirs] for ours, theirs in CONFIG_NAMES.items() if theirs in settings}
    activation = values.get("activation", "gelu")
    return BertConfig(**values | {"activation": ACTIVATIONS.get(activation, activation)})


def _task(
    settings: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]], source: str
) -> tuple[str | None, dict[str, Any]]:
    """The task and its options, from the heads that the file really has."""
    own = settings.get(SECTION, {})
    check_version(own, FORMAT_VERSION, source)
    options = dict(own.get("options", {}))
    if holds(shapes, FORM, "span/kernel"):
        return "qa", options
    if holds(shapes, FORM, "classifier/kernel"):
        count, named = shapes["classifier.weight"][0], settings.get("id2label", {})
        options["labels"] = [named.get(str(index), f"LABEL_{index}") for index in range(count)]
        options["dropout"] = settings.get("classifier_dropout")
        if ARCHITECTURES["tag"] in settings.get("architectures", []):
            return "tag", options
        kinds = {theirs: ours for ours, theirs in PROBLEM_TYPES.items()}
        return "classify", options | {"kind": kinds.get(settings.get("problem_type", ""))}
    if any(name.startswith("cls.predictions") for name in shapes):
        return "pretrain", options | {"nsp": holds(shapes, FORM, "nsp/kernel")}
    return ("embed", options) if own.get("task") == "embed" else (None, {})


def _standard(name: str) -> str:
    name = name.replace("LayerNorm.gamma", "LayerNorm.weight").replace(
        "LayerNorm.beta", "LayerNorm.bias"
    )
    return f"bert.{name}" if name.startswith(("embeddings.", "encoder.", "pooler.")) else name
