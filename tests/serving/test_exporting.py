"""The folder that an export writes, and how it is published."""

import json
import shutil
import signal
import sys
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import keras_bert_layers as kbl
from keras_bert_layers.serving import publishing
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.inspection import ops_of
from keras_bert_layers.serving.loader import Request, read_graph
from keras_bert_layers.serving.warmup import WARMUP, read_warmup
from tests.helpers import run, slow_except
from tests.serving.support import TEXTS, difference, predicted, served

BATCHES = [Request("serving_default", {"text": TEXTS})]

# Trains on two replicas and exports, then is killed while it writes a second version.
TRAIN_EXPORT_AND_DIE = """
import os, signal, sys
import keras_bert_layers as kbl
from keras_bert_layers.serving import exporting
from tests.helpers import small_encoder

with kbl.strategy("mirrored:2").scope():
    model = kbl.Classifier(small_encoder(num_layers=1, dropout=0.5), ["a", "b"])
    model.compile(kbl.optimizer(1e-2, steps=2))
    rows = kbl.dataset(model, text=["tea", "snow"] * 2, labels=["a", "b"] * 2, batch_size=2)
    model.fit(rows, verbose=0)
    kbl.export(model, sys.argv[1] + "/exports")
kbl.save(model, sys.argv[1] + "/model")
exporting.write_warmup = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
kbl.export(model, sys.argv[1] + "/exports")
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    run(sys.executable, "-c", TRAIN_EXPORT_AND_DIE, folder, status=-signal.SIGKILL)
    return kbl.load(folder / "model"), folder / "exports"


def manifest_of(export):
    return json.loads((export / "assets.extra" / "kbl.json").read_text(encoding="utf-8"))


@pytest.mark.slow
def test_training_under_a_strategy_leaves_one_copy_of_the_weights_and_no_dropout(trained):
    model, base = trained
    stored = tf.train.list_variables(str(base / "1" / "variables" / "variables"))
    shapes = [tuple(shape) for name, shape in stored if name != "_CHECKPOINTABLE_OBJECT_GRAPH"]
    assert sorted(shapes) == sorted(tuple(w.shape) for w in model.named_weights().values())
    assert not [op for op in ops_of(read_graph(base / "1")) if "Random" in op]
    assert difference(served(base / "1", BATCHES), predicted(model, BATCHES)) < 1e-5


@pytest.mark.slow
def test_a_kill_midway_publishes_nothing_and_blocks_nothing(trained):
    model, base = trained
    remains, version = sorted(entry for entry in base.iterdir() if entry.is_dir())
    assert (remains / "saved_model.pb").exists() and remains.name.startswith(".")
    assert version.name == "1"
    assert kbl.export(model, base) == base / "2"
    assert sorted(entry.name for entry in base.iterdir()) == ["1", "2"]


@pytest.mark.slow
def test_two_exports_that_choose_the_same_number_both_survive(exported, tmp_path, monkeypatch):
    model, _ = exported("embed")
    (tmp_path / "007").touch()  # a server takes even this for a version
    list_versions = publishing.versions

    def overtaken(base):
        seen = list_versions(base)
        monkeypatch.undo()
        kbl.export(model, base, max_length=16)
        return seen

    monkeypatch.setattr(publishing, "versions", overtaken)
    assert kbl.export(model, tmp_path, max_length=32) == tmp_path / "9"
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["007", "8", "9"]
    assert [manifest_of(tmp_path / n)["limits"]["max_length"] for n in "89"] == [16, 32]


@pytest.mark.slow
def test_an_export_needs_nothing_outside_its_folder(exported, tmp_path, kbl_command):
    model, _ = exported("classify")
    source, base = tmp_path / "source", tmp_path / "first"
    kbl.save(model, source)
    printed = kbl_command("export", source, "--out", base)
    assert printed[0] == str(base / "1")

    shutil.rmtree(source)
    moved = (base / "1").rename(tmp_path / "elsewhere")
    assert bytes(tmp_path) not in (moved / "saved_model.pb").read_bytes()
    assert difference(served(moved, BATCHES), predicted(model, BATCHES)) < 1e-5


def test_an_export_is_loaded_once_until_its_files_change(exported, tmp_path):
    export = shutil.copytree(exported("embed")[1], tmp_path / "1")
    with mock.patch.object(tf.saved_model, "load", wraps=tf.saved_model.load) as load:
        assert kbl.predict(export, "tea") == kbl.predict(tmp_path, "tea")
        assert load.call_count == 1
        shutil.rmtree(export)
        shutil.copytree(exported("classify")[1], export)
        assert "label" in kbl.predict(export, "tea")[0] and load.call_count == 2


def test_labels_and_limits_can_be_read_without_tensorflow(exported):
    manifest = manifest_of(exported("classify")[1])
    assert manifest["options"]["labels"] == ["bad", "good", "très bon"]
    assert manifest["limits"] == {"max_length": 512, "max_characters": 10**6, "max_results": None}


@pytest.mark.parametrize("name", slow_except(["classify", "qa", "pretrain"], "qa"))
def test_the_servers_api_reads_a_warm_up_request_for_each_signature_named(exported, name, tmp_path):
    model, usual = exported(name)
    assert [request.signature for request in read_warmup(usual / WARMUP)] == ["serving_default"]
    every = [*manifest_of(usual)["signatures"], "examples"]
    export = kbl.export(model, tmp_path, examples=True, warm_up=every)
    records = tf.data.TFRecordDataset(str(export / "assets.extra" / "tf_serving_warmup_requests"))
    requests = [PredictionLog.FromString(r.numpy()).predict_log.request for r in records]
    signatures = dict(read_graph(export).signature_def)
    del signatures["__saved_model_init_op"]
    assert sorted(request.model_spec.signature_name for request in requests) == sorted(signatures)
    for request in requests:
        wanted = signatures[request.model_spec.signature_name].inputs
        assert {
            key: (x.dtype, np.ndim(tf.make_ndarray(x))) for key, x in request.inputs.items()
        } == {key: (x.dtype, len(x.tensor_shape.dim)) for key, x in wanted.items()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_results": 0}, "must be positive"),
        ({"max_length": 513}, "from 8 to 512"),
        ({"precision": "int4"}, "`precision=` must be one of"),
    ],
)
def test_bad_options_are_refused(exported, tmp_path, options, message):
    with pytest.raises(kbl.InputError, match=message):
        kbl.export(exported("embed")[0], tmp_path, **options)


def test_a_version_is_refused_as_the_base(exported):
    with pytest.raises(kbl.InputError, match="name the folder above it"):
        kbl.export(*exported("embed"))


def test_an_export_in_format_1_still_opens(tmp_path):
    """The sample is an export of `place_tagger()`. Never replace it: add one for a new format."""
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    (answer,) = kbl.predict(tmp_path, text=["Zoë in Snow Oslo."])
    assert [(e["type"], e["start"], e["end"]) for e in answer["entities"]] == [("LOC", 7, 16)]
    assert kbl.predict(tmp_path, words=[["in", "Snow", "Oslo"]])[0]["tags"] == [
        "O",
        "B-LOC",
        "I-LOC",
    ]
    assert check(tmp_path)["problems"] == []
