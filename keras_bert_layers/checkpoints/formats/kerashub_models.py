"""Live KerasHub models: making them from ours, and saving them as presets."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from keras_bert_layers.backend import Tensor, keras
from keras_bert_layers.checkpoints.families import Naming
from keras_bert_layers.checkpoints.families.heads import head_of
from keras_bert_layers.checkpoints.formats.kerashub import FORM, NAMES
from keras_bert_layers.checkpoints.notes import Notes
from keras_bert_layers.errors import InputError, needing_extra
from keras_bert_layers.io.model_files import NOTES_FILE
from keras_bert_layers.io.storage import read_json, write_json
from keras_bert_layers.models.task_model import OurModel, TaskModel, all_weights
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

# The fields of our config that a `BertBackbone` has no argument for.
UNSTATED = ("activation", "layer_norm_epsilon", "attention_dropout", "initializer_range")


def as_preset(model: keras.Model, folder: Path) -> Path:
    """Have KerasHub save a live model, which also merges any LoRA weights."""
    if not hasattr(model, "save_to_preset"):
        raise InputError(
            f"Expected a name, a path or a KerasHub BERT model, not a {type(model).__name__}."
        )
    model.save_to_preset(str(folder))
    tokenizer = getattr(getattr(model, "preprocessor", None), "tokenizer", None)
    if not getattr(tokenizer, "split_on_cjk", True):  # which KerasHub leaves out of its config
        record = read_json(folder / "tokenizer.json")
        record["config"]["split_on_cjk"] = False
        write_json(folder / "tokenizer.json", record)
    backbone = getattr(model, "backbone", model)
    if hasattr(backbone, "embeddings_layer_norm"):  # whose config lacks what `backbone_of` may set
        config = {"layer_norm_epsilon": backbone.embeddings_layer_norm.epsilon}
        if backbone.transformer_layers[0].activation is keras.activations.gelu:
            config["activation"] = "gelu"
        write_json(folder / NOTES_FILE, Notes(config=config).record())
    return folder


def backbone_of(model: OurModel) -> keras.Model:
    config = model.encoder.config
    weights = {k: v for k, v in all_weights(model).items() if Naming(FORM).names(k)}  # no head
    if config.activation == "relu":
        raise InputError("KerasHub's BERT always uses GELU, so it cannot hold a ReLU model.")
    if config.activation == "gelu" or config.layer_norm_epsilon != 1e-12:
        log.warning(
            "When KerasHub opens a saved BERT, it uses the tanh form of GELU and a LayerNorm "
            "epsilon of 1e-12. This model has %s and %g, so it will then answer differently.",
            *(config.activation, config.layer_norm_epsilon),
        )
    if config.attention_dropout != config.dropout:
        log.warning("KerasHub has one dropout rate: attention's becomes %g.", config.dropout)
    if "pooler/kernel" not in weights:
        log.warning("This model has no pooler, so KerasHub's is random: train before using it.")

    sizes = {theirs: getattr(config, ours) for ours, theirs in NAMES.items()}
    backbone = _models().BertBackbone(**sizes)
    layers = {
        "reversible_embedding": backbone.token_embedding,
        "position_embedding": backbone.position_embedding,
        "embedding": backbone.segment_embedding,
        "layer_normalization": backbone.embeddings_layer_norm,
        "dense": backbone.pooled_dense,
    }
    blocks = {f"transformer_encoder_{n}": x for n, x in enumerate(backbone.transformer_layers)}
    backbone.embeddings_layer_norm.epsilon = config.layer_norm_epsilon
    for block in blocks.values():
        for norm in (block._self_attention_layer_norm, block._feedforward_layer_norm):
            norm.epsilon = config.layer_norm_epsilon
        if config.activation == "gelu":
            block.activation = keras.activations.gelu
            block._feedforward_intermediate_dense.activation = keras.activations.gelu
    _fill(layers | blocks, weights, Naming(FORM))
    return backbone


def write(model: OurModel, folder: Path) -> None:
    """Write a preset: of a task, or of the backbone for an Encoder."""
    if isinstance(model, TaskModel) and not head_of(model).kerashub:
        raise InputError(
            f"KerasHub has no BERT {type(model).__name__}, so the head would be lost. Save "
            '`model.encoder`, or use the format "huggingface".'
        )
    backbone, tokenizer = backbone_of(model), model.encoder.tokenizer
    theirs = _tokenizer_of(tokenizer) if tokenizer else None
    notes = replace(Notes.of(model, UNSTATED), pooler="pooler/kernel" in all_weights(model))
    naming = Naming(FORM, head_of(model))
    if counterpart := naming.head.kerashub:
        if lost := [
            name for name in ("labels", *model.task.stored_if_set) if name in notes.options
        ]:
            beyond = f"KerasHub has no place for {', '.join(lost)}"
            log.warning("%s. %s keeps that for kbl.load only.", beyond, NOTES_FILE)
        their_class = getattr(_models(), counterpart.classes[0])
        task, layers = counterpart.build(model, their_class, backbone)
        head = (k for k in all_weights(model) if naming.names(k) != Naming(FORM).names(k))
        _fill(layers, {path: model.named_weights()[path] for path in head}, naming)
        if theirs is not None:
            task.preprocessor = task.preprocessor_cls(theirs, sequence_length=model.max_length)
        task.save_to_preset(str(folder))
    else:
        backbone.save_to_preset(str(folder))
        if theirs is not None:
            theirs.save_to_preset(str(folder))
    write_json(folder / NOTES_FILE, notes.record())


def _tokenizer_of(tokenizer: Tokenizer) -> keras.layers.Layer:
    if len(tokenizer.ids) < len(tokenizer.vocabulary):
        raise InputError("KerasHub cannot hold a vocabulary in which an entry is repeated.")
    whole = tokenizer.added_tokens or tokenizer.verbatim_tokens
    if whole or not (tokenizer.split_chinese and tokenizer.segments):
        log.warning(
            "A KerasHub preset has no added tokens, always splits Chinese characters, and gives "
            "segment ids. %s keeps the tokenizer's settings for kbl.load only.",
            NOTES_FILE,
        )
    strip = tokenizer.lowercase if tokenizer.strip_accents is None else tokenizer.strip_accents
    return _models().BertTokenizer(
        list(tokenizer.vocabulary), lowercase=tokenizer.lowercase, strip_accents=strip
    )


def _fill(layers: Mapping[str, Any], weights: Mapping[str, Tensor], naming: Naming) -> None:
    """Assign our weights. A name in a preset spells the way from a layer to its variable."""
    for name, value in naming.tensors(weights):
        _, first, *attributes, _, index = name.split("/")
        layer = layers[first]
        for attribute in attributes:
            layer = getattr(layer, attribute)
        variable = layer.weights[int(index)]
        variable.assign(value.reshape(variable.shape))


def _models() -> ModuleType:
    with needing_extra("keras_hub", "keras-nlp"):
        from keras_hub import models
    return models
