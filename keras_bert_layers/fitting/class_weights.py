"""Weights for classes, which become weights for a batch's targets."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from keras_bert_layers.backend import Tensor, ops
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.losses import weighted


def table_of(
    given: str | Mapping[str | int, float],
    labels: Sequence[str],
    targets: Iterable[Tensor],
    several: bool,
    by_name: bool = True,
) -> np.ndarray:
    """Return a weight for each label: "balanced" by batches of `targets`, or as a dict gives them.

    With `several` labels to a row, it is the weight of a label's presence. With `by_name`, if the
    labels' names are numbers, a key that is a number is read as a name and not as an index.
    """
    if isinstance(given, str) and given == "balanced":
        return _balanced(len(labels), targets, several)
    if not hasattr(given, "items"):
        raise InputError(f"Class weights are 'balanced', or a dict; not {given!r}.")
    table = np.ones(len(labels), "float32")
    numbered = by_name and all(name.removeprefix("-").isdecimal() for name in labels)
    for key, weight in given.items():
        if numbered:
            key = str(key)
        table[_index_of(key, labels)] = weight
    return table


def _balanced(size: int, targets: Iterable[Tensor], several: bool) -> np.ndarray:
    """Weigh each label in inverse proportion to how often it occurs."""
    counts = np.zeros(size)
    rows = 0
    for batch in map(np.asarray, targets):
        if several:
            counts += batch.sum(0)
        else:
            counts += np.bincount(batch[batch >= 0], minlength=size)
        rows += len(batch)
    balance = rows - counts if several else counts.mean()
    return (balance / np.maximum(counts, 1)).astype("float32")


def _index_of(key: str | int, labels: Sequence[str]) -> int:
    if isinstance(key, str):
        if key in labels:
            return labels.index(key)
    elif key in range(len(labels)):
        return key
    raise InputError(f"There is a class weight for {key!r}; the labels are {labels}.")


def weigh(table: np.ndarray, several: bool, targets: Tensor, before: Tensor = None) -> Tensor:
    """Return the weight of each target, times any that its row had `before`."""
    if several:
        weights = ops.where(ops.greater(targets, 0), table, 1.0)
    else:
        weights = ops.take(table, ops.maximum(ops.cast(targets, "int32"), 0))
    return weighted(weights, before)
