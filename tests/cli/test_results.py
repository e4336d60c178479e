"""Answers that can be joined to their rows, and errors that can be looked at."""

import csv
import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix

import keras_bert_layers as kbl
from keras_bert_layers.io.outputs import Guard
from keras_bert_layers.jobs.parquet import GROUP_ROWS
from keras_bert_layers.jobs.results import table_writer
from keras_bert_layers.metrics.classes import abridged, class_scores
from tests.data import ROOT
from tests.helpers import published, randomised, small_encoder

TEXTS = ["good tea", "", "=1+1", "bad film", "茶, good", "a snow"]
TABLE = pd.DataFrame({"id": [f"00{n}" for n in range(6)], "text": TEXTS, "label": [*"xyzxyz"]})
READERS = {
    "jsonl": lambda path: pd.read_json(path, lines=True, dtype=False, precise_float=True),
    "csv": lambda path: pd.read_csv(path, dtype={"id": str}, keep_default_na=False),
    "parquet": pd.read_parquet,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    kbl.save(randomised(kbl.Classifier(small_encoder(num_layers=1), [*"xyz"])), folder / "model")
    TABLE.to_csv(folder / "rows.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def answers(folder):
    return kbl.predict(folder / "model", TEXTS)


@pytest.mark.parametrize("form", READERS)
def test_each_row_has_its_answer_and_keeps_its_columns(form, folder, answers, kbl_command):
    out = folder / f"answers.{form}"
    flags = "--input", folder / "rows.csv", "--keep", "id,label", "--out", out
    assert kbl_command("predict", folder / "model", *flags) == []
    assert "kept as 'input_label'" in kbl_command.log
    found = READERS[form](out)
    assert (found.id.tolist(), found.input_label.tolist()) == (TABLE.id.tolist(), [*"xyzxyz"])
    assert found.label.tolist() == [row["label"] for row in answers]
    np.testing.assert_allclose(found.score, [row["score"] for row in answers], 1e-6)


def test_a_bad_row_leaves_the_old_file_as_it_was(folder, tmp_path, kbl_command):
    (rows := tmp_path / "rows.csv").write_text("id,text\n" + "1,tea\n" * 2000 + "2,a,b\n")
    (out := tmp_path / "out.csv").write_text("old")
    assert "line 2002" in kbl_command(
        "predict", folder / "model", "--input", rows, "--out", out, "--overwrite", status=2
    )
    assert (out.read_text(), len([*tmp_path.iterdir()])) == ("old", 2)
    assert "is an input" in kbl_command("predict", "none", "--input", rows, "--out", rows, status=2)
    assert ".parquet" in kbl_command("predict", "none", "tea", "--out", "a.xlsx", status=2)


def test_text_stays_text_in_a_csv(tmp_path):
    risky, plain = ["=1+1", "+a", "-a", "@a", " =a", "\ta", "＝a"], ["-1.5", "a=b", "茶", "'a"]
    table_writer(tmp_path / "a.csv", Guard())(
        [{"=name": x, "n": -2.0} for x in risky + plain], list
    )
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        names, numbers = zip(*csv.reader(file), strict=True)
    assert names == ("'=name", *(f"'{text}" for text in risky), *plain)
    assert {*numbers} == {"n", "-2.0"}


def test_parquet_learns_a_lists_type_from_a_late_row(tmp_path):
    rows = [{"entities": [], "n": 1}] * GROUP_ROWS + [{"entities": [{"type": "A"}], "n": 1.5}]
    table_writer(tmp_path / "a.parquet", Guard())(rows, list)
    assert (
        pytest.importorskip("pyarrow.parquet").read_table(tmp_path / "a.parquet").to_pylist()
        == rows
    )


def test_errors_are_the_wrong_rows_with_the_most_confident_first(folder, answers, kbl_command):
    flags = folder / "rows.csv", "--errors", folder / "errors.csv"
    [report] = kbl_command("evaluate", folder / "model", *flags)
    every = TABLE.assign(line=range(2, 8), **pd.DataFrame(answers).add_prefix("its_"))
    wrong = every[every.label != every.its_label].sort_values("its_score", ascending=False)
    found = READERS["csv"](folder / "errors.csv")
    assert (
        found[["line", "label", "predicted"]].values.tolist()
        == wrong[["line", "label", "its_label"]].values.tolist()
    )
    assert 0 < len(found) == round(6 * (1 - report["accuracy"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "table", "keys"),
    [
        (kbl.Classifier, {"text": TEXTS, "label": np.arange(6) / 4}, {"label", "predicted"}),
        (
            lambda encoder: kbl.Classifier(encoder, [*"xy"], kind="multi-label"),
            {"text": ["tea"] * 4, "labels": [[], ["x"], ["y"], ["x", "y"]]},
            {"label", "predicted"},
        ),
        (
            lambda encoder: kbl.Tagger(encoder, ["O", "B-X", "I-X"]),
            {"tokens": [["good", "tea"]] * 2, "tags": [["O", "B-X"], ["B-X", "I-X"]]},
            {"missed", "spurious"},
        ),
        (
            kbl.QuestionAnswerer,
            {"question": ["a"] * 2, "context": ["good tea"] * 2, "answer": ["good", "tea"]},
            {"answers", "predicted"},
        ),
    ],
    ids=["regression", "multi-label", "tags", "answers"],
)
def test_every_task_has_errors(make, table, keys, tmp_path):
    model = randomised(make(small_encoder(num_layers=1)))
    kbl.evaluate(model, table, errors=tmp_path / "errors.jsonl")
    rows = [*map(json.loads, (tmp_path / "errors.jsonl").read_text("utf-8").splitlines())]
    assert rows and all(keys < row.keys() for row in rows)
    assert rows == sorted(rows, key=lambda row: row["confidence"], reverse=True)


def test_many_classes_have_their_commonest_confusions_and_a_short_report():
    names, rng = [f"c{n}" for n in range(300)], np.random.default_rng(0)
    actual, predicted = np.arange(3000) % 300, rng.integers(0, 3, 3000)
    report, matrix = class_scores(names, actual, predicted), confusion_matrix(actual, predicted)
    np.fill_diagonal(matrix, 0)
    assert [x["rows"] for x in report["confusions"]] == sorted(matrix.ravel(), reverse=True)[:20]
    first = report["confusions"][0]
    assert matrix[names.index(first["label"]), names.index(first["predicted"])] == first["rows"]
    assert len(report["classes"]) == 300 and "confusion" not in report
    assert len(json.dumps(abridged(report))) < 4000


@pytest.mark.slow
def test_numbered_labels_and_tags_are_trained_under_their_names(folder, tmp_path, kbl_command):
    (names := tmp_path / "names.txt").write_text("O\nB-X\nI-X\n")
    (rows := tmp_path / "a.csv").write_text("text,label\ngood tea,2\nbad tea,0\n")
    (tagged := tmp_path / "a.jsonl").write_text('{"tokens": ["a", "tea"], "ner_tags": [0, 1]}\n')
    for task, file in {"classify": rows, "tag": tagged}.items():
        flags = "--train", file, "--dev", file, "--labels", names, "--steps", 1
        kbl_command("finetune", task, "--model", folder / "model", *flags, "--out", tmp_path / task)
        assert kbl.load(tmp_path / task).labels == ["O", "B-X", "I-X"]


@pytest.mark.slow
def test_the_demo_prints_no_warning(tmp_path, kbl_command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "training").symlink_to(ROOT / "training")
    tiny = published(lambda name: kbl.load(name) and name, "google/bert_uncased_L-2_H-128_A-2")
    commands = re.findall(r"\$\(KBL\) (.*)", (ROOT / "Makefile").read_text())
    for command in commands:
        printed = kbl_command(*shlex.split(command.replace("$(TINY)", tiny)))
        assert "warning" not in kbl_command.log, command
    assert [row["label"] for row in printed] == ["positive", "negative"]
