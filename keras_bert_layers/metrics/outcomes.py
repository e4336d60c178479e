"""How a model did on each row, which is what a paired comparison of two models needs."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keras_bert_layers.metrics.intervals import share_difference


class Outcome(NamedTuple):
    """How one row, or one query of a search, was answered.

    Attributes:
        row: its number among the rows. A query whose documents are all missing has none.
        asked: its inputs, by column.
        label: the true answer, as a file of errors shows it.
        predicted: the model's answer, in the same form.
        right: whether that counts as right. A number never does.
        merit: how good it is. More is better.
        values: what the score is computed from: a part and its whole, or a true and a predicted
            number.
        names: the model's names for the true labels or types of entity.
    """

    row: int | None
    asked: Mapping[str, object]
    label: object
    predicted: object
    right: bool
    merit: float
    values: tuple[float, float]
    names: Collection[str] = ()


class Outcomes(NamedTuple):
    """The outcomes that make up a report's main score.

    Attributes:
        score: the name of that score.
        difference: computes the interval of its difference, from each model's `values`.
    """

    score: str
    each: Sequence[Outcome]
    difference: Callable[[np.ndarray, np.ndarray], list[float]] = share_difference

    def renumbered(self, rows: Sequence[int]) -> "Outcomes":
        """Return the outcomes of some of the rows, given each one's number among them all."""
        each = [x if x.row is None else x._replace(row=rows[x.row]) for x in self.each]
        return self._replace(each=each)


def f1_share(actual: Collection[Hashable], predicted: Collection[Hashable]) -> tuple[int, int]:
    """Return a row's part of micro F1, and its whole."""
    return 2 * len(set(actual) & set(predicted)), len(actual) + len(predicted)


def merit_of(part: float, whole: float) -> float:
    """Return the share that a row earned. One with nothing to find, and nothing found, has all."""
    return part / whole if whole else 1.0
