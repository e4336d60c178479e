"""A new version of an export does not break the clients of the last."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

import keras_bert_layers as kbl
from keras_bert_layers.inference import cpu
from keras_bert_layers.inference.manifest import MANIFEST, read_manifest
from tests.helpers import slow_except, small_encoder
from tests.serving.support import place_tagger, small_model

LABELS = ["bad", "good", "très bon"]
BREAKS = {
    "task": ("classify", kbl.Embedder, "task would be embed, and not classify"),
    "order": ("classify", lambda x: kbl.Classifier(x, LABELS[::-1]), "labels would be très bon"),
    "kind": ("classify", lambda x: kbl.Classifier(x, LABELS, kind="multi-label"), "kind would be"),
    "inputs": (
        "classify",
        lambda x: kbl.Classifier(x, LABELS, pairs=True),
        "serving_default would take text and text_pair, and not text",
    ),
    "size": (
        "embed",
        lambda x: kbl.Embedder(x, normalize=True, truncate_dim=8),
        r"embedding as float32 of shape \(None, 8\), and not float32 of shape \(None, 16\)",
    ),
}
X86 = {"target": "x86", "needs": [cpu.X86]}
# What the last version's manifest says, the options of the next, and the cause.
OTHER_SERVERS = {
    "gpu": (X86, {"target": "gpu"}, "target would be gpu, and not x86"),
    "portable": ({"target": "gpu"}, {}, "target would be portable, and not gpu"),
    "xla": ({}, {"xla": True}, "allow XLA"),
    "half": ({}, {"precision": "mixed_float16"}, "for a GPU"),
    "cpu": (X86, {"target": "x86", "precision": "mixed_bfloat16"}, f"need {cpu.BFLOAT16}"),
}


def base_of(export, folder):
    shutil.copytree(export, folder / "served" / "1")
    return folder / "served"


@pytest.mark.parametrize("change", slow_except(BREAKS, "task", "size"))
def test_a_version_that_would_break_clients_is_refused(change, exported, tmp_path):
    name, make, cause = BREAKS[change]
    base = base_of(exported(name)[1], tmp_path)
    with pytest.raises(kbl.InputError, match=f"{cause}.*overwrite=True"):
        kbl.export(make(small_encoder(num_layers=1)), base)
    assert [entry.name for entry in base.iterdir()] == ["1"]


def edit_manifest(export, entries):
    (export / MANIFEST).write_text(json.dumps(read_manifest(export) | entries))


@pytest.mark.parametrize("change", slow_except(OTHER_SERVERS, "gpu"))
def test_a_version_that_needs_another_server_is_refused(change, exported, tmp_path):
    last, options, cause = OTHER_SERVERS[change]
    if options.get("target") == "x86" and cpu.fault_of((cpu.X86,)):
        pytest.skip("needs Linux on x86-64")
    model, export = exported("embed")
    base = base_of(export, tmp_path)
    edit_manifest(base / "1", last)
    with pytest.raises(kbl.InputError, match=f"{cause}.*overwrite=True"):
        kbl.export(model, base, **options)
    assert [entry.name for entry in base.iterdir()] == ["1"]


@pytest.mark.slow
def test_overwrite_changes_the_target_and_a_version_may_need_less(exported, tmp_path):
    model, export = exported("embed")
    base = base_of(export, tmp_path)
    for_gpu = {"target": "gpu", "precision": "float32", "xla": False}
    second = kbl.export(model, base, **for_gpu, overwrite=True)
    edit_manifest(second, {"xla": True})
    assert kbl.export(model, base, **for_gpu).name == "3"


@pytest.mark.slow
def test_overwrite_adds_it_and_a_signature_may_come_but_not_go(exported, tmp_path, kbl_command):
    base = base_of(exported("classify")[1], tmp_path)
    kbl.save(small_model("embed"), model := tmp_path / "embedder")
    assert "--overwrite" in kbl_command("export", model, "--out", base, status=2)
    kbl_command("export", model, "--out", base, "--overwrite")
    kbl_command("export", model, "--out", base, "--examples")
    assert "no signature examples" in kbl_command("export", model, "--out", base, status=2)
    assert sorted(entry.name for entry in base.iterdir()) == ["1", "2", "3"]


@pytest.mark.slow
def test_a_version_may_add_a_last_label_and_an_output(exported, tmp_path):
    base = base_of(exported("classify")[1], tmp_path)
    model = kbl.Classifier(small_encoder(num_layers=1), [*LABELS, "other"], abstain_below=0.5)
    assert kbl.export(model, base).name == "2"


@pytest.mark.slow
def test_a_model_follows_its_export_by_the_first_release(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path / "old", filter="data")
    [graph] = (tmp_path / "old").rglob("saved_model.pb")
    assert kbl.export(place_tagger(), base_of(graph.parent, tmp_path)).name == "2"
