"""Models of a user's own devising: trained from `kbl.dataset`, reloaded, and served."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.instructions import instructions
from keras_bert_layers.serving.loader import Request
from tests.helpers import randomised, small_encoder
from tests.serving.support import run_batches

layers = keras.layers
TABLE = pd.DataFrame(
    {
        "text": ["good tea", "a very bad film in oslo", "我们喜欢", "tea"],
        "passage": ["snow", "tea is good", "a", "the film was very bad"],
        "price": [1.5, 0.0, -2.0, 3.0],
        "city": ["oslo", "paris", "oslo", "nowhere"],
        "size": [0, 2, 1, 1],
        "topic": [0, 1, 1, 0],
        "stars": [4.0, 1.0, 3.5, 5.0],
    }
)


def text_input(name="text"):
    return keras.Input((), dtype="string", name=name)


def with_features(encoder):
    text, city = text_input(), text_input("city")
    price = keras.Input((1,), name="price")
    pooled = encoder(kbl.Preprocessor(encoder.tokenizer, 16)(text))["pooled_output"]
    place = layers.Embedding(3, 2)(layers.StringLookup(vocabulary=["oslo", "paris"])(city))
    joined = layers.Concatenate()([pooled, price, place])
    return keras.Model([text, price, city], layers.Dense(1)(joined)), "mse", "stars"


def with_heads(encoder):
    """On token inputs, as XLA and TPUs need."""
    names = ("token_ids", "segment_ids", "padding_mask")
    tokens = {name: keras.Input((None,), dtype="int32", name=name) for name in names}
    size = keras.Input((), dtype="int32", name="size")
    mean = layers.GlobalAveragePooling1D()(encoder(tokens)["sequence_output"])
    joined = layers.Concatenate()([mean, layers.Embedding(3, 2)(size)])
    outputs = {"topic": layers.Dense(2)(joined), "stars": layers.Dense(1)(joined)}
    losses = {"topic": kbl.CrossEntropy(), "stars": "mse"}
    return keras.Model(tokens | {"size": size}, outputs), losses, None


def with_towers(encoder):
    def tower():
        text = text_input("any")
        vector = kbl.Embedder(encoder)(kbl.Preprocessor(encoder.tokenizer)(text))
        return keras.Model(text, layers.Dense(4)(vector))

    text, passage = text_input(), text_input("passage")
    score = layers.Dot(1, normalize=True)([tower()(text), tower()(passage)])
    return keras.Model([text, passage], score), "mse", "topic"


def reloaded(model, folder):
    model.save(folder / "model.keras")
    copy = keras.models.load_model(folder / "model.keras")
    assert [w.shape for w in copy.weights] == [w.shape for w in model.weights]
    return copy


def flat(outputs):
    return np.hstack([np.reshape(x, (len(x), -1)) for x in tf.nest.flatten(outputs)])


@pytest.mark.slow
@pytest.mark.parametrize("wire", [with_features, with_heads, with_towers])
def test_a_model_trains_reloads_and_is_served(wire, tmp_path, caplog):
    keras.utils.set_random_seed(0)
    model, loss, labels = wire(small_encoder(num_layers=1))
    model.compile(keras.optimizers.Adam(0.003), loss)
    columns = {"text": "text", "labels": labels, "sample_weight": [1, 2, 1, 0.5]}
    data = kbl.dataset(model, TABLE, **columns, shuffle=False)
    losses = model.fit(data, epochs=5, verbose=0, shuffle=False).history["loss"]
    assert losses[-1] < losses[0]

    [(x, *_)] = data
    copy = reloaded(reloaded(model, tmp_path), tmp_path)
    assert_allclose(flat(copy(x)), flat(model(x)), atol=1e-6)

    export = kbl.export(copy, tmp_path / "served")
    assert "depends on the other rows" not in caplog.text
    assert check(export)["problems"] == []
    [row] = json.loads(instructions(export).rpartition("-d ")[2].strip("'"))["instances"]
    types = {"price": "float32", "size": "int32"}
    request = {k: TABLE[k].to_numpy(types[k]) if k in types else list(TABLE[k]) for k in row}
    [served] = run_batches(export, [Request("serving_default", request)])
    assert not served.pop("truncated").any()
    assert not served.pop("unreadable").any()
    assert_allclose(flat(served), flat(model(x)), atol=1e-5)
    answers = pd.DataFrame(kbl.predict(export, TABLE[list(row)])).to_dict("list")
    assert_allclose(flat({k: np.array(v) for k, v in answers.items()}), flat(served), atol=1e-5)


def test_a_preprocessor_flags_what_it_cuts_and_pads_outputs_for_each_token():
    encoder, text = small_encoder(num_layers=1), keras.Input((1,), dtype="string", name="text")
    states = encoder(kbl.Preprocessor(encoder.tokenizer, 8)(text))["sequence_output"]
    model = keras.Model(text, layers.Dense(2, bias_initializer="ones")(states))
    short, long = kbl.predict(model, ["tea", "tea " * 20])
    assert (short["count"], long["count"], long["truncated"]) == (3, 8, True)
    assert "truncated" not in short and short["output"][3:] == [[0, 0]] * 5


def test_a_preprocessor_gives_the_tokenizers_pairs():
    tokenizer, first, second = small_encoder().tokenizer, text_input("a"), text_input("b")
    model = keras.Model([first, second], kbl.Preprocessor(tokenizer)(first, second))
    texts = [tf.constant(["tea [SEP]", "a"]), tf.constant(["b", "good film"])]
    expected = tokenizer(*texts, special_tokens=False)
    assert (flat(model(texts)) == flat(expected)).all()


@pytest.mark.parametrize("precision", [None, "mixed_float16"])
def test_pooling_that_reads_padding_does_not_predict(precision):
    encoder = small_encoder(num_layers=1)
    pooled = layers.GlobalMaxPooling1D()(encoder.output["sequence_output"])
    model = keras.Model(encoder.input, pooled)
    with pytest.raises(kbl.InputError, match="A row's output depends on the other rows"):
        kbl.predict(model, "tea", tokenizer=encoder.tokenizer, precision=precision)


def test_pooling_that_reads_padding_is_not_exported(tmp_path):
    encoder = small_encoder(num_layers=1)
    pooled = layers.GlobalMaxPooling1D()(encoder.output["sequence_output"])
    with pytest.raises(kbl.InputError, match="A row's output depends on the other rows"):
        kbl.export(keras.Model(encoder.input, pooled), tmp_path, tokenizer=encoder.tokenizer)
    assert not list(tmp_path.iterdir())


def on_input_and_output(encoder):
    classifier = kbl.Classifier(encoder, 3)
    return keras.Model(classifier.input, layers.Softmax()(classifier.output))


def two_tasks(encoder):
    inputs = kbl.Classifier(encoder, 2).input
    tasks = (
        kbl.Classifier(encoder, 2),
        kbl.Tagger(encoder, ["O"]),
        kbl.Classifier(encoder, 3, name="other"),
    )
    return keras.Model(inputs, [task(inputs) for task in tasks])


def encoder_and_its_table(encoder):
    inputs = kbl.Classifier(encoder, 2).input
    states = encoder(inputs)["sequence_output"]
    return keras.Model(inputs, kbl.MaskedLMHead(encoder.embedding)(states))


@pytest.mark.parametrize("wire", [on_input_and_output, two_tasks, encoder_and_its_table])
def test_models_made_of_ours_reload_with_their_weights_still_shared(wire, tmp_path):
    encoder = small_encoder()
    model, x = wire(encoder), encoder.tokenizer(["good tea", "a"])
    assert_allclose(
        flat(reloaded(reloaded(model, tmp_path), tmp_path)(x)), flat(model(x)), atol=1e-6
    )


@pytest.mark.parametrize(
    "task", [kbl.Classifier, kbl.Embedder, kbl.QuestionAnswerer, kbl.Pretrainer]
)
def test_a_clone_of_a_task_model_has_weights_of_its_own(task):
    model = randomised(task(small_encoder()))
    model.compile()
    clone = keras.models.clone_model(model)
    assert not {*map(id, clone.weights)} & {*map(id, model.weights)}
    clone.set_weights(model.get_weights())
    x = model.tokenizer(["good tea", "a"]) | {"mask_positions": tf.constant([[1], [1]])}
    x = {name: x[name] for name in model.input}
    assert_allclose(flat(clone(x)), flat(model(x)), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": [1, 2, np.nan, 3]}, "row 2: price takes float32 .* it is nan"),
        ({"price": [[1, 2]] * 4}, r"each row has the shape \(2,\)"),
        ({"city": ["a", np.nan, "b", "c"]}, "row 1: city takes string .* it is nan"),
        ({"stars": list("abcd")}, "no names for its classes"),
    ],
)
def test_columns_that_do_not_fit_are_refused(change, message):
    with pytest.raises(kbl.InputError, match=message):
        kbl.dataset(with_features(small_encoder())[0], TABLE.assign(**change), labels="stars")
