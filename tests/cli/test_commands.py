import json
import math
import sys

import pytest

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.devices.hardware import Device
from keras_bert_layers.devices.passes import chunking_for
from keras_bert_layers.inference.predictor import Predictor
from tests.data import ROOT
from tests.helpers import KBL, randomised, run, small_encoder
from tests.reading import stream

EXAMPLES = ROOT / "training" / "data"


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder = tmp_path_factory.mktemp("start")
    keras.utils.set_random_seed(0)
    kbl.save(
        kbl.Pretrainer(kbl.Encoder(small_encoder(num_layers=1).config, small_encoder().tokenizer)),
        folder,
    )
    return folder


def test_help_imports_nothing_heavy():
    result = run(sys.executable, "-X", "importtime", KBL, "finetune", "classify", "--help")
    assert "--learning-rate" in result.stdout
    assert not {"keras", "tensorflow", "numpy"} & {
        line.split()[-1] for line in result.stderr.splitlines()
    }


def test_a_mistake_gets_one_line_and_status_2_with_no_start_up_noise(start):
    noisy = {"TF_CPP_MIN_LOG_LEVEL": None, "TF_ENABLE_ONEDNN_OPTS": "1"}
    result = run(KBL, "evaluate", start, "absent.txt", status=2, **noisy)
    assert result.stdout == ""
    [line] = result.stderr.splitlines()
    assert line.startswith("kbl: error:") and "absent.txt" in line


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "cells", "score"),
    [
        ("label", ("yes", "no"), "accuracy"),
        pytest.param("score", ("0.75", "-0.5"), "pearson", marks=pytest.mark.slow),
        pytest.param("labels", ("x,y", "y,z"), "f1", marks=pytest.mark.slow),
    ],
    ids=["multi-class", "regression", "multi-label"],
)
def test_a_classifier_of_pairs_learns_and_answers(
    header, cells, score, start, tmp_path, kbl_command
):
    table = tmp_path / "train.tsv"
    rows = [f"the tea\tis good\t{cells[0]}", f"the tea\tis bad\t{cells[1]}"] * 8
    table.write_text("\n".join([f"sentence1\tsentence2\t{header}", *rows]))
    kind = ("--kind", "multi-label") if header == "labels" else ()
    flags = ("--train", table, "--dev", table, "--epochs", 60, "--learning-rate", 0.02, *kind)
    [best] = kbl_command(
        "finetune", "classify", "--model", start, *flags, "--out", tmp_path / "run"
    )
    assert best[score] > 0.99
    [scores] = kbl_command("evaluate", tmp_path / "run", table)
    assert scores[score] == pytest.approx(best[score])
    answers = kbl_command("predict", tmp_path / "run", "--input", table)
    [typed] = kbl_command("predict", tmp_path / "run", "the tea", "--text-pair", "is bad")
    assert len(answers) == 16
    assert typed.keys() == answers[1].keys() and answers[0] != answers[1]


def test_a_typed_query_goes_with_each_passage_for_a_model_that_may_take_pairs(
    tmp_path, kbl_command
):
    model = randomised(kbl.Classifier(small_encoder(num_layers=1), ["no", "yes"], pairs=False))
    kbl.save(model, tmp_path / "model")
    passages = ["is good", "snow in oslo"]
    typed = kbl_command("predict", tmp_path / "model", "--text", "the tea", *passages)
    expected = kbl.predict(model, text=["the tea"] * 2, text_pair=passages)
    scores = [answer["scores"]["yes"] for answer in typed]
    assert scores == pytest.approx([answer["scores"]["yes"] for answer in expected], abs=1e-5)
    assert scores[0] != scores[1]


def test_the_best_epoch_is_kept_and_patience_stops_the_run(start, tmp_path, kbl_command):
    (tmp_path / "train.csv").write_text("text,score\n" + "good,0.5\nbad,-0.5\n" * 4)
    (tmp_path / "dev.csv").write_text("text,score\ngood,-0.5\nbad,0.5\n")
    files = (
        "--train",
        tmp_path / "train.csv",
        "--dev",
        tmp_path / "dev.csv",
        "--out",
        tmp_path / "run",
    )
    [best] = kbl_command(
        "finetune", "classify", "--model", start, *files, "--epochs", 900, "--patience", 2
    )
    assert (
        kbl_command.log.count(", dev: ") == best["step"] + 2 < 45
    )  # before the first metrics are due
    [scores] = kbl_command("evaluate", tmp_path / "run", tmp_path / "dev.csv")
    assert scores["mean_squared_error"] == pytest.approx(best["mean_squared_error"], abs=1e-7)


@pytest.mark.parametrize(("task", "file"), [("tag", "entities.conll"), ("qa", "questions.jsonl")])
@pytest.mark.slow
def test_other_tasks_learn(task, file, start, tmp_path, kbl_command):
    flags = ("--train", EXAMPLES / file, "--steps", 200, "--learning-rate", 0.02, "--out", tmp_path)
    kbl_command("finetune", task, "--model", start, *flags)
    assert kbl_command("evaluate", tmp_path, EXAMPLES / file)[0]["f1"] > 0.5


@pytest.mark.slow
def test_from_raw_text_to_a_pretrained_model_with_more_words(tmp_path, kbl_command):
    corpus = EXAMPLES / "corpus.txt"
    [report] = kbl_command("vocab", corpus, "--size", 300, "--out", tmp_path / "vocab")
    tokens = kbl.Tokenizer.load(tmp_path / "vocab").vocabulary
    assert len(tokens) == report["size"] <= 300
    assert {"tea", "茶"} <= set(tokens) and "##茶" not in tokens

    start = ("--vocab", tmp_path / "vocab", "--size", "tiny", "--dev", corpus, "--max-length", 32)
    flags = ("--steps", 20, "--batch-size", 8, "--no-nsp", "--whole-words", "--optimizer", "lamb")
    flags += ("--xla",)
    [scores] = kbl_command("pretrain", corpus, *start, *flags, "--out", tmp_path / "run")
    assert "7 documents" in kbl_command.log
    assert scores["mlm_loss"] < math.log(len(tokens)) + 0.05 and "nsp_loss" not in scores

    reviews = EXAMPLES / "reviews.tsv"
    flags = ("--extend", tmp_path / "run", "--size", 5, "--out", tmp_path / "more")
    assert kbl_command("vocab", reviews, *flags)[0]["added"] == 5
    assert "performance" in kbl.load(tmp_path / "more").tokenizer.vocabulary[-5:]


def test_a_folder_that_holds_something_else_is_left_alone(start, tmp_path, kbl_command):
    flags = ("--model", start, "--train", EXAMPLES / "reviews.tsv", "--out", start)
    assert "is not empty" in kbl_command("finetune", "classify", *flags, status=2)
    (tmp_path / "checkpoints").mkdir()
    assert "is not empty" in kbl_command("finetune", "classify", *flags[:-1], tmp_path, status=2)


def test_likely_slips_are_pointed_out(start, tmp_path, kbl_command):
    kbl.save(kbl.Classifier(kbl.load(start).encoder, ["no", "yes"]), model := tmp_path / "model")
    table = tmp_path / "pairs.tsv"
    table.write_text("sentence1\tsentence2\tlabel\nthe tea\tis good\tyes\n")
    assert "give --input" in kbl_command("predict", model, table, status=2)
    with pytest.raises(SystemExit, match="2"):
        kbl_command("predict", model, "-i", table)
    for command in (("evaluate", model, table), ("predict", model, "--input", table)):
        assert "holds pairs" in kbl_command(*command, status=2)
    assert "has no use" in kbl_command("evaluate", start, table, "--label", 3, status=2)
    [scores] = kbl_command("evaluate", start, table, "--text", 0, "--max-length", 16)
    assert "too few documents" in kbl_command.log and "nsp_accuracy" not in scores


def test_prediction_reads_only_a_chunk_ahead(tmp_path):
    path, chunk = tmp_path / "rows.jsonl", chunking_for(Device("CPU")).rows
    path.write_text((json.dumps({"text": "good tea"}) + "\n") * 5 * chunk)
    rows = iter(stream(path))
    next(Predictor.of(randomised(kbl.Classifier(small_encoder(), 2))).stream(rows))
    assert len(list(rows)) == 4 * chunk
