"""`kbl.Scores` gives Keras's own callbacks the scores of `kbl.evaluate`."""

import copy
import csv
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.inference.signatures import Signatures
from tests.helpers import randomised, small_encoder

callbacks = keras.callbacks
TEXTS = ["good tea", "bad tea", "a good film", "a bad film", "very good", "very bad snow"]
ROWS = {"text": TEXTS, "label": ["good", "bad"] * 3}
PLACES = {"text": ["snow in oslo", "oslo is good"], "entities": [[(8, 12, "L")], [(0, 4, "L")]]}
PAIRS = {"text": TEXTS, "text_pair": [f"the {text} was" for text in TEXTS[::-1]]}
DOCUMENTS = [f"{text}. who left oslo? the snow is {text}." for text in TEXTS]


def compiled(model, rate=0.02):
    randomised(model).compile(kbl.optimizer(rate))
    return model


def classifier():
    return compiled(kbl.Classifier(small_encoder(num_layers=1), ["bad", "good"]))


def fit(model, rows, *given, epochs=2, **keywords):
    return model.fit(rows, epochs=epochs, callbacks=list(given), verbose=0, **keywords).history


def test_each_epoch_logs_what_evaluate_gives_for_its_weights(tmp_path):
    model = classifier()
    expected = []
    evaluating = callbacks.LambdaCallback(
        on_epoch_end=lambda *_: expected.append(kbl.evaluate(model, ROWS))
    )
    logger = callbacks.CSVLogger(str(tmp_path / "log.csv"))
    history = fit(model, ROWS, kbl.Scores(ROWS), evaluating, logger)
    names = "accuracy", "f1", "macro_f1", "calibration_error"
    assert set(history) == {"loss", "accuracy", *(f"val_{name}" for name in names)}
    for name in names:
        assert history[f"val_{name}"] == [report[name] for report in expected]
    assert len(set(history["val_calibration_error"])) == 2
    with (tmp_path / "log.csv").open() as file:
        assert [float(row["val_f1"]) for row in csv.DictReader(file)] == history["val_f1"]


def test_the_data_is_read_and_the_graph_is_made_once(tmp_path):
    file = tmp_path / "dev.csv"
    file.write_text("review,verdict,other\ngood tea,good,bad\nbad tea,bad,good\n")
    deleting = callbacks.LambdaCallback(on_epoch_begin=lambda *_: file.unlink(missing_ok=True))
    scores = kbl.Scores(file, text="review", label="verdict", max_length=8)
    with mock.patch.object(
        Signatures, "__init__", autospec=True, side_effect=Signatures.__init__
    ) as made:
        assert len(fit(classifier(), ROWS, scores, deleting, epochs=3)["val_f1"]) == 3
    assert made.call_count == 1


@pytest.mark.slow
def test_stock_callbacks_keep_the_best_epoch(tmp_path):
    model = classifier()
    opposite = {"text": TEXTS, "label": ["bad", "good"] * 3}  # on which training does harm
    watched = {"monitor": "val_calibration_error", "mode": "min"}
    file = str(tmp_path / "best.weights.h5")
    history = fit(
        model,
        ROWS,
        kbl.Scores(opposite),
        callbacks.EarlyStopping(**watched, patience=4, restore_best_weights=True),
        callbacks.ModelCheckpoint(file, **watched, save_best_only=True, save_weights_only=True),
        callbacks.ReduceLROnPlateau(**watched, patience=1, factor=0.9),
        callbacks.TensorBoard(str(tmp_path / "board"), write_graph=False),
        epochs=20,
    )
    errors = history["val_calibration_error"]
    assert len(errors) == np.argmin(errors) + 5 < 20
    assert kbl.evaluate(model, opposite)["calibration_error"] == min(errors)
    randomised(model).load_weights(file)
    assert kbl.evaluate(model, opposite)["calibration_error"] == min(errors)
    [events] = (tmp_path / "board" / "validation").iterdir()
    assert b"epoch_macro_f1" in events.read_bytes()


@pytest.mark.slow
def test_a_multitask_logs_each_head():
    encoder = small_encoder(num_layers=1)
    heads = {
        "mood": kbl.Classifier(encoder, ["bad", "good"]),
        "places": kbl.Tagger(encoder, ["O", "B-L", "I-L"]),
    }
    model = compiled(kbl.MultiTask(heads))
    rows = {"text": PLACES["text"], "mood": ["bad", "good"], "places": PLACES["entities"]}
    best = callbacks.EarlyStopping("val_places_f1", mode="max", patience=9)
    history = fit(model, rows, kbl.Scores(rows), best)
    report = kbl.evaluate(model, rows)
    assert history["val_places_f1"][-1] == report["places"]["f1"]
    assert history["val_mood_calibration_error"][-1] == report["mood"]["calibration_error"]


@pytest.mark.slow
def test_an_embedder_logs_its_search_at_each_size():
    model = compiled(kbl.Embedder(small_encoder(num_layers=1), dense=[(12, "tanh")]))
    scored = PAIRS | {"score": [0.1, 0.9, 0.3, 0.7, 0.2, 0.5]}
    short = kbl.Scores(scored, prefix="short", dimensions=4)
    history = fit(model, PAIRS, kbl.Scores(PAIRS), short)
    assert history["val_ndcg_at_10"][-1] == kbl.evaluate(model, PAIRS)["ndcg_at_10"]
    assert history["short_pearson"][-1] == kbl.evaluate(model, scored, dimensions=4)["pearson"]


@pytest.mark.slow
@pytest.mark.parametrize("dev", [DOCUMENTS, DOCUMENTS[:1]], ids=["documents", "too few for NSP"])
def test_a_pretrainer_logs_its_held_out_corpus(dev):
    model = compiled(kbl.Pretrainer(small_encoder(num_layers=1), max_length=16))
    best = callbacks.EarlyStopping("val_mlm_loss", patience=9)
    history = fit(model, DOCUMENTS, kbl.Scores(dev), best)
    assert history["val_mlm_loss"][-1] == pytest.approx(kbl.evaluate(model, dev)["mlm_loss"])
    assert ("val_nsp_accuracy" in history) == (len(dev) > 1)


def test_validation_data_keeps_its_names_whenever_it_runs():
    model = classifier()
    wrong = {"text": TEXTS[:1] * 3, "label": ["bad", "good", "good"]}
    history = fit(model, ROWS, kbl.Scores(ROWS), validation_data=wrong, validation_freq=2)
    assert history["val_accuracy"] == [pytest.approx(kbl.evaluate(model, wrong)["accuracy"])]
    assert history["val_scores_accuracy"][1] == kbl.evaluate(model, ROWS)["accuracy"]
    assert len(history["val_f1"]) == 2


def checkpoint(name, **keywords):
    return callbacks.ModelCheckpoint("best.keras", name, save_best_only=True, **keywords)


SCORES = kbl.Scores(ROWS)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([callbacks.EarlyStopping("val_f1", mode="max"), SCORES], "List kbl.Scores before it"),
        ([callbacks.History(), SCORES], "History would not see the scores"),
        ([SCORES, callbacks.EarlyStopping("val_f1")], 'give EarlyStopping mode="max"'),
        ([SCORES, callbacks.ReduceLROnPlateau("val_macro_f1")], 'Plateau mode="max"'),
        ([SCORES, checkpoint("val_f1")], 'give ModelCheckpoint mode="max"'),
        ([SCORES, checkpoint("val_calibration_error", mode="max")], 'A lower .* mode="min"'),
        ([SCORES, kbl.Scores(ROWS)], "another prefix"),
        ([kbl.Scores({"text": ["tea"], "label": ["fair"]})], "fair"),
    ],
)
def test_a_mistake_stops_before_the_first_step(given, message):
    model = classifier()
    modes = [getattr(callback, "mode", None) for callback in given]
    with pytest.raises(kbl.InputError, match=message):
        fit(model, ROWS, *given)
    assert int(model.optimizer.iterations.numpy()) == 0
    assert [getattr(callback, "mode", None) for callback in given] == modes


def test_keywords_are_checked_at_once():
    with pytest.raises(kbl.InputError, match="only logs scores"):
        kbl.Scores(ROWS, errors="wrong.csv")
    with pytest.raises(TypeError, match="max_length"):
        kbl.Scores(ROWS, max_len=8)


def test_a_deep_copy_scores_another_model_and_shares_the_data():
    scores = kbl.Scores(ROWS)
    fit(classifier(), ROWS, scores, epochs=1)
    scores.note = tf.data.Dataset.range(1)  # which cannot be copied
    twin = copy.deepcopy(scores)
    other = randomised(classifier(), seed=5)
    history = fit(other, ROWS, twin, epochs=1)
    assert twin.data is ROWS and scores.model is not other
    assert history["val_calibration_error"] == [kbl.evaluate(other, ROWS)["calibration_error"]]
