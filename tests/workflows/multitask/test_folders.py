"""A folder of `seq.in`, `seq.out` and `label`, and heads that take their labels from it."""

import pytest

import keras_bert_layers as kbl
from tests.helpers import small_encoder
from tests.reading import rows_for

FILES = {
    "seq.in": "snow in oslo\ngood tea\nto san remo\n",
    "seq.out": "O O B-city\nO B-drink\nO B-city I-city\n",
    "label": "weather\norder\ntrain\n",
}


@pytest.fixture
def folder(tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).write_text(content)
    return tmp_path


def labels_by_head(model, data):
    rows = rows_for(model.task, data)
    return {name: [x and x["label"] for x in rows[f"label/{name}"]] for name in model.heads}


def test_the_heads_find_their_labels_and_tags(folder):
    model = kbl.MultiTask.for_data(small_encoder(), folder)
    assert model.heads["intent"].labels == ["order", "train", "weather"]
    assert model.heads["slots"].labels == ["O", "B-city", "I-city", "B-drink", "I-drink"]
    [(_, targets)] = kbl.dataset(model, folder / "seq.in", shuffle=False)
    assert targets["intent"].numpy().tolist() == [2, 0, 1]
    tags = [[tag for tag in row if tag >= 0] for row in targets["slots"].numpy().tolist()]
    assert tags == [[0, 0, 1], [0, 3], [0, 1, 2]]


def test_a_blank_line_lacks_a_label_and_a_lost_one_is_refused(folder):
    (folder / "label").write_bytes(b"weather\r\norder\r\n\r\n")
    model = kbl.MultiTask.for_data(small_encoder(), folder)
    assert labels_by_head(model, folder)["intent"] == ["weather", "order", None]
    (folder / "label").write_text("weather\norder\n")
    with pytest.raises(kbl.InputError, match=r"as many lines each: .*seq\.in has 3, .*label has 2"):
        kbl.dataset(model, folder)
    (folder / "label").unlink()
    with pytest.raises(kbl.InputError, match="no file label, for the labels of the head intent"):
        kbl.dataset(model, folder)


def test_further_heads_have_files_of_their_names(folder):
    heads = {"intent": "classify", "domain": "classify", "slots": {"task": "tag", "head": "spans"}}
    with pytest.raises(kbl.InputError, match="could hold the labels of intent or of domain"):
        kbl.MultiTask.for_data(small_encoder(), folder, heads)
    (folder / "domain").write_text("sky\nfood\nsky\n")
    model = kbl.MultiTask.for_data(small_encoder(), folder, heads)
    assert model.heads["slots"].labels == ["city", "drink"]
    assert labels_by_head(model, folder)["domain"] == ["sky", "food", "sky"]


@pytest.mark.slow
def test_it_is_trained_scored_and_asked_with_the_folder_alone(folder):
    model = kbl.MultiTask.for_data(small_encoder(), folder)
    model.compile(kbl.optimizer(1e-2))
    model.fit(folder, epochs=40, verbose=0)
    report = kbl.evaluate(model, folder)
    assert (report["intent"]["accuracy"], report["slots"]["f1"]) == (1, 1)
    intents = [answer["intent"]["label"] for answer in kbl.predict(model, folder)]
    assert intents == FILES["label"].split()
