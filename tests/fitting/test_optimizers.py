import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from tests.helpers import small_encoder, weights_of


@pytest.mark.parametrize("algorithm", ["adamw", "lamb"])
def test_updates_follow_the_papers(algorithm):
    """Loshchilov and Hutter 2019; You et al. 2020."""
    rng = np.random.default_rng(0)
    layer = kbl.NSPHead()
    layer.build((None, 3))
    weights = [weight.astype(float) for weight in layer.get_weights()]
    means, squares = ([0 * weight for weight in weights] for _ in range(2))
    optimizer = kbl.optimizer(0.1, steps=4, warmup=0.5, weight_decay=0.2, algorithm=algorithm)
    for step, (rate, size) in enumerate([(0.05, 3), (0.1, 1e-6), (0.1, 0.1), (0.05, 3)], 1):
        grads = [rng.normal(0, size, weight.shape) for weight in weights]
        optimizer.apply_gradients(
            zip([tf.constant(g, tf.float32) for g in grads], layer.weights, strict=True)
        )
        norm = np.sqrt(sum((grad**2).sum() for grad in grads))
        for w, m, v, grad in zip(weights, means, squares, grads, strict=True):
            m[:] = 0.9 * m + 0.1 * grad / max(norm, 1)
            v[:] = 0.999 * v + 0.001 * (grad / max(norm, 1)) ** 2
            update = m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-6)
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
