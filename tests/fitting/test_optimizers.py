import keras as keras_3
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from keras_bert_layers.fitting import updates
from tests.helpers import small_encoder, weights_of


@pytest.mark.parametrize("algorithm", ["adamw", "lamb"])
@pytest.mark.parametrize(("fused", "beta"), [(False, 0.999), (True, 0.95)])
def test_updates_follow_the_papers(algorithm, fused, beta, monkeypatch):
    """Loshchilov and Hutter 2019; You et al. 2020."""
    monkeypatch.setattr(updates, "FUSED_SIZE", 1)
    rng = np.random.default_rng(0)
    layer = kbl.NSPHead()
    layer.build((None, 3))
    weights = [weight.astype(float) for weight in layer.get_weights()]
    means, squares = ([0 * weight for weight in weights] for _ in range(2))
    optimizer = kbl.optimizer(
        0.1, steps=4, warmup=0.5, weight_decay=0.2, algorithm=algorithm, beta_2=beta
    )

    def apply(grads):
        optimizer.apply_gradients(zip(grads, layer.weights, strict=True))

    apply = tf.function(apply, autograph=False) if fused else apply
    for step, (rate, size) in enumerate([(0.05, 3), (0.1, 1e-6), (0.1, 0.1), (0.05, 3)], 1):
        grads = [rng.normal(0, size, weight.shape) for weight in weights]
        apply([tf.constant(grad, tf.float32) for grad in grads])
        norm = np.sqrt(sum((grad**2).sum() for grad in grads))
        for w, m, v, grad in zip(weights, means, squares, grads, strict=True):
            m[:] = 0.9 * m + 0.1 * grad / max(norm, 1)
            v[:] = beta * v + (1 - beta) * (grad / max(norm, 1)) ** 2
            update = m / (1 - 0.9**step) / (np.sqrt(v / (1 - beta**step)) + 1e-6)
            if w.ndim > 1:
                update += 0.2 * w
                update *= np.linalg.norm(w) / np.linalg.norm(update) if algorithm == "lamb" else 1
            w -= rate * update
    for found, expected in zip(layer.get_weights(), weights, strict=True):
        assert_allclose(found, expected, atol=1e-5)


def test_decay_shrinks_matrices_and_spares_biases_and_norms():
    model = kbl.Pretrainer(small_encoder())
    before = weights_of(model)
    optimizer = kbl.optimizer(0.5, steps=1, weight_decay=0.1)
    optimizer.apply_gradients((tf.zeros(w.shape), w) for w in model.trainable_weights)
    for name, weight in weights_of(model).items():
        assert_allclose(weight, before[name] * (0.95 if weight.ndim == 2 else 1), rtol=1e-6)


def test_muon_moves_the_blocks_matrices_as_kerass_does_and_leaves_the_rest_to_adamw():
    rng, settings = np.random.default_rng(0), {"warmup": 0, "hold": 1, "clip_norm": None}
    models = {name: kbl.Pretrainer(small_encoder()) for name in ("muon", "adamw")}
    models["adamw"].set_weights(models["muon"].get_weights())
    before = weights_of(models["muon"])
    theirs = {k: keras_3.Variable(x) for k, x in before.items() if k[:5] == "block" and x.ndim == 2}
    reference = keras_3.optimizers.Muon(0.1, weight_decay=0.2, momentum=0.95, rms_rate=0.2)
    ours = {x: kbl.optimizer(0.1, 3, weight_decay=0.2, algorithm=x, **settings) for x in models}
    for size in (3, 1e-3, 0.5):
        grads = {k: tf.constant(rng.normal(0, size, x.shape), "float32") for k, x in before.items()}
        reference.apply_gradients((grads[k], x) for k, x in theirs.items())
        for name, model in models.items():
            ours[name].apply_gradients((grads[k], x) for k, x in model.named_weights().items())
    expected = weights_of(models["adamw"]) | {k: x.numpy() for k, x in theirs.items()}
    assert len(theirs) == 8
    for name, weight in weights_of(models["muon"]).items():
        assert_allclose(weight, expected[name], atol=2e-5, err_msg=name)


def test_muon_with_no_block_to_train_is_refused():
    (layer := kbl.NSPHead()).build((None, 3))
    with pytest.raises(kbl.InputError, match="no EncoderBlock"):
        kbl.optimizer(0.1, 1, algorithm="muon").apply_gradients((w * 1, w) for w in layer.weights)


def test_the_rate_rises_holds_and_falls():
    (layer := kbl.NSPHead()).build((None, 3))
    optimizer, rates = kbl.optimizer(1.0, 10, warmup=0.2, hold=0.4), []
    for _ in range(10):
        optimizer.apply_gradients((tf.ones(w.shape), w) for w in layer.weights)
        rates.append(float(optimizer.learning_rate.numpy()))
    assert rates == pytest.approx([0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25])
    with pytest.raises(kbl.InputError, match=r"must be from 0 to 0\.8"):
        kbl.optimizer(1.0, 10, warmup=0.2, hold=0.9)
