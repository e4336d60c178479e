"""Keras's own `export`, checked by running what it writes. `make test-interop` does so for ONNX."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from keras_bert_layers.backend import LEGACY
from tests.serving.support import id_batch, small_model


def batch_for(model, rows=3, width=7):
    batch = id_batch(rows, width) | {"mask_positions": np.ones((rows, 2), "int32")}
    return {name: batch[name] for name in model.input}


def assert_same(found, model, batch):
    """Converters keep no names of outputs, nor their order."""
    for expected in tf.nest.flatten(model(batch)):
        gaps = [np.abs(x - expected).max() for x in found if x.shape == expected.shape]
        assert min(gaps) < 1e-4


@pytest.mark.parametrize("name", ["classify", "qa"])
def test_a_savedmodel_gives_the_models_outputs(name, tmp_path):
    model = small_model(name)
    model.export(str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    for batch in (batch_for(model), batch_for(model, 2, 11)):
        tf.nest.map_structure(
            lambda a, b: assert_allclose(a, b, atol=1e-5), loaded.serve(batch), model(batch)
        )


@pytest.mark.slow
@pytest.mark.skipif(LEGACY, reason="tf-keras exports only SavedModels")
@pytest.mark.parametrize("name", ["classify", "tag", "qa", "embed", "pretrain"])
def test_tflite_needs_only_its_built_in_ops(name, tmp_path):
    model, path = small_model(name), str(tmp_path / "model.tflite")
    batch = batch_for(model)
    specs = {key: tf.TensorSpec(x.shape, tf.int32, key) for key, x in batch.items()}
    model.export(path, format="litert", input_signature=[specs])
    interpreter = tf.lite.Interpreter(path)
    assert b"Flex" not in (tmp_path / "model.tflite").read_bytes()
    assert_same(interpreter.get_signature_runner()(**batch).values(), model, batch)
