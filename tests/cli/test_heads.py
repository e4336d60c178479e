import json

import numpy as np
import pytest

import keras_bert_layers as kbl
from tests.helpers import randomised, small_encoder, weights_of
from tests.reading import read_entities
from tests.serving.support import place_tagger

STILL = ("--steps", 1, "--learning-rate", 1e-12)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_a_file_of_answers_can_be_trained_on(suffix, tmp_path, kbl_command):
    kbl.save(place_tagger(), tmp_path / "model")
    texts = ["who left", "=😀 snow Oslo"]
    kbl_command("predict", tmp_path / "model", *texts, "--out", out := tmp_path / f"a.{suffix}")
    first, second = read_entities(out)
    assert ([first.text, second.text], first.entities) == (texts, ())
    assert [(kind, second.text[a:b]) for kind, a, b in second.entities] == [("LOC", "snow Oslo")]


@pytest.mark.parametrize(
    ("head", "labels"),
    [
        ("crf", ["O", "S-LOC", "B-LOC", "E-LOC", "S-ART", "B-ART", "E-ART"]),
        pytest.param("spans", ["LOC", "ART"], marks=pytest.mark.slow),
    ],
)
def test_a_kept_head_keeps_its_weights_and_gains_labels(head, labels, tmp_path, kbl_command):
    old = kbl.Tagger(small_encoder(num_layers=1), ["O", "S-LOC", "B-LOC", "E-LOC"], head=head)
    kbl.save(randomised(old), tmp_path / "old")
    (train := tmp_path / "a.jsonl").write_text(
        json.dumps({"text": "a tea in oslo", "label": [[2, 5, "ART"], [9, 13, "LOC"]]})
    )
    flags = "--model", tmp_path / "old", "--train", train, "--keep-head", *STILL
    kbl_command("finetune", "tag", *flags, "--out", tmp_path / "new")
    new = kbl.load(tmp_path / "new")
    assert new.labels == labels
    for path, value in weights_of(old).items():
        np.testing.assert_allclose(
            weights_of(new)[path][tuple(map(slice, value.shape))], value, atol=1e-6
        )
    message = kbl_command(
        "finetune", "tag", *flags, "--head", "tokens", "--out", tmp_path / "x", status=2
    )
    assert f"head is {head}" in message


@pytest.mark.slow
def test_a_classifier_gains_a_label_and_is_calibrated(tmp_path, kbl_command):
    old = randomised(kbl.Classifier(small_encoder(num_layers=1), ["no", "yes"]))
    kbl.save(old, tmp_path / "old")
    (train := tmp_path / "a.csv").write_text("text,label\ngood tea,Yes\nbad tea,maybe\nsnow,no\n")
    flags = "finetune", "classify", "--model", tmp_path / "old", "--train", train, *STILL
    more = "--keep-head", "--calibrate-scores", "--long-texts", "ends", "--out", tmp_path / "new"
    assert "needs --dev" in kbl_command(*flags, *more, status=2)
    dev = tmp_path / "b.csv"
    dev.write_text("text,label\ngood film,Yes\nbad film,maybe\noslo,no\n")
    [report] = kbl_command(*flags, *more, "--dev", dev)
    new = kbl.load(tmp_path / "new")
    assert (new.labels, new.long_texts) == (["no", "yes", "maybe"], "ends")
    x = new.tokenizer("good tea")
    np.testing.assert_allclose(new(x)[:, :2], old(x), atol=1e-5)
    assert new.temperature == report["temperature"] != 1
    assert kbl.evaluate(new, dev)["calibration_error"] == pytest.approx(report["calibration_error"])


@pytest.mark.slow
def test_a_run_with_lora_leaves_a_merged_model_and_its_adapter(tmp_path, kbl_command):
    kbl.save(base := small_encoder(num_layers=1), tmp_path / "base")
    (train := tmp_path / "a.csv").write_text("text,label\ngood tea,good\nbad film,bad\n")
    flags = "--model", tmp_path / "base", "--train", train, "--steps", 5, "--lora", 2
    kbl_command("finetune", "classify", *flags, "--out", out := tmp_path / "run")
    merged, adapted = weights_of(kbl.load(out)), weights_of(kbl.load(out / "adapter"))
    changed = {path for path, x in weights_of(base).items() if (x != merged[path]).any()}
    assert changed == {"block_0/qkv/kernel", "pooler/kernel", "pooler/bias"}
    for path, value in merged.items():
        np.testing.assert_allclose(adapted[path], value, atol=1e-6, err_msg=path)
