import json

import numpy as np
import pytest

import keras_bert_layers as kbl
from tests.checkpoints.support import TARGETS, edit_json
from tests.helpers import randomised, small_encoder


def set_modules(folder, *modules):
    records = [{"type": f"sentence_transformers.{kind}", "path": path} for kind, path in modules]
    (folder / "modules.json").write_text(json.dumps(records))


def test_the_layout_of_version_6_gives_pooling_and_length(saved):
    folder = saved("Embedder")
    set_modules(
        folder,
        ("base.modules.transformer.Transformer", ""),
        ("sentence_transformer.modules.pooling.Pooling", "1_Pooling"),
    )
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "cls"}')
    edit_json(folder / "sentence_bert_config.json", max_seq_length=...)
    edit_json(folder / "tokenizer_config.json", model_max_length=77)
    assert kbl.load(folder).options() == {"pooling": "cls", "normalize": False, "max_length": 77}


def test_bert_may_lie_in_a_folder_of_its_own_and_be_lower_cased_from_outside(saved, tmp_path):
    body = saved("Embedder")
    modules = ("models.Transformer", body.name), ("models.Pooling", f"{body.name}/1_Pooling")
    set_modules(tmp_path, *modules)
    edit_json(body / "tokenizer_config.json", do_lower_case=False)
    edit_json(body / "sentence_bert_config.json", do_lower_case=True)
    model = kbl.load(tmp_path)
    assert model.pooling == "max"
    assert (model.tokenizer.lowercase, model.tokenizer.strip_accents) == (True, False)
    assert kbl.Tokenizer.load(tmp_path) == model.tokenizer


def test_another_module_is_refused(saved):
    folder = saved("Embedder")
    names = ("Transformer", "Pooling", "Router")
    set_modules(folder, *((f"models.{name}", "") for name in names))
    with pytest.raises(kbl.InputError, match=r"modules\.json.*Transformer, Pooling, Router"):
        kbl.load(folder)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode_mean_tokens": True}, "mean and max"),
        ("1_Pooling/config.json", {"pooling_mode": "lasttoken"}, "lasttoken"),
    ],
)
def test_settings_that_would_change_the_vectors_are_refused(saved, file, changes, message):
    folder = saved("Embedder")
    edit_json(folder / file, **changes)
    with pytest.raises(kbl.InputError, match=f"{file}.*{message}"):
        kbl.load(folder)


@pytest.mark.parametrize("again", [None, "huggingface", "keras"])
def test_dense_layers_truncation_and_prompts_give_that_librarys_vectors(again, relatives, tmp_path):
    model = kbl.load(folder := relatives / "sentence-transformers")
    if again:
        kbl.save(model, path := tmp_path / TARGETS[again], format=again)
        model = kbl.load(path)
    expected = json.loads((folder / "vectors.json").read_text())
    for prompt in (None, "passage"):
        found = [row["embedding"] for row in kbl.predict(model, expected["texts"], prompt=prompt)]
        np.testing.assert_allclose(found, expected[prompt or "default"], atol=1e-5)


@pytest.mark.slow
def test_a_prompt_is_chosen_on_the_command_line_and_in_an_export(saved, tmp_path, kbl_command):
    folder, given = saved("Embedder"), ("--add-prompt", "query=good ")
    plain, prefixed = (row["embedding"] for row in kbl.predict(folder, ["tea", "good tea"]))
    kbl_command("export", folder, *given, "--prompt", "none", "--out", tmp_path / "served")
    for model, flags, expected in [
        (folder, (*given, "--prompt", "query"), prefixed),
        (tmp_path / "served", ("--prompt", "query"), prefixed),
        (tmp_path / "served", (), plain),
    ]:
        [answer] = kbl_command("predict", model, *flags, "tea")
        np.testing.assert_allclose(answer["embedding"], expected, atol=1e-5)
    assert "it has none" in kbl_command("predict", folder, "--prompt", "query", "tea", status=2)


def with_prompts(folder, **prompts):
    edit_json(folder / "config_sentence_transformers.json", prompts=prompts)
    return kbl.load(folder)


def test_a_model_with_only_a_query_prompt_asks_for_a_choice(saved):
    model = with_prompts(saved("Embedder"), query="good ", document="")
    with pytest.raises(kbl.InputError, match="Give `prompt=`, as one of query, document, none"):
        kbl.predict(model, "tea")


def test_scoring_gives_documents_no_prompt_if_only_queries_have_one(saved):
    folder = saved("Embedder")
    documents = ["good tea", "bad film", "snow is due"]
    prefixed = {"query": ["good tea", "good film", "good snow"], "positive": documents}
    expected = kbl.evaluate(folder, prefixed)
    pairs = {"query": ["tea", "film", "snow"], "positive": documents}
    assert kbl.evaluate(with_prompts(folder, query="good "), pairs) == expected


@pytest.mark.parametrize("name", ["passage", "corpus"])
def test_an_empty_document_prompt_does_not_hide_another(name, saved):
    folder = saved("Embedder")
    expected = kbl.predict(folder, "bad tea")
    model = with_prompts(folder, query="good ", document="", **{name: "bad "})
    assert model.task.prompt_names(scored=False) == ("query", name)
    assert kbl.predict(model, "tea", prompt="document") == expected


def test_a_passage_prompt_is_saved_as_document_too(models, tmp_path):
    kbl.save(kbl.Embedder(models("Encoder"), prompts={"passage": "bad "}), tmp_path)
    saved = json.loads((tmp_path / "config_sentence_transformers.json").read_text())
    assert saved["prompts"] == {"passage": "bad ", "document": "bad "}
    assert kbl.load(tmp_path).prompts == {"passage": "bad "}


def test_no_prompt_can_be_added_to_a_model_that_pools_without_it(saved, tmp_path, kbl_command):
    folder = saved("Embedder")
    edit_json(folder / "1_Pooling/config.json", include_prompt=False)
    kbl.save(kbl.load(folder), tmp_path / "again")
    words = "tea", "--add-prompt", "query=good ", "--prompt", "query"
    for model in (folder, tmp_path / "again"):
        assert "include_prompt is false" in kbl_command("predict", model, *words, status=2)
    with pytest.raises(kbl.InputError, match="include_prompt is false"):
        with_prompts(folder, query="good ")


def test_a_rotary_embedder_reads_its_stated_length_past_its_configs_positions(tmp_path):
    encoder = randomised(small_encoder(family="nomic_bert", max_positions=64))
    model, text = kbl.Embedder(encoder, max_length=64), "good tea " * 20
    kbl.save(model, tmp_path)
    edit_json(tmp_path / "config.json", max_position_embeddings=16)
    assert kbl.predict(tmp_path, text) == kbl.predict(model, text)
