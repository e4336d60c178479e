"""Choosing the score below which a classifier declines to answer."""

import math
from dataclasses import replace

import numpy as np

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.tasks.classify import Classify
from keras_bert_layers.tasks.classify.labels import MULTI_CLASS
from keras_bert_layers.tasks.classify.scores import are_right
from keras_bert_layers.tasks.task import Predict, Task, answers_to

LUCK = 0.05


def fewest_rows(precision: float) -> int:
    """With fewer, a model of that precision gets them all right more than one time in twenty."""
    return math.ceil(math.log(LUCK) / math.log(precision))


def ready_to_abstain(task: Task, dev: Rows, precision: float) -> Classify:
    """The task with a threshold of 0, if these rows can show such a precision."""
    asked = argument("min_precision", precision)
    if not (isinstance(task, Classify) and task.kind == MULTI_CLASS):
        raise InputError(f"{asked} is for a model that chooses one class for each row.")
    if not 0 < precision < 1:
        raise InputError(f"{asked} must be above 0 and below 1.")
    if len(dev) < fewest_rows(precision):
        raise InputError(
            f"{dev.origin.name} has {len(dev):,} rows, and it takes at least "
            f"{fewest_rows(precision):,} answered ones to support {asked}. Give more, or ask for "
            "less."
        )
    return replace(task, abstain_below=0.0)


def abstaining(task: Classify, dev: Rows, predict: Predict, precision: float) -> Classify:
    """With the lowest threshold at which enough rows are answered, and with that precision.

    It lies halfway between the scores on its two sides.
    """
    answers = list(answers_to(dev.records("text", "text_pair"), predict))
    scores = np.array([answer["score"] for answer in answers])
    order, counts = np.argsort(-scores), np.arange(len(scores)) + 1
    ranked, below = scores[order], np.append(scores[order][1:], -np.inf)
    reached = np.cumsum(are_right(dev, answers, task.labels)[order]) / counts
    # Scores within rounding of each other cannot be told apart on another machine.
    usable = (ranked - below > 1e-6) & (counts >= fewest_rows(precision))
    if not (good := np.flatnonzero(usable & (reached >= precision))).size:
        best = np.argmax(np.where(usable, reached, -1))
        raise InputError(
            f"No threshold reaches a precision of {precision:g} on {fewest_rows(precision):,} or "
            f"more rows of {dev.origin.name}. The best is {reached[best]:.3f}, on {best + 1:,}. "
            "The training is kept: give the same command a lower "
            f"{argument('min_precision')}."
        )
    return replace(task, abstain_below=max(float(ranked[good[-1]] + below[good[-1]]) / 2, 0.0))
