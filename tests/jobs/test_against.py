"""Two models are compared on the same rows: by a paired interval, and by the rows that changed."""

import json

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

import keras_bert_layers as kbl
from keras_bert_layers.metrics import classes, correlations, intervals
from tests.data import ROOT
from tests.helpers import VOCABULARY, randomised, slow_except, small_encoder

EXAMPLES = ROOT / "training" / "data"
RNG = np.random.default_rng(0)
ACTUAL = RNG.choice(3, 600, p=[0.6, 0.25, 0.15])
OLD = np.where(RNG.random(600) < 0.5, ACTUAL, RNG.integers(0, 3, 600))
NEW = np.where(RNG.random(600) < 0.3, ACTUAL, OLD)


def scipys(score, tolerance=0.012):
    """The paired bootstrap's interval of the difference between NEW's score and OLD's."""
    found = stats.bootstrap(
        (ACTUAL, NEW, OLD),
        lambda actual, new, old: score(actual, new) - score(actual, old),
        paired=True,
        method="percentile",
        n_resamples=300,
        rng=1,
    )
    return pytest.approx([*found.confidence_interval], abs=tolerance)


def test_the_interval_of_micro_f1_is_scipys():
    def shares(found):
        return np.c_[2 * ((found == ACTUAL) & (found > 0)), (ACTUAL > 0) * 1 + (found > 0)]

    def f1(actual, found):
        return (
            2 * np.sum((found == actual) & (found > 0)) / (np.sum(actual > 0) + np.sum(found > 0))
        )

    assert intervals.share_difference(shares(NEW), shares(OLD)) == scipys(f1)


def test_the_interval_of_macro_f1_is_scipys():
    found = classes.macro_f1_difference(np.c_[ACTUAL, NEW], np.c_[ACTUAL, OLD])
    assert found == scipys(lambda actual, found: f1_score(actual, found, average="macro"))


@pytest.mark.parametrize("name", ["pearson", "spearman"])
def test_the_interval_of_a_correlation_is_scipys(name):
    ours = getattr(correlations, name)
    found = intervals.correlation_difference(np.c_[ACTUAL, NEW], np.c_[ACTUAL, OLD], ours)
    assert found == scipys(lambda a, b: getattr(stats, f"{name}r")(a, b).statistic)


@pytest.mark.parametrize(
    ("fixed", "broken"), [(0, 0), (3, 0), (4, 0), (7, 0), (0, 8), (12, 6), (30, 10), (45, 55)]
)
def test_accuracy_differs_just_when_mcnemars_exact_test_says_so(fixed, broken):
    new = [1] * fixed + [0] * broken + [1, 0] * 20
    old = [0] * fixed + [1] * broken + [1, 0] * 20
    ones = np.ones(len(new))
    low, high = intervals.share_difference(np.c_[new, ones], np.c_[old, ones])
    assert (low > 0) == (stats.binom.sf(fixed - 1, fixed + broken, 0.5) < 0.025)
    assert (high < 0) == (stats.binom.sf(broken - 1, fixed + broken, 0.5) < 0.025)


def test_equally_good_regressions_are_seldom_told_apart_on_few_rows(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 1)  # so it is Zou's interval that must hold
    rng = np.random.default_rng(0)
    told_apart = 0
    for _ in range(400):
        actual, first, second = rng.normal(size=(3, 8))
        sides = np.c_[actual, actual + first], np.c_[actual, actual + second]
        low, high = intervals.correlation_difference(*sides, correlations.pearson)
        told_apart += not low <= 0 <= high
    assert stats.binomtest(told_apart, 400, 0.05, alternative="greater").pvalue > 0.05


def other_encoder():
    """Its tokenizer numbers the words in another order."""
    words = [token for token in VOCABULARY if not token.startswith("[")]
    special = [token for token in VOCABULARY if token.startswith("[")]
    return kbl.Encoder(small_encoder(num_layers=1).config, kbl.Tokenizer(special + words[::-1]))


def lines_of(file):
    return [json.loads(line) for line in file.read_text("utf-8").splitlines()]


WORDS = ["good", "bad", "tea", "snow", "oslo", "who"]
TEXTS = [f"{first} {second}" for first in WORDS for second in WORDS]
LABELS = [["no", "yes", "maybe"][number % 3] for number in range(36)]


def test_classifiers_with_other_tokenizers_and_label_orders(tmp_path):
    new = randomised(kbl.Classifier(small_encoder(num_layers=1), ["no", "yes", "maybe"]), 1)
    old = randomised(kbl.Classifier(other_encoder(), ["maybe", "no", "yes"]), 2)
    table = {"id": list(range(100, 136)), "text": TEXTS, "label": LABELS}
    file = tmp_path / "changed.jsonl"
    against = kbl.evaluate(new, table, against=old, errors=file, keep="id")["against"]

    ours, theirs = (np.array([x["label"] for x in kbl.predict(m, TEXTS)]) for m in (new, old))
    fixed = (ours == LABELS) & (theirs != LABELS)
    broken = (ours != LABELS) & (theirs == LABELS)
    assert fixed.any() and broken.any()
    assert (against["fixed"], against["broken"]) == (fixed.sum(), broken.sum())
    assert against["accuracy"] == pytest.approx(np.mean(theirs == LABELS))
    assert against["difference"] == pytest.approx(fixed.mean() - broken.mean())
    changed = lines_of(file)
    assert sorted(x["row"] for x in changed) == np.flatnonzero(ours != theirs).tolist()
    assert changed[0]["change"] == "broken"
    for line in changed:
        row = line["id"] - 100
        assert (line["text"], line["label"]) == (TEXTS[row], LABELS[row])
        assert (line["predicted"], line["against"]) == (ours[row], theirs[row])
        assert (line["change"] == "fixed", line["change"] == "broken") == (fixed[row], broken[row])


@pytest.mark.slow
def test_the_command_says_plainly_which_is_better_and_takes_an_export(
    exported, tmp_path, kbl_command
):
    model, export = exported("classify")
    answers = [answer["label"] for answer in kbl.predict(model, TEXTS)]
    file = tmp_path / "dev.csv"
    file.write_text("text,label\n" + "".join(map("{},{}\n".format, TEXTS, answers)), "utf-8")
    kbl.save(model, tmp_path / "same")
    rotated = kbl.Classifier(small_encoder(num_layers=1), [*model.labels[1:], model.labels[0]])
    rotated.set_weights(model.get_weights())
    kbl.save(rotated, tmp_path / "wrong")

    [report] = kbl_command("evaluate", export, file, "--against", tmp_path / "wrong")
    assert (report["against"]["verdict"], report["against"]["fixed"]) == ("better", 36)
    assert "The model is better than the other" in kbl_command.log
    assert kbl.evaluate(rotated, file, against=model)["against"]["verdict"] == "worse"
    flags = "--against", export, "--errors", tmp_path / "changed.csv"
    [report] = kbl_command("evaluate", tmp_path / "same", file, *flags)
    assert report["against"]["verdict"] == "no clear difference"
    header = "line,text,label,predicted,against,change,gain\n"
    assert (tmp_path / "changed.csv").read_text("utf-8-sig") == header


def multitask(body):
    tags = ["O", "B-city", "I-city", "B-day", "I-day"]
    intent = kbl.Classifier(body, ["weather", "train", "hotel"])
    return kbl.MultiTask({"intent": intent, "slots": kbl.Tagger(body, tags)})


SCORED = {"text": TEXTS, "text_pair": TEXTS[::-1], "score": np.linspace(0, 1, 36).tolist()}
CANDIDATES = {"text": sorted(WORDS * 6), "text_pair": TEXTS, "label": [1, 0, 0, 0, 0, 0] * 6}
TOPICS = {"text": TEXTS, "labels": [["a"], ["a", "b"], ["c"]] * 12}
ENTITIES = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
CASES = {
    "skewed": (
        lambda body: kbl.Classifier(body, ["a", "b"]),
        {"text": TEXTS, "label": ["a"] * 30 + ["b"] * 6},
        "macro_f1",
    ),
    "multi-label": (lambda body: kbl.Classifier(body, [*"abc"], kind="multi-label"), TOPICS, "f1"),
    "regression": (lambda body: kbl.Classifier(body, pairs=True), SCORED, "pearson"),
    "entities": (lambda body: kbl.Tagger(body, ENTITIES), EXAMPLES / "entities.conll", "f1"),
    "answers": (kbl.QuestionAnswerer, EXAMPLES / "questions.jsonl", "f1"),
    "similarity": (kbl.Embedder, SCORED, "spearman"),
    "search": (kbl.Embedder, EXAMPLES / "helpdesk", "ndcg_at_10"),
    "candidates": (lambda body: kbl.Classifier(body, 2, pairs=True), CANDIDATES, "ndcg_at_10"),
}


def two_models(make):
    return randomised(make(small_encoder(num_layers=1)), 1), randomised(make(other_encoder()), 2)


@pytest.mark.parametrize("case", slow_except(CASES, "multi-label", "search"))
def test_each_task_is_compared_by_its_main_score(case, tmp_path):
    make, data, score = CASES[case]
    new, old = two_models(make)
    file = tmp_path / "changed.jsonl"
    report = kbl.evaluate(new, data, against=old, errors=file)
    against = report["against"]
    assert against[score] == kbl.evaluate(old, data)[score]
    assert against["difference"] == report[score] - against[score]
    low, high = against["difference_interval"]
    assert low < against["difference"] < high
    changed = lines_of(file)
    assert changed and all(line["predicted"] != line["against"] or line["gain"] for line in changed)
    assert sum(line["change"] == "fixed" for line in changed) == against.get("fixed", 0)
    if case in ("answers", "search", "candidates"):  # whose score is a mean of the rows'
        count = report.get("queries", report["rows"])
        assert sum(line["gain"] for line in changed) / count == pytest.approx(against["difference"])


def test_a_multitask_is_compared_head_by_head(tmp_path):
    new, old = multitask(small_encoder(num_layers=1)), multitask(other_encoder())
    for seed, head in enumerate([*new.heads.values(), *old.heads.values()]):
        randomised(head, seed)
    data, file = EXAMPLES / "requests", tmp_path / "changed.jsonl"
    against = kbl.evaluate(new, data, against=old, errors=file)["against"]
    alone = kbl.evaluate(old, data)
    assert against["intent"]["accuracy"] == alone["intent"]["accuracy"]
    assert against["slots"]["f1"] == alone["slots"]["f1"]
    changed = lines_of(file)
    texts = (data / "seq.in").read_text("utf-8").splitlines()
    assert all([*line] == ["line", "text", "intent", "slots"] for line in changed)
    assert all(line["text"] == texts[line["line"] - 1] for line in changed)
    fixed = [line for line in changed if line["intent"] and line["intent"]["change"] == "fixed"]
    assert len(fixed) == against["intent"]["fixed"]
    with pytest.raises(kbl.InputError, match="its heads are intent, slots, and the other's are i"):
        kbl.evaluate(new, data, against=kbl.MultiTask({"intent": old.heads["intent"]}))


@pytest.mark.slow
def test_with_a_reranker_the_reranked_searches_are_compared(tmp_path):
    new, old = two_models(kbl.Embedder)
    reranker = randomised(kbl.Classifier(small_encoder(num_layers=1), pairs=True))
    data = EXAMPLES / "helpdesk"
    report = kbl.evaluate(new, data, against=old, rerank=reranker, run=tmp_path / "both.run")
    assert report["against"]["reranked"]["difference"] == 0  # as it reranks every document
    kbl.evaluate(new, data, rerank=reranker, run=tmp_path / "alone.run")
    assert (tmp_path / "both.run").read_text() == (tmp_path / "alone.run").read_text()


@pytest.mark.parametrize(
    ("make", "labels", "message"),
    [
        (kbl.Embedder, ["no", "yes"], "its task is classify, and the other's is embed"),
        (
            lambda x: kbl.Classifier(x, ["a", "b"]),
            ["no", "yes"],
            "For the model of `against=`.*'no'",
        ),
        (lambda x: kbl.Classifier(x, ["yes", "no"]), [0, 1], "for no, and the other for yes"),
        (kbl.Classifier, [0, 1], "main score is accuracy, and the other's is pearson"),
    ],
)
def test_models_that_cannot_be_compared_stop(make, labels, message):
    body = small_encoder(num_layers=1)
    table = {"text": ["bad tea", "good tea"], "label": labels}
    with pytest.raises(kbl.InputError, match=message):
        kbl.evaluate(kbl.Classifier(body, ["no", "yes"]), table, against=make(body))


def test_a_masked_lm_and_a_pipe_stop():
    body = small_encoder(num_layers=1)
    with pytest.raises(kbl.InputError, match="a masked LM"):
        kbl.evaluate(kbl.Pretrainer(body), ["good tea"], against=kbl.Pretrainer(body))
    with pytest.raises(kbl.InputError, match="read twice, so give a file"):
        kbl.evaluate(kbl.Classifier(body, 2), "-", against=kbl.Classifier(body, 2))
