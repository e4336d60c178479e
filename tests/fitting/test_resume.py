"""Runs that are stopped, killed and started again."""

import errno
import json
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import keras_bert_layers as kbl
from keras_bert_layers.fitting import supervisor
from keras_bert_layers.fitting.supervisor import Supervisor
from tests.fitting.cluster import finish, two_workers
from tests.fitting.support import pretraining, weights
from tests.helpers import KBL, randomised, run
from tests.shortcuts import AS_THIS_PROCESS

STORED = Path(__file__).with_name("stored")

# The command, but a signal strikes worker argv[2] after step 7, or halfway through a write.
STRUCK = """
import json, os, signal, sys, safetensors.numpy
from keras_bert_layers.cli import main
from keras_bert_layers.fitting.supervisor import Supervisor
how, victim, *words = sys.argv[1:]
step, save = Supervisor.on_train_batch_end, safetensors.numpy.save_file

def struck_step(self, batch, logs):
    if self.step == 6:
        os.kill(os.getpid(), getattr(signal, how))
    step(self, batch, logs)

def struck_save(arrays, path, *more):
    save(arrays, path, *more)
    if arrays.get("batches") == 10:
        os.truncate(path, 100)
        os.kill(os.getpid(), signal.SIGKILL)

if how == "writing":
    safetensors.numpy.save_file = struck_save
elif str(json.loads(os.environ.get("TF_CONFIG", "{}")).get("task", {}).get("index", 0)) == victim:
    Supervisor.on_train_batch_end = struck_step
sys.exit(main(words))
"""


def checkpoints(folder):
    return sorted(entry.name for entry in (folder / "checkpoints").iterdir())


@pytest.mark.slow
@pytest.mark.traced
def test_a_run_killed_during_a_write_ends_bit_identical(inputs, tmp_path, kbl_command):
    kbl_command(*pretraining(inputs, tmp_path / "straight"))
    command = pretraining(inputs, tmp_path / "killed")
    struck = sys.executable, "-c", STRUCK, "writing", 0
    run(*struck, *command, status=-signal.SIGKILL, **AS_THIS_PROCESS)

    refusal = kbl_command(*command, "--seed", 1, "--mask-rate", 0.2, status=2)
    assert "mask_rate was 0.15 and is now 0.2; seed was 0 and is now 1" in refusal
    [results] = kbl_command(*command)
    assert "Resuming after step 5 of 20" in kbl_command.log
    assert weights(tmp_path / "killed") == weights(tmp_path / "straight")
    assert checkpoints(tmp_path / "killed") == ["step-10", "step-15", "step-20"]
    assert (tmp_path / "killed" / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert list(tmp_path.glob("killed/logs/events.out.tfevents.*"))
    assert kbl_command(*command) == [results]
    assert "already finished" in kbl_command.log


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_first(number, inputs, tmp_path, kbl_command, monkeypatch):
    def command(out):
        files = ("--train", inputs / "table.tsv", "--dev", inputs / "table.tsv", "--out", out)
        precision = "mixed_float16" if number == signal.SIGINT else "float32"
        flags = ("--epochs", 3, "--batch-size", 16, "--precision", precision)
        return "finetune", "classify", "--model", inputs / "model", *files, *flags

    expected = kbl_command(*command(tmp_path / "straight"))
    with monkeypatch.context() as patch:

        def strike(self, batch, logs=None):
            if batch == 6:
                signal.raise_signal(number)

        patch.setattr(Supervisor, "on_train_batch_begin", strike)
        assert "Saved step 7" in kbl_command(*command(tmp_path / "run"), status=128 + number)
    assert kbl_command(*command(tmp_path / "run")) == expected
    assert weights(tmp_path / "run") == weights(tmp_path / "straight")


@pytest.mark.slow
def test_a_killed_worker_stops_the_job_and_a_restart_resumes_it(inputs, tmp_path):
    straight, struck = (pretraining(inputs, tmp_path / name) for name in ("straight", "struck"))
    with two_workers(lambda _: (KBL, *straight), tmp_path) as workers:
        finish(workers)
    with two_workers(
        lambda _: (sys.executable, "-c", STRUCK, "SIGKILL", 1, *struck), tmp_path
    ) as workers:
        assert workers[0].wait(300) != 0
        assert "worker" in workers[0].log()[-2000:]
    with two_workers(
        lambda _: (sys.executable, "-c", STRUCK, "SIGTERM", 1, *struck), tmp_path
    ) as workers:
        assert [worker.wait(300) for worker in workers] == [128 + signal.SIGTERM] * 2
    assert checkpoints(tmp_path / "struck") == ["step-5", "step-7"]
    with two_workers(lambda _: (KBL, *struck), tmp_path) as workers:
        finish(workers)
    assert weights(tmp_path / "struck") == weights(tmp_path / "straight")


def test_a_non_finite_loss_stops_the_run_and_keeps_good_checkpoints(
    inputs, tmp_path, kbl_command, monkeypatch
):
    def poison(self, batch, logs=None):
        if batch == 7:
            self.model.head["mlm"].bias.assign(self.model.head["mlm"].bias * np.nan)

    monkeypatch.setattr(Supervisor, "on_train_batch_begin", poison)
    message = kbl_command(*pretraining(inputs, tmp_path), status=1)
    assert "The loss is nan at step 8. The last good checkpoint" in message
    assert checkpoints(tmp_path) == ["step-5"]
    assert not (tmp_path / "config.json").exists()


def test_the_host_waits_only_to_log_or_save_and_still_sees_a_bad_loss(
    inputs, tmp_path, kbl_command, monkeypatch
):
    looks, look = [], Supervisor._look
    monkeypatch.setattr(supervisor, "LOOK_SECONDS", 1e9)
    monkeypatch.setattr(Supervisor, "_look", lambda s, v: looks.append(s.step) or look(s, v))

    def poison_one_step(self, batch, logs=None):
        if batch == 41:
            self.stepper.metrics["loss"].update_state(np.nan, 1.0)

    monkeypatch.setattr(Supervisor, "on_train_batch_begin", poison_one_step)
    command = pretraining(inputs, tmp_path, "--steps", 400, "--checkpoint-every", 25)
    assert "The loss is nan at step 50" in kbl_command(*command, status=1)
    assert (looks, checkpoints(tmp_path)) == ([1, 20, 25, 40, 50], ["step-25"])
    assert "Training on 1 x CPU, in float32, without XLA." in kbl_command.log


def test_a_full_disk_and_changed_data_are_named(inputs, tmp_path, kbl_command, monkeypatch):
    shutil.copytree(inputs, tmp_path / "in")
    save = safetensors.numpy.save_file

    def fill(arrays, path, *more):
        if arrays.get("batches", 0) > 5:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(arrays, path, *more)

    monkeypatch.setattr(safetensors.numpy, "save_file", fill)
    command = pretraining(tmp_path / "in", tmp_path / "run")
    assert "the disk is full" in kbl_command(*command, status=2)
    assert checkpoints(tmp_path / "run") == ["step-5"]
    (tmp_path / "in" / "corpus.txt").write_text("Other words.\n\nMore words.")
    assert "corpus was" in kbl_command(*command, status=2)


@pytest.mark.slow
def test_a_finished_run_is_not_taken_for_another(inputs, tmp_path, kbl_command):
    inputs = shutil.copytree(inputs, tmp_path / "in")
    command = pretraining(inputs, tmp_path / "run")
    assert "unigram_loss" not in kbl_command(*command)[0]
    assert "unigram_loss" in kbl_command(*command, "--dev", inputs / "corpus.txt")[0]

    tuning = ("finetune", "classify", "--train", inputs / "table.tsv", *command[2:])
    assert "task was pretrain and is now classify" in kbl_command(*tuning, status=2)
    kbl.save(randomised(kbl.load(inputs / "model"), seed=1), inputs / "model", overwrite=True)
    assert "settings: model was" in kbl_command(*command, status=2)


@pytest.mark.slow
def test_what_a_run_keeps_is_tied_to_what_made_it(inputs, tmp_path, kbl_command):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    kbl_command(*pretraining(inputs, ours))
    kbl_command(*pretraining(inputs, theirs, "--seed", 1))
    right = weights(ours)
    shutil.copy(theirs / "model.safetensors", ours)
    assert "no longer the file that it wrote" in kbl_command(*pretraining(inputs, ours), status=2)

    record = json.loads((ours / "run.json").read_text())
    del record["results"]  # as if it had been stopped
    (ours / "run.json").write_text(json.dumps(record))
    shutil.copytree(
        theirs / "checkpoints/step-20", ours / "checkpoints/step-20", dirs_exist_ok=True
    )
    assert "another run's checkpoint" in kbl_command(*pretraining(inputs, ours), status=2)

    shutil.rmtree(ours / "checkpoints/step-20")
    kbl_command(
        "corpus", inputs / "corpus.txt", "--model", inputs / "model", "--out", ours / "corpus"
    )
    [shard] = ours.glob("corpus/shards/*")
    data = shard.read_bytes()
    shard.write_bytes(data[:-40] + data[-40:][::-1])  # its last tokens
    kbl_command(*pretraining(inputs, ours))
    assert weights(ours) == right


def test_a_run_is_not_resumed_with_other_names_for_its_labels(inputs, tmp_path, kbl_command):
    (table := tmp_path / "a.csv").write_text("text,label\ngood tea,1\nbad tea,0\n")
    (names := tmp_path / "names").write_text("bad\ngood")
    flags = "--model", inputs / "model", "--train", table, "--labels", names, "--steps", 1
    kbl_command("finetune", "classify", *flags, "--out", tmp_path / "run")
    names.write_text("good\nbad")
    refusal = kbl_command("finetune", "classify", *flags, "--out", tmp_path / "run", status=2)
    assert "the model's labels was ['bad', 'good']" in refusal


def test_a_stored_run_and_corpus_of_format_1_still_resume(tmp_path, kbl_command, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    store = (tmp_path / "run" / "corpus" / "tokens.bin").stat().st_mtime_ns
    monkeypatch.setattr("keras_bert_layers.jobs.pretrain.remove_folder", lambda *_: None)
    [results] = kbl_command(*pretraining(Path(), "run"))
    assert "Resuming after step 5 of 20" in kbl_command.log
    assert (tmp_path / "run" / "corpus" / "tokens.bin").stat().st_mtime_ns == store
    assert "are not those that it would have drawn" in kbl_command.log
    # What 5ce0794 made of this run. An unbroken one, in the first release, drew other rows.
    assert results == pytest.approx(json.loads((STORED / "resumed.json").read_text()), abs=1e-4)
    assert results.keys() == json.loads((STORED / "unbroken.json").read_text()).keys()


def test_a_stored_checkpoint_of_format_1_is_restored_whole(tmp_path, kbl_command, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    restored = {}

    def note(self, logs=None):
        restored.update({name: variable.numpy() for name, variable in self.state.items()})

    monkeypatch.setattr(Supervisor, "on_train_begin", note)
    kbl_command(*pretraining(Path(), "run"))
    stored = safetensors.numpy.load_file(STORED / "run/checkpoints/step-5/state.safetensors")
    np.testing.assert_equal(restored, stored)
