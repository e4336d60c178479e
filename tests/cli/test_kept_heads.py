"""Fine-tuning goes on from a trained head that fits the data, and forgets none of its labels."""

import json

import numpy as np
import pytest

import keras_bert_layers as kbl
from tests.helpers import WORDS, randomised, small_encoder, weights_of
from tests.reading import rows_for

TEXTS = [f"the {word}" for word in WORDS.split()]
STILL = "--steps", 1, "--learning-rate", 1e-12


def encoder():
    return small_encoder(num_layers=1)


def table(labels, pairs=False):
    rows = {"text": TEXTS[:12], "label": (labels * 12)[:12]}
    return rows | {"text_pair": TEXTS[1:13]} if pairs else rows


@pytest.fixture
def finetune(tmp_path, kbl_command):
    def run(task, model, rows, *flags, status=0):
        kbl.save(model, tmp_path / "start", overwrite=True)
        records = [dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True)]
        (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, records)))
        files = "--model", tmp_path / "start", "--train", tmp_path / "train.jsonl"
        return kbl_command(
            "finetune", task, *files, "--out", tmp_path / "run", *flags, status=status
        )

    return run


QUESTIONS = {"question": ["where"] * 2, "context": ["in oslo"] * 2, "answers": [["oslo"]] * 2}
TRAINED = {
    "reranker": lambda: (
        "classify",
        kbl.Classifier(encoder(), logit=True),
        table(["yes", "no"], 1),
    ),
    "classifier": lambda: ("classify", kbl.Classifier(encoder(), ["x", "a"]), table(["A", "X"])),
    "tagger": lambda: (
        "tag",
        kbl.Tagger(encoder(), ["O", "B-LOC", "I-LOC"]),
        {"text": ["in oslo"], "entities": [[[3, 7, "LOC"]]]},
    ),
    "answerer": lambda: ("qa", kbl.QuestionAnswerer(encoder()), QUESTIONS),
}


@pytest.mark.parametrize(
    "name", ["reranker", *(pytest.param(x, marks=pytest.mark.slow) for x in list(TRAINED)[1:])]
)
def test_a_head_that_fits_the_data_is_kept(name, finetune, tmp_path):
    task, model, rows = TRAINED[name]()
    finetune(task, randomised(model), rows, *STILL)
    tuned = weights_of(kbl.load(tmp_path / "run"))
    for path, value in weights_of(model).items():
        np.testing.assert_allclose(tuned[path], value, atol=1e-6, err_msg=path)


@pytest.mark.slow
def test_no_keep_head_starts_anew(finetune, tmp_path):
    model = randomised(kbl.Classifier(encoder(), ["x", "a", "b"]))
    finetune("classify", model, table(["a", "x"]), "--no-keep-head", *STILL)
    tuned = kbl.load(tmp_path / "run")
    assert tuned.labels == ["a", "x"]
    assert np.abs(tuned.head["classifier"].get_weights()[0]).max() < 0.05


def fits(task, labels, pairs=False, **flags):
    rows = rows_for(type(task)(), table(labels, pairs))
    return task.has_head_for(rows, flags)


def test_a_head_for_other_labels_or_another_kind_does_not_fit():
    classes = kbl.Classifier(encoder(), ["a", "b"]).task
    assert fits(classes, ["a", "b", "c"])
    assert not fits(classes, ["c", "d"])
    assert not fits(classes, ["a", "b", "a,b"])
    assert not fits(classes, ["a", "b"], kind="multi-label")
    assert not fits(classes, ["0.5", "1.5"])
    assert fits(kbl.Classifier(encoder(), ["LABEL_0", "LABEL_1"]).task, ["0", "1"])
    reranker = kbl.Classifier(encoder(), logit=True, pairs=True).task
    assert not fits(reranker, ["0", "1"])
    assert not fits(reranker, ["entailment", "neutral", "contradiction"], pairs=True)
    assert fits(kbl.Classifier(encoder()).task, ["0.5", "4"])


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({"labels": ["bad", "good"]}, ["0", "1"], "may stand for bad, good"),
        ({"logit": True}, ["0", "3"], "scale them"),
        ({"logit": True}, ["same", "other"], "write the classes as 1 and 0"),
        ({}, ["1", "5"], "may be scores like the model's"),
    ],
)
def test_a_head_that_may_or_may_not_fit_stops(options, labels, message):
    with pytest.raises(kbl.InputError, match=message):
        fits(kbl.Classifier(encoder(), **options).task, labels)


@pytest.mark.parametrize("flags", [(), ("--keep-head",)])
def test_data_that_would_make_a_head_forget_labels_stops(flags, finetune, tmp_path):
    model = kbl.Classifier(encoder(), ["card", "loan", "pin"])
    message = finetune("classify", model, table(["pin", "fees"]), *flags, status=2)
    assert "make it forget: card, loan." in message and "--no-keep-head" in message
    assert not (tmp_path / "run").exists()


def test_data_that_would_make_a_tagger_forget_types_stops(finetune):
    model = kbl.Tagger(encoder(), ["O", "B-LOC", "B-PER"])
    rows = {"text": ["in oslo"], "entities": [[[3, 7, "LOC"]]]}
    assert "make it forget: PER." in finetune("tag", model, rows, status=2)


@pytest.mark.slow
def test_a_class_is_added_as_gently_as_the_first_ones_were_learned(tmp_path, kbl_command):
    def run(start, out, labels, *flags):
        rows = zip(TEXTS, labels * 4, strict=False)
        (tmp_path / "train.csv").write_text("\n".join(map(",".join, [("text", "label"), *rows])))
        files = "--model", tmp_path / start, "--train", tmp_path / "train.csv"
        [report] = kbl_command("finetune", "classify", *files, "--out", tmp_path / out, *flags)
        return report, json.loads((tmp_path / out / "run.json").read_text())["plan"]

    kbl.save(kbl.Embedder(encoder()), tmp_path / "embedder")
    _, first = run("embedder", "first", ["tea", "film"])
    report, second = run("first", "second", ["tea", "film", "snow"], "--keep-head")
    assert (second["learning_rate"], second["steps"]) == (first["learning_rate"], first["steps"])
    assert report["added_labels"] == ["snow"]
    assert kbl.load(tmp_path / "second").labels == ["film", "tea", "snow"]
