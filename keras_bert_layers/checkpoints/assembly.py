"""From the contents of a checkpoint, in any format, to a model; and back to tensors."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from keras_bert_layers.backend import ops
from keras_bert_layers.checkpoints.names import stored
from keras_bert_layers.config import BertConfig
from keras_bert_layers.encoder import Encoder
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.base import blank_weights
from keras_bert_layers.tasks import MODELS
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """What a format's reader found. Tensors are read one at a time, to keep memory low."""

    source: str
    form: str  # the column of the name table
    config: BertConfig
    tokenizer: Tokenizer | None
    shapes: Mapping[str, tuple[int, ...]]
    read: Callable[[str], np.ndarray]
    task: str | None = None  # None for a bare encoder
    options: Mapping[str, Any] = field(default_factory=dict)


def holds(shapes: Mapping[str, Any], form: str, *paths: str) -> bool:
    """Whether a file has a tensor of any of these weights."""
    return any(name in shapes for path in paths for name in stored(path, form).names)


def assemble(checkpoint: Checkpoint) -> Any:
    """Build the model and fill every weight. Every tensor is used or reported."""
    shapes, form = checkpoint.shapes, checkpoint.form
    pooler = holds(shapes, form, "pooler/kernel", "pooler/bias")
    with blank_weights():
        model = encoder = Encoder(checkpoint.config, checkpoint.tokenizer, pooler=pooler)
        if checkpoint.task:
            model = MODELS[checkpoint.task](encoder, **checkpoint.options)
    weights = encoder.named_weights() | model.named_weights()
    places = {path: stored(path, form) for path in weights}

    wanted = {n: p.shape(weights[path].shape) for path, p in places.items() for n in p.names}
    if missing := [name for name in wanted if name not in shapes]:
        raise InputError(f"{checkpoint.source} lacks these tensors: {_listed(missing)}.")
    for name, shape in wanted.items():
        if tuple(shapes[name]) != shape:
            raise InputError(
                f"{checkpoint.source}: {name} has shape {tuple(shapes[name])}, "
                f"but the config calls for {shape}."
            )
    if unused := [name for name in shapes if name not in wanted]:
        log.warning("%s has tensors that are not used: %s.", checkpoint.source, _listed(unused))

    for path, place in places.items():
        weights[path].assign(place.join(checkpoint.read).astype(np.float32, copy=False))
    encoder.source = checkpoint.source
    return model


def tensors_of(weights: Mapping[str, Any], form: str) -> dict[str, np.ndarray]:
    tensors: dict[str, np.ndarray] = {}
    for path, weight in weights.items():
        tensors |= stored(path, form).split(ops.convert_to_numpy(weight))
    return tensors


def _listed(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
