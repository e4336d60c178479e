"""`kbl predict` on several files, and into parts."""

import functools
import os
import shutil
import sys
import uuid
from pathlib import Path
from unittest import mock

import fsspec
import numpy as np
import pandas as pd
import pytest

import keras_bert_layers as kbl
from keras_bert_layers.data.inputs import find_inputs
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.io.spreading import IN_THIS_PROCESS
from keras_bert_layers.jobs.parquet import write_parquet
from keras_bert_layers.workflows.bulk import job as bulk
from keras_bert_layers.workflows.bulk.parquet import unify_parquet
from tests.reading import read_labelled
from tests.serving.support import difference
from tests.workflows.bulk.support import answers_in, contents, times

IDS = [*map(str, range(45))]
TEXTS = [f"tea {n}\nis good" if n < 32 else f"snow {n}" for n in range(45)]


loaded_once = functools.cache(Predictor.of)


@pytest.fixture
def predict(exported, tables, small_pieces, tmp_path, kbl_command, monkeypatch):
    monkeypatch.setattr(Predictor, "of", loaded_once)

    def run(*more, model="classify", inputs=tables, status=0):
        words = exported(model)[1], "--input", inputs, "--keep", "id", "--out", f"{tmp_path}/out/"
        return kbl_command("predict", *words, *more, status=status)

    return run


def stopped_after(parts):
    effects = iter([bulk.write_rows] * parts + [mock.Mock(side_effect=KeyboardInterrupt)])
    return mock.patch.object(
        bulk, "write_rows", lambda *given, **more: next(effects)(*given, **more)
    )


def test_several_inputs_are_answered_in_the_order_given_and_each_once(
    exported, tables, kbl_command
):
    inputs = "--input", tables / "b.jsonl", tables / "*", "--input", tables / "a.csv"
    rows = kbl_command("predict", exported("classify")[1], *inputs, "--keep", "id")
    assert [row["id"] for row in rows] == IDS[32:] + IDS[:32]


def test_a_stopped_job_keeps_its_parts_and_answers_each_row_once(predict, exported, tmp_path):
    out = tmp_path / "out"
    with stopped_after(2):
        predict(status=130)
    first = times(out, "part-*")
    assert len(first) == 2 and not (out / "_SUCCESS").exists()
    with mock.patch.object(IN_THIS_PROCESS, "run", side_effect=IN_THIS_PROCESS.run) as spread:
        assert predict() == [{"out": str(out), "rows": 45, "parts": 6, "kept": 2}]
    assert spread.call_args.kwargs["total"] == 25  # from which the time left is told
    assert first.items() < times(out, "part-*").items() and (out / "_SUCCESS").exists()
    rows = answers_in(out)
    assert [row.pop("id") for row in rows] == IDS
    assert difference(rows, kbl.predict(exported("classify")[0], TEXTS)) < 1e-5

    whole = contents(out)
    sorted(out.glob("part-*"))[3].unlink()
    with stopped_after(0):
        predict(status=130)
    assert not (out / "_SUCCESS").exists()
    (edited := min(out.glob("part-*"))).write_text("my edit")
    assert edited.name in predict(status=2) and edited.read_text() == "my edit"
    edited.unlink()
    assert predict()[0]["kept"] == 4 and contents(out) == whole


def test_another_model_or_other_inputs_are_refused(predict, tables, tmp_path):
    with stopped_after(2):
        predict(status=130)
    before, rows = contents(tmp_path / "out"), (tables / "b.jsonl").read_text()
    assert "another model" in predict(model="multi-label", status=2)
    assert "the format 'jsonl', not 'csv'" in predict("--format", "csv", status=2)
    assert "from 2 inputs, not 1" in predict(inputs=tables / "a.csv", status=2)
    for changed, message in [
        (rows.replace("snow 43", "tea"), "b.jsonl has changed at or after line 11"),
        (rows + '{"id": "45", "text": "a"}\n', "b.jsonl has changed"),
        ("".join(rows.splitlines(keepends=True)[:10]), "b.jsonl has lost rows"),
        (rows.replace('"snow 40"', "null"), "b.jsonl, line 9"),
    ]:
        (tables / "b.jsonl").write_text(changed)
        assert message in predict(status=2)
    assert contents(tmp_path / "out") == before

    (tables / "b.jsonl").write_text(rows)
    assert predict(inputs=shutil.move(tables, tmp_path / "moved"))[0]["kept"] == 2
    (tmp_path / "out" / "notes.txt").write_text("mine")
    predict("--overwrite", inputs=tmp_path / "moved" / "b.jsonl")
    assert [row["id"] for row in answers_in(tmp_path / "out")] == IDS[32:]
    assert (tmp_path / "out" / "notes.txt").exists()


def test_a_bad_row_stops_the_job_before_any_work_and_may_be_mended(predict, tables, tmp_path):
    rows = (tables / "b.jsonl").read_text()
    (tables / "b.jsonl").write_text(rows + "{")
    assert "b.jsonl, line 14" in predict(status=2) and not answers_in(tmp_path / "out")
    (tables / "b.jsonl").write_text(rows)
    assert predict()[0]["parts"] == 6
    (tables / "b.jsonl").write_text(rows + "{")
    assert "line 14" in predict("--overwrite", status=2) and len(answers_in(tmp_path / "out")) == 45


def test_old_parts_outlast_an_overwrite_that_beam_refuses(predict, tables, tmp_path):
    pytest.importorskip("apache_beam")
    predict()
    before = contents(tmp_path / "out")
    assert "wrokers" in predict("--overwrite", "--beam", "--direct_num_wrokers=2", status=2)
    assert "nothing" in predict("--overwrite", "--keep", "nothing", "--beam", "", status=2)
    (tables / "c.jsonl").write_text("{")
    assert "c.jsonl" in predict("--overwrite", "--beam", "", status=2)
    assert contents(tmp_path / "out").items() >= before.items()


def test_old_parts_stay_until_the_new_ones_are_whole(predict, tmp_path):
    out = tmp_path / "out"
    predict()
    old = answers_in(out)
    with stopped_after(2):
        predict("--overwrite", model="multi-label", status=130)
    assert answers_in(out) == old and (out / "_SUCCESS").exists()
    assert predict(model="multi-label")[0]["kept"] == 2
    assert [row["id"] for row in answers_in(out) if "labels" in row] == IDS
    assert len(answers_in(out)) == 45 and predict(model="multi-label")[0]["kept"] == 6


def test_new_parts_that_were_stopped_as_they_moved_in_are_not_lost(predict, tables, tmp_path):
    out = tmp_path / "out"
    predict()
    (tables / "a.csv").write_text("id,text\n0,tea\n")
    replace = Path.replace

    def until_the_second_input(file, target):
        if file.name.startswith("part-00001") and Path(target).parent == out:
            raise KeyboardInterrupt
        return replace(file, target)

    with mock.patch.object(Path, "replace", until_the_second_input):
        predict("--overwrite", status=130)
    assert not (out / "_SUCCESS").exists()
    assert predict()[0]["kept"] == 3
    assert [row["id"] for row in answers_in(out)] == ["0", *IDS[32:]]


def test_parts_in_a_store_are_overwritten(predict, tables):
    url = f"memory://{uuid.uuid4().hex}/"
    predict("--out", url)
    predict("--out", url, "--overwrite", "--format", "csv", inputs=tables / "b.jsonl")
    names = fsspec.filesystem("memory").find(url)
    assert {Path(name).suffix for name in names if "/part-" in name} == {".csv"}
    assert not [name for name in names if "/." in name]
    assert predict("--out", url, "--format", "csv", inputs=tables / "b.jsonl")[0]["kept"] == 2


def test_a_glob_gives_what_a_shell_would(tmp_path):
    for name in ("a.csv", "_b.csv", ".c.csv", "_d/e.csv", "_d/_SUCCESS", "f/g.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("text\ntea\n")
    url = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").put(str(tmp_path), url, recursive=True)
    for pattern, expected in {
        "*.csv": ["_b.csv", "a.csv"],
        "*/*.csv": ["e.csv", "g.csv"],
        "**/*.csv": ["_b.csv", "e.csv", "a.csv", "g.csv"],
        "*": ["_b.csv", "e.csv", "a.csv", "g.csv"],
    }.items():
        for folder in (tmp_path, url):
            assert [file.name for file in find_inputs([f"{folder}/{pattern}"])] == expected


def test_a_folder_stands_for_its_tables_at_any_depth(predict, tables, tmp_path):
    sys.stderr.reconfigure(errors="backslashreplace")  # as it is outside pytest
    for name in ("feb", "_temporary/0", "old/_job"):
        (tables / name).mkdir(parents=True)
    (tables / "feb" / os.fsdecode(b"caf\xe9.tsv")).write_text("ID\ttext\n45\ttea\n46\tsnow\n")
    for name in ("_temporary/0/b.jsonl", "old/part-0.jsonl", "old/_job/job.json"):
        shutil.copy(tables / "b.jsonl", tables / name)
    predict()
    assert [row["id"] for row in answers_in(tmp_path / "out")] == [*IDS, "45", "46"]
    (tables / "c.jsonl").write_text('{"id": 47, "text": "a number for an id"}\n')
    said = predict("--overwrite", "--format", "parquet", status=2)
    assert "c.jsonl: A column's values do not fit" in said and answers_in(tmp_path / "out")


def test_a_folder_for_each_class_is_one_table_unless_it_holds_tables(tmp_path):
    for name in ("good/1.txt", "bad/2.txt"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("x" + "我们喜欢图书馆。\n" * 5000, "utf-8")  # over 64 KiB
    assert find_inputs([str(tmp_path)]) == [tmp_path]
    assert read_labelled(tmp_path)["label"] == ["bad", "good"]
    (tmp_path / "bad/2.txt").write_text('{"text": "a"}\n{"text": "b"}\n')
    assert find_inputs([str(tmp_path)]) == [tmp_path / "bad/2.txt", tmp_path / "good/1.txt"]
    with pytest.raises(kbl.InputError, match=r"2\.txt is a table"):
        read_labelled(tmp_path)


def test_a_tagger_answers_the_sentences_of_a_conll_file(exported, tmp_path):
    (file := tmp_path / "a.txt").write_text("snow\tO\noslo\tB-LOC\n\nwho\tO\nleft\tO\n?\tO\n")
    model = exported("tag")[0]
    assert kbl.predict(model, file) == kbl.predict(
        model, words=[["snow", "oslo"], ["who", "left", "?"]]
    )


def test_a_checkpoint_is_known_by_its_weights_and_its_length(
    exported, tables, tmp_path, kbl_command
):
    model = exported("classify")[0]
    kbl.save(model, tmp_path / "model")
    words = "predict", tmp_path / "model", "--input", tables, "--out", f"{tmp_path}/out/"
    kbl_command(*words)
    assert "another model" in kbl_command(*words, "--max-length", 16, status=2)
    other = kbl.load(tmp_path / "model")
    other.weights[-1].assign(other.weights[-1] + 1)
    kbl.save(other, tmp_path / "model", overwrite=True)
    assert "another model" in kbl_command(*words, status=2)


def test_parts_in_other_formats_read_as_one_table(predict, exported, tables, tmp_path, kbl_command):
    predict("--format", "parquet")
    assert pd.read_parquet(tmp_path / "out")["id"].tolist() == IDS
    predict("--format", "csv", "--overwrite")
    table = pd.concat(pd.read_csv(x, dtype=str) for x in sorted(tmp_path.glob("out/part-*")))
    assert table["id"].tolist() == IDS
    model, export = exported("embed")
    kbl_command("predict", export, "--input", tables, "--out", f"{tmp_path}/v/", "--format", "npy")
    vectors = np.concatenate([np.load(x) for x in sorted(tmp_path.glob("v/part-*"))])
    np.testing.assert_allclose(vectors, model(model.tokenizer(TEXTS)), atol=1e-5)


def test_a_part_whose_lists_are_all_empty_gets_the_others_types(tmp_path):
    rows = [
        {"n": None, "more": {}, "entities": []},
        {"n": 1.5, "more": {"a": 1}, "entities": [{"type": "A"}]},
    ]
    files = [tmp_path / "0.parquet", tmp_path / "1.parquet"]
    for file, row in zip(files, rows, strict=True):
        write_parquet(file, [*row], [row])
    wider = times(tmp_path, "1.*")
    unify_parquet(files)
    assert [[*x] for x in pd.read_parquet(tmp_path)["entities"]] == [[], [{"type": "A"}]]
    assert pd.read_parquet(tmp_path)["more"].tolist() == [{"a": None}, {"a": 1}]
    assert times(tmp_path, "1.*") == wider


def test_mistakes_stop_with_their_cause(predict, exported, tables, tmp_path, kbl_command):
    start = "predict", exported("classify")[1]
    for words, message in [
        (["--input", tables, "--out", f"{tables}/"], "is an input"),
        (["--input", tables / "a.csv", "--out", tmp_path], "is an input"),
        (["--input", tables, "--out", exported("embed")[1]], "no _job/job.json to resume"),
        (["--input", "-", "--out", f"{tmp_path}/out/"], "only once"),
        (["tea", "--out", f"{tmp_path}/out/"], "goes with --input"),
        (["--input", tables, "--out", tmp_path / "a.csv", "--format", "csv"], "--out DIR/"),
        (["--input", tables, "--beam", "--runner=DirectRunner"], "--out DIR/"),
        (["--input", tables / "*.tsv"], "No file found"),
    ]:
        assert message in kbl_command(*start, *words, status=2)
    assert "an embedder's vectors" in predict("--format", "npy", status=2)
    assert not (tmp_path / "out").exists()
