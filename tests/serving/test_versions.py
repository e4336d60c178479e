"""A new version of an export does not break the clients of the last."""

import shutil
import tarfile
from pathlib import Path

import pytest

import keras_bert_layers as kbl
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
