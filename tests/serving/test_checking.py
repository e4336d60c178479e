"""The check passes our exports, and names the fault of each broken one."""

import json
import shutil

import pytest
import tensorflow as tf
import tensorflow_text
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import keras_bert_layers as kbl
from keras_bert_layers.inference.manifest import MANIFEST
from keras_bert_layers.serving import loader
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.warmup import WARMUP, write_warmup
from tests.helpers import slow_except
from tests.serving.support import run_batches


def sizes(text):
    return tf.cast(tf.strings.length(text), tf.float32)


def on_a_gpu(text):
    with tf.device("GPU:0"):
        return sizes(text)


def hand_made(folder, functions, spare=None):
    """An export whose signatures are these functions of `text`."""
    root = tf.Module()
    root.spare = spare
    signatures = {
        name: tf.function(lambda text, f=f: {"y": f(text)}, autograph=False).get_concrete_function(
            tf.TensorSpec([None], tf.string, "text")
        )
        for name, f in functions.items()
    }
    tf.saved_model.save(root, str(folder), signatures)
    manifest = {
        "task": "custom",
        "options": {},
        "signatures": {name: ["text"] for name in functions},
        "limits": {"max_length": 16, "max_characters": 100, "max_results": 4},
        "precision": "float32",
        "xla": False,
        "weight_bytes": 0,
    }
    (folder / MANIFEST).parent.mkdir()
    (folder / MANIFEST).write_text(json.dumps(manifest))
    write_warmup(folder / WARMUP, [loader.Request(name, {"text": ["tea"]}) for name in functions])
    return folder


@pytest.fixture
def copy(exported, tmp_path):
    return shutil.copytree(exported("embed")[1], tmp_path / "1")


@pytest.fixture(scope="module")
def found_by_reading(tmp_path_factory):
    functions = {
        "case": tensorflow_text.case_fold_utf8,
        "callback": lambda text: tf.py_function(sizes, [text], tf.float32),
        "compiled": lambda text: tf.function(tf.tanh, jit_compile=True)(sizes(text)),
        "pinned": on_a_gpu,
        "ragged": tf.strings.bytes_split,
        "scalar": tf.size,
        "half": lambda text: tf.cast(sizes(text), tf.float16),
    }
    spare = tf.Variable(tf.zeros(1_300_000))
    return check(hand_made(tmp_path_factory.mktemp("read"), functions, spare))["problems"]


@pytest.fixture(scope="module")
def found_by_running(tmp_path_factory):
    functions = {
        "sound": sizes,
        "fragile": lambda text: tf.strings.substr(text, 1, 0),
        "cold": lambda text: tf.strings.substr(text, 4, 0),
        "leaky": lambda text: sizes(text) / (1 + tf.reduce_sum(sizes(text))),
        "numbered": lambda text: tf.range(tf.size(text)),
        "cutting": lambda text: tf.strings.substr(text, 0, 3),
        "infinite": lambda text: 1 / sizes(text),
        "wide": lambda text: tf.sequence_mask(tf.minimum(tf.strings.length(text), 9)),
        "flat": lambda text: tf.boolean_mask(sizes(text), text != ""),
        "first": lambda text: 0 * sizes(text) * sizes(text)[0],
    }
    return check(hand_made(tmp_path_factory.mktemp("run"), functions))["problems"]


@pytest.mark.parametrize("name", slow_except(["multi-label", "tag", "qa", "pretrain"], "tag"))
def test_our_exports_pass(exported, name):
    assert check(exported(name)[1])["problems"] == []


@pytest.mark.parametrize(
    "words",
    [
        "CaseFoldUTF8",
        "EagerPyFunc",
        "must be compiled by XLA",
        "devices that a server may lack: /device:GPU:0",
        "y of ragged is ragged or sparse",
        "y of scalar has the shape ()",
        "y of half is float16",
        "MB for 0.0 MB of weights",
    ],
)
def test_faults_in_the_graph_are_named(found_by_reading, words):
    assert words in "\n".join(found_by_reading)


@pytest.mark.parametrize(
    ("case", "fault"),
    [
        ("On an empty text", "fragile fails"),
        ("The warm-up", "of cold fails"),
        ("On a mixed batch", "leaky gives a row's y another value"),
        ("On a mixed batch", "numbered gives a row's y another value"),
        ("On invalid UTF-8", "cutting gives y a value that is not valid UTF-8"),
        ("On an empty text", "infinite gives y a value that is not finite"),
        ("On an empty text", "wide gives y a width that depends on the batch"),
        ("On an empty text", "flat does not give one y for each row"),
        ("On an empty batch", "first fails"),
    ],
)
def test_faults_in_the_answers_are_named_with_their_case(found_by_running, case, fault):
    assert any(line.startswith(case) and fault in line for line in found_by_running)
    assert not any("sound" in line for line in found_by_running)


@pytest.mark.slow
def test_the_command_exits_with_0_for_a_whole_export_and_1_for_a_half_copied_one(copy, kbl_command):
    (report,) = kbl_command("check", copy.parent)
    assert report["export"] == str(copy) and report["problems"] == []

    (copy / "variables" / "variables.index").unlink()
    (copy / WARMUP).unlink()
    with pytest.raises(SystemExit, match="1"):
        kbl_command("check", copy)


def test_missing_variables_are_found(copy):
    (copy / "variables" / "variables.index").unlink()
    assert "Could not find variable" in check(copy)["problems"][0]


@pytest.mark.parametrize("file", ["saved_model.pb", "variables/variables.data-00000-of-00001"])
def test_a_cut_off_file_is_found(copy, file):
    (copy / file).write_bytes((copy / file).read_bytes()[:1000])
    (problem,) = check(copy)["problems"]
    assert "cannot load the export" in problem


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "is damaged"),
        (lambda path: write_warmup(path, []), "has no request for serving_default"),
        (
            lambda path: write_warmup(path, [loader.Request("tokens", {"text": ["a"]})]),
            "fits no signature",
        ),
    ],
)
def test_a_bad_warm_up_file_and_a_lost_signature_are_found(copy, damage, words):
    damage(copy / WARMUP)
    saved = SavedModel.FromString((copy / "saved_model.pb").read_bytes())
    del saved.meta_graphs[0].signature_def["serving_default"]
    (copy / "saved_model.pb").write_bytes(saved.SerializeToString())
    signature, warmup = check(copy)["problems"]
    assert "no signature serving_default that takes text" in signature
    assert words in warmup


def test_what_is_no_export_of_ours_is_refused(copy, tmp_path):
    with pytest.raises(kbl.InputError, match="is not an export"):
        check(tmp_path / "nowhere")
    for manifest, message in [({"format_version": 2}, "Upgrade"), ({}, "lacks the entry")]:
        (copy / MANIFEST).write_text(json.dumps(manifest))
        with pytest.raises(kbl.InputError, match=message):
            check(copy)
    (copy / MANIFEST).unlink()
    with pytest.raises(kbl.InputError, match="did not write it"):
        check(copy)


def test_the_loaders_process_never_imports_tensorflow(copy, tmp_path, monkeypatch):
    # Python runs this at start-up; it ends the process if it ever imports one of these.
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def watch(event, args):\n"
        "    if event == 'import' and args[0].startswith(('tensorflow', 'keras')):\n"
        "        sys.exit('imported ' + args[0])\n"
        "sys.addaudithook(watch)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    batches = [loader.Request("serving_default", {"text": ["tea"]})]
    assert run_batches(copy, batches)[0]["embedding"].shape == (1, 16)

    (tmp_path / "importer.py").write_text("import tensorflow")
    monkeypatch.setattr(loader, "SCRIPT", tmp_path / "importer.py")
    with pytest.raises(loader.LoaderError, match="ended with status 1: imported tensorflow"):
        run_batches(copy, batches)
