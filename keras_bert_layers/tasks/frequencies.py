"""Starting a new head's bias at the best constant answer to its training targets.

From a bias of zero, a run's first steps teach the whole encoder to give the commonest label, and a
short run may never get past that. Targets count by their weights, as they do in the loss.
"""

from collections.abc import Callable, Iterable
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


def log_frequencies(batches: Targets, labels: int) -> np.ndarray:
    """For a softmax. A target is a class's number, negative for none, or a row of shares."""
    counts = np.ones(labels)
    for targets, weights in batches:
        targets, weights = _aligned(targets, weights)
        if targets.dtype.kind == "f" and targets.shape[1:][-1:] == (labels,):
            counts += (targets * weights).reshape(-1, labels).sum(0)
        else:
            real = (targets >= 0) & (targets < labels)
            counts += np.bincount(targets[real].astype(int), weights[real], labels)
    logs = np.log(counts)
    return logs - logs.mean()  # which suits labels that are added to a trained head, too


def log_odds(batches: Targets, labels: int) -> np.ndarray:
    """For a sigmoid on each label."""
    present, total = _sums(batches, labels)
    return np.log((present + 0.5) / (total - present + 0.5))


def means(batches: Targets, labels: int) -> np.ndarray:
    """For a regression."""
    sums, total = _sums(batches, labels)
    return sums / np.where(total > 0, total, 1)


def _sums(batches: Targets, labels: int) -> tuple[np.ndarray, np.ndarray]:
    """For each label, the weighted sum of its targets, and the sum of their weights."""
    sums = np.zeros(labels)
    total = np.zeros(labels)
    for targets, weights in batches:
        targets, weights = _aligned(targets, weights)
        sums += (targets * weights).reshape(-1, labels).sum(0)
        total += weights.reshape(-1, labels).sum(0)
    return sums, total


def _aligned(targets: Any, weights: Any) -> tuple[np.ndarray, np.ndarray]:
    """With a weight for each target, where there may have been one for each row."""
    targets = np.asarray(targets)
    weights = np.asarray(1.0 if weights is None else weights, np.float64)
    missing_axes = (1,) * (targets.ndim - weights.ndim)
    if weights.size == targets.size:
        return targets, weights.reshape(targets.shape)
    return targets, np.broadcast_to(weights.reshape(weights.shape + missing_axes), targets.shape)
