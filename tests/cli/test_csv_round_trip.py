"""A CSV that we wrote is safe in a spreadsheet, and reads back as the text that it was."""

import csv

import pytest

import keras_bert_layers as kbl
from tests.helpers import randomised, small_encoder
from tests.reading import read_labelled

TEXTS = ["-5 degrees", "=1+1", "@ada tea", "\tsnow", "'-5 degrees", "''=a", "'tis tea", "'-5"]


@pytest.mark.eager
def test_mined_queries_and_kept_columns_read_back_as_they_were(tmp_path, kbl_command):
    model = randomised(kbl.Embedder(small_encoder(num_layers=1)))
    kbl.save(model, tmp_path / "model")
    pairs = {"query": TEXTS, "pos": [f"good tea {'a ' * n}" for n in range(len(TEXTS))]}
    mined = tmp_path / "m.csv"
    kbl.mine(model, pairs, mined, negatives=1)
    with mined.open(encoding="utf-8-sig", newline="") as file:
        assert not [row for row in csv.reader(file) if row[0].startswith(tuple("=+-@\t"))]
    words = "--input", mined, "--text", "query", "--keep", "query"
    assert [row["query"] for row in kbl_command("predict", tmp_path / "model", *words)] == TEXTS

    theirs = tmp_path / "theirs.csv"
    theirs.write_text("text,label\n'-5 degrees',cold\n")
    assert read_labelled(theirs)["text"] == ["'-5 degrees'"]
