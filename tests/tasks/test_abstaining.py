import json
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binomtest, norm

import keras_bert_layers as kbl
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.tasks.classify import abstaining
from keras_bert_layers.tasks.classify.task import Classify
from tests.helpers import published, randomised, small_encoder

TASK = Classify(labels=["a", "b"], kind="multi-class", abstain_below=0.0)


def answered_with(scores, labels):
    """Rows with these labels, and a model that answers "a" to each with these scores."""
    rows = TASK.for_scoring(Rows.of([{"text": "", "label": label} for label in labels]))
    answers = [{"label": "a", "score": score} for score in scores]
    return rows, SimpleNamespace(stream=lambda rows: answers)


def lower_bound(right, rows):
    level = 1 - 2 * norm.sf(abstaining.SURENESS)
    return binomtest(int(right), int(rows)).proportion_ci(level, "wilson").low


@pytest.mark.parametrize("precision", [0.6, 0.8, 0.9])
def test_the_threshold_answers_the_most_rows_that_make_sure_of_the_precision(precision):
    rng = np.random.default_rng(0)
    scores = rng.uniform(0.5, 1, 600).round(2)  # with ties
    right = rng.random(600) < 2 * scores - 1
    labels = np.where(right, "a", rng.choice(["b", "other"], 600)).tolist()
    least = abstaining.abstaining(TASK, *answered_with(scores, labels), precision).abstain_below
    bounds = {x: lower_bound(right[scores >= x].sum(), (scores >= x).sum()) for x in set(scores)}
    lowest = min(score for score, bound in bounds.items() if bound >= precision)
    np.testing.assert_array_equal(scores >= least, scores >= lowest)


@pytest.mark.parametrize("precision", [0.5, 0.9, 0.95, 0.99])
def test_enough_rows_are_those_whose_lower_bound_can_reach_the_precision(precision):
    fewest = abstaining.fewest_rows(precision)
    assert lower_bound(fewest - 1, fewest - 1) < precision <= lower_bound(fewest, fewest)


def test_a_precision_that_only_a_few_rows_reach_is_refused():
    rows, predict = answered_with(np.linspace(1, 0.5, 100), ["a"] * 20 + ["b"] * 80)
    with pytest.raises(kbl.InputError, match=r"the most that the 100 rows.*support is 0\.78\."):
        abstaining.abstaining(TASK, rows, predict, 0.9)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["a", "N/A"], "row 1.*missing label"),
        (["c", "d"], "none of the model's"),
        (["a", ""], "empty"),
    ],
)
def test_labels_that_are_mistakes_are_not_rows_to_decline(labels, cause):
    with pytest.raises(kbl.InputError, match=cause):
        answered_with([1, 1], labels)


def test_a_saved_threshold_is_answered_with_and_scored(tmp_path):
    model = randomised(kbl.Classifier(small_encoder(num_layers=1), ["a", "b"]))
    texts = ["good tea", "bad film", "snow", "the snow in oslo", "who left?", "a", "中国", "very"]
    plain = kbl.predict(model, texts)
    with pytest.raises(kbl.InputError, match="'other' is not one of the model's"):
        kbl.evaluate(model, {"text": texts[:2], "label": ["a", "other"]})
    scores = np.array([row["score"] for row in plain])
    model.abstain_below = float(np.median(scores))
    kbl.save(model, tmp_path / "model")
    model = kbl.load(tmp_path / "model")
    sure = scores > np.median(scores)
    assert kbl.predict(model, texts) == [
        row | {"abstained": not answered} for row, answered in zip(plain, sure, strict=True)
    ]

    labels = [row["label"].upper() for row in plain]
    labels[scores.argmax()] = labels[scores.argmin()] = "other"
    errors = tmp_path / "errors.jsonl"
    report = kbl.evaluate(model, {"text": texts, "label": labels}, errors=errors)
    expected = {"accuracy": 1, "coverage": 0.5, "precision": 0.75, "to_decline": 2, "declined": 1}
    assert report.items() >= (expected | {"rows": 8}).items()
    [wrong] = map(json.loads, errors.read_text().splitlines())
    assert (wrong["text"], wrong["label"]) == (texts[scores.argmax()], "other")


def test_only_a_multi_class_model_abstains_and_training_drops_its_threshold():
    with pytest.raises(kbl.InputError, match="multi-class"):
        kbl.Classifier(small_encoder(num_layers=1), 2, kind="multi-label", abstain_below=0.5)
    model = kbl.Classifier(small_encoder(num_layers=1), 2, abstain_below=0.5)
    with pytest.raises(kbl.InputError, match="from 0 to 1"):
        model.abstain_below = 90
    model.compile()
    model.fit(["good", "bad"], [0, 1], verbose=0)
    assert model.abstain_below is None


@pytest.mark.slow
def test_a_run_chooses_a_threshold_that_its_export_serves(tmp_path, caplog):
    kbl.save(small_encoder(num_layers=1), tmp_path / "start")
    rows = [f"{word} {n},{word}" for n in range(20) for word in ("good", "bad")]
    (tmp_path / "train.csv").write_text("\n".join(["text,label", *rows]))
    others = [f"{word} {n},other" for n in range(20, 27) for word in ("good", "bad")]
    held_out = [f"{word} {n},{word}" for n in range(20, 40) for word in ("good", "bad")]
    (tmp_path / "dev.csv").write_text("\n".join(["text,label", *held_out, *others]))
    files = (tmp_path / name for name in ("start", "train.csv", "dev.csv", "run"))
    start, train, dev, out = files

    def run(precision):
        recipe = {"steps": 40, "batch_size": 40, "learning_rate": 0.01}
        return kbl.finetune(
            "classify", start, train, out, dev=dev, min_precision=precision, **recipe
        )

    with pytest.raises(kbl.InputError, match="has 54 distinct rows, and it takes at least 104"):
        run(0.95)
    assert not out.exists()
    with pytest.raises(kbl.InputError, match="No threshold makes sure"):
        run(0.9)  # as each of the others is also the text of a row with a label
    caplog.set_level("INFO")
    report = run(0.55)
    assert "Resuming after step 40 of 40" in caplog.text
    assert report["precision"] >= 0.7
    assert report["to_decline"] == 14
    with pytest.raises(kbl.InputError, match="has finished, with"):
        run(0.8)
    served = kbl.evaluate(kbl.export(kbl.load(out), tmp_path / "served"), dev)
    assert [served[x] for x in ("coverage", "precision")] == [
        report["coverage"],
        report["precision"],
    ]


def test_the_precision_is_missed_on_other_rows_at_most_one_time_in_ten():
    rng = np.random.default_rng(0)
    missed = []
    for _ in range(200):
        scores = 1 / (1 + np.exp(-np.abs(rng.normal(0, 4, (2, 1000)))))
        right = rng.random(scores.shape) < 0.98 * scores
        answers = [{"label": "a", "score": score} for score in scores[0]]
        rows = Rows.of([{"text": "", "target": int(not x)} for x in right[0]])
        task = Classify(labels=["a", "b"], kind="multi-class")
        predict = SimpleNamespace(stream=lambda rows, answers=answers: iter(answers))
        least = abstaining.abstaining(task, rows, predict, 0.9).abstain_below
        missed.append(right[1, scores[1] >= least].mean() < 0.9)
    assert np.mean(missed) <= 0.1


INTENTS = {
    "change_pin": ["How do I change my PIN?", "I want a new PIN for my card.", "Reset my PIN."],
    "lost_card": ["I lost my card.", "My card is missing.", "Someone has stolen my debit card."],
    "exchange_rate": ["What is the euro rate?", "How much is a dollar today?", "Rates for yen?"],
    "transfer": ["Send money to my sister.", "How do I wire funds?", "Make a bank transfer."],
}


@pytest.mark.slow
def test_a_cosine_head_declines_a_text_that_is_only_nearer_to_one_class_than_to_the_others():
    embedder = published(kbl.load, "sentence-transformers/all-MiniLM-L6-v2")
    embedder.encoder.trainable = False
    model = kbl.Classifier(embedder, list(INTENTS))
    model.compile(kbl.optimizer(1e-5))
    labels = [name for name, texts in INTENTS.items() for _ in texts]
    model.fit([text for texts in INTENTS.values() for text in texts], labels, verbose=0)
    model.abstain_below = 0.8
    texts = ["Pin the tail on the donkey", "Can I choose another PIN?", "I cannot find my card."]
    answers = kbl.predict(model, texts)
    assert answers[0]["label"] == "change_pin" and answers[0]["score"] > 0.9
    assert [row["abstained"] for row in answers] == [True, False, False]
