"""Files of answers and of errors: nothing is lost in writing them, and nothing is left over."""

import datetime
import json
import sys

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

import keras_bert_layers as kbl
from keras_bert_layers.cli import commands
from keras_bert_layers.jobs import from_flags
from tests.serving.support import place_tagger, small_model


@pytest.fixture(scope="module")
def classifier():
    return small_model("classify")


@pytest.fixture
def run(classifier, kbl_command, tmp_path, monkeypatch):
    """The command, in a folder with `rows.csv`, on a model that is traced only once."""
    monkeypatch.chdir(tmp_path)
    for module in (commands, from_flags):
        monkeypatch.setattr(module, "model_from_flags", lambda args: classifier)
    (tmp_path / "rows.csv").write_text("text,label\ngood tea,good\nbad tea,bad\n")
    return lambda line, **options: kbl_command(*line.split(), **options)


@pytest.mark.parametrize(
    "line", ["predict M --input rows.csv --out", "evaluate M rows.csv --errors"]
)
def test_a_file_is_replaced_only_when_asked_and_an_input_never(line, run, tmp_path):
    (kept := tmp_path / "kept.csv").write_text("a week's work")
    assert "kept.csv exists" in run(f"{line} kept.csv", status=2)
    assert kept.read_text() == "a week's work"
    run(f"{line} kept.csv --overwrite")
    assert "label" in kept.read_text()
    (tmp_path / "link.csv").hardlink_to("rows.csv")
    for name in ("rows.csv", "link.csv"):
        assert "is an input" in run(f"{line} {name} --overwrite", status=2)


def test_the_file_behind_standard_input_is_never_replaced(run, tmp_path, monkeypatch):
    with (tmp_path / "rows.csv").open() as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        assert "is an input" in run("predict M --out rows.csv --overwrite", status=2)


def test_the_next_write_clears_what_a_killed_one_left(run, classifier, tmp_path):
    for write in (lambda: run("predict M tea --out a.csv"), lambda: kbl.save(classifier, "model")):
        (left := tmp_path / ".partial-0123456789ab").mkdir()
        (left / "half.csv").write_text("half")
        left.with_name(f"{left.name}.lock").touch()
        write()
        assert not list(tmp_path.glob(".partial*"))


def test_a_text_that_names_a_file_is_not_answered(run):
    assert "give --input rows.csv" in run("predict M rows.csv", status=2)


@pytest.mark.parametrize("missing", ["null", "NaN"])
def test_a_missing_text_stops_with_its_line(missing, run, tmp_path):
    (tmp_path / "a.jsonl").write_text(f'{{"text": "tea"}}\n{{"text": {missing}}}\n')
    assert "a.jsonl, line 2: 'text' is null" in run("predict M --input a.jsonl", status=2)


def test_empty_objects_are_written_to_parquet(run, tmp_path):
    row = {"text": "tea", "meta": {}, "deep": {"list": [{}]}}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    run("predict M --input a.jsonl --keep meta,deep --out a.parquet")
    [found] = parquet.read_table("a.parquet").to_pylist(maps_as_pydicts="strict")
    assert (found["meta"], found["deep"]) == ({}, {"list": [{}]})


def test_a_table_with_no_rows_has_its_columns(run, tmp_path):
    (tmp_path / "none.csv").write_text("id,text\n")
    for out in ("none", "rows"):
        run(f"predict M --input {out}.csv --keep text --out {out}-answers.csv")
    header = (tmp_path / "rows-answers.csv").read_text("utf-8-sig").splitlines()[0]
    assert (tmp_path / "none-answers.csv").read_text("utf-8-sig").splitlines() == [header]
    run("predict M --input none.csv --keep text --out none.parquet")
    assert parquet.read_table("none.parquet").column_names == header.split(",")
    right = {"text": ["snow oslo"], "entities": [[[0, 9, "LOC"]]]}
    kbl.evaluate(place_tagger(), right, errors="errors.csv")
    assert (tmp_path / "errors.csv").read_text().endswith("text,missed,spurious,confidence\n")


def test_kept_columns_keep_their_types(run, tmp_path):
    row = {"text": "tea", "at": datetime.datetime(2024, 3, 1, 10, 30), "stars": 4}
    parquet.write_table(pyarrow.Table.from_pylist([row]), "a.parquet")
    book = openpyxl.Workbook()
    for cells in (row, row.values()):
        book.active.append(list(cells))
    book.save("a.xlsx")
    for name in ("a.parquet", "a.xlsx"):
        run(f"predict M --input {name} --keep text,at,stars --out b.parquet --overwrite")
        assert parquet.read_table("b.parquet", columns=list(row)).to_pylist() == [row]
        assert run(f"predict M --input {name} --keep at")[0]["at"] == "2024-03-01 10:30:00"
