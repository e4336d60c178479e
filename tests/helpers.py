"""Small models, and ways to run code in a process of its own."""

import os
import string
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import keras_bert_layers as kbl
from tests.data import ROOT

TINY = "google/bert_uncased_L-2_H-128_A-2"
KBL = str(Path(sys.executable).with_name("kbl"))

WORDS = "the a good bad tea film is was in due oslo snow where who left very and of"
VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"),
    *dict.fromkeys([*string.ascii_lowercase, *string.digits, *".,-?!，。[]", *WORDS.split()]),
    *(f"##{letter}" for letter in string.ascii_lowercase + string.digits),
    *"会议定于五月在杭州举行为期三天我们喜欢图书馆中国",
]


# What makes a small model of each newer family use all that the family has.
NEWER = {
    "modernbert": {"num_layers": 3, "num_segments": 0, "window": 3, "pooling": "mean"},
    "mpnet": {"num_segments": 0},
    "deberta-v2": {"num_segments": 0, "relative_buckets": 16, "relative_distance": 24},
    "albert": {"embedding_size": 8, "activation": "gelu_tanh"},
    "ernie": {"num_tasks": 3},
    "nomic_bert": {"activation": "silu"},
    "gte": {},
}


def newer_encoder(family, **changes):
    return small_encoder(family=family, **NEWER[family] | changes)


def small_encoder(seed=0, *, pooler=True, dtype=None, **changes):
    """Two blocks of width 16 with a tokenizer. Every weight is random, biases and norms too."""
    sizes = {"hidden_size": 16, "num_layers": 2, "num_heads": 2, "intermediate_size": 24}
    quiet = {"dropout": 0.0, "attention_dropout": 0.0}
    config = kbl.BertConfig(vocab_size=len(VOCABULARY), **sizes | quiet | changes)
    first = VOCABULARY[1::-1] if config.family == "mpnet" else VOCABULARY[:2]  # it pads with 1
    encoder = kbl.Encoder(config, kbl.Tokenizer(first + VOCABULARY[2:]), pooler=pooler, dtype=dtype)
    return randomised(encoder, seed)


def randomised(model, seed=0):
    rng = np.random.default_rng(seed)
    for name, weight in model.named_weights().items():
        centre = 1.0 if name.endswith("scale") else 0.0
        weight.assign(rng.normal(centre, 0.3, weight.shape).astype("float32"))
    return model


def with_random_adapter(model, head=True):
    """With an adapter of rank 2, and new weights for all that trains beside it."""
    model.encoder.enable_lora(2)
    rng = np.random.default_rng(1)
    for weight in (model if head else model.encoder.blocks[0]).trainable_weights:
        weight.assign(rng.normal(0, 0.3, weight.shape).astype("float32"))
    return model


def weights_of(model):
    return {name: weight.numpy() for name, weight in model.named_weights().items()}


def published(load, name):
    """`load(name)` for a model on the Hub; skips the test when the Hub cannot be reached."""
    try:
        return load(name)
    except kbl.InputError as error:
        if "could not be fetched" not in str(error) or os.environ.get("CI"):
            raise
        pytest.skip(str(error))


def run(*command, status=0, **env):
    result = subprocess.run(
        [str(part) for part in command],
        capture_output=True,
        text=True,
        cwd=ROOT,
        env={name: value for name, value in (os.environ | env).items() if value is not None},
        timeout=1200,
    )
    assert result.returncode == status, result.stdout[-3000:] + result.stderr[-6000:]
    return result


def run_python(code, *arguments, **env):
    """Run some code in a new process, which must succeed, and return what it printed."""
    return run(sys.executable, "-c", textwrap.dedent(code), *arguments, **env).stdout


def slow_except(cases, *quick, sample=None):
    """Parameters of a test, of which `make test` runs only a few.

    `make test-slow` runs the others, or only a `sample` of them. `make test-all` runs them all.
    """
    sample = list(cases if sample is None else sample)
    assert all(x in cases for x in (*quick, *sample))
    slow, rare = [pytest.mark.slow], [pytest.mark.slow, pytest.mark.exhaustive]
    return [
        x if x in quick else pytest.param(x, marks=slow if x in sample else rare) for x in cases
    ]
