"""No export answers with the base alone."""

import platform

import numpy as np
import pytest

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.inference import cpu
from tests.helpers import newer_encoder, small_encoder, with_random_adapter
from tests.serving.test_int8 import TEXTS

pytestmark = pytest.mark.slow

WAYS = {"portable": {}, "x86": {"target": "x86"}, "int8": {"precision": "int8", "calibrate": TEXTS}}


def own(encoder):
    states = encoder(inputs := encoder.input)["sequence_output"]
    return keras.Model(inputs, {"embedding": keras.layers.Lambda(lambda x: x[:, 0])(states)})


@pytest.mark.parametrize(
    ("make", "way", "family"),
    [(kbl.Embedder, "portable", None), (own, "x86", "deberta-v2"), (own, "int8", None)],
)
def test_an_export_has_the_adapter(make, way, family, tmp_path):
    if way != "portable" and (platform.machine() != "x86_64" or cpu.fault_of((cpu.VNNI,))):
        pytest.skip("This needs an x86-64 CPU with VNNI.")
    encoder = newer_encoder(family, num_layers=1) if family else small_encoder(num_layers=1)
    model, inputs = make(encoder), encoder.tokenizer(TEXTS[:8])

    def vectors():
        return model(inputs)["embedding"].numpy() if make is own else model(inputs).numpy()

    base = vectors()
    with_random_adapter(encoder)
    export = kbl.export(model, tmp_path, tokenizer=encoder.tokenizer, max_length=64, **WAYS[way])
    found = np.array([row["embedding"] for row in kbl.predict(export, TEXTS[:8])])
    assert np.abs(base - vectors()).max() > 0.5
    np.testing.assert_allclose(found, vectors(), atol=0.15 if way == "int8" else 1e-4)
