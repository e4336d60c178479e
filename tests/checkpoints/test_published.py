"""Published models against outputs that `tests/interop/make_published.py` recorded."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_bert_layers as kbl
from tests.helpers import published

EXPECTED = json.loads(Path(__file__).with_name("published.json").read_text())
BASE, EMBEDDER = "google-bert/bert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"


def run(model, record):
    inputs = model.tokenizer(*record["text"])
    assert inputs["token_ids"][0].numpy().tolist() == record["token_ids"]
    return inputs, model(inputs | {"mask_positions": keras.ops.array([[record["position"]]])})


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in EXPECTED if name != EMBEDDER])
def test_states_and_heads_match_transformers(name, caplog):
    keras.utils.set_random_seed(1)
    model, record = published(kbl.load, name), EXPECTED[name]
    assert not [entry for entry in caplog.records if entry.name.startswith("keras_bert_layers")]
    inputs, outputs = run(model, record)
    states = model.encoder(inputs)["sequence_output"][0, :, ::64]
    np.testing.assert_allclose(states, record["states"], atol=1e-4)
    np.testing.assert_allclose(outputs["mlm_logits"][0, 0, ::1000], record["mlm_logits"], atol=1e-3)
    np.testing.assert_allclose(outputs["nsp_logits"][0], record["nsp_logits"], atol=1e-3)
    if name == BASE:  # case C1: nothing depends on the seed
        keras.utils.set_random_seed(2)
        _, again = run(kbl.load(name), record)
        np.testing.assert_array_equal(again["mlm_logits"], outputs["mlm_logits"])


def test_an_embedder_matches_sentence_transformers():
    model, record = published(kbl.load, EMBEDDER), EXPECTED[EMBEDDER]
    assert model.options() == {"pooling": "mean", "normalize": True, "max_length": 256}
    vector = model(model.tokenizer(record["text"]))[0, ::16]
    np.testing.assert_allclose(vector, record["embedding"], atol=1e-5)
