from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.data.columns import Labelled, read_labelled, unasked_pairs
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.batching import CHUNK, Examples, collect
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.layers.shapes import count_rows
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.tasks.base import take_head
from keras_bert_layers.tasks.classify.label_cells import named
from keras_bert_layers.tasks.classify.labels import (
    GivenLabels,
    encode_targets,
    infer_targets,
    new_labels,
)
from keras_bert_layers.tasks.classify.model import Classifier, gives_odds
from keras_bert_layers.tasks.spec import Options

COLUMNS = ("text", "text_pair", "label")  # that a user may name
ClassWeights = Mapping[str, float] | str


def examples(
    model: Classifier,
    *,
    text: Sequence[str],
    labels: Sequence[Any],
    text_pair: Sequence[str] | None = None,
    class_weights: ClassWeights | None = None,
) -> Examples:
    """Labels are names or indices; lists of them, or rows of 0 and 1, for multi-label; or scores.

    `class_weights` maps names to weights, or is "balanced" for the inverse of their frequencies.
    """
    count_rows(text=text, text_pair=text_pair, labels=labels)
    if model.pairs and text_pair is None:
        raise InputError("This model takes pairs; give text_pair too.")
    return _examples(model, text, text_pair, _targets(model, labels), class_weights)


def from_file(model: Classifier, data: Labelled, options: Options) -> Examples:
    targets = encode_targets(data, model.kind, model.labels)
    return _examples(model, data.text, data.text_pair, targets, options.get("class_weights"))


def _examples(
    model: Classifier,
    text: Sequence[str],
    text_pair: Sequence[str] | None,
    targets: Any,
    class_weights: ClassWeights | None,
) -> Examples:
    def encode(chunk: slice) -> tuple[Any, Any]:
        pair = None if text_pair is None else text_pair[chunk]
        return model._encode(text[chunk], pair)

    if gives_odds(model) and not 0 <= np.min(targets) <= np.max(targets) <= 1:
        raise InputError(
            f"This model's output is a logit, so its labels must be from 0 to 1, and these are "
            f"from {np.min(targets):g} to {np.max(targets):g}. Scale them, or train a new head."
        )
    at_once = 64 if model.long_texts == "windows" else CHUNK  # each is padded to its longest text
    token_ids, segment_ids, cut = collect(len(text), encode, at_once)
    values = None if class_weights is None else _class_weights(model, targets, class_weights)
    if model.kind != "multi-label":
        weights = None if values is None else values[targets]
        return Examples(token_ids, segment_ids, tf.constant(targets), weights, int(np.sum(cut)))
    present = tf.RaggedTensor.from_row_lengths(_flat(targets), [len(row) for row in targets])

    def multi_hot(rows: tf.Tensor) -> tf.Tensor:
        """For a batch at a time: all rows times all labels may not fit in memory."""
        taken, shape = tf.gather(present, rows), (tf.size(rows, tf.int64), len(model.labels))
        places = tf.stack([taken.value_rowids(), taken.values], axis=1)
        return tf.scatter_nd(places, tf.ones_like(taken.values, tf.float32), shape)

    def weigh(rows: tf.Tensor) -> tf.Tensor:
        return tf.where(multi_hot(rows) > 0, values, 1.0)

    weighed = None if values is None else weigh
    return Examples(token_ids, segment_ids, multi_hot, weighed, int(np.sum(cut)))


def _flat(rows: Sequence[Sequence[int]]) -> np.ndarray:
    return np.fromiter(chain.from_iterable(rows), np.int64)


def _counts(model: Classifier, targets: Any) -> np.ndarray:
    found = _flat(targets) if model.kind == "multi-label" else targets
    return np.bincount(found, minlength=len(model.labels))


def read(path: PathLike, model: Classifier | None, options: Options) -> Labelled:
    names = (*COLUMNS, "encoding")
    pair = True if model is not None and model.pairs else None
    data = read_labelled(path, pair=pair, **{name: options.get(name) for name in names})
    data = named(data, options.get("labels"), model.labels if model else ())
    if model is not None:  # report a label that it lacks now, not after an epoch of training
        encode_targets(data, model.kind, model.labels)
        if data.text_pair and not model.pairs and "text_pair" in data.guessed:
            raise unasked_pairs(path)
    return data


def new_model(
    encoder: Encoder, data: Labelled, max_length: int | None, options: Options
) -> Classifier:
    kind, names = infer_targets(data, options.get("kind"))
    chosen: dict[str, Any] = {
        "pairs": data.text_pair is not None,
        "long_texts": options.get("long_texts") or "start",
    }
    return _started(
        Classifier(encoder, names or None, kind=kind, max_length=max_length, **chosen), data
    )


def continued(
    old: Classifier, data: Labelled, max_length: int | None, options: Options
) -> Classifier:
    """New labels follow the old ones. A calibration does not outlast further training."""
    if options.get("kind") not in (None, old.kind):
        raise InputError(f"This model is {old.kind}, and not {options['kind']}.")
    if old.pairs and data.text_pair is None:
        raise InputError(f"This model takes pairs, and {data.path} has single texts.")
    kept = {k: v for k, v in old.options().items() if k not in ("temperature", "thresholds")}
    kept["labels"] = [*old.labels, *new_labels(data, old.kind, old.labels)]
    kept["pairs"], kept["max_length"] = data.text_pair is not None, max_length or old.max_length
    kept["long_texts"] = options.get("long_texts") or old.long_texts
    return take_head(_started(Classifier(old.encoder, **kept), data), old)


def _started(model: Classifier, data: Labelled) -> Classifier:
    if model.kind == "multi-label":
        targets = encode_targets(data, model.kind, model.labels)
        model._start_at(_counts(model, targets), len(data.label))
    return model


def graph_targets(model: Classifier, labels: tf.Tensor) -> tf.Tensor:
    """Names become indices. As in a list, a number is a name where the names are numbers."""
    numbered = all(name.removeprefix("-").isdecimal() for name in model.labels)
    if model.kind != "multi-class" or not (
        labels.dtype == tf.string or (numbered and labels.dtype.is_integer)
    ):
        if labels.dtype == tf.string:
            raise InputError(f"In a tf.data dataset, {model.kind} labels must be numbers.")
        if model.kind != "multi-class" or labels.shape[1:].num_elements() != 1:
            return labels
        allowed = tf.cast([IGNORED, *range(len(model.labels))], tf.float32)
        stray = tf.raw_ops.ListDiff(x=tf.cast(tf.reshape(labels, [-1]), tf.float32), y=allowed).out
        message = f"Classes are numbered from 0 to {len(model.labels) - 1}, and not:"
        with tf.control_dependencies([tf.Assert(tf.size(stray) == 0, [message, stray])]):
            return tf.identity(labels)
    names = tf.reshape(labels if labels.dtype == tf.string else tf.as_string(labels), (-1, 1))
    found = names == model.labels
    unknown = tf.boolean_mask(names, ~tf.reduce_any(found, axis=1))
    message = f"The model's labels are {', '.join(model.labels)}, and not:"
    with tf.control_dependencies([tf.Assert(tf.size(unknown) == 0, [message, unknown])]):
        return tf.argmax(found, axis=1, output_type=tf.int32)


def _targets(model: Classifier, labels: Sequence[Any]) -> Any:
    labels = [label.decode() if isinstance(label, bytes) else label for label in labels]
    cells: list[Any] = [np.asarray(label).tolist() for label in labels]
    count = len(model.labels)
    multi_hot = (isinstance(x, list) and len(x) == count and set(x) <= {0, 1} for x in cells)
    if model.kind == "multi-label" and all(multi_hot):
        return [np.flatnonzero(cell).tolist() for cell in cells]
    cells = [tuple(map(str, cell)) if isinstance(cell, list) else str(cell) for cell in cells]
    return encode_targets(GivenLabels(cells), model.kind, model.labels)


def _class_weights(model: Classifier, targets: Any, weights: ClassWeights) -> np.ndarray:
    """A weight for each label. For multi-label, it is the weight of its presence."""
    if model.kind == "regression":
        raise InputError("Regression has no classes to weight.")
    several = model.kind == "multi-label"
    if weights == "balanced":
        counts = _counts(model, targets)
        values = (len(targets) - counts if several else counts.mean()) / np.maximum(counts, 1)
    elif isinstance(weights, str) or set(map(str, weights)) - set(model.labels):
        raise InputError(
            f"Class weights are 'balanced', or weights for some of {model.labels}; not {weights}."
        )
    else:
        by_name = {str(name): weight for name, weight in weights.items()}
        values = np.array([by_name.get(name, 1.0) for name in model.labels])
    return values.astype(np.float32)
