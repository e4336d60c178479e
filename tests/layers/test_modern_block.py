"""The block's other forms, and attention on long rows."""

import math

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.layers.dropout import dropout_key
from tests.helpers import newer_encoder, slow_except
from tests.layers.test_block import block

MODERN = {"norm": "pre", "gated": True, "bias": False, "rotary_base": 100.0}
QUIET = {"dropout": 0.0, "attention_dropout": 0.0}
KEY = tf.constant(1, tf.int64), tf.constant(2, tf.int64)
ANY_SHAPE = [tf.TensorSpec((None, None, 8)), tf.TensorSpec((None, None), tf.bool)]


def batch(length):
    """A full row, one with a hole and padding, and an empty one."""
    rng = np.random.default_rng(length)
    mask = np.arange(length) < np.array([[length], [length // 2], [0]])
    mask[1, length // 4] = False
    return rng.normal(size=(3, length, 8)).astype("float32"), mask


def papers(x, real, layer):
    """One row in NumPy: Xiong et al.'s norms, Su et al.'s rotation, and Shazeer's gate."""

    def norm(x, part):
        return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True) * part.scale.numpy()

    def turned(x):
        pairs = (x[:, :2] + 1j * x[:, 2:]) * np.exp(
            1j * slots[:, None] * 100 ** -np.array([0, 0.5])
        )
        return np.hstack([pairs.real, pairs.imag])

    slots, heads = np.arange(len(x)), []
    seen = real & (np.abs(slots - slots[:, None]) <= (layer.window or len(x)))
    qkv = np.split(norm(x, layer.attention_norm) @ layer.qkv.kernel.numpy(), 6, -1)
    for q, k, v in (qkv[0::2], qkv[1::2]):
        weights = np.exp(turned(q) @ turned(k).T / 2) * seen
        weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-30)
        heads.append(weights @ v)
    x = x + np.hstack(heads) @ layer.attention_out.kernel.numpy()
    gate, up = (norm(x, layer.ffn_norm) @ p.kernel.numpy() for p in (layer.ffn_gate, layer.ffn_in))
    gelu = gate * (1 + np.vectorize(math.erf)(gate / math.sqrt(2))) / 2
    return x + (gelu * up) @ layer.ffn_out.kernel.numpy(), weights


@pytest.mark.parametrize("unpad", [True, False])
@pytest.mark.parametrize("window", [None, 1, 5, 40])
def test_every_length_gets_the_papers_result(window, unpad):
    layer = block(**MODERN, window=window, unpad=unpad)
    traced = tf.function(lambda x, mask: layer(x, padding_mask=mask), input_signature=ANY_SHAPE)
    for length in (1, 2, 64, 65, 131, 700):
        x, mask = batch(length)
        eager, attention = layer(x, padding_mask=mask, return_attention=True)
        assert_allclose(traced(x, mask), eager, atol=1e-5)
        assert not eager.numpy()[~mask].any()
        for row, real in enumerate(mask):
            states, weights = papers(x[row].astype(float), real, layer)
            assert_allclose(eager[row].numpy()[real], states[real], atol=1e-4)
            assert_allclose(attention[row, 1].numpy()[real], weights[real], atol=1e-5)


def gradients(layer, x, mask, training, **compiled):
    def run(x, mask):
        with tf.GradientTape() as tape, dropout_key(*KEY):
            tape.watch(x)
            loss = tf.reduce_mean(layer(x, padding_mask=mask, training=training) * x[:, ::-1])
        return loss, tape.gradient(loss, [x, *layer.trainable_weights])

    return tf.function(run, input_signature=ANY_SHAPE, autograph=False, **compiled)(x, mask)


@pytest.mark.parametrize("xla", slow_except([False, True], False))
def test_chunks_that_are_computed_again_give_the_gradient_of_whole_rows(xla, monkeypatch):
    layer, (x, mask) = block(**MODERN, **QUIET, unpad=False), batch(700)
    _, found = gradients(layer, x, mask, training=True, jit_compile=xla)

    def all_at_once(attend, queries, keys, values, owners, training, dropout_keys):
        return attend(dropout_keys, queries, keys, values, owners)

    monkeypatch.setattr("keras_bert_layers.layers.chunks.in_turn", all_at_once)
    for ours, whole in zip(found, gradients(layer, x, mask, training=True)[1], strict=True):
        assert_allclose(ours, whole, atol=1e-5)


def test_those_chunks_drop_the_same_weights_again():
    """The gradient is that of the very function which the forward pass computed."""
    layer, (x, mask) = block(**MODERN, dropout=0.0, attention_dropout=0.9), batch(700)
    slope = gradients(layer, x, mask, training=True)[1][0].numpy()
    step = 0.1 * slope / np.linalg.norm(slope)
    above, below = (gradients(layer, x + side * step, mask, True)[0] for side in (1, -1))
    assert float(above - below) / 2 == pytest.approx(np.sum(slope * step), rel=0.02)


@pytest.mark.parametrize(("window", "most"), [(64, 256), (None, 128)])
def test_no_tensor_of_a_long_row_holds_all_its_scores(window, most):
    def sizes(graph):
        for op in graph.get_operations():
            yield from (x.shape.num_elements() or 0 for x in op.outputs)
        for function in graph._functions.values():
            yield from sizes(function.graph)

    layer, x = block(**MODERN, window=window), tf.zeros((1, 8192, 8))

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(x, training=True))
        return tape.gradient(loss, layer.trainable_weights)

    graph = tf.function(step, autograph=False).get_concrete_function().graph
    assert 2 * 8192 * 64 <= max(sizes(graph)) <= 2 * 8192 * most  # for two heads


def test_a_modern_encoder_of_ones_own_trains_and_reloads(tmp_path):
    ids = keras.Input((None,), dtype="int32")
    x = kbl.PositionSegmentEmbedding(20, 8, learned_positions=False, num_segments=0)(ids)
    x = kbl.EncoderBlock(2, 12, **MODERN, input_norm=False, remat=True)(x)
    x = kbl.EncoderBlock(2, 12, **MODERN | {"bias": ["qkv"]}, window=2, output_norm=True)(x)
    model = keras.Model(ids, keras.layers.Dense(2)(keras.layers.GlobalAveragePooling1D()(x)))
    model.compile(kbl.optimizer(1e-2, steps=30, layer_decay=0.9), kbl.CrossEntropy())
    rows = np.array([[1, 2, 3, 4, 0], [5, 6, 7, 8, 9]])
    losses = model.fit(rows, np.array([0, 1]), epochs=30, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    model.save(tmp_path / "own.keras")
    assert_allclose(keras.models.load_model(tmp_path / "own.keras")(rows), model(rows), atol=1e-6)


@pytest.mark.parametrize(
    "setting",
    [
        {"norm": "before"},
        {"bias": "qkv"},
        {"window": 0},
        {"gated": "no"},
        {"rotary_base": 0},
        {"rotary_base": "10000"},
        {"input_norm": False},
        {"output_norm": True},
        {"relative": "bias", "window": 4},
    ],
)
def test_a_setting_that_has_no_meaning_is_named(setting):
    with pytest.raises(kbl.InputError, match=f"{next(iter(setting))} must be"):
        kbl.EncoderBlock(2, 12, **setting)


def test_a_block_with_relative_positions_does_not_run_without_them():
    with pytest.raises(ValueError, match="built with relative='bias', so call it with relative="):
        block(relative="bias")(batch(4)[0])


def test_a_relative_table_of_another_size_is_refused():
    x, encoder = batch(4)[0], newer_encoder("deberta-v2")
    with pytest.raises(ValueError, match="this one is 16 wide"):
        block(relative="bias")(x, relative=encoder.relative(np.ones(x.shape[:2], "int32")))


@pytest.mark.parametrize("family", ["modernbert", "mpnet"])
def test_a_family_with_no_segments_refuses_them(family):
    with pytest.raises(kbl.InputError, match="has no segments"):
        kbl.BertConfig(family=family, num_segments=2)
    assert kbl.BertConfig(family=family).num_segments == 0
