"""Hugging Face folders: `config.json`, the weights and the tokenizer's files."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy

from keras_bert_layers.checkpoints import (
    configs,
    huggingface_tokenizer,
    huggingface_weights,
    sentence_transformers,
)
from keras_bert_layers.checkpoints.assembly import Checkpoint, all_weights, tensors_of
from keras_bert_layers.checkpoints.heads import with_head
from keras_bert_layers.checkpoints.notes import SECTION, Notes
from keras_bert_layers.errors import InputError
from keras_bert_layers.storage import optional_json, read_json, reading, write_json

log = logging.getLogger(__name__)

FORM = "huggingface"
# transformers' classes, and our tasks. Of several classes for one task, we write the first.
ARCHITECTURES = {
    "BertForSequenceClassification": "classify",
    "BertForTokenClassification": "tag",
    "BertForQuestionAnswering": "qa",
    "BertForPreTraining": "pretrain",
    "BertForMaskedLM": "pretrain",
}
PROBLEM_TYPES = {
    "multi-class": "single_label_classification",
    "multi-label": "multi_label_classification",
    "regression": "regression",
}


def read(folder: Path, source: str) -> Checkpoint:
    path = folder / "config.json"
    settings = read_json(path)
    config = configs.parse(settings, path)
    tensors = huggingface_weights.read(folder, tied=settings.get("tie_word_embeddings", True))
    checkpoint = Checkpoint(source, FORM, config, huggingface_tokenizer.read(folder), tensors)
    notes = Notes.parse(settings.get(SECTION, {}), path)
    with reading(path):
        classes = [name.removeprefix("TF") for name in settings.get("architectures") or ()]
        promised = next((ARCHITECTURES[name] for name in classes if name in ARCHITECTURES), None)
        stated = _classifier_options(settings)
    checkpoint = with_head(checkpoint, notes, promised, stated)
    if "BertForPreTraining" in classes and checkpoint.options.get("nsp") is False:
        log.warning("%s lacks cls.seq_relationship, so it loads without that head.", source)
    return checkpoint


def check_config(folder: Path) -> None:
    """Refuse a folder whose transformers config describes something other than BERT."""
    settings = optional_json(folder / "config.json")
    if "model_type" in settings:
        configs.parse(settings, folder / "config.json")


def write(model: Any, folder: Path) -> None:
    encoder, task = model.encoder, getattr(model, "TASK", None)
    options = model.options() if task else {}
    architecture = next((name for name in ARCHITECTURES if ARCHITECTURES[name] == task), None)
    if options.get("nsp") is False:
        architecture = "BertForMaskedLM"

    settings: dict[str, Any] = {
        "model_type": "bert",
        "architectures": [architecture or "BertModel"],
    }
    settings |= configs.settings_of(encoder.config) | _pop_classifier_settings(options)
    settings[SECTION] = Notes(task, options).record()
    if encoder.tokenizer:
        settings["pad_token_id"] = encoder.tokenizer.special.pad
        huggingface_tokenizer.write(encoder.tokenizer, folder)
    write_json(folder / "config.json", settings)
    if task == "embed":
        sentence_transformers.write(model, folder)

    # Each class gets just the weights that it has: `BertModel` a pooler, but no prefix.
    if architecture:
        tensors = dict(tensors_of(model.named_weights(), FORM))
        if len(model.named_weights()) < len(all_weights(model)):
            log.info("%s has no pooler, so the encoder's is left out.", architecture)
    else:
        tensors = {k.removeprefix("bert."): v for k, v in tensors_of(all_weights(model), FORM)}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def _classifier_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    names = {int(index): name for index, name in (settings.get("id2label") or {}).items()}
    if sorted(names) != list(range(len(names))):
        raise InputError(f"id2label must number its labels from 0, not as {sorted(names)}.")
    kinds = {theirs: ours for ours, theirs in PROBLEM_TYPES.items()}
    problem = settings.get("problem_type")
    if problem is not None and problem not in kinds:
        raise InputError(f"problem_type {problem!r} is not one of {', '.join(kinds)}.")
    return {
        "labels": [names[index] for index in sorted(names)] or None,
        "kind": kinds.get(problem or ""),
        "dropout": settings.get("classifier_dropout"),
    }


def _pop_classifier_settings(options: dict[str, Any]) -> dict[str, Any]:
    """Move the options that transformers knows into its own terms."""
    settings: dict[str, Any] = {}
    if labels := options.pop("labels", None):
        settings["id2label"] = dict(enumerate(labels))
        settings["label2id"] = {label: index for index, label in enumerate(labels)}
        settings["classifier_dropout"] = options.pop("dropout")
    if kind := options.pop("kind", None):
        settings["problem_type"] = PROBLEM_TYPES[kind]
    return settings
