import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from tests.helpers import small_encoder


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [("cls", lambda x: x[0]), ("mean", lambda x: x.mean(0)), ("max", lambda x: x.max(0))],
)
def test_pooling_sees_real_tokens_only(pooling, pool):
    encoder = small_encoder()
    expected = pool(encoder(encoder.tokenizer("good tea"))["sequence_output"][0].numpy())
    row, _ = kbl.predict(kbl.Embedder(encoder, pooling, normalize=True), ["good tea", "a " * 30])
    assert_allclose(row["embedding"], expected / np.linalg.norm(expected), atol=1e-5)
