"""A cross-encoder's one output is a logit, whatever activation its scores get."""

import csv
import json

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, ndcg_score

import keras_bert_layers as kbl
from tests.data import ROOT
from tests.helpers import randomised, small_encoder
from tests.judgements import write_beir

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


CORPUS = {"a": "good tea", "b": "snow in oslo", "c": "a bad film", "d": "who left"}
QUERIES = {"q": "tea", "r": "snow"}
POSITIVES = [("q", "a", 1), ("r", "b", 1)]
NEGATIVES = [("q", "c", 0), ("q", "d", 0), ("r", "a", 0), ("r", "c", 0)]


@pytest.mark.parametrize("form", ["judgements", "labelled pairs", "mined rows"])
def test_pairs_that_all_match_score_no_reranker(form, reranker, tmp_path, kbl_command):
    texts = {"query": [*QUERIES.values()], "passage": [CORPUS["a"], CORPUS["b"]]}
    dev = tmp_path / "dev.jsonl"
    if form == "judgements":
        dev = write_beir(tmp_path / "beir", CORPUS, QUERIES, dev=POSITIVES)
    else:
        rows = [
            {"text": query, "text_pair": passage, "label": 1}
            if form == "labelled pairs"
            else {"query": query, "pos": [passage], "neg": []}
            for query, passage in zip(*texts.values(), strict=True)
        ]
        dev.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    flags = "--model", reranker, "--train", PAIRS, "--dev", dev, "--steps", 1
    message = kbl_command("finetune", "classify", *flags, "--out", tmp_path / "run", status=2)
    assert "cannot score a reranker" in message and "kbl mine" in message
    assert message == kbl_command("evaluate", reranker, dev, status=2)


@pytest.mark.slow
def test_a_rerankers_best_epoch_is_chosen_by_ranking_its_judged_candidates(
    reranker, tmp_path, kbl_command
):
    """The third query has no candidate that is judged irrelevant, and none is made up for it."""
    judged = [*POSITIVES, *NEGATIVES, ("s", "d", 1)]
    dev = write_beir(tmp_path / "beir", CORPUS, QUERIES | {"s": "who"}, dev=judged)
    flags = "--model", reranker, "--train", PAIRS, "--dev", dev, "--steps", 1
    [report] = kbl_command("finetune", "classify", *flags, "--out", tmp_path / "run")
    model = kbl.load(tmp_path / "run")
    scores = [
        model.predict([(QUERIES[query], CORPUS[key]) for key in keys], verbose=0)[:, 0]
        for query, keys in {"q": "acd", "r": "bac"}.items()
    ]
    assert (report["rows"], report["queries"]) == (7, 2)
    assert report["ndcg_at_10"] == pytest.approx(ndcg_score([[1, 0, 0]] * 2, scores))
    assert model.task.main_score(kbl.evaluate(model, dev)) == "ndcg_at_10"


def test_graded_similarity_is_still_chosen_by_its_correlation(reranker):
    model = kbl.load(reranker)
    rows = {"text": ["tea"] * 4, "text_pair": [*CORPUS.values()], "label": [4.5, 1.5, 2.0, 1.0]}
    report = kbl.evaluate(model, rows)
    assert "ndcg_at_10" in report and model.task.main_score(report) == "pearson"
