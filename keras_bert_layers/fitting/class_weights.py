"""Weights for classes, which become weights for a batch's targets."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from keras_bert_layers.backend import Tensor, ops
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.losses import weighted


def table_of(
    given: Any, labels: Sequence[str], targets: Iterable[Any], several: bool, by_name: bool = True
) -> np.ndarray:
    """A weight for each label: "balanced" by batches of `targets`, or as a dict gives them.

    With `several` labels to a row, it is the weight of a label's presence. With `by_name`, if the
    labels' names are numbers, a key that is a number is read as a name and not as an index.
    """
    if isinstance(given, str) and given == "balanced":
        counts, rows = np.zeros(len(labels)), 0
        for batch in map(np.asarray, targets):
            if several:
                counts += batch.sum(0)
            else:
                counts += np.bincount(batch[batch >= 0], minlength=len(labels))
            rows += len(batch)
        balance = rows - counts if several else counts.mean()
        return (balance / np.maximum(counts, 1)).astype("float32")
    if not hasattr(given, "items"):
        raise InputError(f"Class weights are 'balanced', or a dict; not {given!r}.")
    table = np.ones(len(labels), "float32")
    numbered = by_name and all(name.removeprefix("-").isdecimal() for name in labels)
    for key, weight in given.items():
        key = str(key) if numbered else key
        if not (key in labels if isinstance(key, str) else key in range(len(labels))):
            raise InputError(f"There is a class weight for {key!r}; the labels are {labels}.")
        table[labels.index(key) if isinstance(key, str) else key] = weight
    return table


def weigh(table: np.ndarray, several: bool, targets: Tensor, before: Tensor = None) -> Tensor:
    """The weight of each target, times any that its row had `before`."""
    if several:
        weights = ops.where(ops.greater(targets, 0), table, 1.0)
    else:
        weights = ops.take(table, ops.maximum(ops.cast(targets, "int32"), 0))
    return weights if before is None else weighted(weights, before)
