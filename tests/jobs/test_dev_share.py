"""`dev=0.1` holds out a share of the training rows."""

import json
import random
from collections import Counter
from itertools import compress
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_bert_layers as kbl
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import Interrupted
from keras_bert_layers.jobs import finetune as job
from keras_bert_layers.jobs.holding_out import held_out
from keras_bert_layers.jobs.shares import share_in
from keras_bert_layers.jobs.training import Training
from tests.helpers import small_encoder
from tests.judgements import random_collection, write_beir

CLASSIFY = kbl.Classifier.TASK(kind="multi-class")
TEXTS = [f"tea {number} is good" for number in range(40)]
ROWS = {"text": TEXTS, "label": ["bad"] * 10 + ["good"] * 30}


def marks_for(targets, share, seed=0, texts=None, task=CLASSIFY):
    texts = texts or [f"tea {number}" for number in range(len(targets))]
    rows = Rows.of([{"text": x, "target": y} for x, y in zip(texts, targets, strict=True)])
    return held_out(task, rows, share, seed)


@settings(max_examples=40)
@given(st.lists(st.integers(1, 60), min_size=1, max_size=12), st.floats(0.05, 0.5), st.integers(0))
def test_each_class_gives_its_share_and_stays_in_training(sizes, share, seed):
    sizes = [*sizes, 60]
    targets = [label for label, size in enumerate(sizes) for _ in range(size)]
    found = Counter(compress(targets, marks_for(targets, share, seed)))
    for label, size in enumerate(sizes):
        assert abs(found[label] - share * size) <= 1 and found[label] < size
    assert abs(found.total() - share * len(targets)) <= 0.5 + share * sizes.count(1)


def test_many_small_classes_still_give_the_share():
    assert sum(marks_for([*range(100)] * 3, 0.1)) == 30


def test_a_large_share_leaves_every_label_in_training():
    rng = random.Random(0)
    targets = [rng.sample(range(30), rng.randint(0, 3)) for _ in range(60)]
    marks = marks_for(targets, 0.95, task=kbl.Classifier.TASK(kind="multi-label"))
    left = [target for target, mark in zip(targets, marks, strict=True) if not mark]
    assert set().union(*left) == set().union(*targets)


def test_texts_that_differ_in_case_and_spaces_stay_together():
    texts = [*TEXTS, *(text.upper().replace(" ", "") for text in TEXTS)]
    marks = marks_for([0, 1] * 20 + [1, 1] * 20, 0.25, texts=texts)
    assert marks[:40] == marks[40:] and sum(marks) == 20


def test_the_seed_decides_the_rows_and_their_order_does_not():
    targets = [0, 1] * 20
    marks = marks_for(targets, 0.25, texts=TEXTS)
    assert marks_for(targets[::-1], 0.25, texts=TEXTS[::-1]) == marks[::-1]
    assert marks_for(targets, 0.25, seed=1, texts=TEXTS) != marks


@pytest.mark.parametrize(("targets", "texts"), [([0, 1] * 3, None), ([0, 1] * 20, ["tea"] * 40)])
def test_too_few_rows_stop(targets, texts):
    with pytest.raises(kbl.InputError, match="too few training rows"):
        marks_for(targets, 0.1, texts=texts)


@pytest.mark.parametrize("dev", [0, 1, 1.5, -0.1, float("nan"), True, "10", "0", "-0.2", "1.0"])
def test_a_share_outside_its_range_stops(dev):
    with pytest.raises(kbl.InputError, match="a share above 0 and below 1"):
        share_in(dev)


def test_a_file_may_have_a_number_as_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert share_in("0.1") == share_in([".1"]) == 0.1
    for name in "0.1", "2024":
        Path(name).touch()
    with pytest.raises(kbl.InputError, match=r"write \./0\.1\. For the share, write 0\.10\."):
        share_in("0.1")
    assert share_in("0.10") == share_in(0.1) == 0.1
    assert share_in("./0.1") is share_in(Path("0.1")) is share_in("2024") is None


def test_a_corpus_is_not_split(tmp_path):
    with pytest.raises(kbl.InputError, match="not split by a share"):
        kbl.pretrain(TEXTS, tmp_path / "run", model=small_encoder(), dev=["0.1"], steps=1)


def split_by(task, train, out, model=None, **keywords):
    """Fine-tune. Returns the results, the rows that were trained on, and those that were scored."""
    model = model or small_encoder(num_layers=1)
    keywords = {"dev": 0.2, "steps": 1} | keywords
    with (
        mock.patch.object(job, "examples_of", wraps=job.examples_of) as made,
        mock.patch.object(job.Dev, "finish", autospec=True, side_effect=job.Dev.finish) as scored,
    ):
        results = kbl.finetune(task, model, train, out, **keywords)
    return results, made.call_args.args[1], scored.call_args.args[0].rows


def test_a_run_trains_on_the_rest_and_records_its_share(tmp_path):
    results, train, dev = split_by("classify", ROWS, tmp_path, seed=3)
    assert sorted(train["text"] + dev["text"]) == sorted(TEXTS)
    assert Counter(dev["label"]) == {"bad": 2, "good": 6}
    table = {"text": dev["text"], "label": dev["label"]}
    assert results["accuracy"] == kbl.evaluate(tmp_path, table)["accuracy"]
    facts = json.loads((tmp_path / "keras_bert_layers_provenance.json").read_text())
    assert [facts["data"][role]["rows"] for role in ("train", "dev")] == [32, 8]
    card = (tmp_path / "README.md").read_text()
    assert "a share of 0.2 of the training data. They were chosen with the seed 3" in card


@pytest.mark.slow
def test_a_run_resumes_only_with_its_own_share(tmp_path):
    whole, *_ = split_by("classify", ROWS, tmp_path / "whole", steps=3)
    stop = mock.patch.object(Training, "save_model", side_effect=Interrupted(2, "Stopped."))
    with stop, pytest.raises(Interrupted):
        split_by("classify", ROWS, tmp_path / "run", steps=3, checkpoint_every=1)
    for other, message in (0.3, "dev_share was 0.2"), (None, "another kind of source"):
        with pytest.raises(kbl.InputError, match=message):
            split_by("classify", ROWS, tmp_path / "run", steps=3, dev=other)
    assert split_by("classify", ROWS, tmp_path / "run", steps=3, dev="0.2")[0] == whole


@pytest.mark.slow
def test_rows_that_trained_the_start_are_not_called_held_out(tmp_path):
    split_by("classify", ROWS, tmp_path / "first")
    same, *_ = split_by("classify", ROWS, tmp_path / "same", tmp_path / "first")
    other, *_ = split_by("classify", ROWS, tmp_path / "other", tmp_path / "first", seed=1)
    assert "scored_on_training_rows" not in same and other["scored_on_training_rows"]


@pytest.mark.slow
def test_a_contexts_questions_stay_together(tmp_path):
    rows = {
        "question": [f"{word} is good?" for word in ("who", "where", "tea")] * 10,
        "context": [text for text in TEXTS[:10] for _ in range(3)],
        "answers": [[{"text": "tea", "answer_start": 0}]] * 30,
    }
    _, train, dev = split_by("qa", rows, tmp_path)
    assert len(dev) == 6 and set(dev["context"]).isdisjoint(train["context"])


@pytest.mark.slow
def test_each_type_of_entity_is_shared_out(tmp_path):
    kinds = ["rare"] + ["some"] * 9 + ["usual"] * 30
    rows = {"text": TEXTS, "entities": [[(0, 3, kind)] for kind in kinds]}
    results, *_ = split_by("tag", rows, tmp_path)
    supports = {kind: x["support"] for kind, x in results["classes"].items() if x["support"]}
    assert supports == {"some": 2, "usual": 6}


@pytest.mark.slow
@pytest.mark.parametrize("task", ["embed", "classify"])
def test_a_querys_judgements_stay_together(task, tmp_path):
    corpus, queries, judged = random_collection(documents=40, queries=10)
    judged = [(query, document, n % 2) for n, (query, document, _) in enumerate(judged)]
    folder = write_beir(tmp_path / "data", corpus, queries, train=judged)
    results, train, dev = split_by(task, folder, tmp_path / "run")
    assert set(dev["text"]).isdisjoint(train["text"])
    assert results["queries"] == len(set(dev["text"])) == 2 and results["ndcg_at_10"] > 0


@pytest.mark.slow
def test_the_commands_take_a_share(tmp_path, kbl_command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kbl.save(small_encoder(), "start")
    lines = (f"{word} {text}\t{n % 2}\n" for word in "ab" for n, text in enumerate(TEXTS))
    Path("rows.tsv").write_text("text\tlabel\n" + "".join(lines))
    flags = "--train", "rows.tsv", "--dev", "0.25", "--steps", "1"
    [tuned] = kbl_command("finetune", "classify", "--model", "start", *flags, "--out", "tuned")
    [small] = kbl_command("distill", "--teacher", "tuned", "--layers", 1, *flags, "--out", "small")
    assert tuned["rows"] == small["student"]["rows"] == 20
    assert small["teacher"]["accuracy"] == tuned["accuracy"]  # on the same rows
    assert "a share of 0.25" in Path("small/README.md").read_text()
