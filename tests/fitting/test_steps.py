import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from tests.helpers import randomised, small_encoder, weights_of

WORDS = [["tea"] * size for size in (1, 9, 40, 2, 3, 70, 5)]
TAGS = [["B-X", "O"] * 35 for _ in WORDS]
COLUMNS = {"words": WORDS, "tags": [tags[: len(w)] for tags, w in zip(TAGS, WORDS, strict=True)]}


def tagger(blocks=1):
    return randomised(kbl.Tagger(small_encoder(num_layers=blocks), ["O", "B-X", "I-X"]))


def trained(buckets=None, **options):
    model = tagger()
    model.compile(kbl.optimizer(1e-3, steps=4), **options)
    batches = kbl.dataset(model, batch_size=4, shuffle=False, buckets=buckets, **COLUMNS)
    return model, model.fit(batches, epochs=2, verbose=0).history


@pytest.fixture(scope="module")
def plain():
    return trained()


def test_loss_and_accuracy_are_means_over_real_tokens():
    model = tagger()
    model.compile()
    batches = kbl.dataset(model, batch_size=3, shuffle=False, **COLUMNS)
    logits = np.concatenate([model(x).numpy()[y >= 0] for x, y in batches])
    targets = np.concatenate([y.numpy()[y >= 0] for _, y in batches])
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(targets)), targets]
    expected = {"loss": losses.mean(), "accuracy": (logits.argmax(1) == targets).mean()}
    assert model.evaluate(batches, return_dict=True, verbose=0) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "options",
    [{"accumulate": 4}, {"accumulate": 2, "jit_compile": True, "buckets": (72,)}],
    ids=["accumulated", "compiled by XLA"],
)
def test_the_update_is_that_of_the_plain_batch(plain, options):
    model, history = trained(**options)
    assert_allclose(history["loss"], plain[1]["loss"], atol=1e-5)
    for name, weight in weights_of(plain[0]).items():
        assert_allclose(weights_of(model)[name], weight, atol=1e-5)


def test_a_compiled_model_predicts_as_a_plain_one_does_and_stays_compiled(tmp_path):
    model = tagger()
    [(x, _)] = kbl.dataset(model, **COLUMNS)
    model.compile(jit_compile=True)
    assert_allclose(model.predict(x, verbose=0), model(x), atol=1e-5)
    model.save(tmp_path / "model.keras")
    assert keras.models.load_model(tmp_path / "model.keras").training_steps.xla


def test_buckets_give_few_shapes_and_no_strings():
    batches = kbl.dataset(tagger(), batch_size=2, buckets=(32, 64, 128), **COLUMNS)
    shapes = {tuple(x["token_ids"].shape) for _ in range(5) for x, _, _ in batches}
    assert shapes <= {(2, 32), (2, 64), (2, 128)}
    static = kbl.dataset(tagger(), batch_size=2, buckets=(128,), **COLUMNS).element_spec
    assert all(s.shape.is_fully_defined() and s.dtype != tf.string for s in tf.nest.flatten(static))


def test_a_users_metrics_replace_our_accuracy():
    _, history = trained(accumulate=2, metrics=[kbl.Accuracy("hits")])
    assert set(history) == {"loss", "hits"}


@pytest.mark.eager
@pytest.mark.parametrize(("monitor", "best"), [("val_mlm_loss", min), ("mlm_accuracy", max)])
def test_a_callback_knows_which_way_is_better_and_is_not_rewritten(monitor, best):
    model = randomised(kbl.Pretrainer(small_encoder(num_layers=1), nsp=False))
    model.compile(keras.optimizers.Adam(3e-3))
    batches = kbl.dataset(model, corpus=["tea tea tea tea tea tea"] * 8, batch_size=4).take(2)
    callback = keras.callbacks.ReduceLROnPlateau(monitor, min_delta=0)
    history = model.fit(batches, validation_data=batches, epochs=4, callbacks=[callback], verbose=0)
    values = history.history[monitor]
    assert min(values) < max(values) and callback.best == best(values)
    assert callback.mode == "auto"
    logged = {name.removeprefix("val_") for name in history.history}
    assert logged - {"learning_rate", "lr"} == {"loss", "mlm_loss", "mlm_accuracy"}


def test_a_stock_loss_has_its_own_value_and_gradient():
    model = randomised(kbl.Classifier(small_encoder(), 3, dropout=0.0))
    labels = [0, 2, 2]
    batches = kbl.dataset(model, text=["tea", "bad film", "snow"], labels=labels, shuffle=False)
    [(x, _)] = batches
    odds = np.exp(model(x).numpy().astype(float))
    probabilities = odds / odds.sum(1, keepdims=True)
    bias = weights_of(model)["classifier/bias"]

    # Summed, so that our own loss, which is a mean, could not pass for it.
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="sum")
    model.compile(keras.optimizers.SGD(0.5), loss)
    history = model.fit(batches, verbose=0).history

    expected_loss = -np.log(probabilities[np.arange(3), labels]).sum()
    assert history["loss"] == pytest.approx([expected_loss], rel=1e-5)
    gradient = (probabilities - np.eye(3)[labels]).sum(0)
    assert_allclose(weights_of(model)["classifier/bias"], bias - 0.5 * gradient, atol=1e-5)


def test_a_compiled_model_resumes_from_a_keras_file(plain, tmp_path):
    plain[0].save(tmp_path / "model.keras")
    reloaded = keras.models.load_model(tmp_path / "model.keras")
    assert int(reloaded.optimizer.iterations.numpy()) == 4
    for old, new in zip(plain[0].optimizer.moments, reloaded.optimizer.moments, strict=True):
        assert (old.numpy() == new.numpy()).all()


def test_frozen_blocks_stay():
    model = tagger(blocks=2)
    model.encoder.freeze(1)
    before = weights_of(model)
    model.compile(kbl.optimizer(1e-3, steps=2))
    model.fit(kbl.dataset(model, **COLUMNS), verbose=0)
    moved = {
        name.split("/")[0] for name, w in weights_of(model).items() if (w != before[name]).any()
    }
    assert moved == {"block_1", "classifier"}


def test_cross_entropy_has_tensorflows_value_and_gradient():
    spread = [[1], [5], [300], [0]]  # the third row's target has a probability that underflows
    logits = tf.constant(np.random.default_rng(0).normal(size=(4, 9)) * spread, tf.float32)
    ids = np.argmin(logits, axis=1)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(logits)
        ours = kbl.CrossEntropy()(ids, logits)
        theirs = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(ids, logits))
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    np.testing.assert_allclose(*(tape.gradient(y, logits) for y in (ours, theirs)), atol=1e-7)
