"""Telling whether a model has changed, and so whether what is known of it still holds."""

import hashlib
from dataclasses import asdict
from typing import Any

from keras_bert_layers.backend import keras, layers_within, ops
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.provenance import versions
from keras_bert_layers.models.encoder import Encoder, TokenModel
from keras_bert_layers.models.task_model import OurModel, all_weights
from keras_bert_layers.tasks.options import NOT_COMPARED


def weights_digest(model: TokenModel) -> str:
    """A fingerprint of a model's vocabulary and weights, whatever its name or format."""
    total = hashlib.sha256("\n".join(model.tokenizer.vocabulary).encode())
    for _, weight in sorted(model.named_weights().items()):
        total.update(weight.numpy())
    return total.hexdigest()[:16]


def saved_digest(model: OurModel) -> str:
    """A fingerprint of the weights that a model uses, which saving and loading leave as it is."""
    total, used = hashlib.sha256(), model.named_weights()
    for path, weight in sorted(all_weights(model).items()):
        if path in used:
            total.update(ops.convert_to_numpy(weight))
    return total.hexdigest()[:16]


def origin_of(model: keras.Model) -> dict[str, Any]:
    """The record of the run that made these very weights; or else just the model's base."""
    encoders = [model.encoder] if isinstance(model, OurModel) else layers_within(model)
    known = next((x.provenance for x in encoders if isinstance(x, Encoder)), None)
    recorded = known.record.get("weights") if known and isinstance(model, OurModel) else None
    if known and recorded and recorded == saved_digest(model):
        return known.record
    return {"base": known and known.as_base(), "versions": versions()}


def base_digest(encoder: Encoder) -> str:
    """A fingerprint of the weights that lie under an adapter."""
    total = hashlib.sha256()
    for path, weight in sorted(encoder.named_weights().items()):
        if in_body(path) and "/adapter/" not in path:
            total.update(ops.convert_to_numpy(weight))
    return total.hexdigest()[:16]


def in_body(path: str) -> bool:
    """Whether a weight is of the embeddings or a block, and not of the pooler or a head."""
    return path.startswith(("embedding/", "relative/", "block_"))


def settings_of(model: TokenModel, role: str) -> dict[str, Any]:
    """All else that decides a model's outputs, entry by entry, so that a change can be named."""
    values = model.encoder.config.stored() | model.tokenizer.get_config() | asdict(model.task)
    # Stored fingerprints lack these, and would seem to be another model's if they were counted.
    left_out = {"head_dropout", *model.task.defaults_of(NOT_COMPARED)}
    settings = {}
    for name, value in values.items():
        if name in left_out:
            continue
        if len(str(value)) >= 100:
            value = digest([], value)
        settings[f"the {role}'s {name}"] = value
    return settings
