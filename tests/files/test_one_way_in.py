"""Every way in reads a table alike, whatever holds it."""

import json
from contextlib import ExitStack, suppress
from unittest import mock

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import keras_bert_layers as kbl
from keras_bert_layers.data import reading
from keras_bert_layers.errors import InputError
from keras_bert_layers.jobs.finetune import finetune
from keras_bert_layers.models.feeding import for_fit
from tests.files.test_columns import as_csv
from tests.files.test_meaning import PROSE
from tests.helpers import small_encoder
from tests.reading import read_labelled

LABELS = ["good", "bad"] * 2
COLUMNS = {
    **dict.fromkeys(["text", "Review", "body", "remark"], PROSE),
    **dict.fromkeys(["label", "sentiment", "verdict"], LABELS),
    "id": ["r1", "r2", "r3", "r4"],
}


def records(table):
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


HOLDERS = [dict, records, pd.DataFrame, pl.DataFrame, pa.table]


class Read(Exception):
    """Ends a call as soon as its columns are chosen."""


def chosen(call, *arguments, **options):
    """The name of each role's column, or None if the table is refused."""
    roles, found = reading.choose_roles, None

    def note(table, *rest):
        nonlocal found
        found = {role: table.names[at] for role, at in roles(table, *rest).columns.items()}
        raise Read

    with mock.patch.object(reading, "choose_roles", note), suppress(Read, InputError):
        call(*arguments, **options)
    return found


@pytest.fixture(scope="module")
def model():
    """Loading and tracing take time and choose no column, so this stands for any checkpoint."""
    model = kbl.Classifier(small_encoder(num_layers=1), ["bad", "good"])
    model.compile()
    with ExitStack() as stack:
        stack.enter_context(
            mock.patch("keras_bert_layers.jobs.finetune.load_as_stored", return_value=model)
        )
        yield model


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.sampled_from([*COLUMNS]), min_size=2, max_size=4, unique=True),
    st.sampled_from(HOLDERS),
)
def test_every_way_in_chooses_the_same_columns(model, write, tmp_path, names, holder):
    columns = {name: COLUMNS[name] for name in names}
    path = write("a.csv", as_csv([names, *zip(*columns.values(), strict=True)]))
    expected = chosen(finetune, "classify", "any", path, tmp_path / "run")
    if expected:
        assert columns[expected["text"]] == PROSE and columns[expected["label"]] == LABELS
    if sorted(names) == ["label", "text"]:
        assert expected == {"text": "text", "label": "label"}
    for data in (path, holder(columns)):
        assert chosen(kbl.dataset, model, data) == expected
        assert chosen(model.fit, data) == chosen(kbl.evaluate, model, data) == expected
        if expected:  # these two need no label
            assert chosen(kbl.predict, model, data) == {"text": expected["text"]}
            taught = chosen(kbl.distill, model, data, tmp_path / "student", layers=1)
            assert taught in (expected, {"text": expected["text"]})


@pytest.mark.parametrize("holder", HOLDERS, ids=lambda holder: holder.__module__)
def test_every_table_gives_the_same_rows(holder):
    rows = read_labelled(holder({"id": [1, 2, 3, 4], "review": PROSE, "label": [[1], [], [2], []]}))
    assert rows.columns == {"text": PROSE, "label": [("1",), (), ("2",), ()]}


@pytest.mark.parametrize("stored", [False, True], ids=["Arrow", "Parquet"])
def test_a_class_label_gives_the_names(model, tmp_path, stored):
    """As Hugging Face's `datasets` describes its columns, and not in the model's order."""
    features = {"label": {"names": ["good", "bad"], "_type": "ClassLabel"}}
    notes = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"text": PROSE, "label": [0, 0, 0, 1]}, metadata=notes)
    pyarrow.parquet.write_table(table, path := tmp_path / "a.parquet")
    [(_, labels)] = kbl.dataset(model, path if stored else table, shuffle=False)
    assert sorted(labels.numpy()) == [0, 1, 1, 1]


def test_a_split_keeps_the_names_of_classes_and_whole_sentences(model):
    features = {"label": {"names": ["good", "bad"], "_type": "ClassLabel"}}
    notes = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"text": PROSE, "label": [0, 1, 0, 0]}, metadata=notes)
    given = for_fit(model, {"x": table, "validation_split": 0.5})
    assert [y.numpy().tolist() for _, y in given["validation_data"]] == [[1, 1]]
    with pytest.raises(InputError, match="'good' is not one of"):
        kbl.dataset(kbl.Classifier(model.encoder, ["no", "yes"]), table)

    words = {"sentence_id": [1, 2, 2, 2], "word": [*"abcd"], "tag": ["O", "B-A", "I-A", "O"]}
    tagger = kbl.Tagger(model.encoder, ["O", "B-A", "I-A"])
    [(_, tags)] = for_fit(tagger, {"x": words, "validation_split": 0.5})["validation_data"]
    assert tags[tags >= 0].numpy().tolist() == [1, 2, 0]


def test_records_can_be_validation_data(model):
    held_out = records({"text": PROSE, "label": LABELS})
    [(_, labels)] = for_fit(model, {"x": held_out, "validation_data": held_out})["validation_data"]
    assert sorted(labels.numpy()) == [0, 0, 1, 1]


@pytest.mark.parametrize("holder", HOLDERS, ids=lambda holder: holder.__module__)
def test_every_table_may_be_nested(holder):
    table = holder({"data": [{"text": text} for text in PROSE], "label": LABELS})
    assert read_labelled(table)["text"] == read_labelled(table, text="data.text")["text"] == PROSE
