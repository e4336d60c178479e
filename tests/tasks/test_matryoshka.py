"""Vectors whose first values are a vector too. `make test-interop` compares the loss as well."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import keras_bert_layers as kbl
from tests.helpers import small_encoder

PAIRS = {"text": ["tea", "snow", "who"], "text_pair": ["good tea", "in oslo", "a left"]}


def cut(model, texts, size):
    vectors = model.predict(texts, verbose=0)[:, :size]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_the_loss_is_the_sum_over_the_sizes_and_the_whole():
    model, expected = kbl.Embedder(small_encoder(), dimensions=[4, 8]), 0
    for size in (16, 8, 4):
        logits = 20 * cut(model, PAIRS["text"], size) @ cut(model, PAIRS["text_pair"], size).T
        expected += np.mean(logsumexp(logits, 1) - logits.diagonal())
    model.compile()
    assert model.evaluate(kbl.dataset(model, PAIRS), verbose=0) == pytest.approx(expected, abs=1e-4)


def test_cut_vectors_keep_their_length_of_one_in_an_export(tmp_path, kbl_command):
    model = kbl.Embedder(small_encoder(num_layers=1), normalize=True, dense=[(12, "tanh")])
    export = kbl.export(model, tmp_path / "export", dimensions=5)
    for rows in (
        kbl.predict(model, PAIRS["text"], dimensions=5),
        kbl.predict(export, PAIRS["text"]),
    ):
        assert_allclose([row["embedding"] for row in rows], cut(model, PAIRS["text"], 5), atol=1e-5)
    assert len(kbl.predict(model, "tea")[0]["embedding"]) == 12
    assert "whose vectors are fixed" in kbl_command(
        "predict", export, "a", "--dimensions", 3, status=2
    )


@pytest.mark.parametrize("size", [0, 17, 2.5])
def test_a_size_that_the_vectors_lack_is_refused(size):
    with pytest.raises(kbl.InputError, match="have 16 values"):
        kbl.predict(kbl.Embedder(small_encoder()), "tea", dimensions=size)
    with pytest.raises(kbl.InputError, match="have 16 values"):
        kbl.Embedder(small_encoder(), dimensions=[8, size])
