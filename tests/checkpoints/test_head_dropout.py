"""A new head has the dropout that its base's config gives such a head in transformers."""

import pytest

import keras_bert_layers as kbl
from keras_bert_layers.layers.dropout import Dropout
from tests.checkpoints.support import edit_json
from tests.helpers import small_encoder


def rate_of(model):
    [rate] = (layer.rate for layer in model.layers if isinstance(layer, Dropout))
    return rate


def base_with(family, key, folder):
    segments = 0 if family == "distilbert" else 2
    kbl.save(small_encoder(family=family, dropout=0.05, num_segments=segments), folder)
    edit_json(folder / "config.json", **{key: 0.25})
    return kbl.load(folder)


@pytest.mark.parametrize(
    ("family", "key"),
    [
        ("albert", "classifier_dropout_prob"),
        ("distilbert", "seq_classif_dropout"),
        ("bert", "classifier_dropout"),
    ],
)
def test_a_new_classifier_has_its_bases_head_dropout(family, key, tmp_path):
    encoder = base_with(family, key, tmp_path / "base")
    assert rate_of(kbl.Classifier(encoder, 2)) == 0.25
    assert rate_of(kbl.Classifier(encoder, 2, dropout=0.0)) == 0.0
    kbl.save(encoder, tmp_path / "again")
    assert rate_of(kbl.Classifier(kbl.load(tmp_path / "again"), 2)) == 0.25


def test_a_new_albert_tagger_has_that_dropout_too(tmp_path):
    encoder = base_with("albert", "classifier_dropout_prob", tmp_path)
    assert rate_of(kbl.Tagger(encoder, ["O", "B-LOC"])) == 0.25


def test_a_distilbert_tagger_does_not_take_the_classifiers_dropout(tmp_path):
    encoder = base_with("distilbert", "seq_classif_dropout", tmp_path / "base")
    kbl.save(kbl.Tagger(encoder, ["O", "B-LOC"]), tmp_path / "tagger")
    assert rate_of(kbl.load(tmp_path / "tagger")) == 0.05
