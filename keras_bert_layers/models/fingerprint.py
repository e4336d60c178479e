"""Telling whether a model has changed, and so whether what is known of it still holds."""

import hashlib
from dataclasses import asdict

from keras_bert_layers.backend import keras, layers_within, ops
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.provenance import versions
from keras_bert_layers.models.encoder import Encoder, TokenModel
from keras_bert_layers.models.task_model import OurModel, all_weights
from keras_bert_layers.tasks.options import NOT_COMPARED


def weights_digest(model: TokenModel) -> str:
    """Return a fingerprint of a model's vocabulary and weights, whatever its name or format."""
    total = hashlib.sha256("\n".join(model.tokenizer.vocabulary).encode())
    for _, weight in sorted(model.named_weights().items()):
        total.update(weight.numpy())
    return total.hexdigest()[:16]


def saved_digest(model: OurModel) -> str:
    """Return a fingerprint of the weights that a model uses. Saving and loading keep it."""
    total = hashlib.sha256()
    used = model.named_weights()
    for path, weight in sorted(all_weights(model).items()):
        if path in used:
            total.update(ops.convert_to_numpy(weight))
    return total.hexdigest()[:16]


def origin_of(model: keras.Model) -> dict[str, object]:
    """Return the record of the run that made these very weights, or else just the model's base."""
    layers = [model.encoder] if isinstance(model, OurModel) else layers_within(model)
    provenance = next((x.provenance for x in layers if isinstance(x, Encoder)), None)
    if provenance is None:
        return {"base": None, "versions": versions()}
    recorded = provenance.record.get("weights")
    if isinstance(model, OurModel) and recorded and recorded == saved_digest(model):
        return provenance.record
    return {"base": provenance.as_base(), "versions": versions()}


def base_digest(encoder: Encoder) -> str:
    """Return a fingerprint of the weights that lie under an adapter."""
    total = hashlib.sha256()
    for path, weight in sorted(encoder.named_weights().items()):
        if in_body(path) and "/adapter/" not in path:
            total.update(ops.convert_to_numpy(weight))
    return total.hexdigest()[:16]


def in_body(path: str) -> bool:
    """Whether a weight is of the embeddings or a block, and not of the pooler or a head."""
    return path.startswith(("embedding/", "relative/", "block_"))


def settings_of(model: TokenModel, role: str) -> dict[str, object]:
    """Return all else that decides a model's outputs, by name, so that a change can be named."""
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
