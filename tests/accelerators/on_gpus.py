"""Train, answer and export on stand-in GPUs, and assert where the work was done.

python -m tests.accelerators.on_gpus GPUS FOLDER CASE...

A case is `resume`, or TASK:FAMILY, perhaps with `:PRECISION` and `:export` after it.
"""

import shutil
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf

import keras_bert_layers as kbl
from keras_bert_layers import cli
from keras_bert_layers.backend import keras
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.loader import Request
from tests.accelerators.standin import StandIns
from tests.fitting.support import pretraining
from tests.helpers import NEWER, randomised, small_encoder
from tests.serving.support import MODELS, difference, served

TEXTS = ["snow in oslo. The tea is good.", "who left the film. A [MASK] is bad."] * 6
TAGS = {"x": TEXTS, "y": [[(8, 12, "PER")], []] * 6}
DATA = {
    "classify": {"x": TEXTS, "y": ["bad", "good"] * 6},
    "windows": {"x": TEXTS, "y": [0, 2] * 6},
    "tag": TAGS,
    "crf": TAGS,
    "spans": TAGS,
    "qa": {"x": (["who"] * 12, TEXTS), "y": [("oslo", 8), ("film", 13)] * 6},
    "embed": {"x": (TEXTS, [f"tea {n}" for n in range(12)])},
    "pretrain": {"x": TEXTS * 20},
}
SIZES = {"hidden_size": 64, "intermediate_size": 64, "num_layers": 2}
# Bytes in a step or a request: masks and indices, and less than one matrix in half precision.
MOST_TO_HOST = 64 * 64 * 2
PRODUCTS = 4 * SIZES["num_layers"]  # the dense layers of one pass


def measured(gpus, work):
    before = gpus.counts()
    result = work()
    return result, *np.subtract(gpus.counts(), before)


def train(gpus, task, family, precision):
    keras.mixed_precision.set_global_policy(precision)
    with kbl.strategy().scope():  # a new call each time, as in a sweep
        settings = NEWER.get(family, {}) | SIZES | {"dropout": 0.1, "attention_dropout": 0.1}
        make = MODELS | {"pretrain": partial(kbl.Pretrainer, nsp=family == "bert")}
        model = make[task](small_encoder(family=family, **settings))
        assert not model.jit_compile, "Keras would compile `predict` for every length"
        model.compile(kbl.optimizer(1e-3))
    keras.mixed_precision.set_global_policy("float32")
    assert model.distribute_strategy.num_replicas_in_sync == gpus.count
    counts, before = [], model.get_weights()
    note = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: counts.append(gpus.counts()))
    options = {"batch_size": 4, "epochs": 2, "callbacks": [note], "verbose": 0}
    losses = model.fit(**DATA[task], **options).history["loss"]
    steps = int(model.training_steps.count.numpy()) // 2
    to_host, *products = np.subtract(*counts[::-1]) / steps
    print(task, family, precision, "a step:", to_host, "bytes;", products, "products", flush=True)
    assert np.isfinite(losses).all() and min(products) >= 3 * PRODUCTS and to_host < MOST_TO_HOST
    assert any((old != new).any() for old, new in zip(before, model.get_weights(), strict=True))
    return model


def answer(gpus, model, rows):
    kbl.predict(model, **rows)
    answers, to_host, first, *_ = measured(gpus, lambda: kbl.predict(model, **rows))
    print("  a request:", to_host, "bytes;", first, "products", flush=True)
    assert first >= PRODUCTS and to_host < MOST_TO_HOST
    return answers


def whole_job(gpus, folder, task, family, *more):
    model = train(gpus, task, family, next((x for x in more if x != "export"), "float32"))
    rows = {"question": ["who"] * 2, "context": TEXTS[:2]} if task == "qa" else {"text": TEXTS[:2]}
    answers = answer(gpus, model, rows)
    if "export" in more:
        export = kbl.export(model, folder / task)
        assert difference(served(export, [Request("serving_default", rows)]), answers) < 1e-4
        signature = (loaded := tf.saved_model.load(export)).signatures["serving_default"]
        texts = {name: tf.constant(column) for name, column in rows.items()}
        signature(**texts)
        _, to_host, first, *_ = measured(gpus, lambda: signature(**texts))
        print("  an export's request:", to_host, "bytes;", first, "products", flush=True)
        assert loaded and first >= PRODUCTS and to_host < MOST_TO_HOST
        assert check(export)["problems"] == []


def resume(gpus, folder):
    encoder = small_encoder(num_layers=1, dropout=0.1, max_positions=32)
    kbl.save(randomised(kbl.Pretrainer(encoder)), folder / "model")
    (folder / "corpus.txt").write_text("\n\n".join(TEXTS))

    command = [*map(str, pretraining(folder, folder / "run"))]
    last = folder / "run/checkpoints/step-20/state.safetensors"
    with mock.patch("keras_bert_layers.jobs.training.Training.save_model", return_value={}):
        assert cli.main(command) == 0
    unbroken = last.read_bytes()
    shutil.rmtree(last.parent)
    status, _, *products = measured(gpus, lambda: cli.main(command))
    assert status == 0 and min(products) >= 5 * 12, "five steps on each device"
    assert last.read_bytes() == unbroken


def main(count, folder, *cases):
    gpus = StandIns(int(count))
    for case in cases:
        if case == "resume":
            resume(gpus, Path(folder))
        else:
            whole_job(gpus, Path(folder), *case.split(":"))


if __name__ == "__main__":
    main(*sys.argv[1:])
