"""Keras's own ways to resume and to subclass, on the batches that `fit` draws for itself."""

import numpy as np
import pytest
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.backend import LEGACY, keras
from tests.helpers import WORDS, randomised, small_encoder

TEXTS = [" ".join(WORDS.split()[:size]) for size in range(1, 12)]
LABELS = [0, 1] * 5 + [1]
SETTINGS = {"batch_size": 4, "epochs": 3, "verbose": 0}


def classifier(kind=kbl.Classifier, optimizer=None, **options):
    model = randomised(kind(small_encoder(num_layers=1), 2))
    model.compile(optimizer or keras.optimizers.SGD(0.1), **options)
    return model


def assert_same_weights(found, expected):
    for ours, theirs in zip(found.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.fixture(scope="module")
def unbroken():
    (model := classifier()).fit(TEXTS, LABELS, **SETTINGS)
    return model


def test_initial_epoch_goes_on_with_that_epochs_rows(unbroken):
    first, second = classifier(), classifier()
    first.fit(TEXTS, LABELS, **SETTINGS | {"epochs": 2})
    second.set_weights(first.get_weights())
    second.fit(TEXTS, LABELS, initial_epoch=2, **SETTINGS)
    assert_same_weights(second, unbroken)


def test_a_restored_backup_goes_on_with_its_epochs_rows(unbroken, tmp_path):
    def stop(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    backup = keras.callbacks.BackupAndRestore
    callbacks = [backup(str(tmp_path)), keras.callbacks.LambdaCallback(on_epoch_begin=stop)]
    with pytest.raises(KeyboardInterrupt):
        classifier().fit(TEXTS, LABELS, callbacks=callbacks, **SETTINGS)
    model = classifier()
    model.optimizer.build(model.trainable_variables)
    history = model.fit(TEXTS, LABELS, callbacks=[backup(str(tmp_path))], **SETTINGS).history
    assert len(history["loss"]) == 1
    assert_same_weights(model, unbroken)


@pytest.mark.skipif(LEGACY, reason="there it asks for data without end")
def test_steps_per_epoch_of_minus_one_is_one_pass():
    model = classifier()
    with pytest.warns(UserWarning, match="ran out of data"):
        model.fit(TEXTS, LABELS, batch_size=4, steps_per_epoch=-1, verbose=0)
    assert model.optimizer.iterations.numpy() == 3


def test_a_subclass_with_its_own_step_gets_no_filler_rows_and_ignores_no_setting():
    shapes = []

    class Own(kbl.Classifier):
        def train_step(self, data):
            _, labels = data
            shapes.append(labels.shape[0])
            return {"loss": 0.0}

    class Around(kbl.Classifier):
        def train_step(self, data):
            return super().train_step(data)

    classifier(Own, jit_compile=True).fit(TEXTS, LABELS, batch_size=4, verbose=0)
    assert set(shapes) == {None}
    for setting in ({"dropout": 0.0}, {"accumulate": 2}):
        assert classifier(Around, **setting).training_steps
        with pytest.raises(kbl.InputError, match=r"call super\(\).train_step"):
            classifier(Own, **setting)


@pytest.mark.graph
@pytest.mark.skipif(not LEGACY, reason="Keras 3 converts no control flow")
def test_a_subclass_may_branch_on_a_tensor():
    class Branching(kbl.Classifier):
        def train_step(self, data):
            if tf.size(data[1]) == 4:
                return {"full": 1.0}
            return {"full": 0.0}

    assert classifier(Branching).fit(TEXTS, LABELS, **SETTINGS).history["full"] == [0.0] * 3


@pytest.mark.slow
@pytest.mark.skipif(not LEGACY, reason="only tf-keras has them")
def test_the_oldest_kind_of_optimizer_is_compiled_too(unbroken):
    model = classifier(optimizer=keras.optimizers.legacy.SGD(0.1), jit_compile=True)
    model.fit(TEXTS, LABELS, **SETTINGS)
    assert_same_weights(model, unbroken)
