import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_layers.encoder import Encoder
from keras_bert_layers.errors import InputError
from keras_bert_layers.files.columns import UNASKED_PAIRS, Labelled, read_labelled
from keras_bert_layers.files.labels import encode_targets, infer_targets
from keras_bert_layers.fitting.batching import Examples, collect, same_lengths
from keras_bert_layers.storage import PathLike
from keras_bert_layers.tasks.classify.model import Classifier

log = logging.getLogger(__name__)

COLUMNS = ("text", "text_pair", "label")  # that a user may name


def examples(
    model: Classifier,
    *,
    text: Sequence[str],
    labels: Sequence[Any],
    text_pair: Sequence[str] | None = None,
    class_weights: Mapping[str, float] | str | None = None,
) -> Examples:
    """Labels are names or indices; lists of them, or rows of 0 and 1, for multi-label; or scores.

    `class_weights` maps names to weights, or is "balanced" for the inverse of their frequencies.
    """
    rows = same_lengths(text=text, text_pair=text_pair, labels=labels)
    if model.pairs and text_pair is None:
        raise InputError("This model takes pairs; give text_pair too.")
    targets = _targets(model, labels)

    def encode(chunk: slice) -> tuple[Any, Any]:
        pair = None if text_pair is None else text_pair[chunk]
        return model.tokenizer.encode(text[chunk], pair, model.max_length, special_tokens=False)

    token_ids, segment_ids, cut = collect(rows, encode)
    weights = None if class_weights is None else _class_weights(model, targets, class_weights)
    return Examples(token_ids, segment_ids, tf.constant(targets), weights, int(np.sum(cut)))


def read(path: PathLike, model: Classifier | None, **options: Any) -> Labelled:
    names = (*COLUMNS, "encoding")
    pair = True if model is not None and model.pairs else None
    data = read_labelled(path, pair=pair, **{name: options.get(name) for name in names})
    if model is not None:  # report a label that it lacks now, not after an epoch of training
        encode_targets(data, model.kind, model.labels)
        if data.text_pair and not (model.pairs or options.get("text_pair")):
            log.warning(UNASKED_PAIRS, path)
    return data


def new_model(
    encoder: Encoder, data: Labelled, max_length: int | None, **options: Any
) -> Classifier:
    kind, names = infer_targets(data, options.get("kind"))
    pairs = data.text_pair is not None
    model = Classifier(encoder, names or None, kind=kind, pairs=pairs, max_length=max_length)
    if kind == "multi-label":  # from a bias of zero, rare labels collapse to "never"
        share = (encode_targets(data, kind, names).sum(0) + 0.5) / (len(data.text) + 1)
        model.head["classifier"].bias.assign(np.log(share / (1 - share)).astype(np.float32))
    return model


def columns(model: Classifier, data: Labelled, **options: Any) -> dict[str, Any]:
    return {
        "text": data.text,
        "text_pair": data.text_pair,
        "labels": Encoded(encode_targets(data, model.kind, model.labels)),
        "class_weights": options.get("class_weights"),
    }


class Encoded(list[Any]):
    """Targets that are already indices, and so cannot be mistaken for names such as "1"."""


def _targets(model: Classifier, labels: Sequence[Any]) -> np.ndarray:
    if isinstance(labels, Encoded):
        return np.array(labels)
    cells: list[Any] = [np.asarray(label).tolist() for label in labels]
    count = len(model.labels)
    if model.kind == "multi-label" and all(
        isinstance(cell, list) and len(cell) == count and set(cell) <= {0, 1} for cell in cells
    ):
        return np.array(cells, np.float32)
    cells = [tuple(map(str, cell)) if isinstance(cell, list) else str(cell) for cell in cells]
    data = Labelled(Path("labels"), [], None, cells, list(range(1, len(cells) + 1)))
    return encode_targets(data, model.kind, model.labels)


def _class_weights(
    model: Classifier, targets: np.ndarray, weights: Mapping[str, float] | str
) -> np.ndarray:
    """A weight for each target. For multi-label, it is the weight of a label's presence."""
    if model.kind == "regression":
        raise InputError("Regression has no classes to weight.")
    several = model.kind == "multi-label"
    if weights == "balanced":
        counts = targets.sum(0) if several else np.bincount(targets, minlength=len(model.labels))
        values = (len(targets) - counts if several else counts.mean()) / np.maximum(counts, 1)
    elif isinstance(weights, str) or set(map(str, weights)) - set(model.labels):
        raise InputError(
            f"Class weights are 'balanced', or weights for some of {model.labels}; not {weights}."
        )
    else:
        by_name = {str(name): weight for name, weight in weights.items()}
        values = np.array([by_name.get(name, 1.0) for name in model.labels])
    return (np.where(targets > 0, values, 1.0) if several else values[targets]).astype(np.float32)
