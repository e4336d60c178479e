"""Time BERT-base's fine-tuning step on SST-2 with and without XLA, and count the padding.

python -m benchmarks.xla --data DIR [--only MODE...]
"""

import argparse
import time
from pathlib import Path

import numpy as np

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from tests.reading import read_labelled

BASE, STEPS, ROUNDS = "google-bert/bert-base-uncased", 4, 2
MODES = ("graph", "XLA", "XLA, padded")


def step_seconds(mode, rows):
    """The mean over a few batches, after an epoch that compiles for them all."""
    encoder = kbl.load(BASE).encoder
    for block in encoder.blocks:
        block.unpad = False if mode == "XLA, padded" else None
    model = kbl.Classifier(encoder, ["0", "1"])
    model.compile(kbl.optimizer(2e-5, steps=100), jit_compile=mode != "graph")
    columns = {"text": rows["text"][: 32 * STEPS], "labels": rows["label"][: 32 * STEPS]}
    batches = kbl.dataset(
        model, shuffle=False, buckets=None if mode == "graph" else (32, 64), **columns
    )
    marks = []
    clock = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: marks.append(time.perf_counter())
    )
    model.fit(batches, epochs=1 + ROUNDS, callbacks=[clock], verbose=0)
    return np.diff(marks).min() / STEPS


def padding(rows):
    from keras_bert_layers.layers.shapes import capacity_for

    model = kbl.Classifier(kbl.load(BASE).encoder, ["0", "1"])
    batches = kbl.dataset(model, text=rows["text"], labels=rows["label"], buckets=(32, 64, 128))
    masks = [x["padding_mask"] for x, *_ in batches]
    shapes = [(int(capacity_for(mask)), mask.shape[1]) for mask in masks]
    share = 1 - sum(map(np.sum, masks)) / sum(capacity for capacity, _ in shapes)
    return f"{share:.1%} of the dense work, in {len(set(shapes))} compilations"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument(
        "--only", nargs="+", choices=(*MODES, "padding"), default=(*MODES, "padding")
    )
    args = parser.parse_args()
    rows = read_labelled(args.data / "sst2/train.tsv")
    for mode in args.only:
        result = (
            padding(rows) if mode == "padding" else f"{1000 * step_seconds(mode, rows):,.0f} ms"
        )
        print(f"| {mode} | {result} |", flush=True)


if __name__ == "__main__":
    main()
