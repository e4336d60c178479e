"""Keras's losses and metrics expect probabilities, and task models give logits."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as reference
from sklearn.metrics import roc_auc_score

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from tests.helpers import WORDS, randomised, small_encoder

RNG = np.random.default_rng(0)
TEXTS = [" ".join(RNG.choice(WORDS.split(), 3)) for _ in range(21)]
CLASSES, MARKS = RNG.integers(0, 2, 21), RNG.integers(0, 2, (21, 3))


def centred(labels, **options):
    """A model whose probabilities lie on both sides of 0.5, with its inputs and logits."""
    model = randomised(kbl.Classifier(small_encoder(num_layers=1), labels, **options))
    ids = {name: x.numpy() for name, x in model.tokenizer(TEXTS).items()}
    bias = model.head["classifier"].bias
    bias.assign(bias - np.mean(model(ids), axis=0))
    return model, ids, np.array(model(ids))


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        ("sparse_categorical_crossentropy", CLASSES),
        (keras.losses.sparse_categorical_crossentropy, CLASSES),
        ("categorical_crossentropy", np.eye(2)[CLASSES]),
    ],
    ids=["name", "function", "one-hot"],
)
def test_a_loss_by_name_takes_logits(loss, y):
    model, ids, logits = centred(2)
    model.compile(loss=loss)
    found = model.evaluate(ids, y, verbose=0, return_dict=True)["loss"]
    assert found == pytest.approx(reference.log_loss(CLASSES, softmax(logits, 1)), 1e-4)


@pytest.mark.parametrize(
    "loss", [keras.losses.SparseCategoricalCrossentropy(), keras.losses.KLDivergence(), "kld"]
)
def test_a_loss_that_expects_probabilities_is_refused(loss):
    with pytest.raises(kbl.InputError, match=r"expects probabilities.*from_logits=True"):
        centred(2)[0].compile(loss=loss)


def test_metrics_of_several_labels_see_probabilities(tmp_path):
    model, ids, logits = centred(3, kind="multi-label")
    metrics = [
        keras.metrics.Precision(name="precision"),
        keras.metrics.Recall(thresholds=0.45, name="recall"),
        keras.metrics.F1Score("macro", name="f1"),
        keras.metrics.Recall(thresholds=1e-9, name="on_logits"),
    ]
    model.compile(loss="binary_crossentropy", metrics=metrics)
    model.save(tmp_path / "model.keras")
    expected = {
        "loss": reference.log_loss(MARKS.ravel(), expit(logits).ravel()),
        "precision": reference.precision_score(MARKS, logits > 0, average="micro"),
        "recall": reference.recall_score(MARKS, expit(logits) > 0.45, average="micro"),
        "f1": reference.f1_score(MARKS, logits > 0, average="macro"),
        "on_logits": reference.recall_score(MARKS, logits > 0, average="micro"),
    }
    for each in (model, keras.models.load_model(tmp_path / "model.keras")):
        found = each.evaluate(ids, np.float32(MARKS), verbose=0, return_dict=True)
        assert found == pytest.approx(expected, 1e-4)


def test_metrics_of_two_classes_score_the_second():
    model, _, logits = centred(2)
    curve = keras.metrics.AUC(num_thresholds=20_000, name="auc")
    precision, f1 = keras.metrics.Precision(name="precision"), keras.metrics.F1Score("macro")
    model.compile(metrics=[precision, f1, curve])
    found = model.evaluate(TEXTS, CLASSES, verbose=0, return_dict=True)
    chosen = logits.argmax(1)
    assert [found["precision"], found["f1_score"], found["auc"]] == pytest.approx(
        [
            reference.precision_score(CLASSES, chosen),
            reference.f1_score(CLASSES, chosen, average="macro"),
            reference.roc_auc_score(CLASSES, softmax(logits, 1)[:, 1]),
        ],
        1e-3,
    )


def test_a_stock_loss_does_not_count_the_rows_that_fill_up_a_batch():
    model, _, logits = centred(None)
    data = kbl.dataset(model, text=TEXTS, labels=CLASSES + 0.5, batch_size=16, buckets=(32,))
    errors = logits[:, 0] - CLASSES - 0.5
    model.compile(loss="mse", metrics=["mae"])
    found = model.evaluate(data, verbose=0)
    assert found == pytest.approx([np.mean(errors**2), np.mean(abs(errors))], 1e-4)
    model.compile(loss="mse", jit_compile=True)
    with pytest.raises(kbl.InputError, match="would count the rows that fill up a batch"):
        model.evaluate(data, verbose=0)


def test_metrics_that_would_misread_the_targets_are_mended_or_refused():
    texts, model = ["tea", "snow", "film", "oslo"], kbl.Classifier(small_encoder(num_layers=1), 2)
    with pytest.raises(kbl.InputError, match="Use its sparse form"):
        model.compile(metrics=["categorical_accuracy"])
    model.compile(metrics=[keras.metrics.AUC(20_000, name="auc", from_logits=True)])
    logits = model(model.tokenizer(texts)).numpy()
    found = model.evaluate(texts, [0, 1, 1, 0], return_dict=True, verbose=0)["auc"]
    assert found == pytest.approx(roc_auc_score([0, 1, 1, 0], logits[:, 1] - logits[:, 0]))

    model = kbl.Classifier(model.encoder, ["a", "b"], kind="multi-label")
    model.compile(metrics=[keras.metrics.MeanAbsoluteError(name="mae")])
    found = model.evaluate(texts, [["a", "b"]] * 4, return_dict=True, verbose=0)["mae"]
    assert found == pytest.approx(1 - expit(model(model.tokenizer(texts))).mean(), abs=1e-5)
