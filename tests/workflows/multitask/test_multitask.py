import csv

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import accuracy_score, log_loss, mean_squared_error

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.inspection import nodes_of
from keras_bert_layers.serving.loader import read_graph
from keras_bert_layers.tasks.abilities import breaking_changes, width_may_change
from tests.helpers import newer_encoder, randomised, slow_except, small_encoder

TAGS = ["O", "B-LOC", "I-LOC"]
LONG = "snow in oslo, who left? " * 6
TEXTS = ["snow in oslo", "good tea", "who left 杭州", LONG, ""]
TABLE = {
    "text": TEXTS[:4],
    "intent": ["a", "b", None, "b"],
    "slots": [[(8, 12, "LOC")], None, [(9, 11, "LOC")], [(8, 12, "LOC"), (128, 132, "LOC")]],
}
HEADS = {
    "intent": lambda body: kbl.Classifier(body, ["a", "b"], max_length=16),
    "slots": lambda body: kbl.Tagger(body, TAGS, max_length=16),
    "crf": lambda body: kbl.Tagger(body, TAGS, head="crf", inside_words=True, max_length=16),
    "spans": lambda body: kbl.Tagger(body, TAGS, head="spans", max_entity_length=2, max_length=16),
    "topics": lambda body: kbl.Classifier(body, ["x", "y"], kind="multi-label", max_length=16),
    "stars": lambda body: kbl.Classifier(body, max_length=16),
    "vector": lambda body: kbl.Embedder(body, dense=[(4, "tanh")], max_length=16),
    "named": lambda body: kbl.Classifier(kbl.Embedder(body, max_length=16), ["tea", "snow"]),
}


def joined(*names, encoder=None):
    encoder = encoder or small_encoder(num_layers=1)
    heads = {name: HEADS[name](encoder) for name in names or ("intent", "slots")}
    return kbl.MultiTask({k: randomised(x, seed) for seed, (k, x) in enumerate(heads.items())})


def assert_same(found, expected):
    if isinstance(expected, dict | list):
        assert len(found) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(found[key], expected[key])
    else:
        assert found == (pytest.approx(expected, abs=1e-4) if type(expected) is float else expected)


CASES = ["intent slots crf vector", "intent topics stars", "spans named"]


@pytest.mark.parametrize("names", slow_except(CASES, CASES[0]))
def test_each_head_answers_as_it_does_alone(names):
    model = joined(*names.split())
    alone = {name: kbl.predict(head, TEXTS) for name, head in model.heads.items()}
    for number, row in enumerate(kbl.predict(model, TEXTS)):
        expected = {name: rows[number] for name, rows in alone.items()}
        cut = [answer.pop("truncated", False) for answer in expected.values()]
        assert_same(row, expected | ({"truncated": True} if any(cut) else {}))


def test_each_loss_is_over_the_rows_that_have_its_labels():
    model = joined("intent", "slots", "stars")
    model.compile(loss_weights={"slots": 0.5, "stars": 3})
    table = TABLE | {"stars": [np.nan, 2.0, -100.0, ""]}
    logs = model.evaluate(table, batch_size=1, verbose=0, return_dict=True)
    scores = [[*x["intent"]["scores"].values()] for x in kbl.predict(model, [*TEXTS[:2], LONG])]
    stars = model.heads["stars"].predict(TEXTS[1:3], verbose=0)
    (tagger := model.heads["slots"]).compile()
    rows = {"text": [TEXTS[0], *TEXTS[2:4]], "entities": [*filter(None, TABLE["slots"])]}
    expected = {
        "intent_loss": log_loss([0, 1, 1], scores),
        "intent_accuracy": accuracy_score([0, 1, 1], np.argmax(scores, 1)),
        "slots_loss": tagger.evaluate(kbl.dataset(tagger, **rows), verbose=0)[0],
        "stars_loss": mean_squared_error([2, -100], stars),
    }
    total = expected["intent_loss"] + 0.5 * expected["slots_loss"] + 3 * expected["stars_loss"]
    assert_allclose([logs[x] for x in (*expected, "loss")], [*expected.values(), total], 1e-4)


def test_training_changes_the_given_models_but_no_head_without_labels():
    model = joined("intent", "slots", "topics", encoder=small_encoder(num_layers=1, pooler=False))
    before = {name: head.head["classifier"].get_weights()[0] for name, head in model.heads.items()}
    model.heads["intent"].abstain_below = 0.9
    assert "abstained" in kbl.predict(model, "tea")[0]["intent"]
    model.compile(kbl.optimizer(3e-2, weight_decay=0), accumulate=2)
    table = pd.DataFrame(TABLE | {"topics": [None] * 4})
    model.fit(table["text"], table.drop(columns="text"), epochs=40, verbose=0)
    assert "topics_loss" not in model.evaluate(table, verbose=0, return_dict=True)
    after = {name: head.head["classifier"].get_weights()[0] for name, head in model.heads.items()}
    assert [name for name in after if (before[name] == after[name]).all()] == ["topics"]
    report = kbl.evaluate(model, table)
    assert (report["intent"]["accuracy"], report["intent"]["rows"], report["rows"]) == (1, 3, 4)
    assert report["slots"]["rows"] == 3
    assert "topics" not in report
    assert "abstained" not in kbl.predict(model.heads["intent"], "tea")[0]


@pytest.mark.parametrize("names", slow_except(["crf named", "spans topics"]))
def test_other_heads_learn_from_rows_with_gaps(names):
    model = joined(*names.split())
    labels = {"crf": TABLE["slots"], "spans": TABLE["slots"]}
    labels |= {"named": ["snow", "tea", None, "snow"], "topics": [["x"], [], None, ["x", "y"]]}
    model.compile(kbl.optimizer(1e-2))
    given = {name: labels[name] for name in model.heads}
    history = model.fit(TEXTS[:4], given, epochs=30, verbose=0).history
    assert all(history[f"{x}_loss"][-1] < history[f"{x}_loss"][0] / 2 for x in model.heads)


def test_words_with_tags_are_read_as_their_text(tmp_path):
    model, path = joined(), tmp_path / "rows.csv"
    path.write_text("Text,Intent,Slots\nsnow in oslo,a,O O B-LOC\ngood tea,b,\n")
    words = {"words": [["snow", "in", "oslo"], ["good", "tea"]]}
    sources = [
        {"table": path},
        words | {"labels": {"intent": ["a", "b"], "slots": [["O", "O", "B-LOC"], None]}},
        {"table": {"text": TEXTS[:2], "x": ["a", "b"], "slots": TABLE["slots"][:2]}}
        | {"labels": {"intent": "x"}},
    ]
    for source in sources:
        [(_, targets)] = kbl.dataset(model, shuffle=False, **source)
        assert targets["intent"].numpy().tolist() == [0, 1]
        assert targets["slots"].numpy().tolist() == [[-100, 0, 0, 1, -100], [-100] * 5]
    assert len(kbl.predict(model, **words)[0]["slots"]["tags"]) == 3


FAMILIES = ["bert", "modernbert", "deberta-v2", "albert"]


@pytest.mark.parametrize("form", ["huggingface", "keras"])
@pytest.mark.parametrize("family", slow_except(FAMILIES, "bert"))
def test_it_is_saved_whole(family, form, tmp_path):
    encoder = None if family == "bert" else newer_encoder(family)
    model, path = (
        joined("intent", "crf", "stars", "vector", encoder=encoder),
        tmp_path / f"m.{form}",
    )
    model.heads["intent"].abstain_below = 0.6
    model.compile(loss_weights={"crf": 2})
    kbl.save(model, path, format=form)
    loaded, inputs = kbl.load(path), model.tokenizer(TEXTS[:3])
    assert loaded.options() == model.options()
    for name, output in model(inputs).items():
        assert_allclose(loaded(inputs)[name], output, atol=1e-5)
    if form == "keras":
        assert keras.saving.load_model(path).training_steps.objective.terms["crf"].weight == 2


@pytest.mark.slow
def test_an_export_tokenizes_and_encodes_once(tmp_path, kbl_command):
    model = joined("intent", "slots", "crf")
    export = kbl.export(model, tmp_path / "three")
    assert_same(kbl.predict(export, TEXTS), kbl.predict(model, TEXTS))
    assert check(export)["problems"] == []

    def work(path):
        ops = [node.op for node in nodes_of(read_graph(path))]
        return ops.count("Erf"), sum("Wordpiece" in op for op in ops)

    assert work(export) == work(kbl.export(model.heads["slots"], tmp_path / "one")) > (0, 0)
    kbl_command("predict", export, "snow", "--out", tmp_path / "answers.csv")
    with (tmp_path / "answers.csv").open(encoding="utf-8-sig") as file:
        assert {"intent.label", "intent.scores.a", "slots.entities"} <= {*next(csv.reader(file))}


def test_what_cannot_be_joined_or_read_is_refused(tmp_path):
    model = joined()
    encoder, intent = model.encoder, model.heads["intent"]
    for heads, cause in [
        ({"b": HEADS["slots"](small_encoder())}, "different encoders"),
        ({"b": kbl.QuestionAnswerer(encoder)}, "'b' is a QuestionAnswerer"),
        ({"b": kbl.Classifier(encoder, 2, pairs=True, max_length=16)}, "b takes pairs"),
        ({"b": kbl.Classifier(encoder, 2)}, "read 16 and 512 tokens"),
        ({"b": intent}, "two names"),
        ({"a.b": model.heads["slots"]}, "will not do"),
    ]:
        with pytest.raises(kbl.InputError, match=cause):
            kbl.MultiTask({"a": intent} | heads)
    with pytest.raises(kbl.InputError, match=r"Set model.heads\['intent'\].abstain_below"):
        model.abstain_below = 0.9
    intent.long_texts = "ends"
    with pytest.raises(kbl.InputError, match="intent has long_texts"):
        kbl.save(model, tmp_path / "model")
    intent.long_texts = "start"
    with pytest.raises(kbl.InputError, match="some of intent, slots"):
        model.compile(loss_weights={"slot": 2})
    with pytest.raises(kbl.InputError, match="no labels for the head slots"):
        kbl.dataset(model, {"text": ["a"], "intent": ["a"], "slot": [[]]})
    with pytest.raises(kbl.InputError, match=r"row 2.*'c' is not one of"):
        kbl.dataset(model, TABLE | {"intent": [None, "a", "c", "b"]})


@pytest.mark.slow
def test_an_adapter_under_several_heads_trains_in_half_precision_and_is_saved(tmp_path):
    kbl.save(small_encoder(num_layers=1), tmp_path / "base")
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    try:
        encoder = kbl.load(tmp_path / "base")
        model = kbl.MultiTask({name: HEADS[name](encoder) for name in ("intent", "slots")})
    finally:
        keras.mixed_precision.set_global_policy("float32")
    model.encoder.enable_lora(2)
    model.compile(kbl.optimizer(3e-2))
    model.fit(TABLE, epochs=3, verbose=0)
    assert model.encoder.blocks[0].adapter.up.numpy().any()
    kbl.save(model, tmp_path / "adapter", format="peft")
    export = kbl.export(model, tmp_path / "export", target="x86")
    assert_same(kbl.predict(export, TEXTS), kbl.predict(tmp_path / "adapter", TEXTS))


def test_a_new_version_may_add_a_head_or_a_last_label_and_nothing_else():
    encoder = small_encoder(num_layers=1)

    def task(**labels):
        return kbl.MultiTask({name: kbl.Classifier(encoder, x) for name, x in labels.items()}).task

    old = task(mood=["bad", "good"])
    assert not list(breaking_changes(old, task(mood=["bad", "good", "mixed"], topic=["a", "b"])))
    assert list(breaking_changes(old, task(topic=["a", "b"]))) == ["there would be no head mood"]
    [change] = breaking_changes(old, task(mood=["good", "bad"]))
    assert change.startswith("in mood, the labels would be")
    assert width_may_change(old, "mood.scores") and not width_may_change(old, "truncated")
