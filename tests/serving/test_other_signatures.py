"""The signatures `about` and `examples`."""

import json

import numpy as np
import pytest
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.inference.manifest import MANIFEST
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.examples import taking_examples
from keras_bert_layers.serving.loader import Request, try_batches
from tests.helpers import small_encoder
from tests.serving.support import TEXTS, run_batches, small_model


def records(*rows):
    kinds = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
    features = ({k: {kinds[type(x[0])]: {"value": x}} for k, x in row.items()} for row in rows)
    found = [tf.train.Example(features={"feature": row}).SerializeToString() for row in features]
    return Request("examples", {"examples": found})


def test_about_gives_the_manifest_with_the_labels_in_order(exported):
    _, export = exported("classify")
    [outputs] = run_batches(export, [Request("about", {"text": [""]})])
    [about] = map(json.loads, outputs["about"])
    assert about == json.loads((export / MANIFEST).read_text("utf-8"))
    assert about["options"]["labels"] == ["bad", "good", "très bon"]
    assert about["signatures"]["serving_default"] == ["text"]


def test_a_prompt_cannot_take_the_place_of_about(tmp_path):
    with pytest.raises(kbl.InputError, match="has a signature about, so rename the prompt"):
        kbl.export(
            kbl.Embedder(small_encoder(), prompts={"about": "on: "}), tmp_path, prompt="about"
        )


@pytest.fixture(scope="module")
def parse():
    """The signature `examples` of one that gives its inputs back."""
    specs = {
        "text": tf.TensorSpec((None,), tf.string, "text"),
        "size": tf.TensorSpec((None, 2), tf.float32, "size"),
        "shop": tf.TensorSpec((None,), tf.int32, "shop"),
    }
    signature = taking_examples(tf.function(lambda **given: given).get_concrete_function(**specs))
    return lambda found: signature(examples=tf.constant(found, tf.string))


ROW = {"text": [b"\xff tea"], "size": [1.5, -2.0], "shop": [3]}


def test_a_number_may_come_in_either_list(parse):
    other = ROW | {"size": [4, 5], "shop": [7.0], "id": [9]}
    found = parse(records(ROW, other).inputs["examples"])
    assert found["size"].numpy().tolist() == [[1.5, -2], [4, 5]]
    assert found["shop"].numpy().tolist() == [3, 7]
    assert found["text"].numpy().tolist() == [b"\xff tea"] * 2
    assert parse([])["size"].shape == (0, 2)


@pytest.mark.parametrize(
    "change", [{"size": [1.0]}, {"size": [1, 2, 3]}, {"size": [b"1", b"2"]}, {"shop": [0.5]}]
)
def test_numbers_that_do_not_fit_are_refused(change, parse):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{next(iter(change))} takes"):
        parse(records(ROW, ROW | change).inputs["examples"])


def test_a_record_with_no_text_or_with_two_is_refused_among_good_ones(parse):
    for row in ({"size": [1, 2], "shop": [3]}, ROW | {"text": [b"a", b"b"]}, ROW | {"text": [1]}):
        with pytest.raises(tf.errors.InvalidArgumentError, match="text"):
            parse(records(ROW, row).inputs["examples"])


def test_the_error_for_a_damaged_record_does_not_quote_its_bytes(parse):
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        parse([b"\xff\xfe confidential"])
    assert "confidential" not in caught.value.message and caught.value.message.isascii()


@pytest.mark.slow
def test_examples_get_the_answers_of_their_texts(tmp_path):
    export = kbl.export(small_model("qa"), tmp_path, examples=True)
    columns = {"question": TEXTS, "context": TEXTS[::-1]}
    rows = [
        {"question": [q.encode()], "context": [c.encode()], "id": [7]}
        for q, c in zip(*columns.values(), strict=True)
    ]
    lacking, damaged = records({"question": [b"who"]}), Request("examples", {"examples": [b"\xff"]})
    requests = [Request("serving_default", columns), records(*rows), lacking, damaged]
    plain, parsed, *errors = try_batches(export, requests).results
    assert {k: x.tolist() for k, x in parsed.items()} == {k: x.tolist() for k, x in plain.items()}
    assert "context" in str(errors[0]) and "Invalid protocol message" in str(errors[1])
    assert check(export)["problems"] == []


@pytest.mark.slow
def test_examples_carry_the_further_inputs_of_a_users_model(tmp_path):
    encoder = small_encoder(num_layers=1)
    inputs = {
        "text": keras.Input((), dtype="string", name="text"),
        "size": keras.Input((2,), name="size"),
        "shop": keras.Input((), dtype="int32", name="shop"),
    }
    pooled = encoder(kbl.Preprocessor(encoder.tokenizer)(inputs["text"]))["pooled_output"]
    parts = [pooled, inputs["size"], keras.layers.Embedding(4, 3)(inputs["shop"])]
    model = keras.Model(inputs, keras.layers.Dense(2)(keras.layers.Concatenate()(parts)))
    export = kbl.export(model, tmp_path, examples=True)
    row = {"text": [b"good tea"], "size": [1.5, -2.0], "shop": [3]}
    good, wrapped = try_batches(
        export, [records(row), records(row | {"shop": [3 + 2**32]})]
    ).results
    given = {"text": ["good tea"], "size": [[1.5, -2.0]], "shop": [3]}
    expected = model({name: tf.constant(x) for name, x in given.items()})
    np.testing.assert_allclose(good["output"], expected, atol=1e-5)
    assert "shop takes int32" in str(wrapped)
    assert check(export)["problems"] == []
