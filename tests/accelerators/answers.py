"""Models of every task and family, and rows that reach all of a compiled model's shapes."""

import numpy as np

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from tests.helpers import NEWER, WORDS, randomised, small_encoder
from tests.serving.support import MODELS, difference

TASKS = [*MODELS, "several", "own"]
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_layers": 2, "max_positions": 128}


def own_model(encoder):
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in encoder.input}
    found = encoder(inputs)
    outputs = {"text": found["pooled_output"], "each": found["sequence_output"]}
    return keras.Model(inputs, {name: keras.layers.Dense(2)(x) for name, x in outputs.items()})


def model_of(task, family="bert"):
    encoder = small_encoder(family=family, **NEWER.get(family, {}) | SIZES)
    if task == "own":
        return own_model(randomised(encoder, seed=1))
    if task == "several":
        heads = {"mood": kbl.Classifier(encoder, 3), "names": kbl.Tagger(encoder, ["O", "B-X"])}
        return randomised(kbl.MultiTask(heads), seed=1)
    return randomised(MODELS[task](encoder), seed=1)


def overflowing():
    """A classifier whose feed-forward layers give values of about a million."""
    model = model_of("classify")
    for block in model.encoder.blocks:
        block.ffn_out.bias.assign(np.linspace(-1e6, 1e6, SIZES["hidden_size"], dtype="float32"))
    return model


def rows_for(task, count, seed=0):
    """Most are short, some are empty, and some are longer than the model reads."""
    rng, words = np.random.default_rng(seed), [*WORDS.split(), "[MASK]"]
    sizes = np.where(
        rng.random(count) < 0.1, rng.integers(0, 150, count), rng.integers(0, 20, count)
    )
    texts = [" ".join(rng.choice(words, size)) for size in sizes]
    if task == "qa":
        return {"question": ["who left"] * count, "context": texts}
    if task == "regression":
        return {"text": texts, "text_pair": texts[::-1]}
    return {"text": texts}


def share_that_agrees(first, second, margin):
    """Rounding can tip a near tie between two labels, and random weights have many."""
    return np.mean([difference(a, b) <= margin for a, b in zip(first, second, strict=True)])
