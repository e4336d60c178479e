"""Adapters in PEFT's format. `make test-interop` opens ours in PEFT itself."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import keras_bert_layers as kbl
from tests.checkpoints.support import HEADS, TARGETS, assert_outputs, edit_json, outputs_of
from tests.helpers import randomised, slow_except, small_encoder, with_random_adapter

FROM_PEFT = [
    *(f"{x}ForSequenceClassification" for x in ("Ernie", "Roberta", "DistilBert", "DebertaV2")),
    *("ElectraForTokenClassification", "NomicBertForTokenClassification"),
    *("MPNetModel", "GteModel", "AlbertForQuestionAnswering", "ModernBertForMaskedLM"),
]


@pytest.mark.parametrize("name", FROM_PEFT)
def test_an_adapter_that_peft_wrote_answers_as_there(name, relatives, monkeypatch):
    monkeypatch.chdir(relatives)
    expected = dict(np.load(f"Peft{name}/expected.npz"))
    head = {}
    if name.endswith("Classification"):
        count = expected["output"].shape[-1]
        head["labels"] = ["O", "B-X", "I-X"][:count]
    if "Sequence" in name:
        head["kind"] = "multi-class" if count > 1 else "regression"
    model = kbl.load(f"Peft{name}", **head)
    ids = expected.pop("token_ids")
    inputs = {"token_ids": ids, "segment_ids": 0 * ids, "padding_mask": 0 * ids + 1}
    if isinstance(model, kbl.Pretrainer):
        inputs["mask_positions"] = np.indices(ids.shape, "int32")[1]
    found = outputs_of(model, inputs)
    for key, value in expected.items():
        np.testing.assert_allclose(found[key], value, atol=1e-4, err_msg=key)


@pytest.fixture
def adapted(saved):
    return lambda name: with_random_adapter(HEADS[name](kbl.load(saved("Pretrainer")).encoder))


@pytest.mark.parametrize("name", slow_except([*HEADS], "Classifier", "Embedder"))
def test_an_adapter_comes_back_with_its_head_and_options(name, adapted, tmp_path):
    kbl.save(model := adapted(name), tmp_path / "adapter", format="peft")
    found = kbl.load(tmp_path / "adapter")
    assert_outputs(found, outputs_of(model))
    assert getattr(found, "task", None) == getattr(model, "task", None)
    assert found.tokenizer == model.tokenizer
    stored = load_file(tmp_path / "adapter" / "adapter_model.safetensors")
    assert not [key for key in stored if ".layer." in key and ".lora_" not in key]


@pytest.mark.parametrize("form", slow_except([*TARGETS], "huggingface", "keras"))
def test_every_other_format_gets_the_merged_weights(form, adapted, tmp_path):
    if form == "kerashub":
        pytest.importorskip("keras_hub")
    kbl.save(model := adapted("Classifier"), tmp_path / TARGETS[form], format=form)
    found = kbl.load(tmp_path / TARGETS[form])
    assert_outputs(found, outputs_of(model))
    assert not found.non_trainable_weights


def test_an_adapter_on_another_base_is_refused(adapted, tmp_path):
    kbl.save(adapted("Classifier"), folder := tmp_path / "adapter", format="peft")
    kbl.save(small_encoder(seed=1), tmp_path / "other")
    faults = {"other": "trained on other weights", "gone": "base of the adapter.*no file or folder"}
    for base, cause in (faults | {"adapter": "itself an adapter"}).items():
        edit_json(folder / "adapter_config.json", base_model_name_or_path=str(tmp_path / base))
        with pytest.raises(kbl.InputError, match=cause):
            kbl.load(folder)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"lora_alpha": "16"}, "adapter_config.json: An alpha must be a number"),
        ({"peft_type": "IA3"}, "only LORA"),
        ({"base_model_name_or_path": None}, "does not name its base"),
        ({"base_model_name_or_path": "memory://base"}, "store that you did not name"),
        ({"base_model_name_or_path": "NomicBertModel"}, "in its base there is none"),
    ],
)
def test_what_is_no_plain_lora_on_this_base_is_refused(
    change, cause, relatives, tmp_path, monkeypatch
):
    monkeypatch.chdir(relatives)
    folder = shutil.copytree("PeftMPNetModel", tmp_path / "adapter")
    config = json.loads((path := folder / "adapter_config.json").read_text())
    path.write_text(json.dumps(config | change))
    with pytest.raises(kbl.InputError, match=cause):
        kbl.load(folder)


def test_an_adapter_that_could_not_be_loaded_again_is_not_saved(adapted, tmp_path):
    faults = {
        "for a model that trains an adapter": small_encoder(),
        "not loaded from a checkpoint": with_random_adapter(small_encoder()),
        "no longer those of": randomised(adapted("Encoder"), seed=1),
    }
    for cause, model in faults.items():
        with pytest.raises(kbl.InputError, match=cause):
            kbl.save(model, tmp_path / "adapter", format="peft")
    assert not (tmp_path / "adapter").exists()


def test_an_adapter_does_not_overwrite_a_whole_model(tmp_path):
    kbl.save(small_encoder(), tmp_path)
    model = with_random_adapter(kbl.Classifier(kbl.load(tmp_path), 2))
    with pytest.raises(kbl.InputError, match="holds a whole model"):
        kbl.save(model, tmp_path, format="peft", overwrite=True)
    assert type(kbl.load(tmp_path)) is kbl.Encoder
