"""Each task's main score has an interval: SciPy's on many rows, and one that holds on few."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

import keras_bert_layers as kbl
from keras_bert_layers.metrics import classes, correlations, intervals
from keras_bert_layers.workflows.search.metrics import ranking_scores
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
    found = intervals.correlation_interval(np.c_[ACTUAL, GUESSED], correlations.spearman)
    assert found == scipys(lambda a, b: stats.spearmanr(a, b).statistic)
    report = classes.f1_interval(({a} - {0}, {b} - {0}) for a, b in np.c_[ACTUAL, GUESSED])
    expected = scipys(lambda a, b: f1_score(a, b, labels=[1, 2, 3], average="micro"))
    assert report["f1_interval"] == expected


@pytest.mark.parametrize(("right", "rows"), [(2, 2), (0, 3), (7, 10)])
def test_accuracy_has_wilsons_interval(right, rows):
    actual = np.arange(rows) % 2
    report = classes.class_scores([*"ab"], actual, actual ^ (np.arange(rows) >= right))
    expected = stats.binomtest(right, rows).proportion_ci(method="wilson")
    assert report["accuracy_interval"] == pytest.approx([*expected], abs=1e-4)


def test_wilsons_interval_takes_arrays():
    low, high = intervals.wilson(np.array([0, 5, 0]), np.array([4, 9, 0]))
    expected = [stats.binomtest(*x).proportion_ci(method="wilson") for x in [(0, 4), (5, 9)]]
    assert np.c_[low, high] == pytest.approx(np.array([*expected, (0, 1)]), abs=1e-4)


@pytest.mark.parametrize("right", [0, 2, 5])
def test_f1_and_ndcg_have_the_exact_binomial_interval_on_rows_that_are_right_or_wrong(right):
    expected = pytest.approx([*stats.binomtest(right, 5).proportion_ci()], abs=0.04)
    found = [int(row < right) for row in range(5)]
    assert classes.f1_interval(({1}, {x}) for x in found)["f1_interval"] == expected
    assert ranking_scores(([x], [1]) for x in found)["ndcg_at_10_interval"] == expected


def test_a_correlation_of_few_rows_is_not_sure():
    two = classes.regression_scores(np.array([1.0, 2.0]), np.array([3.0, 5.0]))
    assert two["pearson_interval"] == [-1, 1]
    actual = np.arange(8.0)
    guessed = actual + np.array([0.1, -0.1] * 4)
    low, high = classes.regression_scores(actual, guessed)["pearson_interval"]
    fishers = stats.pearsonr(actual, guessed).confidence_interval()
    assert low <= fishers.low and high >= fishers.high


def test_a_loss_has_students_interval():
    for batches in (2, 5, 6, 30):
        losses = RNG.normal(7, 0.1, batches)
        expected = stats.ttest_1samp(losses, 0).confidence_interval()
        found = intervals.loss_interval(10 * losses, np.full(batches, 10))
        assert found == pytest.approx([*expected], abs=1e-3)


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
