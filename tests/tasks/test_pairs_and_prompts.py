"""What an embedder takes a table to mean, and which prompt it answers with."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from keras_bert_layers.backend import tf
from tests.data import ROOT
from tests.helpers import small_encoder

CASES = ROOT / "tests/cases"
PAIRS = {"query": ["who left", "good tea", "a film"], "document": ["a b", "c d", "e f"]}
PROMPTS = {"query": "who ", "passage": "the "}


@pytest.fixture(scope="module")
def plain():
    return kbl.Embedder(small_encoder(num_layers=1))


def test_a_column_of_marks_is_the_label(plain):
    path = CASES / "pairs-relevant.csv"
    assert kbl.evaluate(plain, path) == kbl.evaluate(plain, path, label="relevant")
    assert "spearman" in kbl.evaluate(plain, PAIRS | {"same": [True, False, True]})
    assert "ndcg_at_10" in kbl.evaluate(plain, path, label="none")


@pytest.mark.parametrize("column", [[2, 0, 1], [0.5, 0.1, 0.3], ["match", "other", "match"]])
def test_another_column_that_could_be_the_label_must_be_settled(plain, column):
    with pytest.raises(kbl.InputError, match=r"'grade' could say how well.*`label='none'`"):
        kbl.evaluate(plain, PAIRS | {"grade": column})


def test_numbers_that_may_be_classes_are_scores_only_when_declared(plain):
    with pytest.raises(kbl.InputError, match=r"the labels 0, 1, 2 may be classes.*`label=`"):
        kbl.evaluate(plain, CASES / "nli-class-ids.csv")
    assert "spearman" in kbl.evaluate(plain, CASES / "nli-class-ids.csv", label="label")
    assert "spearman" in kbl.evaluate(plain, PAIRS | {"score": [2, 0, 5]})


def vector(*args, **options):
    return kbl.predict(*args, **options)[0]["embedding"]


def test_a_model_with_two_prompts_and_no_default_asks_for_one(plain, tmp_path):
    model = kbl.Embedder(plain.encoder, prompts=PROMPTS)
    for use in (
        lambda: kbl.predict(model, "tea"),
        lambda: model.predict(["tea"]),
        lambda: kbl.export(model, tmp_path),
    ):
        with pytest.raises(kbl.InputError, match="`prompt=`, as one of query, passage, none"):
            use()
    assert_allclose(vector(model, "tea", prompt="none"), vector(plain, "tea"), atol=1e-6)
    export = kbl.export(model, tmp_path, prompt="passage")
    for prompt, text in [(None, "the tea"), ("query", "who tea"), ("none", "tea")]:
        assert_allclose(vector(export, "tea", prompt=prompt), vector(plain, text), atol=1e-5)


def test_kerass_predict_uses_the_prompts_too(plain):
    model = kbl.Embedder(plain.encoder, prompts=PROMPTS, default_prompt="passage")
    found = [
        model.predict(["tea"], verbose=0),
        model.predict(tf.data.Dataset.from_tensors(["tea"]), prompt="query", verbose=0),
        model.predict(["tea"], prompt="none", verbose=0),
    ]
    expected = plain.predict(["the tea", "who tea", "tea"], verbose=0)
    assert_allclose(np.concatenate(found), expected, atol=1e-5)
