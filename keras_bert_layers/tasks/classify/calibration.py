"""Making scores mean what they say: temperature scaling (Guo et al. 2017), and thresholds."""

import logging
from dataclasses import replace
from typing import TypeVar

import numpy as np

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.metrics.classes import best_threshold
from keras_bert_layers.tasks.classify.options import MULTI_LABEL, ClassifyOptions
from keras_bert_layers.tasks.task import Predict, answers_to

log = logging.getLogger(__name__)

COLDEST = 0.1
HOTTEST = 10.0

OptionsT = TypeVar("OptionsT", bound=ClassifyOptions)


def calibrated(task: OptionsT, rows: Rows, predict: Predict) -> OptionsT:
    """Fit a temperature, and for multi-label the thresholds, for a model that has neither."""
    multi_label = task.kind == MULTI_LABEL
    answers = answers_to(rows.records(*task.input_roles), predict)
    scores = np.array([np.fromiter(answer["scores"].values(), np.float32) for answer in answers])
    truth = np.zeros(scores.shape, bool)
    for row, labels in enumerate(rows["target"]):
        truth[row, labels] = True
    logits = _logits_of(scores, multi_label)

    temperature = _best_temperature(logits, truth, multi_label)
    if temperature is None:
        log.warning(
            "No temperature fits %s, which may be too small or easy. It stays 1.", rows.origin.name
        )
        temperature = 1.0
    if not multi_label:
        return replace(task, temperature=temperature)
    columns = zip(_scores_of(logits, temperature, multi_label).T, truth.T, strict=True)
    thresholds = [best_threshold(own_scores, own_truth) for own_scores, own_truth in columns]
    return replace(task, temperature=temperature, thresholds=thresholds)


def _logits_of(scores: np.ndarray, multi_label: bool) -> np.ndarray:
    """Undo the sigmoid, or the softmax."""
    logs = np.log(np.maximum(scores, 1e-37))
    if multi_label:
        return logs - np.log(np.maximum(1 - scores, 6e-8))
    return logs - logs.max(1, keepdims=True)


def _scores_of(logits: np.ndarray, temperature: float, multi_label: bool) -> np.ndarray:
    if multi_label:
        return 0.5 + 0.5 * np.tanh(logits / (2 * temperature))  # a sigmoid that cannot overflow
    odds = np.exp(logits / temperature)
    return odds / odds.sum(1, keepdims=True)


def _best_temperature(logits: np.ndarray, truth: np.ndarray, multi_label: bool) -> float | None:
    """Bisect for the least log loss, which is convex in 1 / temperature. None if it has none."""
    low = COLDEST
    high = HOTTEST
    for _ in range(20):
        middle = (low * high) ** 0.5
        slope = np.sum((_scores_of(logits, middle, multi_label) - truth) * logits, dtype=float)
        if slope > 0:  # the scores are too sure
            low = middle
        else:
            high = middle
    return None if low == COLDEST else round(low, 4)
