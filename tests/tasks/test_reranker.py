"""A cross-encoder's one output is a logit, whatever activation its scores get."""

import csv
import json

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import keras_bert_layers as kbl
from tests.data import ROOT
from tests.helpers import randomised, small_encoder

PAIRS = ROOT / "tests/cases/pairs-relevant.csv"


@pytest.fixture
def reranker(tmp_path):
    """A folder like that of ms-marco-MiniLM, whose logits are far from 0 and 1."""
    model = randomised(kbl.Classifier(small_encoder(num_layers=1), pairs=True))
    model.head["classifier"].bias.assign([-8])
    kbl.save(model, folder := tmp_path / "reranker")
    config = json.loads((folder / "config.json").read_text())
    for ours in ("keras_bert_layers", "problem_type"):
        del config[ours]
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_a_reranker_goes_on_training_by_cross_entropy(reranker, tmp_path, kbl_command):
    _, *rows = csv.reader(PAIRS.read_text().splitlines())
    first, second, labels = zip(*rows, strict=True)
    logits = [row["score"] for row in kbl.predict(reranker, first, text_pair=second)]
    assert max(logits) < -5
    expected = log_loss(np.int32(labels), expit(logits))
    for start, out in [(reranker, tmp_path / "once"), (tmp_path / "once", tmp_path / "twice")]:
        flags = "--train", PAIRS, "--keep-head", "--steps", 1, "--learning-rate", 1e-9
        [results] = kbl_command("finetune", "classify", "--model", start, *flags, "--out", out)
        assert results["loss"] == pytest.approx(expected, 1e-4)


def test_labels_that_are_no_probabilities_are_refused(reranker):
    with pytest.raises(kbl.InputError, match="must be from 0 to 1, and these are from 0 to 3"):
        kbl.dataset(kbl.load(reranker), text=["a", "b"], text_pair=["c", "d"], labels=[0, 3])


def test_a_regression_on_pairs_keeps_its_squared_error(tmp_path):
    kbl.save(randomised(kbl.Classifier(small_encoder(), pairs=True)), tmp_path)
    (model := kbl.load(tmp_path)).compile()
    score = kbl.predict(model, "a", text_pair="b")[0]["score"]
    assert model.evaluate([("a", "b")], [1], verbose=0) == pytest.approx((score - 1) ** 2, 1e-4)
