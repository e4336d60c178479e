"""Each task's main score has the interval that SciPy's bootstrap gives."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

import keras_bert_layers as kbl
from keras_bert_layers.metrics import classes, intervals, ranking
from tests.data import ROOT
from tests.helpers import randomised, small_encoder

RNG = np.random.default_rng(0)
ACTUAL = RNG.integers(0, 4, 300)
GUESSED = np.where(RNG.random(300) < 0.6, ACTUAL, RNG.integers(0, 4, 300))


def scipys(statistic):
    found = stats.bootstrap(
        (ACTUAL, GUESSED), statistic, paired=True, method="percentile", n_resamples=600, rng=1
    )
    return pytest.approx([*found.confidence_interval], abs=0.015)


def test_intervals_are_scipys():
    report = classes.class_scores([*"abcd"], ACTUAL, GUESSED)
    assert report["accuracy_interval"] == scipys(lambda a, b: np.mean(a == b))
    report = classes.regression_scores(ACTUAL, GUESSED)
    assert report["pearson_interval"] == scipys(lambda a, b: stats.pearsonr(a, b).statistic)
    report = intervals.interval("rho", np.c_[ACTUAL, GUESSED], ranking.spearman)
    assert report["rho_interval"] == scipys(lambda a, b: stats.spearmanr(a, b).statistic)
    report = classes.f1_interval(({a} - {0}, {b} - {0}) for a, b in np.c_[ACTUAL, GUESSED])
    expected = scipys(lambda a, b: f1_score(a, b, labels=[1, 2, 3], average="micro"))
    assert report["f1_interval"] == expected


@pytest.mark.parametrize(
    ("make", "file", "score"),
    [
        (
            lambda x: kbl.Tagger(x, ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]),
            "entities.conll",
            "f1",
        ),
        (kbl.QuestionAnswerer, "questions.jsonl", "f1"),
        (kbl.Embedder, "questions.jsonl", "ndcg_at_10"),
        (kbl.Pretrainer, "english.txt", "mlm_loss"),
    ],
)
def test_the_main_score_lies_inside_its_interval(make, file, score):
    model = randomised(make(small_encoder(num_layers=1)))
    report = kbl.evaluate(model, ROOT / "training/data" / file)
    low, high = report[f"{score}_interval"]
    assert low < report[score] < high
