from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax
from sklearn.calibration import calibration_curve
from sklearn.metrics import f1_score, log_loss, precision_recall_curve

import keras_bert_layers as kbl
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.metrics.classes import Reliability
from keras_bert_layers.tasks.classify import calibration
from keras_bert_layers.tasks.classify.task import Classify
from tests.helpers import small_encoder

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(-1, 2, (2000, 3))


def calibrated(kind, scores, labels):
    task = Classify(labels=list("abc"), kind=kind)
    rows = task.with_targets(Rows.of([{"text": "", "label": label} for label in labels]))
    answers = [{"scores": dict(zip("abc", row, strict=True))} for row in scores]
    return calibration.calibrated(task, rows, SimpleNamespace(stream=lambda rows: answers))


def test_the_temperature_is_the_one_with_the_least_log_loss():
    labels = [RNG.choice(list("abc"), p=row) for row in softmax(LOGITS / 2.5, 1)]
    best = minimize_scalar(lambda t: log_loss(labels, softmax(LOGITS / t, 1)), bounds=(0.2, 9)).x
    model = calibrated("multi-class", softmax(LOGITS, 1), labels)
    assert model.temperature == pytest.approx(best, abs=1e-3)


def test_each_threshold_has_the_best_f1():
    present = RNG.random(LOGITS.shape) < expit(LOGITS / 2 - [0, 1, 2])
    labels = [tuple(np.array(list("abc"))[row]) for row in present]
    model = calibrated("multi-label", expit(LOGITS), labels)
    columns = zip(present.T, expit(LOGITS / model.temperature).T, model.thresholds, strict=True)
    for truth, scores, threshold in columns:
        precision, recall, _ = precision_recall_curve(truth, scores)
        best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9))
        assert f1_score(truth, scores >= threshold) == pytest.approx(best)


def test_the_calibration_error_is_the_mean_gap_of_the_reliability_curve():
    scores, truth = RNG.random(500), RNG.random(500) < 0.4
    observed, promised = calibration_curve(truth, scores, n_bins=15)
    expected = np.average(abs(observed - promised), weights=np.histogram(scores, 15, (0, 1))[0])
    (reliability := Reliability()).add(scores, truth)
    assert reliability.error == pytest.approx(expected)


def test_answers_use_the_saved_temperature_and_thresholds(tmp_path):
    options = {"kind": "multi-label", "temperature": 2, "thresholds": [0.9, 0.2, 0.6]}
    model = kbl.Classifier(small_encoder(), list("abc"), **options)
    model.head["classifier"].set_weights([np.zeros((16, 3)), np.array([4.0, -2.0, 1.0])])
    kbl.save(model, tmp_path)
    [row] = kbl.predict(tmp_path, "tea")
    assert row["labels"] == ["c", "b"]
    assert [*row["scores"].values()] == pytest.approx(expit([2, -1, 0.5]))
