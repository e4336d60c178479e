"""What only a real GPU can show. `make test-gpu` runs these, and other runs hide the GPU."""

import numpy as np
import pytest
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.devices import cudnn
from keras_bert_layers.devices.hardware import device_of, memory_of
from keras_bert_layers.inference.signatures import device_of_model
from keras_bert_layers.serving import loader
from keras_bert_layers.serving.loader import Request
from tests.accelerators.answers import TASKS, model_of, rows_for, share_that_agrees
from tests.accelerators.test_answering import CASES
from tests.accelerators.test_compiled import AROUND_THE_CALL, update_error
from tests.serving.support import predicted, served

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not device_of(kbl.strategy("one")).has_cudnn_attention, reason="needs Ampere or later"
    ),
]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("with_bias", [False, True])
@pytest.mark.parametrize("length", [56, 512])
def test_cudnn_agrees_with_the_plain_kernel(length, with_bias, dtype):
    assert cudnn.works(length, 64, with_bias, dtype)


@pytest.mark.parametrize("case", AROUND_THE_CALL)
def test_a_fused_step_has_float32s_update(case):
    assert update_error(*AROUND_THE_CALL[case]) < 1.5


def test_the_devices_memory_is_what_tensorflow_can_fill():
    memory = memory_of(kbl.strategy("one"))
    assert np.isfinite(tf.reduce_max(tf.zeros(int(memory / 16))))
    with pytest.raises(tf.errors.ResourceExhaustedError):
        tf.zeros(int(memory / 2))


@pytest.mark.parametrize("case", CASES)
def test_half_precision_is_near_float32_and_float32_is_the_cpus(case):
    task, family = case.split(":")
    rows = rows_for(task, 300)
    with tf.device("CPU"):
        on_cpu = kbl.predict(model_of(task, family), **rows)
    model = model_of(task, family)
    assert device_of_model(model).kind == "GPU"
    assert share_that_agrees(kbl.predict(model, **rows), on_cpu, 1e-4) > 0.99
    half = kbl.predict(model, **rows, precision="mixed_float16")
    assert share_that_agrees(half, on_cpu, 2e-2) > 0.9


@pytest.mark.parametrize("task", TASKS)
def test_a_gpu_export_answers_as_its_model_does(task, tmp_path, monkeypatch):
    model = model_of(task)
    export = kbl.export(model, tmp_path, target="gpu")
    monkeypatch.setattr(loader, "NO_GPU", {})  # the C++ loader gets the GPU, as in a server
    requests = [Request("serving_default", rows_for(task, n, seed=n)) for n in (1, 2, 30, 400)]
    found = served(export, requests, xla=True)
    assert share_that_agrees(found, predicted(model, requests), 2e-2) > 0.9
