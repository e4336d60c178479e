import json
import string
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import keras_bert_layers as kbl
from tests.checkpoints.support import (
    SAMPLES,
    TARGETS,
    assert_outputs,
    assert_same_weights,
    drop_tensors,
    edit_json,
    edit_tensors,
    outputs_of,
)
from tests.helpers import VOCABULARY, randomised, small_encoder, weights_of

TABLE = "bert.embeddings.word_embeddings.weight"
DECODER = "cls.predictions.decoder.weight"


def old_norm_names(name):
    return name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")


@pytest.mark.parametrize("rename", [str, "bert.{}".format, old_norm_names])
@pytest.mark.parametrize("bare", [False, True])
def test_the_spelling_of_a_checkpoint_does_not_change_its_states(models, saved, rename, bare):
    """Case C2."""
    folder = saved()
    edit_tensors(folder, lambda tensors: {rename(k): v for k, v in tensors.items()})
    if bare:
        drop_tensors(folder, "pooler")
        edit_json(folder / "config.json", architectures=..., model_type=..., keras_bert_layers=...)
        (folder / "tokenizer_config.json").unlink()
        (folder / "tokenizer.json").unlink()
    model = kbl.load(folder)
    assert (model.pooler is None, model.tokenizer.lowercase) == (bare, True)
    np.testing.assert_array_equal(
        outputs_of(model)["sequence_output"], outputs_of(models("Encoder"))["sequence_output"]
    )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_shards_load(models, saved, dtype):
    folder = saved()
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    places = {name: f"model-0000{n % 2 + 1}-of-00002.safetensors" for n, name in enumerate(tensors)}
    for file in set(places.values()):
        shard = {name: tensors[name].astype(dtype) for name in tensors if places[name] == file}
        safetensors.numpy.save_file(shard, folder / file)
    edit_json(folder / "model.safetensors.index.json", weight_map=places)
    (folder / "model.safetensors").unlink()
    found = weights_of(kbl.load(folder))
    for name, value in weights_of(models("Encoder")).items():
        np.testing.assert_array_equal(found[name], value.astype(dtype).astype("float32"))

    (folder / file).unlink()
    with pytest.raises(kbl.InputError, match=f"{file} is missing"):
        kbl.load(folder)
    edit_json(folder / "model.safetensors.index.json", weight_map={TABLE: "../other.safetensors"})
    with pytest.raises(kbl.InputError, match="outside the model's folder"):
        kbl.load(folder)


@pytest.mark.parametrize("name", ["TFBertForPreTraining", "TFBertForSequenceClassification"])
def test_tf_model_h5_answers_as_transformers_4_did(name, caplog):
    folder = SAMPLES / "transformers4" / name
    expected = json.loads((folder / "expected.json").read_text())
    inputs = {key: np.array(expected[key], "int32") for key in ("token_ids", "segment_ids")}
    inputs["padding_mask"] = np.ones_like(inputs["token_ids"])
    if "mlm_logits" in expected["outputs"]:
        inputs["mask_positions"] = np.arange(7, dtype="int32")[None]
    assert_outputs(kbl.load(folder), expected["outputs"], inputs)
    assert not caplog.records


def test_a_promised_head_that_is_absent_is_named_and_not_invented(saved, caplog):
    """Case C1."""
    folder = saved("Pretrainer")
    drop_tensors(folder, "cls.")
    assert type(kbl.load(folder)) is kbl.Encoder
    assert "cls.predictions.transform.dense.weight" in caplog.text


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("Pretrainer", "cls.predictions.bias"),
        ("Pretrainer", "cls.seq_relationship.weight"),
        ("Classifier", "classifier.weight"),
        ("Classifier", "bert.pooler.dense"),
        ("Tagger", "classifier.bias"),
        ("QuestionAnswerer", "qa_outputs.weight"),
        ("Encoder", "encoder.layer.1.output.LayerNorm.bias"),
    ],
)
def test_a_missing_tensor_is_named(saved, name, tensor):
    folder = saved(name)
    drop_tensors(folder, tensor)
    with pytest.raises(kbl.InputError, match=f"lacks these tensors: .*{tensor}"):
        kbl.load(folder)


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("Tagger", "crf.transitions"),
        ("Classifier", "classifier.dense.weight"),
        ("Encoder", "encoder.layer.2.output.dense.weight"),
        ("Embedder", "encoder.layer.0.attention.self.query.lora_A.weight"),
    ],
)
def test_an_unused_tensor_that_had_a_part_in_the_answers_is_refused(saved, name, tensor):
    edit_tensors(folder := saved(name), lambda x: x | {tensor: np.ones((3, 3), "float32")})
    with pytest.raises(kbl.InputError, match=f"would answer differently .*{tensor}"):
        kbl.load(folder)


@pytest.mark.parametrize(
    ("name", "tensor"), [("Tagger", "cls.predictions.bias"), ("Encoder", "projection.weight")]
)
def test_another_heads_tensor_is_only_named(models, saved, caplog, name, tensor):
    extra = {tensor: np.ones(3, "float32"), "bert.embeddings.position_ids": np.arange(512)}
    edit_tensors(folder := saved(name), lambda tensors: tensors | extra)
    assert_outputs(kbl.load(folder), outputs_of(models(name)))
    assert f"not used: {tensor}." in caplog.text


def test_weights_that_are_not_finite_are_neither_loaded_nor_saved(saved, tmp_path):
    model = kbl.load(folder := saved("Tagger"))
    model.head["classifier"].bias.assign(nans := np.full(3, np.nan, "float32"))
    model.save(tmp_path / "a.keras")
    message = "NaN or infinite values in classifier/bias"
    with pytest.raises(kbl.InputError, match=message):
        kbl.save(model, folder, overwrite=True)
    edit_tensors(folder, lambda tensors: tensors | {"classifier.bias": nans})
    for path in (folder, tmp_path / "a.keras"):
        with pytest.raises(kbl.InputError, match=message):
            kbl.load(path)


def test_quantised_tensors_are_refused(saved):
    folder = saved("Tagger")
    edit_tensors(folder, lambda tensors: tensors | {TABLE: tensors[TABLE].astype("int8")})
    with pytest.raises(kbl.InputError, match=f"{TABLE} has type I8"):
        kbl.load(folder)


def test_a_tied_decoder_may_be_stored_twice_or_in_place_of_the_table(models, saved):
    folder = saved("Pretrainer")
    edit_tensors(folder, lambda tensors: tensors | {DECODER: tensors[TABLE].copy()})
    assert_same_weights(kbl.load(folder), models("Pretrainer"))
    drop_tensors(folder, TABLE)
    assert_same_weights(kbl.load(folder), models("Pretrainer"))


def test_an_untied_decoder_is_refused(saved):
    folder = saved("Pretrainer")
    edit_json(folder / "config.json", tie_word_embeddings=False)
    with pytest.raises(kbl.InputError, match="tie_word_embeddings"):
        kbl.load(folder)
    edit_tensors(folder, lambda tensors: tensors | {DECODER: tensors[TABLE] + 1})
    with pytest.raises(kbl.InputError, match=f"{DECODER} differs"):
        kbl.load(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "roformer"}, "model_type 'roformer'"),
        ({"model_type": "deberta"}, "model_type 'deberta'"),
        ({"model_type": "roberta", "pad_token_id": 3}, "pad_token_id, 3, decides"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type 'relative_key'"),
        ({"is_decoder": True}, "causal attention"),
        ({"is_causal": True}, "causal attention"),
        ({"pruned_heads": {"0": [1]}}, "pruned"),
        ({"auto_map": {"AutoModel": "custom.Model"}}, "code of its own"),
        ({"hidden_act": "mish"}, "hidden_act 'mish'"),
        ({"hidden_size": "16"}, "hidden_size must be a positive integer"),
        ({"intermediate_size": 32}, r"has shape \(24, 16\), but the config calls for \(32, 16\)"),
        ({"vocab_size": 10**12}, "calls for .1000000000000, 16"),
        ({"num_hidden_layers": 10**9}, "lacks these tensors: bert.encoder.layer.2"),
        ({"id2label": {"0": "a", "1": "b"}}, "names 2 labels, but its head has 3"),
        ({"id2label": {"1": "a", "2": "b", "3": "c"}}, "from 0"),
        ({"id2label": ["a", "b", "c"]}, "wrong kind"),
        ({"problem_type": "regression"}, "regression model cannot have 3 labels"),
        ({"keras_bert_layers": {"format_version": 2}}, "format version 2"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(saved, changes, message):
    """Case C7."""
    folder = saved("Classifier")
    edit_json(folder / "config.json", **changes)
    with pytest.raises(kbl.InputError, match=f"{folder.name}.*{message}"):
        kbl.load(folder)


def test_a_vocabulary_longer_than_the_table_is_refused_with_both_sizes(saved):
    """Case C5."""
    folder, rows = saved(), len(VOCABULARY)
    (folder / "tokenizer.json").unlink()
    with (folder / "vocab.txt").open("a") as file:
        file.write("teapot\nfilms\n")
    with pytest.raises(kbl.InputError, match=f"{rows + 2} entries.* {rows} rows"):
        kbl.load(folder)


@pytest.mark.parametrize("name", ["Classifier", "Tagger"])
def test_a_head_of_unstated_kind_loads_where_only_one_kind_fits(saved, name):
    folder = saved(name)  # the classifier has a problem_type, and the tagger no pooler
    edit_json(folder / "config.json", architectures=None, keras_bert_layers=...)
    assert type(kbl.load(folder)).__name__ == name


def test_a_head_that_could_label_texts_or_tokens_is_refused(saved):
    folder = saved("Classifier")
    edit_json(folder / "config.json", architectures=None, keras_bert_layers=..., problem_type=...)
    with pytest.raises(kbl.InputError, match='"BertForTokenClassification"] for tokens'):
        kbl.load(folder)
    edit_json(folder / "config.json", architectures=["BertForTokenClassification"])
    assert type(kbl.load(folder)) is kbl.Tagger


def test_our_notes_do_not_outlive_a_new_head_from_transformers(saved):
    folder = saved("Tagger")
    notes = {"task": "qa", "options": {"allow_no_answer": True, "max_length": 64}}
    edit_json(folder / "config.json", keras_bert_layers=notes)
    model = kbl.load(folder)
    assert (type(model), model.max_length) == (kbl.Tagger, 512)


def test_googles_config_beside_safetensors(saved):
    expected = outputs_of(kbl.load(folder := saved()))
    (folder / "config.json").rename(folder / "bert_config.json")
    assert_outputs(kbl.load(folder), expected)


def test_a_vocabulary_that_was_cut_off_is_refused_with_both_sizes(saved):
    (folder := saved()).joinpath("tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY[:40]), "utf-8")
    with pytest.raises(kbl.InputError, match=f"40 entries .* and {len(VOCABULARY)} rows"):
        kbl.load(folder)


@pytest.mark.parametrize(("rows", "spread"), [(64, 1), (500, 0.3)], ids=["rounded", "untrained"])
def test_a_padded_table_loads(saved, caplog, rows, spread):
    (folder := saved()).joinpath("tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY[:40]), "utf-8")
    table = np.random.default_rng(0).normal(size=(rows, 16)).astype("float32")
    table[40:] *= spread
    edit_tensors(folder, lambda x: x | {TABLE.removeprefix("bert."): table})
    edit_json(folder / "config.json", vocab_size=rows, keras_bert_layers=...)
    assert kbl.load(folder).config.vocab_size == rows and not caplog.records


@pytest.mark.parametrize("form", TARGETS)
def test_a_short_vocabulary_that_we_saved_loads(tmp_path, caplog, form):
    model = randomised(kbl.Encoder(small_encoder().config, kbl.Tokenizer(VOCABULARY[:40])))
    kbl.save(model, tmp_path / TARGETS[form], format=form)
    caplog.clear()
    assert_same_weights(kbl.load(tmp_path / TARGETS[form]), model)
    assert not caplog.records


def test_stray_capitals_do_not_make_a_vocabulary_cased(tmp_path):
    for more, lowercase in [
        (["##ID", "DNA", *(f"w{n}" for n in range(200))], True),
        (list("ABCDEFGH"), False),
        (["Москва", "чай"], False),
    ]:
        (tmp_path / "vocab.txt").write_text("\n".join([*VOCABULARY, *more]), "utf-8")
        assert kbl.Tokenizer.load(tmp_path).lowercase == lowercase


@pytest.mark.parametrize("form", ["huggingface", "google"])
def test_a_vocabulary_that_fits_either_casing_needs_to_be_told(tmp_path, form):
    tokens = [*VOCABULARY, *string.ascii_uppercase, *(f"w{n}" for n in range(3000))]
    config = replace(small_encoder().config, vocab_size=len(tokens))
    kbl.save(kbl.Encoder(config, kbl.Tokenizer(tokens, lowercase=False)), tmp_path, format=form)
    assert not kbl.load(tmp_path).tokenizer.lowercase
    for name in ("tokenizer.json", "tokenizer_config.json", "keras_bert_layers.json"):
        (tmp_path / name).unlink(missing_ok=True)
    for load in (kbl.load, kbl.Tokenizer.load):
        with pytest.raises(kbl.InputError, match="Pass `lowercase=True` or `lowercase=False`"):
            load(tmp_path)
    assert kbl.load(tmp_path, lowercase=True).tokenizer.lowercase
    assert not kbl.Tokenizer.load(tmp_path / "vocab.txt", lowercase=False).lowercase


@pytest.mark.parametrize(
    ("card", "abstains"),
    [
        ("---\ndatasets:\n- rajpurkar/squad_v2\n---\n", True),
        ("---\ndatasets: squad_v2\n---\n", True),
        ("---\ndatasets:\n- squad\n---\nIt was not trained on squad_v2.", False),
    ],
)
def test_a_question_answerer_abstains_if_its_card_names_squad_2(saved, card, abstains):
    (folder := saved("QuestionAnswerer")).joinpath("README.md").write_text(card)
    notes = {"task": "qa", "options": {"allow_no_answer": not abstains}}
    edit_json(folder / "config.json", keras_bert_layers=notes)
    assert kbl.load(folder).allow_no_answer != abstains  # what we saved counts for more
    edit_json(folder / "config.json", keras_bert_layers=...)
    assert kbl.load(folder).allow_no_answer is (abstains or None)  # None leaves it to the data


def test_another_layout_of_special_tokens_is_refused(saved):
    roles = {"cls": ["[CLS]", 2], "sep": ["[SEP]", 3]}
    edit_json(
        (folder := saved()) / "tokenizer.json", post_processor={"type": "RobertaProcessing"} | roles
    )
    with pytest.raises(kbl.InputError, match=r"tokenizer\.json: Its post_processor"):
        kbl.load(folder)


@pytest.mark.parametrize("name", ["activation.Sigmoid", "linear.Identity"])
def test_a_cross_encoders_score_has_the_activation_that_its_config_names(name, tmp_path):
    model = randomised(kbl.Classifier(small_encoder(num_layers=1)))
    kbl.save(model, tmp_path / "a")
    edit_json(
        tmp_path / "a/config.json", sbert_ce_default_activation_function=f"torch.nn.modules.{name}"
    )
    kbl.save(kbl.load(tmp_path / "a"), tmp_path / "b")
    logit = float(model(model.tokenizer("tea", "snow"))[0, 0])
    [answer] = kbl.predict(tmp_path / "b", "tea", text_pair="snow")
    assert answer["score"] == pytest.approx(
        1 / (1 + np.exp(-logit)) if "Sig" in name else logit, abs=1e-5
    )


POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.mark.parametrize(
    "name", ["model.safetensors", "config.json", "tokenizer.json", "vocab.txt", "modules.json"]
)
def test_a_clone_without_git_lfs_is_recognised(name, saved):
    folder = saved()
    (folder / name).write_text(POINTER)
    with pytest.raises(kbl.InputError, match=f"{name} is a Git LFS pointer.*git lfs pull"):
        kbl.load(folder)


@pytest.mark.parametrize("name", ["model.zip", "model.keras", "model.ckpt.index", "vocab.txt"])
def test_a_file_that_is_named_and_is_a_git_lfs_pointer_is_recognised(name, tmp_path):
    (tmp_path / name).write_text(POINTER)
    for load in (kbl.load, kbl.Tokenizer.load):
        with pytest.raises(kbl.InputError, match=f"{name} is a Git LFS pointer"):
            load(tmp_path / name)


def test_a_git_lfs_pointer_that_is_not_read_does_no_harm(saved):
    folder = saved()
    (folder / "pytorch_model.bin").write_text(POINTER)
    assert type(kbl.load(folder)) is kbl.Encoder
    (folder / "model.safetensors").write_text(POINTER)
    assert kbl.Tokenizer.load(folder).vocabulary


@pytest.mark.parametrize(("label", "pairs"), [("ENTAILMENT", True), ("retail", False)])
def test_labels_of_entailment_mean_pairs(label, pairs, saved):
    folder = saved("Classifier")
    edit_json(folder / "config.json", id2label={0: "a", 1: label, 2: "b"}, keras_bert_layers=...)
    inputs = ("text", "text_pair") if pairs else ("text",)
    assert kbl.load(folder).task.signatures()["serving_default"] == inputs


def test_a_model_saved_for_single_texts_stays_so_whatever_its_labels(models, tmp_path):
    kbl.save(kbl.Classifier(models("Encoder"), ["entailment", "neutral"]), tmp_path)
    assert not kbl.load(tmp_path).pairs
