"""Starting a new head's bias at the best constant answer to its training targets.

From a bias of zero, a run's first steps teach the whole encoder to give the commonest label, and a
short run may never get past that. Targets count by their weights, as they do in the loss. Those
that only a user's own loss could read do not count.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from keras_bert_layers.backend import Tensor, keras

Targets = Iterable[tuple[Tensor, Tensor]]  # batches, each with its weights or None
Bias = Callable[[Targets, int], np.ndarray]  # from targets, and the number of labels


def start_bias(layer: keras.layers.Layer | None, bias_for: Bias, batches: Targets) -> None:
    """Set a layer's bias from the targets, unless it is frozen or has been trained.

    A user's own model may end with no such layer.
    """
    if layer is None:
        return
    bias = layer.get_weights()[1]
    if layer.trainable and not bias.any():
        layer.bias.assign(bias_for(batches, len(bias)).astype(np.float32))


def log_frequencies(batches: Targets, labels: int, axes: int = 1) -> np.ndarray:
    """Return the bias of a softmax.

    Targets are the numbers of classes on so many `axes`, or probabilities on one axis more.
    """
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
    """Return the bias of a sigmoid on each label."""
    sums, total = _sums(batches, labels)
    present = np.clip(sums, 0, total)
    return np.log((present + 0.5) / (total - present + 0.5))


def means(batches: Targets, labels: int) -> np.ndarray:
    """Return the bias of a regression."""
    sums, total = _sums(batches, labels)
    return sums / np.where(total > 0, total, 1)


def span_log_odds(batches: Targets, types: int, longest: int) -> np.ndarray | None:
    """Return the log-odds that a span is an entity of each type, or None without targets.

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
    """Return each label's weighted sum of targets, and the sum of their weights."""
    sums = np.zeros(labels)
    total = np.zeros(labels)
    for targets, weights in _with_weights(batches):
        if targets.size == len(targets) * labels:
            sums += (targets * weights).reshape(-1, labels).sum(0)
            total += weights.reshape(-1, labels).sum(0)
    return sums, total


def _with_weights(batches: Targets) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each batch's targets with a weight for each, given perhaps one for each row."""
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
