"""Making scores mean what they say: temperature scaling (Guo et al. 2017), and thresholds."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from keras_bert_layers.data.columns import Labelled
from keras_bert_layers.data.names import Row
from keras_bert_layers.io.progress import progress
from keras_bert_layers.layers.base import set_untracked
from keras_bert_layers.metrics.classes import best_threshold
from keras_bert_layers.tasks.classify.labels import encode_targets
from keras_bert_layers.tasks.classify.model import Classifier
from keras_bert_layers.tasks.spec import Predict

log = logging.getLogger(__name__)

COLDEST, HOTTEST = 0.1, 10.0


def rows_of(data: Labelled) -> list[Row]:
    texts = {"text": data.text} | ({"text_pair": data.text_pair} if data.text_pair else {})
    return [dict(zip(texts, row, strict=True)) for row in zip(*texts.values(), strict=True)]


def answers_to(rows: Sequence[Row], predict: Predict) -> Iterator[Row]:
    return progress("Scoring", predict.stream(rows), unit="rows", total=len(rows))


def calibrate(model: Classifier, data: Labelled, predict: Predict) -> Row:
    """Set the temperature of a model that has none, and for multi-label its thresholds."""
    answers = answers_to(rows_of(data), predict)
    scores = np.array([np.fromiter(answer["scores"].values(), np.float32) for answer in answers])
    truth, several = np.zeros(scores.shape, bool), model.kind == "multi-label"
    for row, labels in enumerate(encode_targets(data, model.kind, model.labels)):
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
            "No temperature fits %s, which may be too small or easy. It stays 1.", data.path
        )
    chosen: Row = {"temperature": 1.0 if low == COLDEST else round(low, 4)}
    if several:
        columns = zip(at(chosen["temperature"]).T, truth.T, strict=True)
        chosen["thresholds"] = [best_threshold(*column) for column in columns]
    set_untracked(model, **chosen)
    return chosen
