"""Send two BERT-base models through every format, and measure the memory that loading takes.

    python -m tests.interop.round_trip

The memory figures need Linux. They are taken in a new process for each format.
"""

import logging
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import keras_bert_layers as kbl
from tests.helpers import run

MODELS = ("google-bert/bert-base-uncased", "dslim/bert-base-NER")
TARGETS = {"huggingface": "hf", "google": "bert.zip", "keras": "bert.keras", "kerashub": "preset"}
TEXTS = ["Zoë left Köln for the [MASK] in Oslo.", "north–south Straße 中国", ""]


def answers(model):
    inputs = {name: value.numpy() for name, value in model.tokenizer(TEXTS).items()}
    outputs = dict(model.encoder(inputs))
    if model is not model.encoder:
        masks = {"mask_positions": np.tile(np.arange(2, dtype="int32"), (len(TEXTS), 1))}
        head = model(inputs | masks if isinstance(model, kbl.Pretrainer) else inputs)
        outputs |= head if isinstance(head, dict) else {"logits": head}
    return inputs, outputs


def megabytes(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) * 1024 / 1e6


def print_peak(path):
    tf.zeros(1).numpy()  # starts TensorFlow's runtime
    before = megabytes("VmRSS")
    weights = 4 * kbl.load(path).count_params() / 1e6
    peak = megabytes("VmHWM") - before
    print(f"peak {peak:.0f} MB, {peak / weights:.2f} times the weights' {weights:.0f} MB")
    assert peak < 2 * weights


def round_trip(name, root):
    model = kbl.load(name)
    inputs, outputs = answers(model)
    for form, target in TARGETS.items():
        held = model
        if form == "kerashub":  # which has neither an NSP head nor a tagger
            held = model.with_nsp(False) if isinstance(model, kbl.Pretrainer) else model.encoder
        kbl.save(held, root / target, format=form)
        again = kbl.load(root / target)
        new_inputs, new_outputs = answers(again)
        assert all(np.array_equal(inputs[key], new_inputs[key]) for key in inputs)
        if type(again) is type(model):
            assert getattr(again, "labels", None) == getattr(model, "labels", None)
        difference = max(np.abs(outputs[key] - new_outputs[key]).max() for key in new_outputs)
        lost = ", ".join(sorted(outputs.keys() - new_outputs.keys())) or "nothing"
        print(f"{name} {form}: same ids, difference {difference:g}, lost {lost}", flush=True)
        assert difference == 0
        if name == MODELS[0]:
            print("   ", run(sys.executable, "-m", __spec__.name, root / target).stdout, end="")
    shutil.rmtree(root)


def compare_with_kerashub(name):
    """How far KerasHub's states are from ours, with each form of GELU on our side."""
    encoder = kbl.load(name).encoder
    live = kbl.to_kerashub(encoder)
    backbone = type(live).from_config(live.get_config())  # as a preset opens
    backbone.set_weights(live.get_weights())
    inputs, outputs = answers(encoder)
    theirs, real = backbone(inputs)["sequence_output"], inputs["padding_mask"] == 1
    tanh = kbl.load(backbone)(inputs)["sequence_output"]
    for label, ours in (("exact", outputs["sequence_output"]), ("tanh", tanh)):
        print(f"KerasHub against our {label} GELU: {np.abs(ours - theirs)[real].max():.1e}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    if len(sys.argv) > 1:
        print_peak(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            for name in MODELS:
                round_trip(name, Path(scratch) / "models")
        compare_with_kerashub(MODELS[0])
