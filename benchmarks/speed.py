"""Time this package beside its peers, and print the tables of docs/figures.md.

python -m benchmarks.speed --data DIR [--peers PYTHON] [--only PART...] [--rounds N]
"""

import argparse
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
import tokenizers
from huggingface_hub import hf_hub_download

import keras_bert_layers as kbl
from benchmarks import report
from benchmarks.sides import SIDES
from keras_bert_layers.files.columns import read_labelled

BASE, TINY = "google-bert/bert-base-uncased", "google/bert_uncased_L-2_H-128_A-2"
TRAINERS = ("KerasHub", "KerasHub, XLA", "PyTorch")
# KerasHub's GELU is the tanh form, and int8 is another model altogether.
TOLERANCES = {"KerasHub": 0.02, "KerasHub, XLA": 0.02, "ONNX Runtime, int8": 0.5}
QUIET = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


class Side:
    def __init__(self, name, task, folder, args):
        python = sys.executable if name.startswith(("Ours", "Keras")) else args.peers
        self.name, self.log = name, folder / f"{name}.log"
        command = [python, Path(__file__).with_name("sides.py"), name, task, folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log, env=QUIET, **pipes)

    def run(self, workload):
        time.sleep(0.2)  # the last side's threads spin for a while after their work
        print(workload, file=self.process.stdin, flush=True)
        if not (reply := self.process.stdout.readline()):
            sys.exit(f"{self.name} failed:\n{self.log.read_text()[-3000:]}")
        return json.loads(reply)


def contest(args, model, task, workloads, heats, ours_only=()):
    """Median milliseconds for a batch, over interleaved rounds that follow one of warm-up.

    Each heat is a group of peers that fit in memory together. We take part in all of them.
    """
    times, peaks, expected = {workload: {} for workload in workloads}, {}, {}

    def warmed_up(name, stack):
        side = Side(name, task, folder, args)
        stack.enter_context(side.process)
        for workload in workloads if name == "Ours" else workloads.keys() - ours_only:
            if (outputs := side.run(workload)["outputs"]) is not None:
                wanted = expected.setdefault(workload, outputs)
                np.testing.assert_allclose(
                    outputs, wanted, atol=TOLERANCES.get(name, 1e-4), err_msg=name
                )
        return side

    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as whole:
        lay_out(model, task, workloads, folder := Path(scratch))
        ours = warmed_up("Ours", whole)
        for names in heats:
            with contextlib.ExitStack() as heat:
                peers = [warmed_up(name, heat) for name in names]
                for _, workload in itertools.product(range(args.rounds), workloads):
                    for side in [ours] if workload in ours_only else [ours, *peers]:
                        reply = side.run(workload)
                        times[workload].setdefault(side.name, []).append(1000 * reply["seconds"])
                        peaks[side.name] = reply["peak_mb"]
    medians = {
        w: {name: statistics.median(t) for name, t in row.items()} for w, row in times.items()
    }
    return medians, peaks


def lay_out(model, task, workloads, folder):
    kbl.save(model, folder / "model")
    kbl.save(model.encoder, folder / "preset", format="kerashub")
    if task != "pretrain":
        np.savez(folder / "head.npz", *model.head["classifier"].get_weights())
    if task == "infer":
        kbl.export(model, folder / "export")
    arrays = {
        f"{name}/{index}/{column}": np.asarray(values)
        for name, batches in workloads.items()
        for index, batch in enumerate(batches)
        for column, values in batch.items()
    }
    np.savez(folder / "work.npz", **arrays)


def sentences(args):
    return read_labelled(args.data / "sst2" / "dev.tsv").text


def paragraphs(args):
    return [line for line in (args.data / "enwiki/wiki_00").read_text("utf-8").split("\n") if line]


def inference(args):
    model = kbl.Classifier(kbl.load(BASE).encoder, 2)
    encode, texts = model.tokenizer, sentences(args)
    by_length = [texts[i] for i in np.argsort(encode(texts)["padding_mask"].numpy().sum(1))]
    prose = [" ".join(paragraphs(args)[at : at + 12]) for at in range(2, 100, 12)]
    batches = [texts[at : at + 32] for at in (0, 32, 64)]
    shared = {
        "SST-2, file order": [encode(batch) for batch in batches],
        "SST-2, sorted": [encode(by_length[at : at + 32]) for at in (128, 420, 712)],
        "1 x 16": [encode(prose[:1], max_length=16)] * 20,
        "8 x 128": [encode(prose, max_length=128)],
        "2 x 512": [encode(prose[:2], max_length=512)],
    }
    alone = {
        "SST-2, as text": [{"text": batch} for batch in batches],
        "long among short": [{"text": [prose[0], *texts[:31]]}],
        "long": [{"text": prose[:1]}],
        "short": [{"text": texts[:31]}],
    }
    peers = [name for name in SIDES if name != "Ours"]
    times, _ = contest(args, model, "infer", shared | alone, [peers], ours_only=set(alone))
    ours = {name: row["Ours"] for name, row in times.items()}
    tokens = np.mean([np.sum(batch["padding_mask"]) for batch in shared["SST-2, file order"]])
    # Two operations for each weight of a block and token; the last block needs only Q, K and V.
    rate = 2 * (11 * 12 + 3) * 768**2 * tokens / ours["SST-2, file order"] / 1e6
    best = product_rate()
    mixed = ours["long among short"] / (ours["long"] + ours["short"])
    facts = {
        "One 512-token row among 31 short ones, over the two apart": f"{mixed:.2f}x",
        "Text in, over ids in": f"{ours['SST-2, as text'] / ours['SST-2, file order']:.2f}x",
        "Matrix products alone": f"{best:.0f} GFLOP/s",
        "Our dense work on SST-2": f"{rate:.0f} GFLOP/s, {rate / best:.0%} of that",
    }
    return {f"Inference, {name}": times[name] for name in shared}, facts


def product_rate():
    x, kernel = tf.random.normal((1024, 768)), tf.random.normal((768, 3072))
    return 2 * 1024 * 768 * 3072 / medians(40, lambda: x @ kernel)[0] / 1e9


def training(args, source, task):
    model, steps = kbl.load(source), 1 if source == BASE else 20 if task == "tune" else 4
    if task == "tune":
        model = kbl.Classifier(model.encoder, 2)
        batches = [model.tokenizer(sentences(args)[at : at + 32]) for at in range(0, 864, 32)]
        batches.sort(key=lambda batch: np.mean(batch["padding_mask"]))
        batch = batches[len(batches) // 2] | {"labels": np.arange(32) % 2}  # of median fullness
        name = "Fine-tuning step, SST-2"
    else:
        rows = 8 if source == BASE else 32
        with tempfile.TemporaryDirectory() as store:
            corpus = {"corpus": args.data / "enwiki/wiki_00", "store": store}
            x, y = next(iter(kbl.dataset(model, batch_size=rows, shuffle=False, **corpus)))
        batch = x | {"targets": y["mlm_logits"], "labels": y["nsp_logits"]}
        name = f"Pretraining step, {rows} x 128"
    name += "" if source == BASE else ", BERT-Tiny"
    # Training BERT-base takes up to 8 GB on each side.
    heats = [[peer] for peer in TRAINERS] if source == BASE else [TRAINERS]
    times, peaks = contest(args, model, task, {name: [batch] * steps}, heats)
    memory = "; ".join(f"{side} {size:,.0f}" for side, size in peaks.items())
    return times, {f"{name}: peak MB": memory} if task == "tune" else {}


def medians(rounds, *functions):
    """The median seconds of each function, interleaved, after a round of warm-up."""
    times = np.zeros((rounds + 1, len(functions)))
    for index in np.ndindex(times.shape):
        began = time.perf_counter()
        functions[index[1]]()
        times[index] = time.perf_counter() - began
    return np.median(times[1:], axis=0)


def tokenizing(args):
    def compare(name, texts):
        ours = tf.function(kbl.Tokenizer.load(name).tokenize_with_offsets, autograph=False)
        theirs = tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
        assert ours(tf.constant(texts))[0].to_list() == [
            row.ids[1:-1] for row in theirs.encode_batch(texts)
        ]
        times = medians(
            3 * args.rounds, lambda: ours(tf.constant(texts)), lambda: theirs.encode_batch(texts)
        )
        return "{:.0f} ms; `tokenizers` {:.0f} ms".format(*1000 * times)

    reviews = read_labelled(args.data / "chnsenticorp/train-first4000.tsv").text
    return {}, {
        "Tokenizing 1 MB of English, with offsets": compare(BASE, paragraphs(args)),
        "Tokenizing 1.2 MB of Chinese": compare("google-bert/bert-base-chinese", reviews),
    }


def start_up(args):
    def command(*words):
        return lambda: subprocess.run(words, check=True, capture_output=True, env=QUIET)

    with tempfile.TemporaryDirectory() as folder:
        kbl.save(kbl.Classifier(kbl.load(TINY).encoder, 2), folder)
        predict = command(Path(sys.executable).with_name("kbl"), "predict", folder, "Good tea.")
        times = medians(args.rounds, predict, command(sys.executable, "-c", "import tensorflow"))
    return {}, {"`kbl predict`, BERT-Tiny": "{:.1f} s; `import tensorflow` {:.1f} s".format(*times)}


PARTS = {
    "inference": inference,
    "tune": lambda args: training(args, BASE, "tune"),
    "tune-tiny": lambda args: training(args, TINY, "tune"),
    "pretrain": lambda args: training(args, BASE, "pretrain"),
    "pretrain-tiny": lambda args: training(args, TINY, "pretrain"),
    "tokenizing": tokenizing,
    "start-up": start_up,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/speed"))
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="a Python with PyTorch")
    parser.add_argument(
        "--only", nargs="*", choices=PARTS, default=list(PARTS), help="parts to time anew"
    )
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    times, facts = {}, {}
    for name, part in PARTS.items():
        path = args.out / f"{name}.json"
        if name in args.only:
            print(f"Timing {name}", file=sys.stderr)
            path.write_text(json.dumps(part(args)))
        if path.exists():
            for table, rows in zip((times, facts), json.loads(path.read_text()), strict=True):
                table.update(rows)
    print(report.tables(times, facts))
    if times:
        report.chart(times, args.out / "speed.png")


if __name__ == "__main__":
    main()
