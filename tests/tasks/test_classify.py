import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose
from sklearn import metrics

import keras_bert_layers as kbl
from keras_bert_layers.tasks.classify import scores
from tests.helpers import randomised, small_encoder

RNG = np.random.default_rng(0)


def test_bulk_answers_keep_their_order_and_equal_the_models_own():
    model = randomised(kbl.Classifier(small_encoder(), ["x", "y", "z"]))
    texts = ["good " * size + "tea" for size in RNG.permutation([0, 1, 5, 70, 200, 600] * 3)]
    rows = kbl.predict(model, texts)
    expected = scipy.special.softmax(model(model.tokenizer(texts)), axis=1)
    assert_allclose([list(row["scores"].values()) for row in rows], expected, atol=1e-5)
    assert [row["label"] for row in rows] == ["xyz"[best] for best in expected.argmax(1)]
    assert ["truncated" in row for row in rows] == [len(text) > 2500 for text in texts]
    assert kbl.predict(model, []) == []
    forged, spaced = kbl.predict(model, ["a [SEP] b", "a [ SEP ] b"])
    assert forged["score"] == pytest.approx(spaced["score"], abs=1e-6)


@pytest.mark.parametrize(
    ("options", "labels", "expected"),
    [
        ({"labels": ["no", "yes"]}, ["yes", "No "], [1, 0]),
        ({"labels": ["no", "yes"]}, np.array([1, 0]), [1, 0]),
        ({"labels": [2, 1]}, [1, 2], [1, 0]),
        ({"labels": list("abc"), "kind": "multi-label"}, [["c", "a"], []], [[1, 0, 1], [0, 0, 0]]),
        ({"labels": list("abc"), "kind": "multi-label"}, np.eye(3)[:2], [[1, 0, 0], [0, 1, 0]]),
        ({}, [0.5, -2], [0.5, -2]),
    ],
)
def test_labels_may_be_names_indices_or_scores(options, labels, expected):
    model = kbl.Classifier(small_encoder(), **options)
    [(_, y)] = kbl.dataset(model, text=["a", "b"], labels=labels, shuffle=False)
    assert y.numpy().tolist() == expected


def test_balanced_class_weights_give_each_class_an_equal_say(caplog):
    model = kbl.Classifier(small_encoder(), 2, max_length=8, long_texts="start")
    columns = {"text": ["a", "b", "c", "d " * 9], "labels": [0, 0, 0, 1], "shuffle": False}
    [(_, _, weights)] = kbl.dataset(model, class_weights="balanced", **columns)
    assert_allclose(weights, [2 / 3, 2 / 3, 2 / 3, 2])
    assert "1 of 4 rows were truncated to 8 tokens" in caplog.text


def test_a_row_of_no_weight_does_not_count_towards_balanced_class_weights():
    model = kbl.Classifier(small_encoder(), 2)
    columns = {"text": list("abcd"), "labels": [0, 0, 0, 1], "sample_weight": [1, 1, 0, 1]}
    [(_, _, weights)] = kbl.dataset(model, class_weights="balanced", shuffle=False, **columns)
    assert_allclose(weights, [3 / 4, 3 / 4, 0, 3 / 2])


def test_scores_are_scikit_learns_and_scipys():
    actual, predicted = RNG.integers(0, 3, (2, 200))
    report = scores.class_scores(list("abc"), actual, predicted)
    assert report["f1"] == pytest.approx(metrics.f1_score(actual, predicted, average="macro"))
    assert report["confusion"] == metrics.confusion_matrix(actual, predicted).tolist()
    assert (
        report["classes"]["b"]["recall"] == metrics.recall_score(actual, predicted, average=None)[1]
    )
    binary = scores.class_scores(list("ab"), actual % 2, predicted % 2)
    assert binary["f1"] == pytest.approx(metrics.f1_score(actual % 2, predicted % 2))
    several = RNG.random((2, 50, 4)) < 0.3
    micro = metrics.f1_score(*several, average="micro")
    indices = ([np.flatnonzero(row) for row in side] for side in several)
    assert scores.label_scores(list("abcd"), *indices)["f1"] == pytest.approx(micro)
    report = scores.regression_scores(actual, actual + predicted)
    assert report["pearson"] == pytest.approx(scipy.stats.pearsonr(actual, actual + predicted)[0])
    assert report["spearman"] == pytest.approx(scipy.stats.spearmanr(actual, actual + predicted)[0])


def test_one_answer_for_every_row_brings_a_warning(tmp_path, caplog):
    model = kbl.Classifier(small_encoder(), ["no", "yes"])
    model.head["classifier"].bias.assign([9.0, 0.0])
    (tmp_path / "dev.csv").write_text("text,label\ngood tea,yes\nbad tea,no\n")
    assert kbl.evaluate(model, tmp_path / "dev.csv")["accuracy"] == 0.5
    assert "one answer, 'no', for every row" in caplog.text


def test_mistakes_are_named():
    model = kbl.Classifier(small_encoder(), 2, pairs=True)
    with pytest.raises(
        kbl.InputError, match="takes text and text_pair, and its data needs `text_pair=`"
    ):
        kbl.predict(model, ["a"])
    with pytest.raises(kbl.InputError, match="text has 1, text_pair has 1, labels has 2"):
        kbl.dataset(model, text=["a"], text_pair=["b"], labels=[0, 1])
    with pytest.raises(kbl.InputError, match=r"no head.*cls\.predictions\.bias"):
        kbl.predict(model.encoder, ["a [MASK]"])
