"""One query beside a list of passages."""

import json

import pytest

import keras_bert_layers as kbl
from keras_bert_layers.cli import main
from keras_bert_layers.data.opening import as_table
from keras_bert_layers.data.reading import stream_rows
from keras_bert_layers.data.schema import Schema
from tests.helpers import small_encoder

PASSAGES = ["good tea", "snow in oslo", "cold tea"]


def rows(**columns):
    schema = Schema(tuple(columns))
    found = stream_rows(as_table(None, schema, keywords=columns), schema)
    return [tuple(row.values()) for row in found]


def test_a_lone_string_goes_with_each_text_of_its_partner():
    assert rows(text="tea", text_pair=PASSAGES) == [("tea", passage) for passage in PASSAGES]
    assert rows(question=["Who?", "Why?"], context="Ada") == [("Who?", "Ada"), ("Why?", "Ada")]
    assert rows(text="tea", text_pair="snow") == [("tea", "snow")]
    assert rows(text="tea", text_pair=[]) == []


def test_a_list_of_one_and_a_lone_label_are_not_repeated():
    with pytest.raises(kbl.InputError, match="text has 1, text_pair has 3"):
        rows(text=["tea"], text_pair=PASSAGES)
    with pytest.raises(kbl.InputError, match="differ in their number of rows"):
        kbl.dataset(kbl.Classifier(small_encoder(), ["a", "b"]), text=PASSAGES, labels="a")


@pytest.mark.slow
def test_the_function_and_the_command_score_each_passage(tmp_path, capsys):
    model = kbl.Classifier(small_encoder(), pairs=True)
    expected = kbl.predict(model, ["tea"] * 3, text_pair=PASSAGES)
    assert kbl.predict(model, text="tea", text_pair=PASSAGES) == expected
    kbl.save(model, tmp_path)
    main(["predict", str(tmp_path), "--text", "tea", *PASSAGES])
    printed = [json.loads(line)["score"] for line in capsys.readouterr().out.splitlines()]
    assert printed == pytest.approx([answer["score"] for answer in expected], abs=1e-5)
