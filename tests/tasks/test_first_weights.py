"""A new head starts at its labels' frequencies, and no threshold outlives its weights."""

import numpy as np
import pytest

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from tests.helpers import randomised, small_encoder

TEXTS = ["good tea", "bad tea", "the film", "in oslo"] * 4


def first_bias(model, *data, **options):
    model.compile(keras.optimizers.SGD(0.0))
    model.fit(*data, verbose=0, **options)
    return model.head["classifier"].get_weights()[1]


def shares(bias):
    return np.exp(bias) / np.exp(bias).sum()


def encoder():
    return small_encoder(num_layers=1)


def test_a_classifier_starts_at_the_share_of_each_class():
    labels = [0] * 13 + [1] * 3
    bias = first_bias(kbl.Classifier(encoder(), 3), TEXTS, labels)
    np.testing.assert_allclose(shares(bias), np.array([14, 4, 1]) / 19, rtol=1e-5)


def test_classes_may_be_rows_of_0_and_1_for_a_stock_loss():
    model = kbl.Classifier(encoder(), 3)
    model.compile(keras.optimizers.SGD(0.0), "categorical_crossentropy")
    model.fit(model.tokenizer(TEXTS), np.eye(3, dtype=int)[[2] * 13 + [1] * 3], verbose=0)
    bias = model.head["classifier"].get_weights()[1]
    np.testing.assert_allclose(shares(bias), np.array([1, 4, 14]) / 19, rtol=1e-5)


def test_classes_count_by_their_weights():
    labels = [0] * 13 + [1] * 2 + [2]
    bias = first_bias(kbl.Classifier(encoder(), 3), TEXTS, labels, class_weight={1: 5.0})
    np.testing.assert_allclose(shares(bias), np.array([14, 11, 2]) / 27, rtol=1e-5)


def test_a_regression_starts_at_the_mean_and_a_logit_at_its_log_odds():
    scores = [0.0, 0.0, 0.0, 1.0] * 4
    assert first_bias(kbl.Classifier(encoder()), TEXTS, scores) == pytest.approx(0.25)
    logit = first_bias(kbl.Classifier(encoder(), logit=True), TEXTS, scores)
    assert logit == pytest.approx(np.log(4.5 / 12.5))


@pytest.mark.parametrize("head", ["tokens", "crf"])
def test_a_tagger_starts_at_the_share_of_each_tag(head):
    model = kbl.Tagger(encoder(), ["O", "B-LOC", "I-LOC"], head=head)
    words = [["the", "snow", "in", "oslo"], ["tea"]]
    bias = first_bias(model, words, [["O", "O", "O", "B-LOC"], ["O"]])
    np.testing.assert_allclose(shares(bias), np.array([5, 2, 1]) / 8, rtol=1e-5)


def test_a_span_head_starts_at_the_share_of_spans_that_are_each_type():
    model = kbl.Tagger(encoder(), ["LOC", "PER"], head="spans", max_entity_length=2)
    bias = first_bias(model, ["the snow in oslo"], [[(12, 16, "LOC")]])
    ends = model.head["span_ends"].get_weights()[1]
    np.testing.assert_allclose(np.exp(bias + ends), np.array([2, 1]) / (4 + 3), rtol=1e-5)


def test_a_trained_head_keeps_its_bias():
    model = randomised(kbl.Classifier(encoder(), 3))
    before = model.head["classifier"].get_weights()[1]
    np.testing.assert_array_equal(first_bias(model, TEXTS, [0] * 15 + [1]), before)


@pytest.fixture
def heads():
    body = encoder()
    return {"intent": kbl.Classifier(body, 2, abstain_below=0.6), "mood": kbl.Classifier(body, 2)}


def train(model):
    model.compile(kbl.optimizer(1e-3))
    model.fit(TEXTS, [0, 1] * 8, verbose=0)


def test_one_head_of_a_multitask_trains_alone_only_on_a_frozen_encoder(heads):
    model = kbl.MultiTask(heads)
    before = [row["intent"] for row in kbl.predict(model, TEXTS[:2])]
    with pytest.raises(kbl.InputError, match="change the encoder under intent"):
        train(heads["mood"])
    model.encoder.trainable = False
    train(heads["mood"])
    assert heads["intent"].abstain_below == 0.6
    assert [row["intent"] for row in kbl.predict(model, TEXTS[:2])] == before


def test_training_drops_the_thresholds_of_every_model_on_the_encoder(heads):
    heads["intent"].temperature = 2.0
    train(heads["mood"])
    assert (heads["intent"].abstain_below, heads["intent"].temperature) == (None, 1.0)
