"""Exports of models that users wire from our layers and stock ones."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.loader import Request
from tests.helpers import VOCABULARY, small_encoder
from tests.serving.support import run_batches

TOKENIZER = kbl.Tokenizer(VOCABULARY)
layers = keras.layers


def states_of(length=None):
    ids = keras.Input((length,), dtype="int32", name="token_ids")
    return ids, kbl.EncoderBlock(2, 24)(kbl.PositionSegmentEmbedding(len(VOCABULARY), 16)(ids))


def answer(export, *texts, **options):
    return run_batches(export, [Request("serving_default", {"text": texts})], **options)[0]


class ShapeReporter(keras.Model):
    """A subclassed model that tells each row the shape of the batch in which it arrived."""

    def __init__(self):
        super().__init__()
        self.body = small_encoder(num_layers=1)

    def call(self, inputs):
        shape = tf.shape(inputs["token_ids"])
        return self.body(inputs) | {"shape": tf.tile(shape[None], [shape[0], 1])}


def export_reporter(folder, **options):
    """It is meant to show its batch, so the check that no row depends on another is left out."""
    with mock.patch("keras_bert_layers.serving.samples.refuse_mixed_rows"):
        return kbl.export(ShapeReporter(), folder, **options)


@pytest.mark.slow
def test_a_functional_model_with_stock_heads_is_served_and_passes_the_check(tmp_path):
    ids, x = states_of()
    pooled = layers.Dropout(0.5)(layers.GlobalAveragePooling1D()(layers.BatchNormalization()(x)))
    outputs = {
        "topic": layers.Dense(3, activation="softmax")(pooled),
        "memory": layers.LSTM(4)(x),
        "tags": layers.Dense(2, bias_initializer="ones")(layers.LayerNormalization()(x)),
    }
    model = keras.Model(ids, outputs)
    export = kbl.export(model, tmp_path, tokenizer=TOKENIZER, max_length=80)

    got, expected = answer(export, "Good tea."), model(TOKENIZER("Good tea.")["token_ids"])
    assert got["count"].tolist() == [5] and got["tags"].shape == (1, 80, 2)
    for name, values in expected.items():
        np.testing.assert_allclose(got[name][:, :5], values, atol=1e-5)
    assert check(export)["problems"] == []


@pytest.mark.slow
def test_a_model_of_fixed_length_gets_rows_of_that_length(tmp_path):
    ids, x = states_of(length=12)
    model = keras.Model(ids, layers.Dense(2)(x[:, -1] + x[:, 0]))
    got = answer(kbl.export(model, tmp_path, tokenizer=TOKENIZER), "tea", "tea " * 20)
    cls, tea, sep = map(VOCABULARY.index, ("[CLS]", "tea", "[SEP]"))
    rows = np.array([[cls, tea, sep, *[0] * 9], [cls, *[tea] * 10, sep]], "int32")
    np.testing.assert_allclose(got["output"], model(rows), atol=1e-5)
    assert got["truncated"].tolist() == [False, True]


@pytest.mark.slow
def test_a_model_that_tells_padding_by_its_id_is_padded_with_that_id(tmp_path):
    tokenizer = kbl.Tokenizer(["tea", *(token for token in VOCABULARY if token != "tea")])
    ids = keras.Input((None,), dtype="int32", name="token_ids")
    x = kbl.PositionSegmentEmbedding(len(VOCABULARY), 16, pad_id=tokenizer.ids["[PAD]"])(ids)
    model = keras.Model(ids, layers.GlobalAveragePooling1D()(kbl.EncoderBlock(2, 24)(x)))
    got = answer(kbl.export(model, tmp_path, tokenizer=tokenizer), "good tea")["output"]
    np.testing.assert_allclose(got, model(tokenizer("good tea")["token_ids"]), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [64, 512])
def test_a_short_text_reaches_the_model_short_whatever_the_limit(tmp_path, limit):
    export = export_reporter(tmp_path, max_length=limit)
    assert answer(export, *["tea " * 6] * 3)["shape"].tolist() == [[3, 16]] * 3


@pytest.mark.slow
def test_a_compiled_model_sees_only_a_few_shapes(tmp_path):
    export = export_reporter(tmp_path, xla=True)
    shapes = answer(export, "tea", "tea " * 6, "tea " * 20, "tea " * 150, xla=True)["shape"]
    assert shapes.tolist() == [[4, 64], [4, 64], [4, 64], [1, 256]]


def test_a_model_that_cannot_be_exported_is_told_why(tmp_path):
    model = keras.Model(*states_of())
    with pytest.raises(kbl.InputError, match="no tokenizer"):
        kbl.export(model, tmp_path)

    words = keras.Input((None,), dtype="int32", name="words")
    misnamed = keras.Model(words, kbl.PositionSegmentEmbedding(len(VOCABULARY), 16)(words))
    with pytest.raises(kbl.InputError, match="must be named token_ids"):
        kbl.export(misnamed, tmp_path, tokenizer=TOKENIZER)
    assert not list(tmp_path.iterdir())
