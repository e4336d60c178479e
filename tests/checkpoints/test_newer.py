"""The families with other blocks or positions, against what transformers wrote and computed."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import keras_bert_layers as kbl
from tests.checkpoints.support import edit_json, edit_tensors, outputs_of
from tests.checkpoints.test_relatives import HEADS
from tests.data import ROOT
from tests.helpers import NEWER, slow_except, small_encoder

FAMILIES = ("ModernBert", "MPNet", "DebertaV2", "Albert", "Ernie", "NomicBert", "Gte")
NAMES = [family + head for family in FAMILIES for head in HEADS]
NAMES = [name for name in NAMES if not name.startswith(("NomicBertForQ", "GteForQ"))]
NAMES += [
    "ModernBertForSequenceClassification-cls",
    "AlbertModel-wide",
    "ErnieForPreTraining-plain",
]
EVERY = 7


def assert_as_expected(model, folder, tolerance=1e-4):
    expected = dict(np.load(folder / "expected.npz"))
    inputs = {name: expected.pop(name) for name in ("token_ids", "segment_ids", "padding_mask")}
    mask = inputs["padding_mask"] > 0
    if isinstance(model, kbl.Pretrainer):
        inputs["mask_positions"] = np.indices(mask.shape, "int32")[1]
    found = outputs_of(model, inputs)
    for name, theirs in expected.items():
        ours, real = found[name], mask[:, ::EVERY]
        if ours.shape[:2] == mask.shape:
            ours, theirs = ours[:, ::EVERY][real], theirs[real]
        np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=0, err_msg=name)


@pytest.fixture
def copy(relatives, tmp_path):
    return lambda name: shutil.copytree(relatives / name, tmp_path / name)


@pytest.mark.parametrize("name", NAMES)
def test_it_answers_as_in_transformers_and_is_saved_as_it_was(name, relatives, tmp_path, caplog):
    assert_as_expected(model := kbl.load(relatives / name), relatives / name)
    warnings = [x.message for x in caplog.records if x.levelname == "WARNING"]
    assert [text for text in warnings if "tokenizer" not in text] == []
    kbl.save(model, tmp_path)
    theirs, ours = (load_file(x / "model.safetensors") for x in (relatives / name, tmp_path))
    assert ours.keys() == theirs.keys()
    for key, tensor in theirs.items():
        unused = 2 * ("position" in key and name.startswith("MPNet"))
        np.testing.assert_array_equal(ours[key][unused:], tensor[unused:], key)
    theirs, ours = (
        json.loads((x / "config.json").read_text()) for x in (relatives / name, tmp_path)
    )
    shared = (ours.keys() & theirs.keys()) - {"pad_token_id"}
    assert {key: ours[key] for key in shared} == {key: theirs[key] for key in shared}


@pytest.mark.parametrize("family", slow_except(FAMILIES, "ModernBert", "DebertaV2", "Albert"))
def test_a_keras_file_holds_it(family, relatives, tmp_path):
    model = kbl.load(folder := relatives / f"{family}ForSequenceClassification")
    kbl.save(model, tmp_path / "a.keras", format="keras")
    assert_as_expected(again := kbl.load(tmp_path / "a.keras"), folder)
    assert again.count_params() == model.count_params()


def test_modernberts_older_keys_count_unless_there_are_newer_ones(copy):
    folder = copy("ModernBertForSequenceClassification-cls")
    ignored = {"position_embedding_type": "relative_key_query", "layer_norm_eps": 0.5}
    older = {"global_rope_theta": 9.0, "local_rope_theta": 3.0, "global_attn_every_n_layers": 2}
    edit_json(folder / "config.json", hidden_act="relu", **ignored, **older)
    assert_as_expected(kbl.load(folder), folder)
    edit_json(folder / "config.json", layer_types=..., rope_parameters=...)
    found = [(block.rotary_base, block.window) for block in kbl.load(folder).encoder.blocks]
    assert found == [(9, None), (3, 3), (9, None), (3, 3)]
    edit_json(folder / "config.json", sliding_window=1)
    assert kbl.load(folder).encoder.blocks[1].window == 1
    edit_json(folder / "config.json", global_attn_every_n_layers=0)
    with pytest.raises(kbl.InputError, match="global_attn_every_n_layers must be"):
        kbl.load(folder)


@pytest.mark.parametrize("family", NEWER)
def test_a_familys_defaults_can_be_saved(family, tmp_path):
    kbl.save(encoder := small_encoder(family=family, num_layers=1), tmp_path)
    assert kbl.load(tmp_path).config == encoder.config


def test_a_model_that_could_not_be_saved_is_refused_before_it_is_trained(kbl_command, tmp_path):
    small_encoder(family="nomic_bert", num_segments=0).save(start := tmp_path / "start.keras")
    job = "finetune", "classify", "--model", start, "--train", ROOT / "training/data/reviews.tsv"
    assert "cannot hold num_segments=0" in kbl_command(*job, "--out", tmp_path / "run", status=2)
    assert "Training" not in kbl_command.log


def test_modernberts_pretrained_head_goes_on_into_every_task(relatives):
    encoder = kbl.load(folder := relatives / "ModernBertForMaskedLM").encoder
    trained = load_file(folder / "model.safetensors")["head.dense.weight"].T
    for model in (kbl.Classifier(encoder, 2), kbl.Tagger(encoder, ["O", "X"])):
        np.testing.assert_array_equal(model.named_weights()["pooler/dense/kernel"], trained)


def test_a_modernbert_that_does_not_name_its_head_is_refused(copy):
    edit_json(
        (folder := copy("ModernBertForTokenClassification")) / "config.json", architectures=...
    )
    with pytest.raises(kbl.InputError, match="does not say which head"):
        kbl.load(folder)


def test_debertas_newer_masked_lm_head_counts_only_where_the_config_names_it(copy):
    assert_as_expected(kbl.load(folder := copy("DebertaV2ForMaskedLM-newer")), folder)
    # As in Microsoft's own files, whose head was not trained with the model.
    edit_json(folder / "config.json", legacy=..., architectures=...)
    spare = ("position_embeddings.weight", "word_embeddings._weight")
    spare = {f"deberta.embeddings.{name}": np.ones((4, 8), "float32") for name in spare}
    edit_tensors(folder, lambda tensors: tensors | spare)
    assert isinstance(kbl.load(folder), kbl.Encoder)


def test_nomics_first_configs_have_other_keys(copy):
    folder = copy("NomicBertModel")
    keys = ["hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"]
    edit_json(
        folder / "config.json", **dict.fromkeys([*keys, "rope_parameters", "hidden_act"], ...)
    )
    older = {"n_embd": 8, "n_layer": 2, "n_head": 2, "n_inner": 12, "rotary_emb_base": 1000}
    edit_json(folder / "config.json", **older, auto_map={"AutoModel": "theirs.Model"})
    assert_as_expected(kbl.load(folder), folder)


@pytest.mark.parametrize(
    ("family", "key", "value", "named"),
    [
        ("ModernBert", "rope_parameters", {"full_attention": {"rope_type": "yarn"}}, "rope_type"),
        ("ModernBert", "rope_scaling", {"type": "linear", "factor": 2}, "rotary type"),
        ("ModernBert", "layer_types", ["chunked_attention"] * 4, None),
        ("ModernBert", "norm_bias", True, None),
        ("ModernBert", "classifier_pooling", "max", "pooling"),
        ("ModernBert", "hidden_activation", "mish", None),
        ("MPNet", "relative_attention_num_buckets", 64, None),
        ("DebertaV2", "conv_kernel_size", 3, None),
        ("DebertaV2", "share_att_key", ..., None),
        ("DebertaV2", "pos_att_type", ["c2p"], None),
        ("DebertaV2", "position_buckets", -1, None),
        ("DebertaV2", "attention_head_size", 16, None),
        ("Albert", "num_hidden_groups", 3, None),
        ("NomicBert", "prenorm", True, None),
        ("NomicBert", "head_dim", 16, None),
        ("Gte", "rope_parameters", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
    ],
)
def test_a_setting_that_would_change_the_arithmetic_is_refused_by_name(
    family, key, value, named, copy
):
    edit_json((folder := copy(f"{family}Model")) / "config.json", **{key: value})
    with pytest.raises(kbl.InputError, match=rf"config\.json.*{named or key}"):
        kbl.load(folder)
