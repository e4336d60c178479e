"""The pretraining recipes, and runs that are made longer."""

import json
import re
import shutil
import signal
from itertools import chain, repeat

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from keras_bert_layers.fitting.supervisor import Supervisor
from keras_bert_layers.jobs.recipes import FAST, Recipe
from keras_bert_layers.tasks.pretrain.scores import CorpusScorer
from tests.fitting.support import pretraining, weights
from tests.fitting.test_resume import STORED, checkpoints
from tests.helpers import VOCABULARY, small_encoder, weights_of


def afresh(inputs, out, *more):
    start = "--vocab", inputs / "model", "--size", "tiny", "--max-length", 16
    return *pretraining(inputs, out)[:2], *start, *pretraining(inputs, out, *more)[4:]


def settings(folder):
    return json.loads((folder / "run.json").read_text())["settings"]


def new_encoder(**changes):
    config = kbl.BertConfig.named("mini", vocab_size=len(VOCABULARY), num_layers=2, **changes)
    return kbl.Encoder(config, kbl.Tokenizer(VOCABULARY))


def test_two_heads_start_at_the_next_token_and_the_last():
    (encoder := new_encoder()).start_at_neighbours()
    inputs = encoder.tokenizer("the tea is good and the film was bad " * 50)
    lower, upper = (x[0].numpy() for x in encoder.details(inputs)["attention_weights"])
    assert np.diag(lower[0], 1).mean() > 0.8 and np.diag(lower[1], -1).mean() > 0.8
    assert lower[2:].max() < 0.02 and upper.max() < 0.02


def test_a_start_that_would_undo_training_or_cannot_work_is_refused(inputs):
    for trained in small_encoder(), kbl.load(inputs / "model").encoder:
        with pytest.raises(kbl.InputError, match="overwrites weights"):
            trained.start_at_neighbours()
    with pytest.raises(kbl.InputError, match="needs a position table"):
        new_encoder(family="modernbert").start_at_neighbours()
    with pytest.raises(kbl.InputError, match="would be lost"):
        kbl.load(inputs / "model").start_from_frequencies(None)


def test_the_bias_starts_at_the_tokens_frequencies():
    model = kbl.Pretrainer(small_encoder(), nsp=False)
    corpus = ["tea tea tea snow " * 200]
    model.start_from_frequencies(kbl.dataset(model, corpus=corpus, steps=40, max_length=64))
    shares = dict(zip(VOCABULARY, np.exp(model.head["mlm"].bias.numpy()), strict=True))
    assert [shares["tea"], shares["snow"]] == pytest.approx([0.75, 0.25], abs=0.02)


def test_dropout_can_be_set_for_one_training():
    def trained(own, **given):
        model = kbl.Tagger(small_encoder(dropout=own, attention_dropout=own), ["O", "B-X"])
        model.head["classifier"].set_weights([np.ones((16, 2)) * [0, 1], np.zeros(2)])
        model.compile(kbl.optimizer(1e-2, 1), **given)
        model.training_steps.seed.assign(0)
        model.fit(kbl.dataset(model, words=[["tea", "is"]], tags=[["B-X", "O"]]), verbose=0)
        return weights_of(model)["block_0/qkv/kernel"]

    plain = trained(0.0)
    assert_allclose(trained(0.5, dropout=0.0), plain, atol=1e-6)
    assert abs(trained(0.0, dropout=0.5) - plain).max() > 1e-3


def test_another_warm_up_leaves_the_decay_where_it_was():
    assert Recipe(warmup=0.02).with_defaults(FAST).hold == pytest.approx(0.58)
    assert Recipe(warmup=0.9).with_defaults(FAST).hold == 0
    assert Recipe(warmup=0.02, hold=0.1).with_defaults(FAST).hold == 0.1


@pytest.mark.slow
def test_the_fast_recipe_is_the_default_from_scratch_and_shows_its_choices(
    inputs, tmp_path, kbl_command
):
    dev = inputs / "corpus.txt"
    flags = "--steps", 60, "--dev", dev, "--mask-rate", 0.4, "--whole-words"
    [scores] = kbl_command(*afresh(inputs, tmp_path, *flags))
    shown = re.search(r"The fast recipe: (.*)", kbl_command.log)[1]
    assert "--optimizer muon" in shown and "--mask-rate 0.4" in shown
    assert "sees its corpus about 9.1 times" in kbl_command.log  # 60 x 4 x 16 of 420 tokens
    assert re.findall(r"Step (\d+), dev: .*mlm_loss", kbl_command.log) == ["50", "60"]
    assert kbl.load(tmp_path).encoder.config.dropout == 0.1

    [alone] = kbl_command("evaluate", tmp_path, dev, "--max-length", 16)
    assert alone["mlm_loss"] == pytest.approx(scores["mlm_loss"], abs=1e-5)
    kbl_command(*afresh(inputs, tmp_path, *flags, *shown.split()))
    assert "already finished" in kbl_command.log


@pytest.mark.slow
def test_modernbert_starts_from_scratch_with_either_recipe(inputs, tmp_path, kbl_command):
    for recipe, optimizer in ("fast", "muon"), ("paper", "adamw"):
        flags = "--family", "modernbert", "--recipe", recipe, "--steps", 2
        [results] = kbl_command(*afresh(inputs, tmp_path / recipe, *flags))
        assert settings(tmp_path / recipe)["optimizer"] == optimizer and "nsp_loss" not in results
        assert kbl.load(tmp_path / recipe).encoder.config.family == "modernbert"
    refusal = kbl_command(*pretraining(inputs, tmp_path / "more", *flags), status=2)
    assert "--family is for a new model" in refusal


@pytest.mark.slow
def test_a_run_from_scratch_of_an_earlier_release_resumes_as_it_was(inputs, tmp_path, kbl_command):
    kbl_command(*afresh(inputs, tmp_path, "--recipe", "paper", "--steps", 7))
    record, expected = json.loads((tmp_path / "run.json").read_text()), weights(tmp_path)
    released = json.loads((STORED / "run" / "run.json").read_text())["settings"]
    record["settings"] = {name: record["settings"][name] for name in released}
    del record["results"]
    (tmp_path / "run.json").write_text(json.dumps(record))

    for flags, change in [
        (("--recipe", "fast"), "recipe was paper and is now fast"),
        (("--dropout", 0), "dropout was None and is now 0.0"),
        (("--family", "modernbert"), "is now modernbert"),
    ]:
        assert change in kbl_command(*afresh(inputs, tmp_path, "--steps", 7, *flags), status=2)
    kbl_command(*afresh(inputs, tmp_path, "--steps", 7))
    assert "Resuming after step 5 of 7" in kbl_command.log and weights(tmp_path) == expected


@pytest.mark.slow
def test_a_longer_run_is_the_same_as_one_that_was_always_as_long(
    inputs, tmp_path, kbl_command, monkeypatch
):
    def command(name, *flags):
        return pretraining(inputs, tmp_path / name, "--recipe", "fast", "--dropout", 0.1, *flags)

    kbl_command(*command("straight", "--steps", 40, "--warmup", 0.05))
    kbl_command(*command("run", "--checkpoint-every", 2))
    assert checkpoints(tmp_path / "run") == ["step-12", "step-16", "step-18", "step-20"]
    assert "would have begun to fall" in kbl_command(*command("run", "--steps", 19), status=2)
    assert "seed was 0" in kbl_command(*command("run", "--steps", 40, "--seed", 1), status=2)
    kbl_command(
        *command("run", "--steps", 40, "--dev", inputs / "table.tsv", "--text", "x"), status=2
    )
    assert len(checkpoints(tmp_path / "run")) == 4  # a refused command has changed nothing

    def strike(self, batch, logs=None):
        if self.step == 12:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(Supervisor, "on_train_batch_begin", strike)
        kbl_command(*command("run", "--steps", 40), status=128 + signal.SIGTERM)
    assert "Resuming after step 12 of 40" in kbl_command.log
    assert checkpoints(tmp_path / "run") == ["step-12", "step-13"]
    kbl_command(*command("run", "--steps", 40))
    assert weights(tmp_path / "run") == weights(tmp_path / "straight")

    shutil.rmtree(tmp_path / "run" / "checkpoints" / "step-24")
    assert "up to step 24, are gone" in kbl_command(*command("run", "--steps", 50), status=2)


def test_a_run_whose_rate_never_held_is_not_made_longer(tmp_path, kbl_command):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    refusal = kbl_command(*pretraining(tmp_path, tmp_path / "run", "--steps", 40), status=2)
    assert "its rate never holds" in refusal


@pytest.mark.slow
def test_a_held_out_loss_that_rises_is_pointed_out(inputs, tmp_path, kbl_command, monkeypatch):
    losses = iter([4.0, 3.0, 3.5])
    monkeypatch.setattr(CorpusScorer, "quick", lambda self: {"mlm_loss": next(losses)})
    dev = "--dev", inputs / "corpus.txt"
    [report] = kbl_command(*pretraining(inputs, tmp_path, "--steps", 60, *dev))
    assert report["step"] == 50
    assert "rose from 3.000 at step 50 to 3.500" in kbl_command.log


@pytest.mark.slow
def test_the_curve_of_other_held_out_text_is_dropped(inputs, tmp_path, kbl_command, monkeypatch):
    losses = chain([3.0] * 3, repeat(3.5))
    other = tmp_path / "other.txt"
    monkeypatch.setattr(CorpusScorer, "quick", lambda self: {"mlm_loss": next(losses)})
    other.write_text((inputs / "corpus.txt").read_text() * 2)
    run = pretraining(inputs, tmp_path / "run", "--hold", 0.8)
    kbl_command(*run, "--steps", 60, "--dev", inputs / "corpus.txt")
    kbl_command(*run, "--steps", 70, "--dev", other)
    assert (
        "earlier dev scores are dropped" in kbl_command.log and "rose from" not in kbl_command.log
    )
