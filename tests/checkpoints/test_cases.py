"""Unusual folders, against the answers that `interop/make_cases.py` took from other libraries."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import pearsonr
from sklearn.metrics import ndcg_score

import keras_bert_layers as kbl
from tests.checkpoints.support import TARGETS, edit_json, edit_tensors

CASES = Path(__file__).with_name("cases")
EXPECTED = json.loads((CASES / "expected.json").read_text())
PAIRS = {"text": EXPECTED["first"], "text_pair": EXPECTED["second"]}
MODEL_CONFIG, BODY_CONFIG = "config_sentence_transformers.json", "sentence_bert_config.json"


@pytest.fixture
def case(tmp_path):
    return lambda name: shutil.copytree(CASES / name, tmp_path / name)


def and_saved_again(folder):
    """The model in a folder, and the same after it has been saved in each of two formats."""
    yield (model := kbl.load(folder))
    for form in ("huggingface", "keras"):
        kbl.save(model, folder.parent / TARGETS[form], format=form)
        yield kbl.load(folder.parent / TARGETS[form])


def vectors(model):
    return model(model.tokenizer(EXPECTED["texts"]))


@pytest.mark.traced
@pytest.mark.parametrize("name", ["dot", "euclidean", "manhattan"])
def test_an_embedder_is_scored_and_trained_by_its_own_similarity(case, name):
    edit_json((folder := case("st-dot")) / MODEL_CONFIG, similarity_fn_name=name)
    *_, model = models = list(and_saved_again(folder))
    expected, scores = EXPECTED[name], EXPECTED["scores"]
    pearson = pearsonr(scores, np.diag(expected["matrix"])).statistic
    assert kbl.evaluate(model, PAIRS | {"score": scores})["pearson"] == pytest.approx(pearson, 1e-3)
    ndcg = ndcg_score(np.eye(5), expected["matrix"])
    assert kbl.evaluate(model, PAIRS)["ndcg_at_10"] == pytest.approx(ndcg)
    model.compile()
    for loss, labels in [("in_batch", None), ("cosent", scores)]:
        found = model.evaluate(kbl.dataset(model, **PAIRS, labels=labels), verbose=0)
        assert found == pytest.approx(expected[loss], abs=1e-3)
    assert [x.similarity for x in models] == [name] * 3
    written = json.loads((folder.parent / TARGETS["huggingface"] / MODEL_CONFIG).read_text())
    assert written["similarity_fn_name"] == name


def test_an_export_is_scored_by_its_models_similarity(tmp_path):
    export = kbl.export(kbl.load(CASES / "st-dot"), tmp_path / "served")
    pearson = pearsonr(EXPECTED["scores"], np.diag(EXPECTED["dot"]["matrix"])).statistic
    report = kbl.evaluate(export, PAIRS | {"score": EXPECTED["scores"]})
    assert report["pearson"] == pytest.approx(pearson, 1e-3)


def test_a_model_with_one_segment_reads_pairs_with_wordpiece(case):
    for model in and_saved_again(case("roberta-wordpiece")):
        assert_allclose(model(model.tokenizer("good tea", "ada"))[0], EXPECTED["pair_logits"], 1e-4)
    answerer = kbl.QuestionAnswerer(model.encoder)
    [row] = kbl.predict(answerer, question="who left", context="ada left")
    assert row["answer"] in ("ada", "left", "ada left")


@pytest.mark.parametrize("name", ["roberta-pad-zero", "roberta-st-lowercase"])
def test_an_unusual_roberta_gives_the_vectors_of_sentence_transformers(case, name):
    for model in and_saved_again(case(name)):
        assert_allclose(vectors(model), EXPECTED[name], atol=1e-5)


def test_an_older_name_of_the_settings_is_read(case):
    folder = case("roberta-st-lowercase")
    edit_json(folder / BODY_CONFIG, max_seq_length=40)
    (folder / BODY_CONFIG).rename(folder / "sentence_roberta_config.json")
    model = kbl.load(folder)
    assert model.max_length == 40
    assert_allclose(vectors(model), EXPECTED["roberta-st-lowercase"], atol=1e-5)


@pytest.mark.parametrize(
    "setting",
    [
        {"processing_kwargs": {"text": {"add_special_tokens": False}}},
        {"query_length": 16},
        {"tokenizer_args": {"do_lower_case": False}},
    ],
)
def test_a_setting_that_would_change_the_tokens_is_refused_by_name(case, setting):
    edit_json((folder := case("st-dot")) / BODY_CONFIG, **setting)
    with pytest.raises(kbl.InputError, match=f"has {next(iter(setting))} "):
        kbl.load(folder)


def test_a_cross_encoder_keeps_its_length_and_its_default_prompt_is_refused(case):
    folder = case("roberta-wordpiece")
    modules = [{"type": "sentence_transformers.models.Transformer", "path": ""}]
    (folder / "modules.json").write_text(json.dumps(modules))
    edit_json(folder / BODY_CONFIG, max_seq_length=20)
    edit_json(folder / MODEL_CONFIG, model_type="CrossEncoder", prompts={"query": "who "})
    assert kbl.load(folder).max_length == 20
    edit_json(folder / MODEL_CONFIG, default_prompt_name="query")
    with pytest.raises(kbl.InputError, match=r"default prompt .* put 'who ' before"):
        kbl.load(folder)


@pytest.mark.parametrize("name", EXPECTED["segments"])
def test_the_tokenizers_class_decides_whether_there_are_segment_ids(case, name):
    edit_json((folder := case("st-dot")) / "tokenizer_config.json", tokenizer_class=name)
    for model in and_saved_again(folder):
        found = model.tokenizer("good tea", "ada")["segment_ids"][0]
        assert found.numpy().tolist() == EXPECTED["segments"][name]


@pytest.mark.parametrize("file", ["config_setfit.json", "model_head.pkl"])
def test_a_setfit_folder_says_that_its_head_is_not_loaded(case, caplog, file):
    (folder := case("st-dot")).joinpath(file).write_text("{}")
    assert type(kbl.load(folder)) is kbl.Embedder
    assert "not loaded" in caplog.text and "kbl finetune classify" in caplog.text


@pytest.mark.parametrize(("name", "problem"), [("unnamed", None), ("raw", "regression")])
def test_a_lone_output_is_scored_as_by_the_pipeline_of_transformers(case, name, problem):
    folder = case("roberta-wordpiece")
    edit_json(folder / "config.json", id2label={"0": "a"}, problem_type=problem)
    edit_tensors(folder, lambda x: {k: v[:1] if "out_proj" in k else v for k, v in x.items()})
    for model in and_saved_again(folder):
        [row] = kbl.predict(model, "good tea")
        assert row["score"] == pytest.approx(EXPECTED["one_output"][name], abs=1e-5)
    written = json.loads((folder.parent / TARGETS["huggingface"] / "config.json").read_text())
    assert written.get("problem_type") == problem
