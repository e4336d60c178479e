"""Exports for a GPU: compiled, in half precision. Their graphs also run on a CPU."""

import numpy as np
import pytest
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.devices import passes
from keras_bert_layers.inference.manifest import read_manifest
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.inspection import needs_xla, nodes_of, ops_of
from keras_bert_layers.serving.instructions import BATCHING, BATCHING_PARAMETERS
from keras_bert_layers.serving.loader import LoaderError, Request, read_graph
from keras_bert_layers.serving.warmup import WARMUP, read_warmup
from keras_bert_layers.tasks.reply_size import MOST_CELLS
from tests.accelerators.answers import TASKS, model_of, overflowing, rows_for, share_that_agrees
from tests.helpers import slow_except, small_encoder
from tests.plain_keras.test_own_models import with_features
from tests.serving.support import (
    difference,
    place_tagger,
    predicted,
    run_batches,
    served,
    small_model,
)
from tests.serving.test_int8 import TEXTS

BATCHES = [Request("serving_default", {"text": ["Good tea.", "", "snow in Oslo " * 5]})]


@pytest.fixture(autouse=True)
def narrow_passes(monkeypatch):
    """So that a few hundred rows need every shape."""
    monkeypatch.setattr(passes, "GPU_SLOTS", 2048)


def matmul_types(export):
    matmuls = (node for node in nodes_of(read_graph(export)) if "MatMul" in node.op)
    return {tf.as_dtype(n.attr["T" if "T" in n.attr else "Ta"].type).name for n in matmuls}


def test_by_default_an_export_is_in_float32_and_not_compiled(exported):
    _, export = exported("embed")
    assert matmul_types(export) == {"float32"}
    assert not needs_xla(read_graph(export)) and not (export / BATCHING).exists()


@pytest.mark.parametrize("task", slow_except(TASKS, sample=["tag", "pretrain", "own"]))
def test_requests_of_any_size_get_the_models_answers(task, tmp_path):
    model = model_of(task)
    export = kbl.export(model, tmp_path, target="gpu", precision="float32")
    requests = [Request("serving_default", rows_for(task, n, seed=n)) for n in (1, 2, 30, 400)]
    found, expected = served(export, requests, xla=True), predicted(model, requests)
    assert share_that_agrees(found, expected, 1e-4) > 0.99
    assert difference(found[:3], expected[:3]) < 1e-4


@pytest.mark.slow
def test_the_target_is_the_one_flag_that_is_needed(tmp_path):
    model = small_model("embed")
    export = kbl.export(model, tmp_path, target="gpu")
    manifest, report = read_manifest(export), check(export)
    assert (manifest["precision"], manifest["xla"]) == ("mixed_float16", True)
    assert 0.9999 < manifest["agreement"]["value"] < 1 and "float16" in matmul_types(export)
    assert 0 < difference(served(export, BATCHES, xla=True), predicted(model, BATCHES)) < 5e-3
    assert report["problems"] == [] and "--enable_batching" in report["server_flags"]
    assert (export / BATCHING).read_text() == BATCHING_PARAMETERS
    assert not any(op.startswith("Xla") for op in ops_of(read_graph(export)))
    with pytest.raises(LoaderError, match="XLA compilation disabled"):
        served(export, BATCHES)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "shapes"), [("classify", 5), ("own", 5)])
def test_warm_up_compiles_a_handful_of_shapes_and_no_request_another(
    task, shapes, tmp_path, monkeypatch
):
    export = kbl.export(model_of(task), tmp_path / "export", target="gpu")

    def compiled(name, requests):
        monkeypatch.setenv("XLA_FLAGS", f"--xla_dump_to={tmp_path / name}")
        run_batches(export, requests, xla=True)
        return len([*(tmp_path / name).glob("*before_optimizations.txt")])

    warm_up = read_warmup(export / WARMUP)
    later = [Request("serving_default", rows_for(task, n, seed=n)) for n in (1, 1, 3, 20, 500)]
    assert compiled("warm", warm_up) == compiled("all", warm_up + later) == shapes


@pytest.mark.slow
def test_a_pre_norm_model_gets_bfloat16_and_is_compared_on_the_given_texts(tmp_path):
    export = kbl.export(model_of("embed", "modernbert"), tmp_path, target="gpu", calibrate=TEXTS)
    manifest = read_manifest(export)
    assert manifest["precision"] == "mixed_bfloat16"
    assert manifest["agreement"]["compared_on"] == len(set(TEXTS))


@pytest.mark.slow
def test_a_model_that_float16_cannot_hold_is_not_exported(tmp_path):
    with pytest.raises(kbl.InputError, match=r"agrees poorly.*nan.*mixed_bfloat16"):
        kbl.export(overflowing(), tmp_path, target="gpu")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_model_that_takes_strings_is_not_compiled(tmp_path):
    model, _, _ = with_features(small_encoder(num_layers=1))
    export = kbl.export(model, tmp_path, target="gpu")
    assert not read_manifest(export)["xla"] and "float16" in matmul_types(export)
    with pytest.raises(kbl.InputError, match="XLA cannot run"):
        kbl.export(model, tmp_path, target="gpu", xla=True)


@pytest.mark.slow
def test_one_clients_many_entities_do_not_fail_the_requests_that_a_server_joins_to_it(tmp_path):
    export = kbl.export(place_tagger(), tmp_path, target="gpu", precision="float32")
    texts = ["snow oslo " * 1000, *["tea"] * (MOST_CELLS // 1000)]
    [outputs] = run_batches(export, [Request("serving_default", {"text": texts})], xla=True)
    assert np.array_equal(outputs["count"], [1000] + [0] * (len(texts) - 1))


@pytest.mark.slow
@pytest.mark.parametrize(("half", "margin"), [("float16", 5e-3), ("bfloat16", 3e-2)])
def test_a_portable_export_in_half_precision_is_not_compiled(exported, tmp_path, half, margin):
    model, _ = exported("embed")
    export = kbl.export(model, tmp_path, precision=f"mixed_{half}")
    assert matmul_types(export) == {half}
    assert difference(served(export, BATCHES), predicted(model, BATCHES)) < margin
