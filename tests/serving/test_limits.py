"""By default no limit of an export changes the answer to an ordinary document."""

import json

import numpy as np
import pytest

import keras_bert_layers as kbl
from keras_bert_layers.backend import tf
from keras_bert_layers.inference.manifest import read_manifest
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.inference.signatures import Signatures
from keras_bert_layers.serving.loader import Request, try_batches
from keras_bert_layers.tasks import reply_size
from tests.data import ROOT
from tests.helpers import small_encoder
from tests.serving.support import forced, run_batches, small_model

MANY, LONG = (ROOT / "tests/cases" / name for name in ("many-entities.jsonl", "past-10000.jsonl"))


@pytest.fixture(scope="module")
def tagger():
    """Finds Oslo, and Rome by its first letter."""
    model = kbl.Tagger(small_encoder(num_layers=1), ["O", "B-LOC", "I-LOC"], max_length=64)
    return forced(model, "classifier", [("oslo", 1, 5), ("r", 1, 5)])


@pytest.mark.slow
def test_an_export_returns_every_entity_and_no_more_padding_than_it_must(tagger, tmp_path):
    export = kbl.export(tagger, tmp_path)
    rows = [json.loads(path.read_text()) for path in (MANY, LONG)]
    texts = [rows[1]["text"], "tea", rows[0]["text"]]
    whole, short = run_batches(
        export, [Request("serving_default", {"text": x}) for x in (texts, ["Oslo"])]
    )
    assert whole["count"].tolist() == [2, 0, 200] and not whole["truncated"].any()
    assert whole["starts"][2].tolist() == [start for start, *_ in rows[0]["entities"]]
    assert whole["starts"][0, :3].tolist() == [0, 10004, 0]
    assert short["starts"].shape == (1, 1)


@pytest.mark.slow
def test_limits_that_are_asked_for_fix_the_width_and_reports_count_what_they_cut(tagger, tmp_path):
    export = kbl.export(tagger, tmp_path, max_results=3, max_characters=10_000)
    [short] = run_batches(export, [Request("serving_default", {"text": ["Oslo"]})])
    assert short["starts"].shape == (1, 3)
    for path in (MANY, LONG):
        assert kbl.evaluate(export, path)["truncated"] == 1
        assert kbl.evaluate(tagger, path).items() >= {"f1": 1, "truncated": 0}.items()


def test_short_rows_are_not_padded_to_a_long_ones_answer(tagger, monkeypatch):
    sizes, decode = [], Predictor.decode

    def note(self, outputs, asked):
        sizes.append(outputs["starts"].size)
        return decode(self, outputs, asked)

    monkeypatch.setattr(Predictor, "decode", note)
    answers = kbl.predict(tagger, ["Oslo"] * 499 + ["Oslo " * 5000])
    assert sum(sizes) == sum(len(row["entities"]) for row in answers) == 5499


def test_a_request_of_the_wrong_shape_is_refused(exported):
    nested = np.array([[b"great film", b"awful"], [b"dull", b"lovely"]], object)
    requests = [
        Request("serving_default", {"text": nested}),
        Request("about", {"text": nested}),
        Request("pairs", {"text": ["tea", "snow"], "text_pair": ["good", "bad", "cold"]}),
    ]
    for result in try_batches(exported("classify")[1], requests).results:
        assert "must be a list with a value for each row" in str(result)


@pytest.mark.slow
def test_a_reply_that_would_be_mostly_padding_is_refused(tagger, tmp_path):
    export = kbl.export(tagger, tmp_path)
    long = "Oslo " * 7457
    requests = [Request("serving_default", {"text": [long] + ["tea"] * n}) for n in (300, 60)]
    refused, answered = try_batches(export, requests).results
    assert "rows times its longest list are over 500,000" in str(refused)
    assert answered["starts"].shape == (61, 7457)
    assert read_manifest(export)["limits"]["max_cells"] == 500_000


@pytest.mark.eager
def test_predict_splits_what_would_be_too_large_for_one_reply(monkeypatch):
    monkeypatch.setattr(reply_size, "MOST_CELLS", 3)
    answers = kbl.predict(small_model("pretrain"), ["[MASK]", "tea", "[MASK] " * 4])
    assert [len(row["masks"]) for row in answers] == [1, 0, 4]


def test_an_export_that_cannot_answer_is_never_published(tmp_path, monkeypatch):
    model = small_model("classify")
    model.head["classifier"].bias.assign([np.nan, 0, 0])
    with pytest.raises(kbl.InputError, match="answers are not finite"):
        kbl.export(model, tmp_path)
    answer = Signatures._from_text

    def failing_on_pairs(self, preset, **texts):
        tf.Assert(tf.size(texts["text"]) < 0 if "text_pair" in texts else True, ["no such segment"])
        return answer(self, preset, **texts)

    monkeypatch.setattr(Signatures, "_from_text", failing_on_pairs)
    with pytest.raises(kbl.InputError, match=r"pairs fails on a sample.*no such segment"):
        kbl.export(small_model("classify"), tmp_path)
    assert not list(tmp_path.iterdir())
