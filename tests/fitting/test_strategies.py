import json
import sys
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from keras_bert_layers.devices.hardware import describe, gpu_cure
from keras_bert_layers.fitting import strategies
from keras_bert_layers.fitting.batching import check_batch_size
from keras_bert_layers.layers.dropout import Dropout
from tests.fitting import heads, scenarios
from tests.fitting.cluster import finish, two_workers
from tests.helpers import run

SCENARIOS = (sys.executable, "-m", "tests.fitting.scenarios")


@pytest.fixture(scope="module")
def one_device():
    return {
        "ours": scenarios.ours(kbl.strategy("one"), 1),
        "muon": scenarios.ours(kbl.strategy("one"), 1, algorithm="muon"),
        "lora": scenarios.ours(kbl.strategy("one"), 1, lora=True),
        "several": scenarios.several(kbl.strategy("one"), 1),
        "scored": scenarios.scored(kbl.strategy("one")),
        "wrapped": scenarios.wrapped(kbl.strategy("one"), 1),
        "own": scenarios.own(kbl.strategy("one")),
    }


@pytest.fixture(autouse=True)
def without_mocked_strategies():
    yield
    strategies._join_cluster.cache_clear()
    strategies._connect_to_tpu.cache_clear()


def check(path, one_device, scaler_sums=False):
    found = np.load(path)
    for name, expected in one_device.items():
        assert_allclose(found[name], expected, atol=1e-5, rtol=0, err_msg=name)
    for half, whole in ("half", "ours"), ("muon_half", "muon"):
        assert_allclose(found[half][10:], one_device[whole][10:], atol=6e-3)
        assert_allclose(found[half][:10], one_device[whole][:10], atol=0.06)
    assert_allclose(found["xla"], one_device["ours"], atol=1e-5, rtol=0)
    assert [len(np.unique(drawn, axis=0)) for drawn in found["masks"]] == [16, 16]
    plain, scaled = found["exchanges"]  # loss scaling adds none. tf-keras's own replaces ours
    assert plain > 0 and scaled == (0 if scaler_sums else plain)


def on_each_keras(*halves, legacy_marks=()):
    """Crossed so that each half precision meets each Keras and each strategy."""
    cases = ("0", halves[0]), pytest.param("1", halves[1], marks=legacy_marks)
    return pytest.mark.parametrize(("legacy", "half"), cases, ids=["Keras 3", "tf-keras"])


@pytest.mark.slow
@on_each_keras("mixed_bfloat16", "mixed_float16")
def test_two_devices_with_accumulation_equal_one(legacy, half, one_device, tmp_path):
    run(*SCENARIOS, "mirrored:2", half, tmp_path / "0.npz", TF_USE_LEGACY_KERAS=legacy)
    check(tmp_path / "0.npz", one_device, scaler_sums=(legacy, half) == ("1", "mixed_float16"))


@pytest.mark.slow
@on_each_keras("mixed_float16", "mixed_bfloat16", legacy_marks=pytest.mark.exhaustive)
def test_two_workers_with_accumulation_equal_one(legacy, half, one_device, tmp_path):
    def command(index):
        return *SCENARIOS, "auto", half, tmp_path / f"{index}.npz"

    with two_workers(command, tmp_path, TF_USE_LEGACY_KERAS=legacy) as workers:
        finish(workers)
    for index in range(2):
        check(tmp_path / f"{index}.npz", one_device)
        found = np.load(tmp_path / f"{index}.npz")
        assert found["drawn_rows"].tolist() == [2]  # of each batch of four
        assert_allclose(found["drawn"], scenarios.drawn(kbl.strategy("one"))[0], atol=1e-5, rtol=0)


@pytest.mark.slow
def test_every_head_trains_on_two_devices_and_under_xla_as_on_one(tmp_path):
    run(sys.executable, "-m", "tests.fitting.heads", "mirrored:2", tmp_path / "0.npz")
    for name, found in np.load(tmp_path / "0.npz").items():
        expected = heads.trained(name, kbl.strategy("one"))
        assert_allclose(found, [expected] * 2, atol=1e-5, rtol=0, err_msg=name)


@pytest.mark.parametrize("name", ["triplets", "cosent"])
@pytest.mark.slow
def test_accumulating_keeps_the_negatives_of_the_whole_batch(name):
    whole, in_pieces = (heads.trained(name, kbl.strategy("one"), parts) for parts in (1, 4))
    assert_allclose(in_pieces, whole, atol=1e-5, rtol=0)


@pytest.mark.parametrize("xla", [False, True])
def test_sites_micro_batches_and_steps_draw_different_masks(xla):
    drawn = scenarios.masks(kbl.strategy("one"), xla)
    assert len(np.unique(drawn, axis=0)) == 16
    assert drawn.mean() == pytest.approx(0.5, abs=0.06)


def test_a_users_own_model_draws_different_masks_under_xla():
    draw = tf.function(
        lambda: [Dropout(0.5)(tf.ones(64), training=True) for _ in range(3)], jit_compile=True
    )
    assert len(np.unique([*draw(), *draw()], axis=0)) == 6


@pytest.mark.parametrize(("gpus", "expected"), [([], "AUTO"), (["GPU:0"], "NCCL")])
def test_gpu_hosts_are_joined_by_nccl(gpus, expected, monkeypatch):
    cluster = {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": "worker"}}))
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus)
    with mock.patch.object(strategies, "MultiWorkerMirroredStrategy") as joined:
        kbl.strategy()
    assert joined.call_args.kwargs["communication_options"].implementation.name == expected


@pytest.mark.parametrize(
    ("files", "cure"),
    [
        ({"sys/bus/pci/devices/0/vendor": "0x8086", "sys/bus/pci/devices/0/class": "0x0300"}, None),
        (
            {"sys/bus/pci/devices/0/vendor": "0x10de", "sys/bus/pci/devices/0/class": "0x0302"},
            "driver",
        ),
        ({"proc/driver/nvidia/version": ""}, "--gpus all"),
        ({"proc/driver/nvidia/version": "", "dev/nvidiactl": ""}, 'pip install ".[cuda]"'),
        ({"usr/lib/wsl/lib/libcuda.so": ""}, 'pip install ".[cuda]"'),
    ],
)
def test_a_gpu_that_tensorflow_cannot_use_gets_its_cure(files, cure, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cure in gpu_cure(tmp_path) if cure else gpu_cure(tmp_path) is None


def test_mirrored_warns_when_it_has_no_gpu(caplog):
    if tf.config.list_physical_devices("GPU"):
        pytest.skip("this machine has a GPU")
    assert describe(kbl.strategy("mirrored:1")) == "1 x CPU"
    assert "has no GPU, so the strategy mirrored:1 runs on the CPU" in caplog.text


def test_a_tpu_is_sought_only_by_name(monkeypatch):
    monkeypatch.setitem(sys.modules, "cloud_tpu_client", None)
    with (
        mock.patch.object(tf.distribute.cluster_resolver, "TPUClusterResolver") as resolver,
        mock.patch.object(tf.config, "experimental_connect_to_cluster"),
        mock.patch.object(tf.tpu.experimental, "initialize_tpu_system"),
        mock.patch.object(tf.distribute, "TPUStrategy") as strategy,
    ):
        kbl.strategy()
        with pytest.raises(kbl.InputError, match="tpu:NAME"):
            kbl.strategy("tpu")
        with pytest.raises(kbl.InputError, match=r'pip install "\.\[tpu\]"'):
            kbl.strategy("tpu:mine")
        resolver.assert_not_called()
        monkeypatch.setitem(sys.modules, "cloud_tpu_client", mock.Mock())
        assert kbl.strategy("tpu:mine") is kbl.strategy("tpu:mine") is strategy.return_value
        resolver.assert_called_once_with(tpu="mine")


def test_mistakes_are_named(monkeypatch):
    with pytest.raises(kbl.InputError, match="7 cannot be divided among 2 replicas"):
        check_batch_size(7, mock.Mock(num_replicas_in_sync=2))
    with pytest.raises(kbl.InputError, match="needs a cluster in TF_CONFIG"):
        kbl.strategy("multi-worker")
    for task in ({}, {"task": {"type": "worker", "index": 2}}, {"task": {"type": "ps"}}):
        cluster = {"cluster": {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}}
        monkeypatch.setenv("TF_CONFIG", json.dumps(cluster | task))
        with pytest.raises(kbl.InputError, match="must say which of its 2 workers this is"):
            kbl.strategy()
    monkeypatch.setenv("TF_CONFIG", "{")
    with pytest.raises(kbl.InputError, match="TF_CONFIG does not describe"):
        kbl.strategy()
