"""Starting a new head's bias at the best constant answer to its training targets.

From a bias of zero, a run's first steps teach the whole encoder to give the commonest label, and a
short run may never get past that. Targets count by their weights, as they do in the loss. Those
that only a user's own loss could read do not count.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from keras_bert_layers.backend import keras

Targets = Iterable[tuple[Any, Any]]  # batches, each with its weights or None
Bias = Callable[[Targets, int], np.ndarray]  # from targets, and the number of labels


def start_bias(layer: keras.layers.Layer, bias_for: Bias, batches: Targets) -> None:
    """A layer that is frozen stays as it is, and so does one whose bias has been trained."""
    bias = layer.get_weights()[1]
    if layer.trainable and not bias.any():
        layer.bias.assign(bias_for(batches, len(bias)).astype(np.float32))


def log_frequencies(batches: Targets, labels: int, axes: int = 1) -> np.ndarray:
    """For a softmax. Targets are classes' numbers on so many `axes`, or shares on one more."""
    counts = np.ones(labels)
    for targets, weights in _with_weights(batches):
        if targets.shape[axes:] == (labels,):
            counts += (np.maximum(targets, 0) * weights).reshape(-1, labels).sum(0)
        else:
            real = (targets >= 0) & (targets < labels)
            counts += np.bincount(targets[real].astype(int), weights[real], labels)
    logs = np.log(counts)
    return logs - logs.mean()  # which suits labels that are added to a trained head, too


def log_odds(batches: Targets, labels: int) -> np.ndarray:
    """For a sigmoid on each label."""
    sums, total = _sums(batches, labels)
    present = np.clip(sums, 0, total)
    return np.log((present + 0.5) / (total - present + 0.5))


def means(batches: Targets, labels: int) -> np.ndarray:
    """For a regression."""
    sums, total = _sums(batches, labels)
    return sums / np.where(total > 0, total, 1)


def span_log_odds(batches: Targets, types: int, longest: int) -> np.ndarray | None:
    """Of a span's being an entity of each type. None if there are no targets.

    A token's targets are a code for each entity that starts there, and negative outside the text.
    """
    entities = np.ones(types)
    spans = 0
    for codes, _ in batches:
        lengths = np.count_nonzero(codes[..., 0] >= 0, axis=1)
        spans += sum(np.maximum(lengths - skipped, 0).sum() for skipped in range(longest))
        entities += np.bincount((codes[codes > 0].astype(int) - 1) % types, minlength=types)
    return np.log(entities / spans) if spans else None


def _sums(batches: Targets, labels: int) -> tuple[np.ndarray, np.ndarray]:
    """For each label, the weighted sum of its targets, and the sum of their weights."""
    sums = np.zeros(labels)
    total = np.zeros(labels)
    for targets, weights in _with_weights(batches):
        if targets.size == len(targets) * labels:
            sums += (targets * weights).reshape(-1, labels).sum(0)
            total += weights.reshape(-1, labels).sum(0)
    return sums, total


def _with_weights(batches: Targets) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """With a weight for each target, where there may have been one for each row."""
    for given, row_weights in batches:
        targets = np.asarray(given)
        if targets.dtype.kind not in "biuf":
            continue
        weights = np.asarray(1.0 if row_weights is None else row_weights, np.float64)
        if weights.size == targets.size:
            weights = weights.reshape(targets.shape)
        else:
            weights = weights.reshape(weights.shape + (1,) * (targets.ndim - weights.ndim))
        known = np.isfinite(targets)
        yield np.where(known, targets, 0), weights * known
