"""Choosing the score below which a classifier declines to answer."""

import math
from dataclasses import replace
from typing import TypeVar

import numpy as np

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.metrics.intervals import wilson
from keras_bert_layers.tasks.classify.options import ClassifyOptions
from keras_bert_layers.tasks.classify.scores import are_right
from keras_bert_layers.tasks.task import Predict, answers_to

# The normal quantile of a one-sided 99% bound. The threshold is the best of many, and new rows
# are a sample too, so with a 95% bound the precision would be missed over one time in ten.
SURENESS = 2.33

OptionsT = TypeVar("OptionsT", bound=ClassifyOptions)


def fewest_rows(precision: float) -> int:
    """Return the fewest rows whose lower bound reaches a precision, if all of them are right."""
    return math.ceil(SURENESS**2 * precision / (1 - precision))


def require_enough_rows(dev: Rows, precision: float) -> None:
    """Raise unless these rows could show such a precision."""
    asked = argument("min_precision", precision)
    if not 0 < precision < 1:
        raise InputError(f"{asked} must be above 0 and below 1.")
    if len(dev) < fewest_rows(precision):
        raise InputError(
            f"{dev.origin.name} has {len(dev):,} distinct rows, and it takes at least "
            f"{fewest_rows(precision):,} answered ones to support {asked}. Give more, or ask for "
            "less."
        )


def abstaining(task: OptionsT, dev: Rows, predict: Predict, precision: float) -> OptionsT:
    """Return the task with the threshold that the rows support."""
    answers = list(answers_to(dev.records(*task.input_roles), predict))
    confidence = np.array([answer.get("confidence", answer["score"]) for answer in answers])
    right = are_right(dev, answers, task.labels)
    return replace(task, abstain_below=threshold(confidence, right, precision, dev.origin.name))


def threshold(confidence: np.ndarray, right: np.ndarray, precision: float, source: str) -> float:
    """Return the lowest threshold at which a lower confidence bound reaches the precision.

    It lies halfway between the rows on its two sides.
    """
    order = np.argsort(-confidence)
    ranked = confidence[order]
    below = np.append(ranked[1:], -np.inf)
    counts = np.arange(len(ranked)) + 1
    bounds, _ = wilson(np.cumsum(right[order]), counts, SURENESS)
    # Scores within rounding of each other cannot be told apart on another machine.
    bounds = np.where(ranked - below > 1e-6, bounds, 0)
    good = np.flatnonzero(bounds >= precision)
    if not good.size:
        raise InputError(
            f"No threshold makes sure of a precision of {precision:g}: the most that the "
            f"{len(ranked):,} rows of {source} support is {math.floor(100 * bounds.max()) / 100}. "
            f"The training is kept: try again with a lower {argument('min_precision')}."
        )
    return max(float(ranked[good[-1]] + below[good[-1]]) / 2, 0.0)
