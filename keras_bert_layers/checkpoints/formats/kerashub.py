"""KerasHub presets and live models. A preset is read as data; the rest needs KerasHub itself."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from keras_bert_layers.backend import Tensor, keras
from keras_bert_layers.checkpoints.assembly import Checkpoint
from keras_bert_layers.checkpoints.families import Naming
from keras_bert_layers.checkpoints.heads import with_head
from keras_bert_layers.checkpoints.notes import Notes, warn_of_loss
from keras_bert_layers.checkpoints.tensors import StoredTensor, in_hdf5
from keras_bert_layers.errors import InputError, needing_extra
from keras_bert_layers.io.model_files import NOTES_FILE, kerashub_settings
from keras_bert_layers.io.storage import optional_json, read_json, reading, write_json
from keras_bert_layers.models.config import BertConfig
from keras_bert_layers.models.kinds import head_of, stored_heads
from keras_bert_layers.models.task_model import OurModel, TaskModel, all_weights
from keras_bert_layers.tasks.options import STORED_IF_SET, Options
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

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
# The fields of our config that a `BertBackbone` has no argument for.
UNSTATED = (
    *("activation", "layer_norm_epsilon", "attention_dropout", "initializer_range"),
    "head_dropout",
)
MLM_DIFFERENCE = (
    "KerasHub's masked-LM head has the exact GELU and a LayerNorm epsilon of 1e-5, whatever "
    "the encoder has. Ours follows the encoder, so the two give slightly different logits."
)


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
    body = Checkpoint(source, FORM, config, tokenizer, tensors, saved_here=bool(notes.tokenizer))
    record = optional_json(folder / "task.json")
    if not record:
        return body
    with reading(folder / "task.json"):
        tasks = _tasks_by_class()
        task = tasks.get(record["class_name"])
        if task is None:
            raise InputError(f"A {record['class_name']} is not one of {', '.join(tasks)}.")
        if task != notes.task:
            notes = Notes(task, _our_options(record["class_name"], record["config"]))
    return with_head(body, notes)


def _tasks_by_class() -> dict[str, str]:
    """Return our task for each of KerasHub's task classes, under every name that it has had."""
    tasks: dict[str, str] = {}
    for task, head in stored_heads().items():
        tasks |= dict.fromkeys(head.kerashub_classes, task)
    return tasks


def _our_options(their_class: str, settings: Options) -> dict[str, object]:
    """Translate the config of a KerasHub task into our task model's options."""
    if their_class == "BertTextEmbedder":
        return {"pooling": settings["pooling_mode"], "normalize": settings["normalize"]}
    if their_class == "BertMaskedLM":
        log.warning(MLM_DIFFERENCE)
        return {}
    activation = settings.get("activation") or "linear"
    if activation not in ("linear", "softmax", "sigmoid"):
        raise InputError(f"A classifier with the activation {activation!r} is not supported.")
    kind = "multi-label" if activation == "sigmoid" else None
    return {"kind": kind, "dropout": settings.get("dropout")}


def _tensors(folder: Path, num_heads: int) -> dict[str, StoredTensor]:
    """Return the backbone's tensors under `model/`, and the head's under `task/`."""
    tensors = {}
    for part in ("model", "task"):
        path = folder / f"{part}.weights.h5"
        if not path.exists():
            continue
        for full_name, tensor in in_hdf5(path).items():
            group, _, name = full_name.partition("/")
            if group not in ("optimizer", "metrics"):
                name = re.sub(r"^transformer_encoder/", "transformer_encoder_0/", name)
                tensors[f"{part}/{name}"] = _heads_merged(name, tensor, num_heads)
    return tensors


def _heads_merged(name: str, tensor: StoredTensor, num_heads: int) -> StoredTensor:
    """Merge attention's (heads, width) axes. A wrong shape is left for `assemble` to report."""
    shape = tensor.shape
    if "_self_attention_layer/" not in name or len(shape) < 2:
        return tensor
    axis = 0 if "output_dense" in name else len(shape) - 2
    if shape[axis] != num_heads:
        return tensor
    merged = (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])
    return replace(tensor, shape=merged, read=lambda: tensor.read().reshape(merged))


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


def _check_backbone(config: BertConfig, has_pooler: bool) -> None:
    """Refuse what a `BertBackbone` cannot hold, and warn of what it changes."""
    if not config.activation.startswith("gelu"):
        raise InputError(
            "KerasHub's BERT always uses GELU, so it cannot hold a ReLU or SiLU model."
        )
    if config.activation == "gelu" or config.layer_norm_epsilon != 1e-12:
        log.warning(
            "When KerasHub opens a saved BERT, it uses the tanh form of GELU and a LayerNorm "
            "epsilon of 1e-12. This model has %s and %g, so it will then answer differently.",
            config.activation,
            config.layer_norm_epsilon,
        )
    if config.attention_dropout != config.dropout:
        log.warning("KerasHub has one dropout rate: attention's becomes %g.", config.dropout)
    if not has_pooler:
        log.warning("This model has no pooler, so KerasHub's is random: train before using it.")


def backbone_of(model: OurModel) -> keras.Model:
    """Build a KerasHub `BertBackbone` with the weights of a model's encoder."""
    config = model.encoder.config
    weights = {k: v for k, v in all_weights(model).items() if Naming(FORM).names(k)}  # no head
    _check_backbone(config, has_pooler="pooler/kernel" in weights)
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
    if isinstance(model, TaskModel) and not model.task.stored.kerashub_classes:
        raise InputError(
            f"KerasHub has no BERT {type(model).__name__}, so the head would be lost. Save "
            '`model.encoder`, or use the format "huggingface".'
        )
    backbone = backbone_of(model)
    tokenizer = model.encoder.tokenizer
    theirs = _their_tokenizer(tokenizer) if tokenizer else None
    notes = replace(Notes.of(model, UNSTATED), pooler="pooler/kernel" in all_weights(model))
    if isinstance(model, TaskModel):
        lost = [
            name
            for name in ("labels", *model.task.defaults_of(STORED_IF_SET))
            if name in notes.options
        ]
        if lost:
            warn_of_loss("KerasHub", lost)
        task, layers = _their_task(model, backbone)
        naming = Naming(FORM, head_of(model))
        weights = model.named_weights()
        head = {k: v for k, v in weights.items() if naming.names(k) != Naming(FORM).names(k)}
        _fill(layers, head, naming)
        if theirs is not None:
            task.preprocessor = task.preprocessor_cls(theirs, sequence_length=model.max_length)
        task.save_to_preset(str(folder))
    else:
        backbone.save_to_preset(str(folder))
        if theirs is not None:
            theirs.save_to_preset(str(folder))
    write_json(folder / NOTES_FILE, notes.record())


def _their_task(
    model: TaskModel, backbone: keras.Model
) -> tuple[keras.Model, dict[str, keras.layers.Layer]]:
    """Build KerasHub's counterpart of a task model. Also returns its head's layers, to fill."""
    their_class = model.task.stored.kerashub_classes[0]
    if their_class == "BertTextEmbedder":
        if model.dense or model.truncate_dim:
            raise InputError("KerasHub's embedder has no dense layers and no truncate_dim.")
        options = {"pooling_mode": model.pooling, "normalize": model.normalize}
        return _models().BertTextEmbedder(backbone, **options), {}
    if their_class == "BertMaskedLM":
        if model.nsp:
            raise InputError(
                "KerasHub has no next sentence prediction. Save `model.with_nsp(False)` or "
                '`model.encoder`, or use the format "huggingface".'
            )
        log.warning(MLM_DIFFERENCE)
        task = _models().BertMaskedLM(backbone)
        return task, {"masked_lm_head": task.masked_lm_head}
    dropout = model.dropout
    if dropout is None:
        dropout = model.encoder.config.dropout_of_head()
    task = _models().BertTextClassifier(backbone, len(model.labels), dropout=dropout)
    return task, {"dense": task.output_dense}


def _their_tokenizer(tokenizer: Tokenizer) -> keras.layers.Layer:
    if len(tokenizer.ids) < len(tokenizer.vocabulary):
        raise InputError("KerasHub cannot hold a vocabulary in which an entry is repeated.")
    whole = tokenizer.added_tokens or tokenizer.verbatim_tokens
    if whole or not (tokenizer.split_chinese and tokenizer.segments):
        log.warning(
            "A KerasHub preset has no added tokens, always splits Chinese characters, and gives "
            "segment ids. %s keeps the tokenizer's settings for kbl.load only.",
            NOTES_FILE,
        )
    options = {"lowercase": tokenizer.lowercase, "strip_accents": tokenizer.strips_accents}
    return _models().BertTokenizer(list(tokenizer.vocabulary), **options)


def _fill(
    layers: Mapping[str, keras.layers.Layer], weights: Mapping[str, Tensor], naming: Naming
) -> None:
    """Assign our weights. A preset names a variable by the attributes that lead to it."""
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
