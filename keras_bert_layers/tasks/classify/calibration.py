"""Making scores mean what they say: temperature scaling (Guo et al. 2017), and thresholds."""

import logging
from dataclasses import replace
from typing import TypeVar

import numpy as np

from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.metrics.classes import best_threshold
from keras_bert_layers.tasks.classify.options import ClassifyOptions
from keras_bert_layers.tasks.task import Predict, answers_to

log = logging.getLogger(__name__)

COLDEST, HOTTEST = 0.1, 10.0

OptionsT = TypeVar("OptionsT", bound=ClassifyOptions)


def calibrated(task: OptionsT, rows: Rows, predict: Predict) -> OptionsT:
    """For a model that has none: the temperature, and for multi-label the thresholds."""
    answers = answers_to(rows.records("text", "text_pair"), predict)
    scores = np.array([np.fromiter(answer["scores"].values(), np.float32) for answer in answers])
    truth, several = np.zeros(scores.shape, bool), task.kind == "multi-label"
    for row, labels in enumerate(rows["target"]):
        truth[row, labels] = True
    logits = np.log(np.maximum(scores, 1e-37))
    logits -= np.log(np.maximum(1 - scores, 6e-8)) if several else logits.max(1, keepdims=True)

    def at(temperature: float) -> np.ndarray:
        if several:
            return 0.5 + 0.5 * np.tanh(logits / (2 * temperature))
        return (odds := np.exp(logits / temperature)) / odds.sum(1, keepdims=True)

    low, high = COLDEST, HOTTEST
    for _ in range(20):  # the log loss is convex in 1 / temperature, and this is its slope there
        middle = (low * high) ** 0.5
        too_sure = np.sum((at(middle) - truth) * logits, dtype=float) > 0
        low, high = (middle, high) if too_sure else (low, middle)
    if low == COLDEST:
        log.warning(
            "No temperature fits %s, which may be too small or easy. It stays 1.", rows.origin.name
        )
    chosen: Row = {"temperature": 1.0 if low == COLDEST else round(low, 4)}
    if several:
        columns = zip(at(chosen["temperature"]).T, truth.T, strict=True)
        chosen["thresholds"] = [best_threshold(*column) for column in columns]
    return replace(task, **chosen)
