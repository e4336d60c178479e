"""What every layer and model must do. `test_backends.py` runs this on tf-keras and on JAX too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras, ops
from tests.helpers import newer_encoder, randomised, small_encoder

IDS = np.array([[2, 7, 9, 8, 3], [2, 9, 3, 0, 0], [0, 0, 0, 0, 0]], "int32")
INPUTS = {"token_ids": IDS, "segment_ids": IDS % 2, "padding_mask": (IDS > 0).astype("int32")}
POSITIONS = {"mask_positions": np.array([[1, 3], [1, 0], [0, 0]], "int32")}


def embedded(x):
    embedding = kbl.PositionSegmentEmbedding(12, 8)
    return embedding, embedding(x["token_ids"], x["segment_ids"])


def with_block(x):
    block = kbl.EncoderBlock(2, 12)
    return block, block(embedded(x)[1], padding_mask=x["padding_mask"])


def with_modern_block(x):
    modern = {"norm": "pre", "gated": True, "bias": False, "rotary_base": 100, "window": 1}
    block = kbl.EncoderBlock(2, 12, **modern, initializer_range=0.1)
    return block, block(embedded(x)[1], padding_mask=x["padding_mask"])


def with_mlm(x):
    embedding, states = embedded(x)
    head = kbl.MaskedLMHead(embedding)
    return head, head(states, x["mask_positions"])


def with_nsp(x):
    head = kbl.NSPHead()
    return head, head(keras.layers.GlobalMaxPooling1D()(embedded(x)[1]))


def functional(wire):
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in INPUTS | POSITIONS}
    layer, outputs = wire(inputs)
    used = {embedded: 2, with_block: 3, with_modern_block: 3, with_nsp: 2}.get(wire)
    names = list(INPUTS)[:used] if used else ["token_ids", "segment_ids", "mask_positions"]
    data = {name: (INPUTS | POSITIONS)[name] for name in names}
    return layer, keras.Model({name: inputs[name] for name in names}, outputs), data


def numbers(outputs):
    values = outputs.values() if isinstance(outputs, dict) else [outputs]
    return np.concatenate([ops.convert_to_numpy(ops.cast(x, "float32")).ravel() for x in values])


every_layer = pytest.mark.parametrize(
    "wire", [embedded, with_block, with_modern_block, with_mlm, with_nsp]
)


@every_layer
def test_a_layer_trains_and_reloads(wire, tmp_path):
    layer, model, data = functional(wire)
    assert (
        type(layer).from_config(layer.get_config()).get_config().keys() == layer.get_config().keys()
    )
    outputs = model.predict(data, verbose=0)
    assert model.output.shape[-1] == outputs.shape[-1]

    before = layer.get_weights()
    model.compile(keras.optimizers.SGD(0.5), "mse")
    model.fit(data, np.random.default_rng(0).normal(size=outputs.shape), verbose=0)
    assert all((old != new).any() for old, new in zip(before, layer.get_weights(), strict=True))

    model.save(tmp_path / "model.keras")
    reloaded = keras.models.load_model(tmp_path / "model.keras")
    assert len(reloaded.weights) == len(model.weights)
    assert_allclose(numbers(reloaded(data)), numbers(model(data)), atol=1e-6)


@every_layer
@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_a_layer_computes_in_half_precision_with_float32_weights(wire, policy):
    _, exact, data = functional(wire)
    keras.mixed_precision.set_global_policy(policy)
    try:
        layer, model, _ = functional(wire)
    finally:
        keras.mixed_precision.set_global_policy("float32")
    model.set_weights(exact.get_weights())
    assert layer.compute_dtype == policy.removeprefix("mixed_")
    assert {weight.dtype.name for weight in layer.get_weights()} == {"float32"}
    assert_allclose(numbers(model(data)), numbers(exact(data)), atol=0.06)


def test_dropout_acts_only_in_training_and_differs_each_time():
    _, model, data = functional(with_block)
    assert (numbers(model(data)) == numbers(model(data))).all()
    assert (numbers(model(data, training=True)) != numbers(model(data, training=True))).any()


def test_a_subclassed_model_passes_the_implicit_mask_to_stock_layers():
    class Mean(keras.Model):
        def __init__(self):
            super().__init__()
            self.embedding = kbl.PositionSegmentEmbedding(12, 8)
            self.block = kbl.EncoderBlock(2, 12, initializer_range=0.5)
            self.pool = keras.layers.GlobalAveragePooling1D()

        def call(self, token_ids):
            return self.pool(self.block(self.embedding(token_ids)))

    model = Mean()
    assert_allclose(numbers(model(IDS[1:2])), numbers(model(IDS[1:2, :3])), atol=1e-5)
    model.compile("sgd", "mse")
    assert np.isfinite(model.fit(IDS[:2], np.ones((2, 8)), verbose=0).history["loss"][0])


def test_the_tie_survives_cloning():
    _, model, data = functional(with_mlm)
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    assert [tuple(weight.shape) for weight in clone.weights].count((12, 8)) == 1
    assert_allclose(numbers(clone(data)), numbers(model(data)), atol=1e-6)


@pytest.mark.parametrize(
    ("build", "targets"),
    [
        (lambda e: kbl.Classifier(e, ["a", "b"]), np.array([0, 1, 0])),
        (lambda e: kbl.Tagger(e, ["O", "B-X"]), np.where(IDS > 0, IDS % 2, -100)),
        (
            kbl.QuestionAnswerer,
            dict.fromkeys(["start_logits", "end_logits"], np.array([1, 1, -100])),
        ),
        (
            kbl.Pretrainer,
            {
                "mlm_logits": np.array([[5, 6], [7, -100], [-100, -100]]),
                "nsp_logits": IDS[:, 1] % 2,
            },
        ),
    ],
)
def test_a_task_model_fits_and_goes_through_safetensors(build, targets, tmp_path):
    model = randomised(build(small_encoder()))
    data = INPUTS | (POSITIONS if isinstance(model, kbl.Pretrainer) else {})
    model.compile(keras.optimizers.SGD(0.02))
    losses = model.fit(data, targets, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    kbl.save(model, tmp_path / "model")
    assert (numbers(kbl.load(tmp_path / "model")(data)) == numbers(model(data))).all()


@pytest.mark.parametrize("family", ["modernbert", "mpnet", "deberta-v2"])
def test_a_long_row_of_a_newer_family_does_not_depend_on_its_padding(family):
    encoder, ids = (
        newer_encoder(family, max_positions=600),
        np.arange(600, dtype="int32")[None] % 50,
    )
    inputs = {"token_ids": ids, "segment_ids": 0 * ids, "padding_mask": np.int32(ids * 0 + 1)}
    inputs["padding_mask"][:, 500:] = 0
    padded = encoder.predict(inputs, verbose=0)["sequence_output"][:, :500]
    alone = encoder.predict({name: x[:, :500] for name, x in inputs.items()}, verbose=0)
    assert_allclose(padded, alone["sequence_output"], atol=1e-4)
