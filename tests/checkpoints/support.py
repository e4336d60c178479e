"""Models of every class, and ways to compare them and to tamper with their files."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

import keras_bert_layers as kbl
from tests.helpers import randomised, small_encoder

SAMPLES = Path(__file__).with_name("samples")
TARGETS = {"huggingface": "hf", "google": "tf1", "keras": "model.keras", "kerashub": "preset"}
HEADS = {
    "Encoder": lambda encoder: encoder,
    "Pretrainer": kbl.Pretrainer,
    "Classifier": lambda encoder: kbl.Classifier(
        encoder, ["tea", "film", "中国"], kind="multi-label", pairs=True, dropout=0.2, max_length=12
    ),
    "Tagger": lambda encoder: kbl.Tagger(encoder, ["O", "B-LOC", "I-LOC"]),
    "QuestionAnswerer": lambda encoder: kbl.QuestionAnswerer(encoder, allow_no_answer=True),
    "Embedder": lambda encoder: kbl.Embedder(encoder, "max", normalize=True, max_length=10),
}
INPUTS = {
    "token_ids": np.array([[2, 7, 4, 9, 3, 8, 3], [2, 5, 3, 0, 0, 0, 0]], "int32"),
    "segment_ids": np.array([[0, 0, 0, 0, 0, 1, 1], [0, 0, 0, 0, 0, 0, 0]], "int32"),
    "padding_mask": np.array([[1, 1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0, 0]], "int32"),
}
MASKS = {"mask_positions": np.array([[2], [1]], "int32")}


def small(name, **changes):
    return randomised(HEADS[name](small_encoder(**changes)))


def outputs_of(model, inputs=INPUTS):
    outputs = model(MASKS | inputs if isinstance(model, kbl.Pretrainer) else inputs)
    outputs = outputs if isinstance(outputs, dict) else {"output": outputs}
    return {name: np.asarray(value) for name, value in outputs.items()}


def assert_outputs(model, expected, inputs=INPUTS):
    found = outputs_of(model, inputs)
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, atol=1e-5, err_msg=name)


def assert_same_weights(found, expected):
    found, expected = found.named_weights(), expected.named_weights()
    assert found.keys() == expected.keys()
    for name, weight in expected.items():
        np.testing.assert_array_equal(found[name].numpy(), weight.numpy(), err_msg=name)


def edit_json(path, **changes):
    """Change a JSON file's entries; `...` removes one."""
    content = (json.loads(path.read_text()) if path.exists() else {}) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if value is not ...}))


def edit_tensors(folder, change):
    path = folder / "model.safetensors"
    tensors = change(safetensors.numpy.load(path.read_bytes()))
    path.write_bytes(safetensors.numpy.save(tensors))


def drop_tensors(folder, part):
    edit_tensors(folder, lambda tensors: {k: v for k, v in tensors.items() if part not in k})
