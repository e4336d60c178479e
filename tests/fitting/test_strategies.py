import sys
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from keras_bert_layers.tasks.datasets import check_batch_size
from tests.fitting import scenarios
from tests.fitting.cluster import finish, two_workers
from tests.helpers import run

SCENARIOS = (sys.executable, "-m", "tests.fitting.scenarios")


@pytest.fixture(scope="module")
def one_device():
    return {
        "ours": scenarios.ours(kbl.strategy("one"), 1),
        "own": scenarios.own(kbl.strategy("one")),
    }


def check(path, one_device):
    found = np.load(path)
    assert_allclose(found["ours"], one_device["ours"], atol=1e-5, rtol=0)
    assert_allclose(found["own"], one_device["own"], atol=1e-5, rtol=0)
    assert_allclose(found["half"][10:], one_device["ours"][10:], atol=6e-3)
    assert_allclose(found["half"][:10], one_device["ours"][:10], atol=0.06)
    assert (found["masks"][0] != found["masks"][1]).any()


def on_each_keras(*halves):
    """Crossed so that each half precision meets each Keras and each strategy."""
    cases = list(zip("01", halves, strict=True))
    return pytest.mark.parametrize(("legacy", "half"), cases, ids=["Keras 3", "tf-keras"])


@pytest.mark.slow
@on_each_keras("mixed_bfloat16", "mixed_float16")
def test_two_devices_with_accumulation_equal_one(legacy, half, one_device, tmp_path):
    run(*SCENARIOS, "mirrored:2", half, tmp_path / "0.npz", TF_USE_LEGACY_KERAS=legacy)
    check(tmp_path / "0.npz", one_device)


@pytest.mark.slow
@on_each_keras("mixed_float16", "mixed_bfloat16")
def test_two_workers_with_accumulation_equal_one(legacy, half, one_device, tmp_path):
    def command(index):
        return *SCENARIOS, "auto", half, tmp_path / f"{index}.npz"

    with two_workers(command, tmp_path, TF_USE_LEGACY_KERAS=legacy) as workers:
        finish(workers)
    for index in range(2):
        check(tmp_path / f"{index}.npz", one_device)


def test_a_tpu_is_sought_only_by_name():
    with (
        mock.patch.object(tf.distribute.cluster_resolver, "TPUClusterResolver") as resolver,
        mock.patch.object(tf.config, "experimental_connect_to_cluster"),
        mock.patch.object(tf.tpu.experimental, "initialize_tpu_system"),
        mock.patch.object(tf.distribute, "TPUStrategy") as strategy,
    ):
        kbl.strategy()
        with pytest.raises(kbl.InputError, match="tpu:NAME"):
            kbl.strategy("tpu")
        resolver.assert_not_called()
        assert kbl.strategy("tpu:mine") is strategy.return_value
        resolver.assert_called_once_with(tpu="mine")


def test_mistakes_are_named(monkeypatch):
    with pytest.raises(kbl.InputError, match="7 cannot be divided among 2 replicas"):
        check_batch_size(7, mock.Mock(num_replicas_in_sync=2))
    with pytest.raises(kbl.InputError, match="needs a cluster in TF_CONFIG"):
        kbl.strategy("multi-worker")
    monkeypatch.setenv("TF_CONFIG", "{")
    with pytest.raises(kbl.InputError, match="TF_CONFIG does not describe"):
        kbl.strategy()
