"""Exports of each newer family answer as their models do."""

import numpy as np
import pytest

import keras_bert_layers as kbl
from keras_bert_layers.inference import cpu
from keras_bert_layers.serving.calibration import Channels
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.loader import Request
from keras_bert_layers.serving.quantization import Code, Product
from tests.helpers import NEWER, newer_encoder, slow_except
from tests.serving.support import served
from tests.serving.test_int8 import TEXTS

LONG = [*TEXTS[:5], "", " ".join(TEXTS[:9]), " ".join(TEXTS[:45])]
EXPORTS = {
    "portable": ({}, (), 1e-5),
    "xla": ({"xla": True}, (), 1e-5),
    "x86": ({"target": "x86"}, (cpu.X86,), 1e-5),
    "bfloat16": ({"target": "x86", "precision": "mixed_bfloat16"}, (cpu.X86, cpu.BFLOAT16), 0.05),
    "int8": ({"precision": "int8", "calibrate": TEXTS}, (cpu.X86, cpu.VNNI), 0.05),
}
CASES = [(family, kind) for family in NEWER for kind in EXPORTS]
SAMPLE = [case for case in CASES if case[0] == "modernbert" or case[1] == "x86"]
SAMPLE += [("deberta-v2", "int8"), ("deberta-v2", "portable"), ("mpnet", "bfloat16")]


@pytest.mark.parametrize(
    "case", slow_except(CASES, ("modernbert", "x86"), sample=SAMPLE), ids="-".join
)
def test_an_export_gives_the_models_vectors(case, tmp_path):
    (options, needs, tolerance), encoder = (
        EXPORTS[case[1]],
        newer_encoder(case[0], max_positions=700),
    )
    if fault := cpu.fault_of(needs):
        pytest.skip(fault)
    model = kbl.Embedder(encoder, "mean", normalize=True, max_length=700)
    export = kbl.export(model, tmp_path, **options)
    expected = model(model.tokenizer(LONG, max_length=700))
    requests = [Request("serving_default", {"text": texts}) for texts in (LONG[:1], LONG[1:])]
    found = [row["embedding"] for row in served(export, requests, xla="xla" in options)]
    np.testing.assert_allclose(found, expected, atol=tolerance)
    if case[1] == "portable":
        assert check(export)["problems"] == []


@pytest.mark.slow
def test_int8_below_its_aim_is_rounded_again_and_then_stops_a_newer_block(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("keras_bert_layers.serving.narrowing.INT8_COSINE", 1.0)
    caplog.set_level("INFO", "keras_bert_layers")
    options = {"precision": "int8", "calibrate": TEXTS}
    assert kbl.export(kbl.Embedder(newer_encoder("ernie")), tmp_path / "bert", **options).exists()
    assert "rounded with more care" in caplog.text
    with pytest.raises(kbl.InputError, match=r"int8 agrees poorly .* below 1\)"):
        kbl.export(kbl.Embedder(newer_encoder("mpnet")), tmp_path / "mpnet", **options)


def test_careful_rounding_lowers_the_error_on_inputs_that_vary_together():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 6)) @ rng.normal(size=(6, 40)) + 0.1 * rng.normal(size=(500, 40)) + 50
    seen, kernel = Channels(pairs=True), rng.normal(size=(40, 30))
    for part in np.split(np.float32(x), 5):
        seen.add(part)
    np.testing.assert_allclose(seen.covariance(), np.cov(x.T, bias=True), atol=1e-3)

    def error(covariance):
        product = Product(
            kernel, np.zeros(30), Code(np.ones(40), np.zeros(40)), seen.mean, covariance
        )
        return np.std(x @ product.kernel.numpy() * product.steps + product.bias - x @ kernel)

    assert error(seen.covariance()) < error(None) / 1.5
