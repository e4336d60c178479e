"""What a TPU or a recent GPU would meet, as far as a CPU can imitate it."""

import shlex
import sys
from contextlib import ExitStack
from unittest import mock

import fsspec
import pytest
import tensorflow as tf
import yaml

import keras_bert_layers as kbl
from keras_bert_layers.devices.exactness import exact_float32
from keras_bert_layers.devices.hardware import Device, describe_precision
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.serving import loader
from keras_bert_layers.serving.inspection import nodes_of
from keras_bert_layers.serving.instructions import instructions
from tests.data import ROOT
from tests.helpers import KBL, run, run_python
from tests.serving.support import small_model


@pytest.mark.slow
def test_tensorflows_own_tpu_strategy_traces_every_job_and_answers(tmp_path):
    run(sys.executable, "-m", "tests.accelerators.on_tpu", tmp_path)


@pytest.mark.slow
def test_an_export_is_tied_to_no_device_of_the_training_machine(tmp_path):
    model, elsewhere = small_model("embed"), "/job:localhost/replica:0/task:0/device:TPU:0"
    norm = model.encoder.embedding.norm
    call = type(norm).__call__

    def pinned(self, *args, **kwargs):
        with tf.device(elsewhere):
            return call(self, *args, **kwargs)

    with mock.patch.object(type(norm), "__call__", pinned):
        export = kbl.export(model, tmp_path)
    assert {node.device for node in nodes_of(loader.read_graph(export))} == {"", "/device:CPU:0"}


@pytest.mark.parametrize("gpus", [[], ["a GPU"]])
def test_tensorfloat_32_is_off_only_while_a_gpu_computes_an_answer(gpus):
    enabled = tf.config.experimental.tensor_float_32_execution_enabled
    seen = []

    def signature(text):
        seen.append(enabled())
        return {"embedding": tf.zeros((1, 2)), "truncated": tf.constant([False])}

    functions = mock.MagicMock(device=Device("CPU"), __getitem__=lambda _, name: signature)
    answers = Predictor(small_model("embed").task, functions).stream([{"text": "a"}])
    with mock.patch.object(tf.config, "get_visible_devices", return_value=gpus):
        next(answers)
    assert seen == [not gpus] and enabled()


@pytest.mark.parametrize("before", [True, False])
def test_answers_that_overlap_or_fail_leave_tensorfloat_32_as_it_was(before, monkeypatch):
    settings = tf.config.experimental
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    settings.enable_tensor_float_32_execution(before)
    try:
        first = ExitStack()
        first.enter_context(exact_float32())
        with pytest.raises(KeyError), exact_float32():
            first.close()  # as another thread that began earlier would
            assert not settings.tensor_float_32_execution_enabled()
            raise KeyError
        assert settings.tensor_float_32_execution_enabled() == before
    finally:
        settings.enable_tensor_float_32_execution(True)


def test_training_says_when_tensorfloat_32_is_on(monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [(7, 5)])
    details = {"get_device_details": lambda gpu: {"compute_capability": gpu}}
    with mock.patch.multiple(tf.config.experimental, **details):
        assert describe_precision("float32") == "float32"
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [(8, 0)])
        assert "TensorFloat-32" in describe_precision("float32")
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
        assert describe_precision("float32") == "float32"


@pytest.mark.slow
def test_nvidias_variable_makes_xlas_matmuls_exact_too():
    code = """
        import tensorflow as tf, keras_bert_layers
        square = tf.function(lambda x: x @ x, jit_compile=True)
        print(square.experimental_get_compiler_ir(tf.ones((8, 8)))("hlo"))
    """
    assert "operand_precision={highest,highest}" in run_python(code, NVIDIA_TF32_OVERRIDE="0")


def test_the_checks_process_sees_no_gpu(exported, tmp_path, monkeypatch):
    (script := tmp_path / "show.py").write_text(
        "import os; exit(os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    monkeypatch.setattr(loader, "SCRIPT", script)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with pytest.raises(loader.LoaderError, match=r": -1$"):
        loader.try_batches(exported("embed")[1], [])


def test_an_abort_while_tensorflow_is_imported_shows_what_it_said(tmp_path):
    (tmp_path / "tensorflow.py").write_text("import os; os.write(2, b'Bad libtpu.'); os.abort()")
    environment = {"PYTHONPATH": str(tmp_path), "TF_CPP_MIN_LOG_LEVEL": None}
    said = run(KBL, "check", tmp_path, status=-6, **environment).stderr
    assert "Bad libtpu." in said and "importing TensorFlow ended the process" in said


def test_an_export_in_a_store_that_no_server_reads_is_first_copied(exported, tmp_path, monkeypatch):
    export, store = exported("embed")[1], fsspec.filesystem("memory")
    store.put(str(export), "/printed/vectors/1", recursive=True)
    monkeypatch.chdir(tmp_path)
    _, *_, copy, serve, _ = instructions("memory://printed/vectors/1").split("\n\n")
    assert "memory://" not in serve and f"source={tmp_path}/vectors," in serve
    _, _, code, *arguments = shlex.split(copy.partition("\n")[2].replace("\\\n", ""))
    monkeypatch.setattr(sys, "argv", ["-c", *arguments])
    exec(code, {})
    found = (
        sorted(x.relative_to(to) for x in to.rglob("*.*"))
        for to in (export, tmp_path / "vectors/1")
    )
    assert next(found) == next(found)


def test_the_kubernetes_job_is_valid_shares_memory_and_does_not_retry_a_refusal():
    validation = pytest.importorskip("kubernetes_validate")
    *_, job = manifests = [
        *yaml.safe_load_all((ROOT / "training/launch/kubernetes.yaml").read_text())
    ]
    for manifest in manifests:
        validation.validate(manifest, "1.35", strict=True)
    pod, refusal = job["spec"]["template"]["spec"], job["spec"]["podFailurePolicy"]["rules"][0]
    assert (refusal["action"], refusal["onExitCodes"]["values"]) == ("FailJob", [2])
    assert pod["restartPolicy"] == "Never"  # or the policy would not apply
    [name] = (
        x["name"] for x in pod["containers"][0]["volumeMounts"] if x["mountPath"] == "/dev/shm"
    )
    assert [x["emptyDir"]["medium"] for x in pod["volumes"] if x["name"] == name] == ["Memory"]
