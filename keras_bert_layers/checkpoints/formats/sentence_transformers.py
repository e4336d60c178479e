"""What sentence-transformers adds to a Hugging Face folder: pooling, layers and prompts."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from keras_bert_layers.checkpoints.assembly import Checkpoint
from keras_bert_layers.checkpoints.formats import huggingface_weights
from keras_bert_layers.checkpoints.tensors import StoredTensor
from keras_bert_layers.errors import InputError
from keras_bert_layers.io import model_files
from keras_bert_layers.io.model_files import BODY_CONFIG, MODEL_CONFIG, MODULES, SETFIT
from keras_bert_layers.io.storage import optional_json, read_json, reading, write_json
from keras_bert_layers.models.task_models import Embedder
from keras_bert_layers.tasks.embed.task import Embed

log = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]

ACTIVATIONS = {
    "identity": "linear.Identity",
    "tanh": "activation.Tanh",
    "sigmoid": "activation.Sigmoid",
    "relu": "activation.ReLU",
    "gelu": "activation.GELU",
}
FLAGS = {
    "cls": "pooling_mode_cls_token",
    "mean": "pooling_mode_mean_tokens",
    "max": "pooling_mode_max_tokens",
}


def read(folder: Path, body: Checkpoint) -> Checkpoint:
    """Add a folder's sentence-transformers modules to the checkpoint of its encoder."""
    chain = model_files.modules_of(folder)
    modules = dict(chain)
    with reading(modules["Transformer"]):
        length = model_files.body_settings(folder).get("max_seq_length")
        if length and body.config.rotary_base and length > body.config.max_positions:
            # Rotary positions have no table to run out of, so that library reads this much.
            body = replace(body, config=replace(body.config, max_positions=length))
        if not length and body.config.rotary_base and body.tokenizer:
            length = body.tokenizer.max_length
        if length:
            length = min(length, body.config.max_positions)
    if "Pooling" not in modules:  # a cross-encoder, whose head is transformers' own
        if not length:
            return body
        return replace(body, options={**body.options, "max_length": length})
    if any((folder / name).exists() for name in SETFIT):
        log.warning(
            "%s is a SetFit model. Its head is a pickle, which is not loaded, so this is only its "
            "Embedder. To get labels, train a head on it with `kbl finetune classify`.",
            body.source,
        )
    with reading(folder / MODEL_CONFIG):
        settings = optional_json(folder / MODEL_CONFIG)
        prompts = _prompts(settings.get("prompts") or {}, body)
        options = {"truncate_dim": settings.get("truncate_dim"), "max_length": length}
        options["similarity"] = settings.get("similarity_fn_name") or "cosine"
        if any(prompts.values()):  # later versions write two empty ones for every model
            options |= {"prompts": prompts, "default_prompt": settings.get("default_prompt_name")}
    options |= _pooling(modules["Pooling"])
    layers = [_dense(path) for kind, path in chain if kind == "Dense"]
    options |= {"normalize": "Normalize" in modules, "dense": [layer for layer, _ in layers]}
    options["dimensions"] = body.options.get("dimensions", [])  # which only our own notes have
    tensors = dict(body.tensors)
    for number, (_, found) in enumerate(layers):
        tensors |= {f"dense_{number}.{name}": tensor for name, tensor in found.items()}
    return replace(body, tensors=tensors, task=Embed.name, options=options)


def write(model: Embedder, tensors: Arrays, folder: Path) -> Arrays:
    """Write the layout of version 2, which later ones read too. Returns the encoder's tensors."""
    write_json(folder / MODULES, _module_records(model))
    write_json(folder / BODY_CONFIG, {"max_seq_length": model.max_length, "do_lower_case": False})
    _write_model_config(model, folder / MODEL_CONFIG)
    _write_pooling(model, folder / "1_Pooling")
    for number, (units, activation) in enumerate(model.dense):
        own = {name: tensors[f"dense_{number}.{name}"] for name in ("linear.weight", "linear.bias")}
        _write_dense(own, units, activation, folder / f"{2 + number}_Dense")
    return {name: x for name, x in tensors.items() if not name.startswith("dense_")}


def _module_records(model: Embedder) -> list[dict[str, object]]:
    kinds = ["Transformer", "Pooling"]
    kinds += ["Dense"] * len(model.dense)
    if model.normalize:
        kinds.append("Normalize")
    records = []
    for index, kind in enumerate(kinds):
        path = f"{index}_{kind}" if index else ""
        class_path = f"sentence_transformers.models.{kind}"
        records.append({"idx": index, "name": str(index), "path": path, "type": class_path})
    return records


def _write_model_config(model: Embedder, path: Path) -> None:
    """Write the prompts and the settings for comparing vectors, if the model has any."""
    settings = {
        "prompts": model.task.prompts_with_document(),
        "default_prompt_name": model.default_prompt,
        "truncate_dim": model.truncate_dim,
        "similarity_fn_name": model.options().get("similarity"),
    }
    stated = {name: value for name, value in settings.items() if value}
    if stated:
        write_json(path, stated | {"model_type": "SentenceTransformer"})


def _write_pooling(model: Embedder, folder: Path) -> None:
    settings = {"word_embedding_dimension": model.encoder.config.hidden_size}
    settings |= {flag: mode == model.pooling for mode, flag in FLAGS.items()}
    if not model.task.include_prompt:
        settings["include_prompt"] = False
    folder.mkdir()
    write_json(folder / "config.json", settings)


def _write_dense(tensors: Arrays, units: int, activation: str, folder: Path) -> None:
    if activation not in ACTIVATIONS:
        raise InputError(f"sentence-transformers has no activation {activation}.")
    settings = {
        "in_features": tensors["linear.weight"].shape[1],
        "out_features": units,
        "bias": True,
        "activation_function": f"torch.nn.modules.{ACTIVATIONS[activation]}",
    }
    folder.mkdir()
    write_json(folder / "config.json", settings)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def _dense(folder: Path) -> tuple[tuple[int, str], dict[str, StoredTensor]]:
    """Read a Dense module: its width and activation, and its tensors."""
    settings = read_json(folder / "config.json")
    tensors = huggingface_weights.read(folder)
    with reading(folder / "config.json"):
        units = settings["out_features"]
        function = settings.get("activation_function", "Tanh")
        activation = function.rpartition(".")[2].lower()
        if activation not in ACTIVATIONS:
            raise InputError(f"Its activation, {function}, is not supported.")
        if settings.get("use_residual") or tensors["linear.weight"].shape[0] != units:
            raise InputError("It has a residual, or is not as wide as its weights.")
    if not settings.get("bias", True):
        tensors["linear.bias"] = StoredTensor((units,), "float32", lambda: np.zeros(units))
    return (units, activation), tensors


def _prompts(stated: dict[str, str], body: Checkpoint) -> dict[str, str]:
    """Return the prompts, without a `document` prompt that `write` added.

    That copy would hide a later change to the `passage` prompt.
    """
    ours = body.options.get("prompts", {})
    if Embed(prompts=ours).prompts_with_document() == stated:
        return ours
    return stated


def _pooling(folder: Path) -> dict[str, object]:
    path = folder / "config.json"
    settings = read_json(path)
    with reading(path):
        by_flag = {flag: mode for mode, flag in FLAGS.items()}
        flags = [key for key, on in settings.items() if key.startswith("pooling_mode_") and on]
        chosen = settings.get("pooling_mode") or [by_flag.get(f, f) for f in flags] or "mean"
        modes = [chosen] if isinstance(chosen, str) else chosen
        if len(modes) > 1 or modes[0] not in FLAGS:
            raise InputError(f"Pooling by {' and '.join(modes)} is not one of {', '.join(FLAGS)}.")
    return {"pooling": modes[0], "include_prompt": settings.get("include_prompt") is not False}
