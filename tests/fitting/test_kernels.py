"""The step's own gradients, against those that TensorFlow derives from the plain layers."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.fitting import objectives
from keras_bert_layers.fitting.updates import tf_variable
from tests.helpers import newer_encoder, randomised, slow_except, small_encoder, weights_of


def batch():
    """With padding before and among the tokens, an empty row, unused slots and weights."""
    rng = np.random.default_rng(0)
    real = rng.random((5, 12)) < 0.7
    real[:, 1:5], real[0, 0], real[4] = True, False, False
    x = {"token_ids": rng.integers(5, 50, (5, 12)), "segment_ids": np.zeros((5, 12))}
    x |= {"padding_mask": real, "mask_positions": np.tile(np.arange(1, 5), (5, 1))}
    ids = np.where(np.arange(4) < [[4], [1], [3], [4], [0]], rng.integers(5, 8, (5, 4)), -100)
    return tf.nest.map_structure(np.int32, x), np.int32(ids), np.float32([1, 2, 0.5, 0, 1])


@pytest.mark.parametrize("family", slow_except(["bert", "modernbert", "deberta-v2"], "bert"))
def test_a_step_has_the_loss_and_gradient_of_the_plain_layers(family):
    encoder = small_encoder(pooler=False) if family == "bert" else newer_encoder(family)
    model, (x, ids, row_weights) = randomised(kbl.Pretrainer(encoder, nsp=False)), batch()
    likely = np.arange(model.head["mlm"].bias.shape[0]) == 6  # so that some guesses are right
    model.head["mlm"].bias.assign(np.float32(likely * 9))
    weights, named = row_weights[:, None] * (ids >= 0), model.named_weights()
    with tf.GradientTape() as tape:
        logits = model(x)["mlm_logits"]
        each = tf.nn.sparse_softmax_cross_entropy_with_logits(ids.clip(0), logits)
        loss = tf.reduce_sum(each * weights) / weights.sum()
    sources = {name: tf_variable(weight) for name, weight in named.items()}
    expected, before = tape.gradient(loss, sources, unconnected_gradients="zero"), weights_of(model)

    model.compile(keras.optimizers.SGD(1.0))
    data = tf.data.Dataset.from_tensors((x, {"mlm_logits": ids}, row_weights))
    with mock.patch.object(objectives, "projected_loss", wraps=objectives.projected_loss) as used:
        history = model.fit(data, verbose=0).history
    assert used.called
    right = (logits.numpy().argmax(-1) == ids)[ids >= 0].mean()
    assert right > 0
    assert [*history["loss"], *history["mlm_accuracy"]] == pytest.approx([float(loss), right], 1e-5)
    for name, weight in weights_of(model).items():
        gradient = tf.convert_to_tensor(expected[name])
        assert_allclose(before[name] - weight, gradient, atol=1e-5, err_msg=name)


@pytest.mark.eager
def test_logits_that_a_subclass_has_changed_are_the_ones_that_its_loss_reads():
    class Flat(kbl.Pretrainer):
        def call(self, inputs, training=None):
            return {"mlm_logits": 0 * super().call(inputs, training=training)["mlm_logits"]}

    model = randomised(Flat(small_encoder(pooler=False), nsp=False))
    x, ids, _ = batch()
    model.compile(keras.optimizers.SGD(1.0))
    history = model.fit(tf.data.Dataset.from_tensors((x, {"mlm_logits": ids})), verbose=0).history
    assert history["loss"] == pytest.approx([np.log(model.encoder.config.vocab_size)], 1e-5)
