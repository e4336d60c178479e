"""Nothing mixes two runs up, or overwrites a model unasked."""

import json
import shutil

import pytest

from keras_bert_layers.io.locks import locked
from tests.fitting.cluster import two_workers
from tests.fitting.support import pretraining, weights
from tests.helpers import KBL


def test_a_second_command_is_refused_while_the_first_holds_the_folder(
    inputs, tmp_path, kbl_command
):
    with locked(tmp_path):
        assert "in use by another command" in kbl_command(*pretraining(inputs, tmp_path), status=2)
    assert not (tmp_path / "run.json").exists()


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"author": "someone else"}, "holds no run to resume"),
        ({"format_version": 1, "settings": {"task": "pretrain"}}, "would be overwritten"),
    ],
)
def test_a_model_beside_a_run_json_is_not_overwritten(
    record, message, inputs, tmp_path, kbl_command
):
    model = shutil.copytree(inputs / "model", tmp_path / "model")
    (model / "run.json").write_text(json.dumps(record))
    assert message in kbl_command(*pretraining(inputs, model, "--model", model), status=2)
    assert weights(model) == weights(inputs / "model")


def test_a_model_that_arrives_during_the_run_is_not_overwritten(
    inputs, tmp_path, kbl_command, monkeypatch
):
    def arrive(*_):
        shutil.copytree(inputs / "model", tmp_path, dirs_exist_ok=True)

    monkeypatch.setattr("keras_bert_layers.jobs.training.draw_curves", arrive)
    assert "would be overwritten" in kbl_command(
        *pretraining(inputs, tmp_path, "--steps", 2, "--checkpoint-every", 2), status=2
    )
    assert weights(tmp_path) == weights(inputs / "model")
    assert (tmp_path / "checkpoints" / "step-2").is_dir()


def test_a_run_inside_its_corpus_resumes_and_misses_its_weights(inputs, tmp_path, kbl_command):
    shutil.copy(inputs / "corpus.txt", tmp_path)
    command = "pretrain", tmp_path, *pretraining(inputs, tmp_path / "run", "--steps", 2)[2:]
    assert kbl_command(*command) == kbl_command(*command)
    (tmp_path / "run" / "model.safetensors").unlink()
    assert "has finished, but it now lacks model.safetensors" in kbl_command(*command, status=2)


def test_an_absurd_batch_size_is_refused(inputs, tmp_path, kbl_command):
    command = pretraining(inputs, tmp_path, "--batch-size", 10**12)
    assert "is too large: at 32 tokens, the limit is 2,097,152" in kbl_command(*command, status=2)


@pytest.mark.slow
def test_workers_with_different_files_or_rates_are_refused(inputs, tmp_path):
    (tmp_path / "other.txt").write_text("Other words.\n\nMore words.")

    def command(index):
        name, corpus, *flags = pretraining(inputs, tmp_path / "run", "--learning-rate", index + 1)
        return KBL, name, tmp_path / "other.txt" if index else corpus, *flags

    with two_workers(command, tmp_path) as workers:
        assert [worker.wait(200) for worker in workers] == [2, 2]
        for worker in workers:
            assert "different data or settings: corpus is " in worker.log()
            assert "learning_rate is 1.0 on the first and 2.0 on worker 1" in worker.log()
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("mistake", [("--model", "./missing"), ("--out", "/dev/null")])
def test_a_worker_that_exits_at_start_up_gets_the_other_one_message(mistake, inputs, tmp_path):
    def command(index):
        return KBL, *pretraining(inputs, tmp_path / "run", *mistake * index)

    with two_workers(command, tmp_path) as workers:
        assert [worker.wait(200) for worker in workers] in ([1, 2], [2, 2])
        assert "Traceback" not in workers[0].log() + workers[1].log()
        assert "kbl: error: " in workers[0].log() and "worker" in workers[0].log().splitlines()[-1]
