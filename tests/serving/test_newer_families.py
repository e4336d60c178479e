"""Exports of each newer family answer as their models do."""

import numpy as np
import pytest

import keras_bert_layers as kbl
from keras_bert_layers.inference import cpu
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.loader import Request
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


@pytest.mark.parametrize("case", slow_except(CASES, ("modernbert", "x86")), ids="-".join)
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
