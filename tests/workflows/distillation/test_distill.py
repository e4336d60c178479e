import json
from collections import Counter
from itertools import combinations
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from scipy.special import expit, logit, logsumexp

import keras_bert_layers as kbl
from keras_bert_layers.backend import tf
from keras_bert_layers.data.table import Reading
from keras_bert_layers.inference.runner import Runner
from keras_bert_layers.jobs.training import Training
from keras_bert_layers.tasks.tag.scores import shared_entities
from keras_bert_layers.workflows.distillation import rows as distill_rows
from keras_bert_layers.workflows.distillation import teacher as recording
from keras_bert_layers.workflows.distillation.job import TEACHING
from keras_bert_layers.workflows.distillation.student import with_fewer_blocks
from tests.data import ROOT
from tests.helpers import VOCABULARY, WORDS, randomised, run_python, small_encoder, weights_of

EXAMPLES = ROOT / "training" / "data"
RNG = np.random.default_rng(0)
TEXTS = [" ".join(RNG.choice(WORDS.split(), RNG.integers(2, 7))) for _ in range(1000)]
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def test_the_student_has_evenly_spaced_blocks():
    teacher = randomised(kbl.Classifier(small_encoder(num_layers=6), 3))
    old, new = weights_of(teacher), weights_of(with_fewer_blocks(teacher, 3))
    for path, value in new.items():
        kept = {"block_0": "block_1", "block_1": "block_3", "block_2": "block_5"}.get(
            path[:7], path[:7]
        )
        np.testing.assert_array_equal(value, old[kept + path[7:]])


@pytest.mark.slow
def test_a_tagger_learns_from_plain_text(tmp_path):
    teacher, out = randomised(kbl.Tagger(small_encoder(), TAGS), seed=2), tmp_path / "run"
    for path, weight in teacher.named_weights().items():  # so that one block can learn its tags
        if path.endswith(("positions", "attention_out/kernel")):
            weight.assign(0 * weight)
    settings = {"layers": 1, "steps": 200, "learning_rate": 1e-2}
    report = kbl.distill(teacher, TEXTS, out, **settings)
    answers = (kbl.predict(x, TEXTS[:50]) for x in (teacher, with_fewer_blocks(teacher, 1)))
    assert report["agreement"]["value"] > 0.8
    assert report["agreement"]["value"] > shared_entities(*answers) + 0.2
    assert kbl.load(out).encoder.config.num_layers == 1


@pytest.mark.slow
def test_a_resumed_run_does_not_ask_the_teacher_again(tmp_path):
    given = kbl.Embedder(small_encoder()), TEXTS[:40], tmp_path
    with mock.patch.object(Training, "fit", side_effect=KeyError), pytest.raises(KeyError):
        kbl.distill(*given, layers=1, steps=1)
    with mock.patch.object(recording, "new_file", side_effect=AssertionError):
        kbl.distill(*given, layers=1, steps=1)
    assert not (tmp_path / "teacher").exists()


def check_states_loss(out, **options):
    teacher = randomised(kbl.Tagger(small_encoder(num_layers=4), TAGS))
    student, errors = with_fewer_blocks(teacher, 2), []
    for text in TEXTS[:6]:
        theirs, ours = (
            x.encoder.details(x.tokenizer(text))["hidden_states"] for x in (teacher, student)
        )
        for own, other in (1, 2), (2, 4):
            errors += [
                *np.sum((ours[own] - theirs[other])[0] ** 2, 1) / np.sum(theirs[other][0] ** 2, 1)
            ]
    with mock.patch.object(Training, "save_model", autospec=True) as save:
        kbl.distill(teacher, TEXTS[:6], out, dev=["good tea"], layers=2, steps=1, **options)
    [first] = save.call_args.args[0].history["train"]
    assert first["states_loss"] == pytest.approx(np.mean(errors), rel=1e-4)


def test_each_kept_block_learns_the_states_that_it_gave_in_the_teacher(tmp_path):
    check_states_loss(tmp_path, accumulate=2)


@pytest.mark.slow
@pytest.mark.parametrize("legacy", "01", ids=["Keras 3", "tf-keras"])
def test_states_are_matched_on_two_devices_under_xla_and_remat(tmp_path, legacy):
    code = """
        import sys
        import keras_bert_layers as kbl
        kbl.strategy("mirrored:2")
        from tests.workflows.distillation.test_distill import check_states_loss
        check_states_loss(sys.argv[1], strategy="mirrored:2", xla=True, remat=True)
    """
    run_python(code, tmp_path, TF_USE_LEGACY_KERAS=legacy)


@pytest.mark.slow
@pytest.mark.parametrize("other", ["texts", "weights", "options"])
def test_outputs_kept_from_another_teacher_or_text_are_not_learned(other, tmp_path):
    def teacher(seed=0, max_length=16):
        return kbl.Embedder(small_encoder(seed), max_length=max_length)

    texts = [f"{text} {text} {text}" for text in TEXTS[:40]]
    first = {"texts": (teacher(), TEXTS[40:80]), "weights": (teacher(1), texts)}
    first["options"] = kbl.Embedder(small_encoder(), "cls", max_length=16), texts
    kept = []
    for out, given in [("a", first[other]), ("a", (teacher(), texts)), ("b", (teacher(), texts))]:
        with mock.patch.object(Training, "fit", side_effect=KeyError), pytest.raises(KeyError):
            kbl.distill(*given, tmp_path / out, layers=1, steps=1)
        kept.append((tmp_path / out / "teacher/0.safetensors").read_bytes())
    assert kept[0] != kept[1] == kept[2]


def test_a_teacher_never_runs_many_rows_padded_to_a_long_one(tmp_path, monkeypatch):
    teacher = randomised(kbl.Tagger(small_encoder(), ["LOC"], head="spans", max_entity_length=2))
    shapes, run = [], Runner.__call__

    def noting(self, inputs, *more):
        tf.numpy_function(shapes.append, [tf.shape(inputs["token_ids"])], [])
        return run(self, inputs, *more)

    monkeypatch.setattr(Runner, "__call__", noting)
    kbl.save(small_encoder(num_layers=1), small := tmp_path / "small")
    with mock.patch.object(Training, "fit", side_effect=KeyError), pytest.raises(KeyError):
        kbl.distill(
            teacher, ["tea " * 500, *TEXTS[:400]], tmp_path / "a", dev=["good tea"], model=small
        )
    assert sum(rows for rows, _ in shapes) == 401
    assert sum(rows * length for rows, length in shapes) < 10_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "file", "score"),
    [
        (lambda body: kbl.Classifier(body, ["negative", "positive"]), "reviews.tsv", "accuracy"),
        (lambda body: kbl.Tagger(body, TAGS, head="crf"), "entities.conll", "f1"),
        (lambda body: kbl.Tagger(body, TAGS, head="spans"), "entities.conll", "f1"),
        (lambda body: kbl.QuestionAnswerer(body, max_length=32), "questions.jsonl", "exact_match"),
        (kbl.Embedder, "questions.jsonl", "ndcg_at_10"),
    ],
    ids=["classify", "crf", "spans", "qa", "embed"],
)
def test_every_task_teaches_a_narrower_model(make, file, score, tmp_path, kbl_command):
    kbl.save(randomised(make(small_encoder())), tmp_path / "teacher")
    kbl.save(small_encoder(num_layers=1, hidden_size=8), tmp_path / "small")
    models = "--teacher", tmp_path / "teacher", "--model", tmp_path / "small"
    flags = "--train", EXAMPLES / file, "--dev", EXAMPLES / file, "--steps", 60, "--batch-size", 8
    more = "--learning-rate", 0.01, "--accumulate", 2, "--checkpoint-every", 10
    [report] = kbl_command("distill", *models, *flags, *more, "--out", tmp_path / "run")
    assert report["student"][score] == kbl.evaluate(tmp_path / "run", EXAMPLES / file)[score]
    assert report["student"]["parameters"] < report["teacher"]["parameters"]
    assert "of which 0 have labels" not in kbl_command.log
    assert json.loads((tmp_path / "run" / "run.json").read_text())["results"] == report


@pytest.mark.slow
def test_another_tokenizer_is_refused_only_where_tokens_must_line_up(tmp_path):
    other = kbl.Encoder(small_encoder().config, kbl.Tokenizer(VOCABULARY[::-1]))
    kbl.save(other, tmp_path / "other")
    given = {"model": tmp_path / "other", "steps": 150, "learning_rate": 1e-2}
    with pytest.raises(kbl.InputError, match=r"teaches token by token.*another tokenizer"):
        kbl.distill(kbl.Tagger(small_encoder(), TAGS), TEXTS, tmp_path / "a", **given)
    report = kbl.distill(kbl.Embedder(small_encoder()), TEXTS, tmp_path / "b", **given)
    assert report["agreement"]["value"] > 0.95


@pytest.mark.slow
def test_an_embedders_pairs_add_cosent_to_the_squared_error(tmp_path):
    """One step at a rate of nearly 0 reports the loss of the first weights."""
    teacher, scores = kbl.Embedder(small_encoder()), [3, 1, 0.5, 0]
    first, second, lone = TEXTS[:4], [*TEXTS[4:7], TEXTS[0]], TEXTS[7:11]
    rows = [("sentence1", "sentence2", "score"), *zip(first, second, map(str, scores), strict=True)]
    (pairs := tmp_path / "pairs.tsv").write_text("\n".join(map("\t".join, rows)))
    (plain := tmp_path / "plain.txt").write_text("\n".join([*lone, first[1]]))
    fit, losses = Training.fit, []

    def noting(training, *arguments):
        reached = fit(training, *arguments)
        losses.append(training.history["train"][-1]["loss"])
        return reached

    with mock.patch.object(Training, "fit", noting):
        settings = {"layers": 1, "steps": 1, "learning_rate": 1e-12, "accumulate": 2}
        report = kbl.distill(teacher, [pairs, plain], tmp_path / "run", dev=pairs, **settings)
    student = with_fewer_blocks(teacher, 1)
    ours, theirs = (x.predict(first + second + lone, verbose=0) for x in (student, teacher))
    gaps = np.sum((ours - theirs) ** 2, axis=1) / np.sum(theirs**2, axis=1)
    units = ours / np.linalg.norm(ours, axis=1, keepdims=True)
    cosines = np.sum(units[:4] * units[4:8], axis=1)
    cosent = logsumexp([0, *(20 * (b - a) for a, b in combinations(cosines, 2))])
    # Four of the six rows are pairs; the texts that are in no pair fill two more.
    assert losses == [pytest.approx(gaps.mean() + 0.5 * cosent / 20 * 4 / 6, abs=1e-4)]
    assert report["teacher"]["spearman"] == kbl.evaluate(teacher, pairs)["spearman"]


def test_files_of_different_kinds_of_pairs_are_refused(tmp_path):
    (scored := tmp_path / "a.csv").write_text("text,text_pair,score\na,b,1\nc,d,0\n")
    (plain := tmp_path / "b.csv").write_text("anchor,positive\na,b\n")
    with pytest.raises(kbl.InputError, match="must all have scores, all negatives, or neither"):
        teacher = kbl.Embedder(small_encoder())
        kbl.distill(teacher, [scored, plain], tmp_path / "run", layers=1, dev=scored)


@pytest.mark.slow
def test_a_new_multi_label_head_starts_at_the_teachers_odds(tmp_path):
    teacher = randomised(kbl.Classifier(small_encoder(), list("abc"), kind="multi-label"))
    kbl.save(small_encoder(num_layers=1), tmp_path / "small")
    settings = {"model": tmp_path / "small", "steps": 1, "learning_rate": 1e-12}
    kbl.distill(teacher, TEXTS[:99], tmp_path / "run", dev=TEXTS[:2], **settings)
    share = (expit(teacher.predict(TEXTS[:99], verbose=0)).sum(0) + 0.5) / 100
    found = weights_of(kbl.load(tmp_path / "run"))["classifier/bias"]
    np.testing.assert_allclose(found, logit(share), atol=1e-4)


def rows_from(teacher, train, dev=None, **flags):
    teaching, reading = TEACHING[teacher.task.name](teacher.task), Reading.of(**flags)
    return list(distill_rows.read(teacher, teaching, train, dev, reading, Path("no-run"), 0)[:2])


@pytest.fixture(scope="module")
def classifier():
    return kbl.Classifier(small_encoder(), ["bad", "good"])


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("b.csv", "text,label\nfine tea,good\ncold tea,bad\n", {}),
        ("b.txt", "fine tea\tgood\ncold tea\tbad\n", {}),
        ("b.tsv", "said\tmood\nfine tea\tgood\ncold tea\tbad\n", {"text": "said", "label": "mood"}),
    ],
    ids=["usual", "headerless", "named"],
)
def test_plain_text_mixes_with_any_labelled_table(classifier, tmp_path, name, content, flags):
    (plain := tmp_path / "a.txt").write_text("Well, it is tea.\n\nGood tea.\n")
    (table := tmp_path / name).write_text(content)
    labelled = [{"text": "fine tea", "target": 1}, {"text": "cold tea", "target": 0}]
    unlabelled = [{"text": "Well, it is tea."}, {"text": "Good tea."}]
    assert rows_from(classifier, [plain, table], plain, **flags)[0] == unlabelled + labelled
    assert rows_from(classifier, plain, table, **flags) == [unlabelled, labelled]


def test_rows_come_from_memory_and_labelled_ones_are_held_out_too(classifier, tmp_path):
    table = {"text": TEXTS[:40], "label": ["bad", "good"] * 20}
    train, held_out = rows_from(classifier, table)
    assert (len(train), len(held_out)) == (38, 2)
    pairs = [("who left", "a left"), ("good tea", "the tea")]
    expected = [{"text": a, "text_pair": b} for a, b in pairs]
    assert rows_from(kbl.Embedder(classifier.encoder), pairs, pairs)[0] == expected
    (plain := tmp_path / "a.txt").write_text("\n".join(TEXTS * 30))
    (few := tmp_path / "b.csv").write_text("text,label\n" + "tea,good\n" * 60)
    held_out = rows_from(classifier, [plain, few])[1]
    assert Counter("target" in row for row in held_out) == {False: 1000, True: 3}


def test_rows_that_the_teacher_cannot_read_are_refused(classifier, tmp_path):
    (plain := tmp_path / "a.txt").write_text("\n".join(TEXTS))
    for teacher, train, flags, cause in [
        (classifier, [("fine tea", "good")], {}, "To give labels, pass a DataFrame"),
        (classifier, ["fine tea", None], {}, "row 1: 'text' is null"),
        (classifier, ["fine tea"], {}, "Too few rows"),
        (classifier, plain, {"labels": "names.txt"}, "No file has labels"),
        (kbl.Classifier(classifier.encoder, pairs=True), plain, {}, "a.txt is plain text"),
    ]:
        with pytest.raises(kbl.InputError, match=cause):
            rows_from(teacher, train, **flags)
