import json

import pytest

import keras_bert_layers as kbl
from tests.checkpoints.support import edit_json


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


def test_a_dense_module_is_refused(saved):
    folder = saved("Embedder")
    names = ("Transformer", "Pooling", "Dense")
    set_modules(folder, *((f"models.{name}", "") for name in names))
    with pytest.raises(kbl.InputError, match=r"modules\.json.*Transformer, Pooling, Dense"):
        kbl.load(folder)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode_mean_tokens": True}, "mean and max"),
        ("1_Pooling/config.json", {"pooling_mode": "lasttoken"}, "lasttoken"),
        ("config_sentence_transformers.json", {"truncate_dim": 4}, "truncate_dim"),
        (
            "config_sentence_transformers.json",
            {"prompts": {"query": "query: "}, "default_prompt_name": "query"},
            "default prompt",
        ),
    ],
)
def test_settings_that_would_change_the_vectors_are_refused(saved, file, changes, message):
    folder = saved("Embedder")
    edit_json(folder / file, **changes)
    with pytest.raises(kbl.InputError, match=f"{file}.*{message}"):
        kbl.load(folder)
