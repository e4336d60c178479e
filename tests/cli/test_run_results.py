"""A run's result is the best model that was scored on held-out data, in a folder fit to share."""

import json

import numpy as np
import pytest

import keras_bert_layers as kbl
from keras_bert_layers.fitting.run_folder import RunFolder
from keras_bert_layers.fitting.supervisor import Supervisor
from keras_bert_layers.jobs import plans
from tests.helpers import WORDS, randomised, small_encoder, weights_of

TEXTS = [f"{first} {second}" for first in WORDS.split()[:8] for second in WORDS.split()[8:14]]


def encoder():
    return small_encoder(num_layers=1)


def write(path, texts, labels):
    rows = zip(texts, labels, strict=True)
    path.write_text("\n".join(json.dumps({"text": text, "label": x}) for text, x in rows))
    return path


def assert_same_weights(folder, model):
    found = weights_of(kbl.load(folder))
    for path, value in weights_of(model).items():
        np.testing.assert_array_equal(found[path], value, err_msg=path)


@pytest.fixture
def trained(tmp_path):
    """A classifier that gives each of its two labels to half of the texts, and those labels."""
    model = randomised(kbl.Classifier(encoder(), ["a", "b"]))
    logits = model.predict(TEXTS, verbose=0)
    gap = np.median(logits[:, 0] - logits[:, 1])
    model.head["classifier"].bias.assign_add([0, gap])
    model.temperature = 2.0
    kbl.save(model, tmp_path / "start")
    return model, [row["label"] for row in kbl.predict(model, TEXTS)]


@pytest.mark.slow
@pytest.mark.parametrize("interrupted", [False, True])
def test_fine_tuning_that_does_harm_keeps_the_start(
    interrupted, trained, tmp_path, kbl_command, monkeypatch
):
    model, labels = trained
    flipped = ["a" if label == "b" else "b" for label in labels]
    train = write(tmp_path / "train.jsonl", TEXTS[::2], flipped[::2])
    dev = write(tmp_path / "dev.jsonl", TEXTS[1::2], labels[1::2])
    files = "--model", tmp_path / "start", "--train", train, "--dev", dev, "--out", tmp_path / "run"
    command = "finetune", "classify", *files, "--keep-head", "--epochs", 3, "--learning-rate", 0.003
    if interrupted:
        with monkeypatch.context() as patch:
            patch.setattr(Supervisor, "on_train_begin", lambda self, _: setattr(self, "signal", 15))
            kbl_command(*command, status=143)
    [report] = kbl_command(*command)
    assert (report["step"], report["accuracy"]) == (0, 1.0)
    assert "did not beat the starting model" in kbl_command.log
    assert_same_weights(tmp_path / "run", model)
    assert kbl.load(tmp_path / "run").temperature == 2.0
    assert "starting weights" in (tmp_path / "run" / "README.md").read_text()


def corpus(path, words):
    path.write_text("\n".join(" ".join(words * 6) + " ." for _ in range(20)))
    return path


PRETRAINING = "--no-nsp", "--batch-size", 4, "--max-length", 16, "--learning-rate", 0.003


@pytest.mark.slow
def test_pretraining_keeps_its_best_weights_and_none_of_its_text(tmp_path, kbl_command):
    kbl.save(kbl.Pretrainer(encoder(), nsp=False), tmp_path / "new")
    tea, snow = corpus(tmp_path / "tea.txt", ["tea"]), corpus(tmp_path / "snow.txt", ["snow"])
    first = "pretrain", tea, "--model", tmp_path / "new", "--out", tmp_path / "tea", *PRETRAINING
    [learned] = kbl_command(*first, "--steps", 20, "--hold", 0.5, "--dev", tea)
    assert (learned["step"], learned["scored_on_training_rows"]) == (20, True)
    assert not (tmp_path / "tea" / "corpus").exists()

    second = "pretrain", snow, "--model", tmp_path / "tea", "--out", tmp_path / "snow"
    [report] = kbl_command(*second, *PRETRAINING, "--steps", 20, "--dev", tea, snow)
    assert (report["step"], report["dev_files_in_train"]) == (0, 1)
    assert report["mlm_loss"] == pytest.approx(learned["mlm_loss"])
    assert_same_weights(tmp_path / "snow", kbl.load(tmp_path / "tea"))

    notes = tmp_path / "snow" / "corpus" / "notes.txt"
    notes.parent.mkdir()
    notes.write_text("Mine.")
    kbl_command(*second, *PRETRAINING, "--steps", 20)
    assert notes.exists()

    assert kbl_command(*first, "--steps", 24, "--hold", 0.5)[0]["step"] == 24
    assert not (tmp_path / "tea" / "corpus").exists()


@pytest.mark.slow
def test_a_longer_run_does_not_replace_a_better_model(tmp_path):
    held_out = ["tea tea tea tea tea tea ."] * 20
    settings = {"dev": held_out, "nsp": False, "batch_size": 4, "max_length": 16, "hold": 0.5}
    settings |= {"model": encoder(), "learning_rate": 0.01, "out": tmp_path / "run"}
    first = kbl.pretrain(["snow snow snow snow ."] * 20, steps=4, **settings)
    shorter = kbl.load(tmp_path / "run")
    second = kbl.pretrain(["snow snow snow snow ."] * 20, steps=40, **settings)
    assert (second["step"], second["mlm_loss"]) == (4, first["mlm_loss"])
    assert_same_weights(tmp_path / "run", shorter)
    assert "snow" not in (tmp_path / "run" / "README.md").read_text()


@pytest.mark.slow
def test_a_student_that_training_harms_keeps_its_start(tmp_path):
    teacher = kbl.Embedder(small_encoder(), normalize=True)
    for path, weight in teacher.named_weights().items():  # so that its first block does nothing
        if path.startswith(("block_0/", "embedding/norm/")):
            weight.assign(np.full(weight.shape, path.endswith("scale"), "float32"))
    settings = {"layers": 1, "steps": 2, "learning_rate": 30.0, "dev": TEXTS[:8]}
    assert kbl.distill(teacher, TEXTS[8:], tmp_path / "run", **settings)["step"] == 0
    kept = weights_of(kbl.load(tmp_path / "run"))["block_0/qkv/kernel"]
    np.testing.assert_array_equal(kept, weights_of(teacher)["block_1/qkv/kernel"])


@pytest.mark.slow
def test_dev_rows_that_are_trained_on_are_left_out_and_counted(trained, tmp_path, kbl_command):
    _, labels = trained
    wrong = ["a" if label == "b" else "b" for label in labels[40:44]]
    train = write(tmp_path / "train.jsonl", TEXTS[:32], labels[:32])
    texts = [text.upper() for text in TEXTS[:16]] + TEXTS[32:]
    dev = write(tmp_path / "dev.jsonl", texts, labels[:16] + labels[32:40] + wrong + labels[44:])
    start = "finetune", "classify", "--model", tmp_path / "start", "--train", train, "--keep-head"
    still = "--steps", 1, "--learning-rate", 1e-12
    [report] = kbl_command(*start, *still, "--dev", dev, "--out", tmp_path / "half")
    assert (report["accuracy"], report["rows"], report["dev_rows_in_train"]) == (0.75, 16, 16)

    [report] = kbl_command(*start, *still, "--dev", train, "--out", tmp_path / "all")
    assert (report["rows"], report["scored_on_training_rows"]) == (32, True)
    assert "training rows" in (tmp_path / "all" / "README.md").read_text()
    calibrated = "--dev", train, "--calibrate-scores", "--out", tmp_path / "calibrated"
    assert "would not hold on new texts" in kbl_command(*start, *calibrated, status=2)


@pytest.mark.slow
def test_only_the_kept_model_can_be_called_collapsed(tmp_path, kbl_command):
    kbl.save(encoder(), tmp_path / "start")
    texts = [f"{word} {n}" for n in range(12) for word in ("good", "good", "good", "bad", "tea")]
    labels = [text.split()[0] for text in texts]
    train = write(tmp_path / "train.jsonl", texts[:30], labels[:30])
    dev = write(tmp_path / "dev.jsonl", texts[30:], labels[30:])
    files = "--model", tmp_path / "start", "--train", train, "--dev", dev
    command = "finetune", "classify", *files, "--learning-rate", 0.01
    kbl_command(*command, "--epochs", 1, "--learning-rate", 1e-9, "--out", tmp_path / "short")
    assert "collapsed" in kbl_command.log
    [report] = kbl_command(*command, "--epochs", 18, "--warmup", 0.5, "--out", tmp_path / "long")
    assert "Epoch 1, dev: accuracy 0.6000" in kbl_command.log and report["accuracy"] > 0.6
    assert "collapsed" not in kbl_command.log


def test_dev_rows_that_cannot_support_what_is_asked_stop(trained, tmp_path):
    model, labels = trained
    train = {"text": TEXTS[:30], "label": labels[:30]}
    repeated = {"text": TEXTS[40:] * 20, "label": labels[40:] * 20}
    with pytest.raises(kbl.InputError, match="has 8 distinct rows"):
        kbl.finetune("classify", model, train, tmp_path / "run", dev=repeated, min_precision=0.9)
    train["label"][0] = "new"
    with pytest.raises(kbl.InputError, match="may not have learned them: new"):
        kbl.finetune("classify", model, train, tmp_path / "run", dev=repeated)


@pytest.mark.slow
def test_a_start_is_not_chosen_by_the_rows_that_it_was_trained_on(trained, tmp_path):
    model, labels = trained
    first = {"text": TEXTS[:24], "label": labels[:24]}
    kbl.finetune("classify", model, first, tmp_path / "first", steps=np.int64(1))
    flipped = {"text": TEXTS[24:], "label": ["ab"[label == "a"] for label in labels[24:]]}
    settings = {"dev": first, "steps": 2, "learning_rate": 0.01}
    report = kbl.finetune("classify", tmp_path / "first", flipped, tmp_path / "next", **settings)
    assert report["step"] > 0 and report["scored_on_training_rows"]


def run_at(folder, step, steps, warmup_steps=None):
    """The folder of a run of the fast recipe's schedule, which has a checkpoint of that step."""
    run = RunFolder(folder)
    plan = plans.Plan(steps, 1e-3, 16, warmup_steps)._asdict()
    run.note(settings={"task": "pretrain", "warmup": 0.1, "hold": 0.5}, plan=plan)
    run.save(step, {"weight": np.zeros(1)}, {})
    return run


@pytest.mark.parametrize(("warmup_steps", "rising"), [(4, 0.04), (None, 0.1)])
def test_a_run_takes_any_length_whose_decay_has_not_begun(warmup_steps, rising, tmp_path):
    run = run_at(tmp_path, 55, 100_000, warmup_steps)
    with pytest.raises(kbl.InputError, match=r"has done 55.* fall after step 48"):
        plans.last_before_decay(run, 80)
    assert plans.last_before_decay(run, 100) == 55
    plans.change_length(run, 100, run.record["settings"])
    plan = plans.Plan(**run.record["plan"])
    assert (plan.steps, plan.shares(0.1, 0.5)) == (100, pytest.approx((rising, 0.6 - rising)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"epoch": 2}, "Did you mean `epochs=`"),
        ({"pooling": "cls"}, "no argument `pooling=`"),
        ({"epochs": 2, "steps": 2}, "either `epochs=` or `steps=`"),
        ({"batch_size": 0}, "`batch_size=` must be a positive whole number"),
        ({"keep_head": "false"}, "`keep_head=` is True or False"),
        ({"labels": ["a", "b"]}, "`labels=` is a file"),
        ({"lowercase": True}, "loaded already"),
    ],
)
def test_the_function_checks_its_keywords_as_the_command_does_its_flags(call, message, tmp_path):
    rows = {"text": TEXTS[:2], "label": ["a", "b"]}
    with pytest.raises(kbl.InputError, match=message):
        kbl.finetune("classify", encoder(), rows, out=tmp_path / "run", **call)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_function_and_the_command_share_a_run(trained, tmp_path, kbl_command):
    model, labels = trained
    train = write(tmp_path / "train.jsonl", TEXTS, labels)
    before = weights_of(model)
    report = kbl.finetune("classify", model, train, out=tmp_path / "run", steps=2, text=1)
    files = "--model", tmp_path / "start", "--train", train, "--out", tmp_path / "run"
    assert kbl_command("finetune", "classify", *files, "--steps", 2, "--text", 1) == [report]
    assert "already finished" in kbl_command.log
    for path, value in weights_of(model).items():
        np.testing.assert_array_equal(before[path], value)
