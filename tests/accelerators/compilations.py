"""Count what XLA compiles in whole runs. It prints each run's count as JSON.

XLA_FLAGS=--xla_dump_to=FOLDER/dump python -m tests.accelerators.compilations FOLDER
"""

import json
import os
import sys
from pathlib import Path

import numpy as np

import keras_bert_layers as kbl
from keras_bert_layers import cli
from keras_bert_layers.backend import keras
from tests.helpers import WORDS, small_encoder

RNG = np.random.default_rng(0)
TEXTS = [" ".join(RNG.choice(WORDS.split(), size)) + "." for size in RNG.integers(1, 90, 75)]
LABELS = [number % 2 for number in range(75)]


def command(words):
    flags = "--model model --xla --batch-size 8 --checkpoint-every 7"
    assert cli.main(f"{words} {flags}".split()) == 0


def fit_twice():
    model = kbl.Classifier(small_encoder(num_layers=1), 2)
    model.compile(kbl.optimizer(1e-3, steps=20), jit_compile=True)
    for _ in range(2):
        model.fit(TEXTS, LABELS, batch_size=8, validation_data=(TEXTS, LABELS), verbose=0)


def accumulating_embedder():
    model = kbl.Embedder(small_encoder(num_layers=1))
    model.compile(kbl.optimizer(1e-3), jit_compile=True, accumulate=3)
    model.fit(kbl.dataset(model, text=TEXTS, text_pair=TEXTS[::-1], batch_size=8), verbose=0)


def own_model():
    """Keras turns XLA on like this wherever it finds a GPU, before `compile` too."""
    keras.Model._resolve_auto_jit_compile = lambda model: True
    encoder = small_encoder(num_layers=1)
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in encoder.input}
    model = keras.Model(inputs, keras.layers.Dense(2)(encoder(inputs)["pooled_output"]))
    data = kbl.dataset(model, text=TEXTS, labels=LABELS, batch_size=8)
    model.compile("adamw", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(data, epochs=2, verbose=0)


RUNS = {
    "finetune": lambda: command("finetune classify --train a.tsv --dev a.tsv --epochs 2 --out a"),
    "pretrain": lambda: command("pretrain b.txt --dev b.txt --recipe fast --steps 20 --out b"),
    "fit twice": fit_twice,
    "accumulating embedder": accumulating_embedder,
    "own model": own_model,
}


def main(folder):
    os.chdir(folder)
    kbl.save(kbl.Pretrainer(small_encoder(num_layers=1, dropout=0.1)), "model")
    rows = (f"{text}\t{label}\n" for text, label in zip(TEXTS, LABELS, strict=True))
    Path("a.tsv").write_text("text\tlabel\n" + "".join(rows))
    Path("b.txt").write_text("\n\n".join(TEXTS))
    counts = {}
    for name, run in RUNS.items():
        run()
        counts[name] = len([*Path("dump").glob("*before_optimizations.txt")]) - sum(counts.values())
    print(json.dumps(counts))


if __name__ == "__main__":
    main(sys.argv[1])
