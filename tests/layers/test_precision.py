"""Ids, positions and weights under Keras's precision policies."""

import numpy as np
import pytest

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras, ops
from tests.helpers import small_encoder

MIXED = ["mixed_float16", "mixed_bfloat16"]
ODD = np.array([[2049, 2051]], "int32")  # which neither half precision holds


def as_floats(x):
    return ops.convert_to_numpy(ops.cast(x, "float32"))


@pytest.mark.parametrize("policy", MIXED)
def test_ids_from_a_default_input_are_not_rounded(policy):
    embedding = kbl.PositionSegmentEmbedding(2060, 4, num_segments=2060, dtype=policy)
    tokens, segments = keras.Input((None,)), keras.Input((None,))
    model = keras.Model([tokens, segments], embedding(tokens, segments))
    ids = ops.convert_to_tensor(ODD)
    np.testing.assert_array_equal(as_floats(model([ODD, ODD])), as_floats(embedding(ids, ids)))


@pytest.mark.parametrize("policy", MIXED)
def test_mask_positions_from_a_default_input_are_not_rounded(policy):
    embedding = kbl.PositionSegmentEmbedding(10, 4, dtype=policy)
    head = kbl.MaskedLMHead(embedding, dtype=policy)
    states, positions = keras.Input((None, 4)), keras.Input((None,))
    model = keras.Model([states, positions], head(states, positions))
    values = np.random.default_rng(0).normal(size=(1, 2060, 4)).astype("float32")
    expected = head(ops.convert_to_tensor(values[:, ODD[0]]))
    np.testing.assert_allclose(as_floats(model([values, ODD])), as_floats(expected), atol=1e-6)


@pytest.mark.parametrize("policy", ["bfloat16", "float16"])
def test_training_with_half_precision_weights_names_the_mixed_policies(policy):
    small = small_encoder()
    model = kbl.Classifier(kbl.Encoder(small.config, small.tokenizer, dtype=policy), 2)
    with pytest.raises(kbl.InputError, match=f"'{policy}'.*mixed_bfloat16.*mixed_float16"):
        model.compile(kbl.optimizer(3e-4))
