"""The same source on tf-keras, and on JAX with no TensorFlow."""

import sys

import pytest

import keras_bert_layers as kbl
from tests.helpers import run, run_python

CONTRACT = "tests/layers/test_contract.py"
MODERN = "tests/layers/test_modern_block.py"
QUIETLY = ("-q", "-p", "no:cacheprovider")


@pytest.mark.slow
@pytest.mark.parametrize(
    "tests",
    [
        (
            CONTRACT,
            *(f"tests/fitting/test_{x}.py" for x in ("steps", "optimizers", "kernels", "lora")),
        ),
        ("tests/plain_keras",),
        ("tests/workflows/multitask", "tests/workflows/few_labels", "-m", "not slow"),
        pytest.param(
            (MODERN, "tests/fitting/test_newer_families.py", "-m", "not slow"),
            marks=pytest.mark.exhaustive,
        ),
    ],
    ids=["layers and steps", "plain Keras", "several heads and cosines", "newer families"],
)
def test_tf_keras(tests):
    pytest.importorskip("tf_keras")
    command = sys.executable, "-m", "pytest", *QUIETLY, *tests
    result = run(*command, TF_USE_LEGACY_KERAS="1")
    assert " passed" in result.stdout


@pytest.mark.slow
def test_jax_without_tensorflow():
    pytest.importorskip("jax")
    code = (
        "import sys, pytest; sys.modules['tensorflow'] = None; sys.exit(pytest.main(sys.argv[1:]))"
    )
    quick_compiles = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    assert " passed" in run_python(code, *QUIETLY, CONTRACT, KERAS_BACKEND="jax", **quick_compiles)


@pytest.mark.slow
def test_jax_gets_the_papers_result_on_a_row_of_several_chunks():
    pytest.importorskip("jax")
    code = """
        from tests.layers.test_modern_block import *
        x, mask = batch(600)
        for window in (None, 40):
            layer = block(**MODERN, window=window)
            found = layer(x, padding_mask=mask)[1][mask[1]]
            assert_allclose(found, papers(x[1], mask[1], layer)[0][mask[1]], atol=1e-4)
    """
    run_python(code, KERAS_BACKEND="jax")


def test_our_layers_in_a_model_of_the_other_keras_name_the_variable():
    tf_keras = pytest.importorskip("tf_keras")
    with pytest.raises(kbl.InputError, match="TF_USE_LEGACY_KERAS=1"):
        kbl.EncoderBlock(2, 8)(tf_keras.Input((None, 4)))

    class Legacy(tf_keras.Model):
        def call(self, x):
            return kbl.NSPHead()(x)

    with pytest.raises(ValueError, match="TF_USE_LEGACY_KERAS=1"):
        Legacy()(tf_keras.backend.ones((1, 4)))
