"""The best epoch is chosen in the direction of the task's main score."""

import math

import pytest

import keras_bert_layers as kbl
from keras_bert_layers.errors import TrainingError
from keras_bert_layers.metrics.directions import direction_of
from keras_bert_layers.tasks.task import Scored
from tests.helpers import small_encoder

ROWS = {"text": ["good tea", "bad tea"], "label": ["good", "bad"]}
DEV = {"text": ["good film", "bad film"], "label": ["good", "bad"]}


def best_step(name, values, folder, monkeypatch, **keywords):
    each = iter(values)
    task = kbl.Classifier.TASK
    monkeypatch.setattr(task, "score", lambda *_: Scored({name: next(each, 0.0)}))
    encoder = small_encoder(num_layers=1)
    return kbl.finetune("classify", encoder, ROWS, folder, dev=DEV, epochs=len(values), **keywords)[
        "step"
    ]


def test_a_score_that_should_fall_keeps_its_lowest_epoch(tmp_path, monkeypatch):
    values = [math.nan, 0.2, 0.9, 0.5, 0.1]  # patience ends the run before the last
    assert best_step("mae", values, tmp_path, monkeypatch, patience=2) == 2


@pytest.mark.slow
def test_a_task_declares_a_direction_that_the_name_does_not_show(tmp_path, monkeypatch):
    with pytest.raises(TrainingError, match="Give the task directions"):
        best_step("regret", [0.5, 0.2, 0.9], tmp_path / "unknown", monkeypatch)
    monkeypatch.setattr(kbl.Classifier.TASK, "directions", {"regret": "min"})
    assert best_step("regret", [0.5, 0.2, 0.9], tmp_path / "declared", monkeypatch) == 2


def test_the_last_known_word_of_a_name_gives_its_direction():
    for name in "mlm_loss", "mean_squared_error", "RMSE", "error_rate", "recall.calibration_error":
        assert direction_of(name, {}) == "min"
    for name in "macro_f1", "exact_match", "ndcg_at_10", "spearman", "loss_accuracy":
        assert direction_of(name, {}) == "max"
    assert direction_of("glossary", {}) is None
