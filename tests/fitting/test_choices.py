"""Precision, XLA and remat follow the device and the run, and a run that has begun keeps them."""

import json
import threading

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras, layers_within
from keras_bert_layers.devices import choices, hardware
from keras_bert_layers.devices.hardware import Device
from keras_bert_layers.fitting.supervisor import Supervisor
from keras_bert_layers.jobs import computing
from keras_bert_layers.layers.block import EncoderBlock
from keras_bert_layers.models import launches
from keras_bert_layers.models.precision import computing_in
from tests.fitting.support import pretraining, weights
from tests.helpers import newer_encoder, randomised, small_encoder

H100, T4 = Device("GPU", (9, 0)), Device("GPU", (7, 5))
CPU, TPU = Device("CPU"), Device("TPU")


def base(tokens, steps):
    return choices.Work(12, 768, 3072, tokens, steps)


SST2, MRPC = base(425, 2105), base(1700, 345)


@pytest.mark.parametrize(
    ("device", "work", "asked", "chosen"),
    [
        (H100, SST2, ("auto", None), ("mixed_bfloat16", True)),
        (H100, base(16384, 300), ("auto", None), ("mixed_bfloat16", True)),
        (H100, MRPC, ("auto", None), ("float32", False)),
        (H100, MRPC, ("auto", True), ("mixed_bfloat16", True)),
        (H100, SST2, ("auto", False), ("float32", False)),
        (H100, SST2, ("mixed_float16", None), ("mixed_float16", True)),
        (H100, SST2, ("mixed_bfloat16", False), ("mixed_bfloat16", False)),
        (T4, SST2, ("auto", None), ("float32", False)),
        (CPU, base(425, 10**6), ("auto", None), ("float32", False)),
        (CPU, MRPC, ("auto", True), ("float32", True)),
        (TPU, MRPC, ("auto", None), ("mixed_bfloat16", True)),
    ],
)
def test_bfloat16_and_xla_come_together_where_a_run_repays_them(device, work, asked, chosen):
    assert choices.precision_and_xla(device, work, *asked) == chosen


def test_only_short_steps_share_a_launch():
    works = SST2, base(5100, 1), base(16384, 1)
    found = [choices.steps_per_launch(H100, work, "mixed_bfloat16") for work in works]
    assert found == [16, 16, 1] and choices.steps_per_launch(CPU, SST2, "float32") == 1


@pytest.mark.eager
@pytest.mark.parametrize(("memory", "remat"), [(80e9, False), (5e5, True)])
def test_remat_goes_by_the_devices_memory(
    memory, remat, inputs, tmp_path, kbl_command, monkeypatch
):
    monkeypatch.setattr(computing, "memory_of", lambda strategy: memory)
    seen = []
    note = lambda self, logs: seen.append(self.model.encoder.remat)  # noqa: E731
    monkeypatch.setattr(Supervisor, "on_train_begin", note)
    kbl_command(*pretraining(inputs, tmp_path, "--steps", 1))
    assert seen == [remat] and ("computed twice" in kbl_command.log) == remat


def test_modernbert_at_32_by_128_needs_no_remat_on_a_card_of_16_gb():
    work = choices.Work(22, 768, 1152, 32 * 128, 1)
    needed = choices.activation_bytes(work, work.tokens, "mixed_bfloat16", xla=True)
    assert needed < choices.free_bytes(16e9, weights=150_000_000)


def test_a_containers_limit_is_the_cpus_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "CONTAINER_LIMIT", limit := tmp_path / "memory.max")
    physical = hardware.memory_of(kbl.strategy("one"))
    for written, expected in [("max", physical), ("4096", 4096), (str(1 << 60), physical)]:
        limit.write_text(f"{written}\n")
        assert hardware.memory_of(kbl.strategy("one")) == expected


@pytest.mark.slow
def test_a_run_keeps_its_choice_and_resumes_bit_for_bit(inputs, tmp_path, kbl_command, monkeypatch):
    def stop(self, batch, logs=None):
        if self.step == 13:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(computing, "device_of", lambda strategy: H100)
        patch.setattr(choices, "SECONDS_PER_BLOCK", 1.0)
        kbl_command(*pretraining(inputs, tmp_path / "straight", "--steps", 60))
        assert "in mixed_bfloat16, compiled by XLA" in kbl_command.log
        patch.setattr(Supervisor, "on_train_batch_begin", stop)
        command = pretraining(inputs, tmp_path / "stopped", "--steps", 60)
        kbl_command(*command, status=130)
    assert "precision was auto" in kbl_command(*command, "--precision", "float32", status=2)
    results = kbl_command(*command)
    assert "in mixed_bfloat16, compiled by XLA.\nResuming after step 10" in kbl_command.log
    assert weights(tmp_path / "stopped") == weights(tmp_path / "straight")
    assert kbl_command(*command, "--precision", "mixed_bfloat16") == results
    facts = json.loads((tmp_path / "stopped/keras_bert_layers_provenance.json").read_text())
    assert facts["settings"]["precision"] == "mixed_bfloat16"


@pytest.mark.eager
def test_half_precision_is_for_the_step_and_dev_scores_are_float32s(
    inputs, tmp_path, kbl_command, monkeypatch
):
    seen, transform = set(), EncoderBlock.transform

    def noted(block, x, positions, *more):
        seen.add((bool(positions.training), x.dtype.name))
        return transform(block, x, positions, *more)

    monkeypatch.setattr(EncoderBlock, "transform", noted)
    files = "--train", inputs / "table.tsv", "--dev", inputs / "table.tsv", "--out", tmp_path
    flags = "--model", inputs / "model", "--steps", 2, "--precision", "mixed_bfloat16"
    [found] = kbl_command("finetune", "classify", *files, *flags)
    assert seen == {(True, "bfloat16"), (False, "float32")}
    served = kbl.evaluate(tmp_path, inputs / "table.tsv")
    assert found["calibration_error"] == pytest.approx(served["calibration_error"], abs=1e-6)


@pytest.mark.parametrize("family", ["modernbert", "deberta-v2", "albert"])
def test_a_model_that_changes_its_precision_computes_as_one_built_in_it(family):
    model, half = (
        randomised(kbl.Pretrainer(newer_encoder(family, dtype=dtype), nsp=False))
        for dtype in ("float32", "mixed_bfloat16")
    )
    inputs = model.tokenizer(["snow in oslo"]) | {"mask_positions": tf.constant([[1, 2]])}
    with computing_in("mixed_bfloat16", [model]):
        np.testing.assert_array_equal(model(inputs)["mlm_logits"], half(inputs)["mlm_logits"])
        assert model.encoder.blocks[0].qkv.kernel.level.block_dtype == "bfloat16"
    assert {layer.compute_dtype for layer in layers_within(model)} == {"float32"}


@pytest.mark.parametrize(("epochs", "compiled"), [(1, False), (10**3, True)])
def test_auto_in_python_chooses_as_the_command_does(epochs, compiled, monkeypatch):
    monkeypatch.setattr(launches, "device_of", lambda strategy: H100)
    model = kbl.Classifier(small_encoder(), 2)
    model.compile(keras.optimizers.SGD())
    data = kbl.dataset(model, text=["tea"] * 80, labels=[0, 1] * 40, batch_size=2)
    launches.launching(model, {"x": data, "epochs": epochs})
    assert model.training_steps.xla == compiled
    launches.launching(model, {"x": data.take(4), "epochs": epochs})
    assert not model.training_steps.xla, "the shapes of other data are not known"


@pytest.mark.eager
def test_training_goes_on_while_a_checkpoint_is_written(inputs, tmp_path, kbl_command, monkeypatch):
    save, went_on, saved = safetensors.numpy.save_file, threading.Event(), []

    def slow_save(arrays, *more):
        if "batches" in arrays:
            saved.append((went_on.wait(60), int(arrays["batches"])))
        save(arrays, *more)

    def note(self, batch, logs=None):
        if self.step == 8:
            assert not (tmp_path / "checkpoints/step-5").exists()
            went_on.set()

    monkeypatch.setattr(safetensors.numpy, "save_file", slow_save)
    monkeypatch.setattr(Supervisor, "on_train_batch_begin", note)
    kbl_command(*pretraining(inputs, tmp_path, "--steps", 10))
    assert saved == [(True, 5), (True, 10)]
    history = json.loads((tmp_path / "checkpoints/step-5/history.json").read_text())
    assert history["train"][-1]["step"] == 5
