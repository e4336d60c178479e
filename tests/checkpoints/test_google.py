"""The checkpoints here spell out the variables of Google's `modeling.py`, without our table."""

import json
import shutil
import zipfile

import numpy as np
import pytest
import tensorflow as tf

import keras_bert_layers as kbl
from tests.checkpoints.support import INPUTS, assert_outputs, assert_same_weights, edit_json
from tests.helpers import VOCABULARY

V, H, F = len(VOCABULARY), 8, 12
CONFIG = {
    "vocab_size": V,
    "hidden_size": H,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": F,
    "max_position_embeddings": 16,
    "type_vocab_size": 2,
    "hidden_act": "relu",
    "directionality": "bidi",
    "pooler_type": "first_token_transform",
}
LAYER = "bert/encoder/layer_0"


def dense(scope, inputs=H, units=H):
    return {f"{scope}/kernel": (inputs, units), f"{scope}/bias": (units,)}


def norm(scope):
    return {f"{scope}/LayerNorm/gamma": (H,), f"{scope}/LayerNorm/beta": (H,)}


BODY = {
    "bert/embeddings/word_embeddings": (V, H),
    "bert/embeddings/position_embeddings": (16, H),
    "bert/embeddings/token_type_embeddings": (2, H),
    **norm("bert/embeddings"),
    **dense(f"{LAYER}/attention/self/query"),
    **dense(f"{LAYER}/attention/self/key"),
    **dense(f"{LAYER}/attention/self/value"),
    **dense(f"{LAYER}/attention/output/dense"),
    **norm(f"{LAYER}/attention/output"),
    **dense(f"{LAYER}/intermediate/dense", H, F),
    **dense(f"{LAYER}/output/dense", F, H),
    **norm(f"{LAYER}/output"),
    **dense("bert/pooler/dense"),
}
HEADS = {
    "Pretrainer": {
        **dense("cls/predictions/transform/dense"),
        **norm("cls/predictions/transform"),
        "cls/predictions/output_bias": (V,),
        "cls/seq_relationship/output_weights": (2, H),
        "cls/seq_relationship/output_bias": (2,),
    },
    "Classifier": {"output_weights": (H, H), "output_bias": (H,)},  # square, to hide nothing
    "QuestionAnswerer": {"cls/squad/output_weights": (2, H), "cls/squad/output_bias": (2,)},
}


def write_checkpoint(folder, head="Pretrainer", prefix="bert_model.ckpt", seed=0, trained=None):
    rng = np.random.default_rng(seed)
    values = {
        k: rng.normal(0, 0.5, shape).astype("f4") for k, shape in (BODY | HEADS[head]).items()
    }
    slots = {f"{name}/adam_{moment}": v * 0 for name, v in values.items() for moment in "mv"}
    slots = {name: slot for name, slot in slots.items() if not trained or trained(name)}
    folder.mkdir(exist_ok=True)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        for name, value in (values | slots | {"global_step": np.int64(7)}).items():
            tf.compat.v1.Variable(value, name=name)
        session.run(tf.compat.v1.global_variables_initializer())
        saver = tf.compat.v1.train.Saver()
        saver.save(session, str(folder / prefix), write_meta_graph=False, write_state=False)
    (folder / "bert_config.json").write_text(json.dumps(CONFIG))
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY), encoding="utf-8")
    return values


def by_hand(w, head, token_ids, segment_ids):
    """Google's model on one row, in NumPy."""

    def linear(x, scope):
        return x @ w[f"{scope}/kernel"] + w[f"{scope}/bias"]

    def normed(x, scope):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * w[f"{scope}/LayerNorm/gamma"] + w[f"{scope}/LayerNorm/beta"]

    def output(x, scope):
        return x @ w[f"{scope}output_weights"].T + w[f"{scope}output_bias"]

    table = w["bert/embeddings/word_embeddings"]
    x = table[token_ids] + w["bert/embeddings/token_type_embeddings"][segment_ids]
    x = normed(x + w["bert/embeddings/position_embeddings"][: len(x)], "bert/embeddings")
    q, k, v = (
        linear(x, f"{LAYER}/attention/self/{part}").reshape(-1, 2, 4)
        for part in ("query", "key", "value")
    )
    scores = np.exp(np.einsum("ihd,jhd->hij", q, k) / 2)
    mixed = np.einsum("hij,jhd->ihd", scores / scores.sum(-1, keepdims=True), v).reshape(-1, H)
    x = normed(x + linear(mixed, f"{LAYER}/attention/output/dense"), f"{LAYER}/attention/output")
    inner = np.maximum(linear(x, f"{LAYER}/intermediate/dense"), 0)
    x = normed(x + linear(inner, f"{LAYER}/output/dense"), f"{LAYER}/output")
    pooled = np.tanh(linear(x[0], "bert/pooler/dense"))
    if head == "Classifier":
        return {"output": output(pooled, "")}
    if head == "QuestionAnswerer":
        return dict(zip(("start_logits", "end_logits"), output(x, "cls/squad/").T, strict=True))
    x = np.maximum(linear(x[2:3], "cls/predictions/transform/dense"), 0)
    mlm = normed(x, "cls/predictions/transform") @ table.T + w["cls/predictions/output_bias"]
    return {"mlm_logits": mlm, "nsp_logits": output(pooled, "cls/seq_relationship/")}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("google")
    write_checkpoint(folder)
    return folder, kbl.load(folder)


@pytest.mark.parametrize("head", HEADS)
def test_every_head_answers_as_in_google_and_is_written_back_unchanged(tmp_path, caplog, head):
    values = write_checkpoint(tmp_path / "in", head)
    model = kbl.load(tmp_path / "in")
    assert type(model).__name__ == head
    assert "not used" not in caplog.text
    inputs = {name: value[:1] for name, value in INPUTS.items()}
    expected = by_hand(values, head, inputs["token_ids"][0], inputs["segment_ids"][0])
    if head == "Pretrainer":
        inputs["mask_positions"] = np.array([[2]], "int32")
    assert_outputs(model, {name: value[None] for name, value in expected.items()}, inputs)

    kbl.save(model, tmp_path / "out", format="google")
    reader = tf.train.load_checkpoint(str(tmp_path / "out"))
    assert reader.get_variable_to_shape_map().keys() == values.keys()
    for name, value in values.items():
        np.testing.assert_array_equal(reader.get_tensor(name), value)


@pytest.mark.parametrize("name", ["bert_model.ckpt", "bert_model.ckpt.index"])
def test_a_prefix_or_an_index_names_the_same_weights_as_the_folder(original, name):
    """Case C3."""
    folder, model = original
    assert_same_weights(kbl.load(str(folder / name)), model)
    assert kbl.Tokenizer.load(folder / name).vocabulary == tuple(VOCABULARY)


def test_a_head_that_was_trained_without_the_pooler_labels_tokens(tmp_path):
    write_checkpoint(tmp_path, "Classifier", trained=lambda name: "pooler" not in name)
    assert type(kbl.load(tmp_path)) is kbl.Tagger


def test_a_head_with_no_trace_of_its_training_must_be_declared(tmp_path):
    write_checkpoint(tmp_path, "Classifier", trained=lambda name: False)
    with pytest.raises(kbl.InputError, match="texts or tokens"):
        kbl.load(tmp_path)
    edit_json(tmp_path / "bert_config.json", architectures=["BertForSequenceClassification"])
    assert type(kbl.load(tmp_path)) is kbl.Classifier


def test_a_zip_loads_like_its_folder(original, tmp_path):
    folder, model = original
    path = shutil.make_archive(tmp_path / "bert", "zip", folder.parent, folder.name)
    assert_same_weights(kbl.load(path), model)


def test_of_several_checkpoints_the_latest_is_read_if_it_is_named(original, tmp_path):
    folder, model = original
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    for file in folder.glob("bert_model.ckpt.*"):
        (tmp_path / file.name.replace("bert_model.ckpt", "model.ckpt-9")).write_bytes(b"")
    with pytest.raises(kbl.InputError, match=r"bert_model\.ckpt, model\.ckpt-9\. Name one"):
        kbl.load(tmp_path)
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/old/run/bert_model.ckpt"\n')
    assert_same_weights(kbl.load(tmp_path), model)


@pytest.mark.parametrize("name", ["../escaped.txt", "/escaped.txt", "a\\..\\..\\escaped.txt"])
def test_a_zip_with_a_path_outside_itself_is_refused(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "bert.zip", "w") as archive:
        archive.writestr(name, "text")
    with pytest.raises(kbl.InputError, match="outside itself"):
        kbl.load(tmp_path / "bert.zip")


def test_a_zip_that_expands_absurdly_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "bert.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("vocab.txt", bytes(70_000_000))
    with pytest.raises(kbl.InputError, match="70,000,000 bytes"):
        kbl.load(tmp_path / "bert.zip")


def test_what_the_format_cannot_hold_is_named(models, tmp_path, caplog):
    kbl.save(models("Pretrainer"), tmp_path / "plain", format="google")
    assert not caplog.records
    kbl.save(models("Tagger"), tmp_path / "tagger", format="google")
    assert "no place for the names of labels" in caplog.text
