"""Telling whether a model has changed."""

import hashlib
from dataclasses import asdict
from typing import Any

from keras_bert_layers.backend import ops
from keras_bert_layers.io.digests import digest
from keras_bert_layers.models.encoder import Encoder, TokenModel


def weights_digest(model: TokenModel) -> str:
    """A fingerprint of a model's vocabulary and weights, whatever its name or format."""
    total = hashlib.sha256("\n".join(model.tokenizer.vocabulary).encode())
    for _, weight in sorted(model.named_weights().items()):
        total.update(weight.numpy())
    return total.hexdigest()[:16]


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
    return {
        f"the {role}'s {name}": value if len(str(value)) < 100 else digest([], value)
        for name, value in values.items()
    }
