"""A model that never finds a rare class gets no good score, and is not the one that is kept."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

import keras_bert_layers as kbl
from keras_bert_layers.metrics.classes import class_scores
from tests.helpers import small_encoder

ROWS = {"text": ["good tea"] * 100, "label": ["fraud"] * 5 + ["legit"] * 95}


@pytest.fixture(scope="module")
def trusting():
    """Always says `legit`."""
    model = kbl.Classifier(small_encoder(num_layers=1), ["fraud", "legit"])
    model.head["classifier"].bias.assign([-50, 50])
    return model


def test_a_model_that_finds_no_fraud_has_an_f1_of_0(trusting):
    report = kbl.evaluate(trusting, ROWS)
    assert (report["f1"], report["f1_label"], report["accuracy"]) == (0, "fraud", 0.95)


def test_so_has_a_head_of_a_multitask(trusting):
    report = kbl.evaluate(kbl.MultiTask({"label": trusting}), ROWS)["label"]
    assert (report["f1"], report["f1_label"]) == (0, "fraud")


@pytest.mark.parametrize(
    ("names", "positive"),
    [
        (["yes", "no"], "yes"),
        (["1", "0"], "1"),
        (["Positive", "Negative"], "Positive"),
        (["spam", "not_spam"], "spam"),
        (["toxic", "non-toxic"], "toxic"),
        (["legit", "fraud"], "fraud"),
        (["normal", "novel"], "novel"),
    ],
)
def test_f1_is_of_the_label_that_the_names_show_or_else_of_the_rarer(names, positive):
    actual = np.array([0, 0, 0, 0, 0, 1, 1])
    predicted = np.array([0, 0, 0, 0, 1, 1, 0])
    expected = f1_score(actual, predicted, pos_label=names.index(positive))
    for report in (
        class_scores(names, actual, predicted),
        class_scores(names[::-1], 1 - actual, 1 - predicted),
    ):
        assert (report["f1_label"], report["f1"]) == (positive, pytest.approx(expected))


def test_the_epoch_that_finds_the_rare_class_beats_a_more_accurate_one_that_does_not(trusting):
    actual = np.repeat([0, 1], [5, 95])
    never = class_scores(trusting.labels, actual, np.ones(100, int))
    eager = class_scores(trusting.labels, actual, np.repeat([0, 1], [11, 89]))
    main = trusting.task.main_score(never)
    assert eager["accuracy"] < never["accuracy"] and eager[main] > never[main]
    low, high = eager[f"{main}_interval"]
    assert low < eager[main] < high
    balanced = class_scores(trusting.labels, np.arange(100) % 2, np.ones(100, int))
    assert trusting.task.main_score(balanced) == "accuracy"
