"""Text that the vocabulary lacks is flagged in answers, and stops scoring and mining."""

import csv
import json

import numpy as np
import pytest

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.serving.loader import Request
from tests.helpers import small_encoder
from tests.serving.support import MODELS, run_batches, small_model

RUSSIAN = "очень хороший чай"
FLAGGED = {
    RUSSIAN: True,
    "good tea": False,
    "": False,
    "สวัสดีครับ...": True,  # one unknown word, beside known punctuation
    "good tea 🍵": False,
    f"{RUSSIAN} a " * 40: True,
}


def flags(answers):
    return [answer.get("unreadable", False) for answer in answers]


@pytest.mark.eager
@pytest.mark.parametrize("name", MODELS)
def test_every_task_flags_a_row_with_an_unreadable_text(name):
    model = small_model(name)
    first, *others = model.task.signatures()["serving_default"]
    readable = ["the tea is very good in oslo"] * len(FLAGGED)
    for column in (first, *others):
        given = dict.fromkeys((first, *others), readable) | {column: [*FLAGGED]}
        assert flags(kbl.predict(model, **given)) == [*FLAGGED.values()]


@pytest.mark.eager
def test_a_prompt_does_not_make_a_text_readable():
    prompts = {"query": "where is the very good tea in oslo "}
    model = kbl.Embedder(small_encoder(num_layers=1), prompts=prompts, default_prompt="query")
    for asked in (model, kbl.Classifier(model, ["tea", "snow"])):
        assert flags(kbl.predict(asked, [*FLAGGED])) == [*FLAGGED.values()]


def test_a_model_with_a_preprocessor_flags_either_text():
    encoder = small_encoder(num_layers=1)
    texts = {name: keras.Input((), dtype="string", name=name) for name in ("title", "body")}
    tokens = kbl.Preprocessor(encoder.tokenizer)(*texts.values())
    model = keras.Model(texts, encoder(tokens)["pooled_output"])
    good = "the tea is very good in oslo"
    answers = kbl.predict(model, title=[RUSSIAN, good, good], body=[good, good, RUSSIAN])
    assert flags(answers) == [True, False, True]


def test_an_export_flags_each_row(exported):
    request = Request("serving_default", {"text": [*FLAGGED]})
    [outputs] = run_batches(exported("classify")[1], [request])
    assert outputs["unreadable"].tolist() == [*FLAGGED.values()]


@pytest.mark.eager
def test_the_commands_files_flag_the_row(tmp_path, kbl_command):
    kbl.save(small_model("embed"), model := tmp_path / "model")
    (texts := tmp_path / "texts.txt").write_text(f"good tea\n{RUSSIAN}\n", "utf-8")
    for suffix in ("jsonl", "csv", "npy"):
        kbl_command("predict", model, "--input", texts, "--out", tmp_path / f"out.{suffix}")
    assert "1 of 2 texts are mostly unknown" in kbl_command.log
    assert np.load(tmp_path / "out.npy").shape == (2, 16)
    lines = (tmp_path / "out.jsonl").read_text("utf-8").splitlines()
    assert flags(map(json.loads, lines)) == [False, True]
    table = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert [row["unreadable"] for row in table] == ["false", "true"]


@pytest.mark.eager
@pytest.mark.parametrize("side", [0, 1], ids=["model", "export"])
def test_scoring_and_mining_stop_at_text_that_cannot_be_read(side, exported, tmp_path):
    texts = [RUSSIAN, "плохой чай", "снег"]
    with pytest.raises(kbl.InputError, match="could not read most of this text"):
        kbl.evaluate(exported("classify")[side], {"text": texts, "label": ["good", "bad", "bad"]})
    pairs = {"query": texts, "pos": ["the tea is very good", "the tea is bad", "snow in oslo"]}
    with pytest.raises(kbl.InputError, match="could not read most of this text"):
        kbl.mine(exported("embed")[side], pairs, tmp_path / "mined.jsonl")
    assert not (tmp_path / "mined.jsonl").exists()


@pytest.mark.eager
def test_a_run_stops_at_dev_text_that_cannot_be_read(tmp_path, kbl_command):
    kbl.save(small_encoder(num_layers=1), tmp_path / "base")
    (tmp_path / "train.csv").write_text("text,label\ngood tea,good\nbad tea,bad\n")
    (tmp_path / "dev.csv").write_text(f"text,label\n{RUSSIAN},good\nплохой чай,bad\n", "utf-8")
    files = "--train", tmp_path / "train.csv", "--dev", tmp_path / "dev.csv"
    flags = "--model", tmp_path / "base", "--steps", 1, "--out", tmp_path / "run"
    message = kbl_command("finetune", "classify", *files, *flags, status=2)
    assert "could not read most of this text" in message
