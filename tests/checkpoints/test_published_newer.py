"""The newer published models, against what `tests/interop/make_published_newer.py` recorded.

The batch has padding, and a row of many windows that is longer than 512 tokens where that fits.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from tests.helpers import published

pytestmark = pytest.mark.slow
EXPECTED = json.loads(Path(__file__).with_name("published-newer.json").read_text())
TEXTS, PAIRS = EXPECTED.pop("text"), EXPECTED.pop("text_pair")


@pytest.mark.parametrize("name", [name for name in EXPECTED if "states" in EXPECTED[name]])
def test_ids_states_and_the_head_are_transformers(name):
    model, expected = published(kbl.load, name), EXPECTED[name]
    inputs = model.tokenizer(TEXTS, PAIRS, max_length=model.max_length)
    assert inputs["token_ids"].numpy().tolist() == expected["token_ids"]
    states = model.encoder(inputs)["sequence_output"].numpy()[inputs["padding_mask"].numpy() > 0]
    assert_allclose(states[::23, ::96], expected["states"], atol=1e-4, rtol=0)
    if isinstance(model, kbl.Pretrainer):
        inputs["mask_positions"] = tf.constant([[3], [3]])
        logits = model(inputs)["mlm_logits"][:, 0, ::1000]
    else:
        logits = model(inputs)
    assert_allclose(logits, expected["logits"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", [name for name in EXPECTED if "embeddings" in EXPECTED[name]])
def test_vectors_are_sentence_transformers(name, caplog):
    rows = kbl.predict(published(kbl.load, name), TEXTS)
    assert not [x for x in caplog.records if x.name.startswith("keras_bert_layers.checkpoints")]
    found = np.array([row["embedding"] for row in rows])
    assert_allclose(found[:, ::12], EXPECTED[name]["embeddings"], atol=2e-5, rtol=0)
    assert rows[0].get("truncated", False) == ("mpnet" in name)
