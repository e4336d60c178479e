import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from tests.checkpoints.support import INPUTS, assert_outputs, outputs_of
from tests.helpers import (
    NEWER,
    newer_encoder,
    randomised,
    slow_except,
    small_encoder,
    weights_of,
    with_random_adapter,
)

TEXTS, LABELS = ["good tea", "bad film", "very good", "the tea was bad"], [0, 1, 0, 1]


def classifier():
    return randomised(kbl.Classifier(small_encoder(num_layers=1), 2))


def test_an_adapter_adds_the_papers_product_to_queries_and_values():
    model, plain = classifier(), classifier()
    model.encoder.enable_lora(3, alpha=12)
    assert_outputs(model, outputs_of(plain))
    rng, weights = np.random.default_rng(0), model.named_weights()
    down, up = (rng.normal(0, 0.2, shape).astype("float32") for shape in [(16, 6), (6, 16)])
    weights["block_0/adapter/down"].assign(down)
    weights["block_0/adapter/up"].assign(up)
    change = np.hstack([down[:, :3] @ up[:3], np.zeros((16, 16), "float32"), down[:, 3:] @ up[3:]])
    kernel = plain.encoder.blocks[0].qkv.kernel
    kernel.assign(kernel.numpy() + 12 / 3 * change)
    assert_outputs(model, outputs_of(plain))


@pytest.mark.parametrize("family", slow_except(["bert", *NEWER], "bert", sample=["modernbert"]))
def test_only_the_adapters_and_the_head_train(family):
    encoder = small_encoder() if family == "bert" else newer_encoder(family)
    encoder.enable_lora(2)
    encoder.remat = family != "bert"
    before = weights_of(model := kbl.Classifier(encoder, 2))
    model.compile(kbl.optimizer(0.01, layer_decay=0.9))
    model.fit(TEXTS, LABELS, epochs=4, verbose=0)
    changed = {path for path, x in weights_of(model).items() if (x != before[path]).any()}
    assert changed == {x for x in before if "/adapter/" in x or x.startswith(("pool", "class"))}


def test_a_frozen_blocks_adapter_stays_frozen():
    first, second = small_encoder(pooler=False), small_encoder(pooler=False)
    first.freeze(1)
    first.enable_lora(2)
    second.enable_lora(2)
    second.freeze(1)
    assert [len(block.trainable_weights) for block in first.blocks + second.blocks] == [0, 2, 0, 2]


def test_graphs_from_before_the_adapter_are_not_used_again():
    model = classifier()
    before = model.predict(INPUTS, verbose=0), kbl.predict(model, TEXTS)
    with_random_adapter(model, head=False)
    assert not np.allclose(model(INPUTS), before[0], atol=1e-3)
    assert_allclose(model.predict(INPUTS, verbose=0), model(INPUTS), atol=1e-5)
    expected = keras.activations.softmax(model(model.tokenizer(TEXTS))).numpy().max(1)
    assert_allclose([row["score"] for row in kbl.predict(model, TEXTS)], expected, atol=1e-5)


def test_kerass_own_files_open_with_or_without_an_adapter(tmp_path):
    model = with_random_adapter(classifier())
    model.compile(kbl.optimizer(0.01))
    model.fit(TEXTS, LABELS, epochs=2, verbose=0)
    model.save(path := str(tmp_path / "model.keras"))
    assert_outputs(keras.saving.load_model(path, compile=False), outputs_of(model))
    for rank in (2, 3):
        (other := classifier()).encoder.enable_lora(rank)
        other.load_weights(path)
        assert_outputs(other, outputs_of(model))
        for name, value in weights_of(model).items() if rank == 2 else ():
            assert_array_equal(weights_of(other)[name], value, name)


@pytest.mark.parametrize("given", [(0,), (17,), (2.0,), (True,), (2, 0), (2, float("nan"))])
def test_a_rank_or_alpha_that_makes_no_adapter_is_refused(given):
    encoder = small_encoder(num_layers=1)
    with pytest.raises(kbl.InputError, match="LoRA's"):
        encoder.enable_lora(*given)
    assert not encoder.non_trainable_weights
