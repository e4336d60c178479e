"""`kbl.evaluate` changes nothing, and its figures follow from the answers of the model's export."""

import copy
import re
import string
from collections import Counter

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

import keras_bert_layers as kbl
from keras_bert_layers.serving.loader import Request
from tests.helpers import WORDS, randomised, slow_except, small_encoder, weights_of
from tests.serving.support import run_batches, small_model

RNG = np.random.default_rng(0)
ROWS = 40
TEXTS, OTHERS = (
    [" ".join(RNG.choice(WORDS.split(), RNG.integers(3, 9))) for _ in range(ROWS)] for _ in "ab"
)
DRAWS = RNG.random((ROWS, 4))


def strings(column):
    return [text.decode() for text in column]


def labels_of(names):
    return [names[int(draw * len(names))] for draw in DRAWS[:, 0]]


def spread(model):
    """Centre a classifier's logits on the texts, so that it gives several answers."""
    layer = model.head["classifier"]
    logits = model.predict(TEXTS, verbose=0)
    scale = 1 / logits.std(0)
    layer.kernel.assign(layer.kernel.numpy() * scale)
    layer.bias.assign((layer.bias.numpy() - logits.mean(0)) * scale)
    return model


def class_figures(actual, predicted):
    assert len({*predicted}) > 1
    return {
        "accuracy": metrics.accuracy_score(actual, predicted),
        "macro_f1": metrics.f1_score(actual, predicted, average="macro"),
    }


def first_words():
    """Each text's first word, as a person or a place."""
    kinds = labels_of(["PER", "LOC"])
    return [[(0, text.index(" "), kind)] for text, kind in zip(TEXTS, kinds, strict=True)]


def entity_figures(actual, outputs, head=""):
    starts, ends, types, count = (outputs[head + x] for x in ("starts", "ends", "types", "count"))
    found = {
        (row, starts[row, n], ends[row, n], types[row, n].decode())
        for row in range(ROWS)
        for n in range(count[row])
    }
    true = {(row, *entity) for row, entities in enumerate(actual) for entity in entities}
    right = len(found & true)
    assert right
    return {
        "precision": right / len(found),
        "recall": right / len(true),
        "f1": 2 * right / (len(found) + len(true)),
    }


# Each case gives a model, rows to score, an export's requests, and the figures from its replies.


def multi_class():
    model = spread(small_model("classify"))
    rows = {"text": TEXTS, "label": labels_of(model.labels)}
    return (
        model,
        rows,
        [{"text": TEXTS}],
        lambda x: class_figures(rows["label"], strings(x["label"])),
    )


def multi_label():
    encoder = small_encoder(num_layers=1)
    thresholds = [0.3, 0.5, 0.6, 0.7]
    model = kbl.Classifier(encoder, [*"abcd"], kind="multi-label", thresholds=thresholds)
    actual = DRAWS < 0.5

    def figures(outputs):
        found = [[name in strings(row) for name in "abcd"] for row in outputs["labels"]]
        return {
            "f1": metrics.f1_score(actual, found, average="micro"),
            "macro_f1": metrics.f1_score(actual, found, average="macro"),
            "accuracy": metrics.accuracy_score(actual, found),
        }

    rows = {"text": TEXTS, "label": [np.array([*"abcd"])[row].tolist() for row in actual]}
    return spread(randomised(model)), rows, [{"text": TEXTS}], figures


def regression():
    actual = 5 * DRAWS[:, 0]

    def figures(outputs):
        return {
            "pearson": stats.pearsonr(actual, outputs["score"]).statistic,
            "spearman": stats.spearmanr(actual, outputs["score"]).statistic,
            "mean_squared_error": metrics.mean_squared_error(actual, outputs["score"]),
        }

    pairs = {"text": TEXTS, "text_pair": OTHERS}
    return small_model("regression"), pairs | {"label": actual.tolist()}, [pairs], figures


def reranker():
    """Four queries, with ten candidates each."""
    pairs = {"text": np.repeat(TEXTS[:4], 10).tolist(), "text_pair": OTHERS}
    actual = np.arange(ROWS) % 4 == 0

    def figures(outputs):
        ndcg = metrics.ndcg_score(actual.reshape(4, 10), outputs["logit"].reshape(4, 10))
        return {"ndcg_at_10": ndcg}

    model = randomised(kbl.Classifier(small_encoder(num_layers=1), ["yes", "no"], pairs=True))
    return model, pairs | {"label": np.where(actual, "yes", "no").tolist()}, [pairs], figures


def abstaining():
    encoder = small_encoder(num_layers=1)
    model = kbl.Classifier(encoder, [*"abc"], abstain_below=0.55, temperature=1.2)
    actual = np.array(labels_of([*"abc", "other"]))

    def figures(outputs):
        found = np.array(strings(outputs["label"]))
        answered = ~outputs["abstained"]
        known = actual != "other"
        assert 0 < answered.sum() < ROWS
        return class_figures(actual[known], found[known]) | {
            "coverage": answered.mean(),
            "precision": np.mean((actual == found)[answered]),
            "declined": np.sum(~known & ~answered),
        }

    rows = {"text": TEXTS, "label": actual.tolist()}
    return spread(randomised(model)), rows, [{"text": TEXTS}], figures


def tagger():
    """Tags words by its embedding of them, with no tag much likelier than another."""
    model = small_model("tag")
    layer = model.head["classifier"]
    tokens = model.tokenizer(TEXTS)
    logits = model(tokens).numpy()[tokens["padding_mask"].numpy() > 0]
    layer.bias.assign(layer.bias.numpy() - logits.mean(0))
    return model


def tag():
    rows = {"text": TEXTS, "entities": first_words()}
    return tagger(), rows, [{"text": TEXTS}], lambda x: entity_figures(rows["entities"], x)


def qa():
    """Half of the questions have no answer, and the model does not say whether it may give none."""
    actual = [text[: text.rindex(" ")] * (row % 2) for row, text in enumerate(TEXTS)]

    def words(text):
        plain = text.translate(str.maketrans("", "", string.punctuation))
        return re.sub(r"\b(a|an|the)\b", " ", plain).split()

    def figures(outputs):
        exact, f1 = [], []
        for true, found in zip(actual, strings(outputs["answer"]), strict=True):
            true, found = words(true), words(found)
            shared = (Counter(true) & Counter(found)).total()
            exact.append(true == found)
            f1.append(2 * shared / (len(true) + len(found)) if true or found else 1)
        return {"exact_match": np.mean(exact), "f1": np.mean(f1)}

    asked = {"question": OTHERS, "context": TEXTS}
    answers = [{"text": [x] * bool(x), "answer_start": [0] * bool(x)} for x in actual]
    return small_model("qa"), asked | {"answers": answers}, [asked], figures


def search():
    def figures(queries, documents):
        cosines = queries["embedding"] @ documents["embedding"].T
        return {
            "ndcg_at_10": metrics.ndcg_score(np.eye(ROWS), cosines, k=10),
            "recall_at_1": np.mean(cosines.argmax(1) == np.arange(ROWS)),
        }

    rows = {"query": TEXTS, "positive": OTHERS}
    return small_model("embed"), rows, [{"text": TEXTS}, {"text": OTHERS}], figures


def similarity():
    def figures(first, second):
        cosines = np.sum(first["embedding"] * second["embedding"], axis=1)
        return {"spearman": stats.spearmanr(DRAWS[:, 0], cosines).statistic}

    rows = {"text": TEXTS, "text_pair": OTHERS, "score": DRAWS[:, 0].tolist()}
    return small_model("embed"), rows, [{"text": TEXTS}, {"text": OTHERS}], figures


def multitask():
    slots = tagger()
    intent = kbl.Classifier(slots.encoder, [*"abc"], max_length=slots.max_length)
    rows = {"text": TEXTS, "intent": labels_of(intent.labels), "slots": first_words()}

    def figures(outputs):
        return {
            "intent": class_figures(rows["intent"], strings(outputs["intent.label"])),
            "slots": entity_figures(rows["slots"], outputs, "slots."),
        }

    model = kbl.MultiTask({"intent": spread(intent), "slots": slots})
    return model, rows, [{"text": TEXTS}], figures


CASES = [
    *(multi_class, multi_label, regression, reranker, abstaining),
    *(tag, qa, search, similarity, multitask),
]
SHARED = {regression: "regression", qa: "qa", search: "embed", similarity: "embed"}  # exports


def assert_has(report, expected):
    for name, figure in expected.items():
        if isinstance(figure, dict):
            assert_has(report[name], figure)
        else:
            assert report[name] == pytest.approx(figure, abs=1e-4), name


@pytest.mark.eager
@pytest.mark.parametrize("case", CASES)
def test_scoring_changes_no_option_and_no_weight(case):
    model, rows, _, _ = case()
    options = copy.deepcopy(model.task.options())
    weights = weights_of(model)
    kbl.evaluate(model, rows)
    assert model.task.options() == options
    np.testing.assert_equal(weights_of(model), weights)


@pytest.mark.eager
@pytest.mark.parametrize("case", slow_except(CASES))
def test_the_figures_follow_from_the_answers_of_the_export(case, exported, tmp_path):
    model, rows, requests, figures = case()
    export = exported(SHARED[case])[1] if case in SHARED else kbl.export(model, tmp_path)
    expected = figures(*run_batches(export, [Request("serving_default", x) for x in requests]))
    assert_has(kbl.evaluate(model, rows), expected)
