"""Race training on a GPU against the peers' best set-ups. Without a GPU, all of it runs small.

python -m benchmarks.gpu --data DIR [--peers PYTHON] [--only PART...] [--rounds N]

One side runs at a time. This process hides the GPU from itself, so that it holds no memory there.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import tensorflow as tf

import keras_bert_layers as kbl
from benchmarks import report
from benchmarks.contest import QUIET, started, write_work
from benchmarks.quality import BASE, TINY
from keras_bert_layers.cli import TRITON_MATMULS
from tests.reading import read_labelled, read_squad

GPUS = tf.config.list_physical_devices("GPU")
USUAL, COMPILED = "PyTorch", ("PyTorch, compiled/flash", "PyTorch, compiled/cuDNN")
OURS = "Ours", "Ours, float32 without XLA"
# Devlin et al. 2019, table 5. Each is the best of four learning rates.
PAPER = {"sst2": 0.927, "mrpc": 0.867}
OWN_MODEL = """
import sys, time, keras, keras_bert_layers as kbl
encoder = kbl.load(sys.argv[1]).encoder
inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in encoder.input}
model = keras.Model(inputs, keras.layers.Dense(2)(encoder(inputs)["pooled_output"]))
model.compile(keras.optimizers.AdamW(1e-4), kbl.CrossEntropy(), jit_compile=True)
data, began = kbl.dataset(model, sys.argv[2]), time.perf_counter()
model.fit(data, verbose=0)
print(time.perf_counter() - began)
"""


def sentences(args):
    return tuning(read_labelled(args.data / "sst2/dev.tsv")["text"], 128)


def paragraphs(args):
    contexts = dict.fromkeys(row.context for row in read_squad(args.data / "squad1/dev-v1.1.json"))
    return tuning([*contexts], 384)


def tuning(texts, length):
    texts = random.Random(0).sample(texts, 32 * (27 if GPUS else 4))
    columns = {"text": texts, "labels": [0, 1] * (len(texts) // 2)}
    return {"rows": 32, "length": length, "dropout": 0.1, "columns": columns}


def pretraining(args, rows, length, family="bert"):
    if not GPUS:
        rows, length = max(rows // 8, 1), min(length, 1024)
    columns = {"corpus": str(args.data / "enwiki/wiki_00"), "max_length": length}
    columns["steps"] = 24 if GPUS else 3
    return {"rows": rows, "length": length, "dropout": 0.0, "family": family, "columns": columns}


RACES = {
    "SST-2": sentences,
    "Paragraphs": paragraphs,
    "128 x 128": lambda args: pretraining(args, 128, 128),
    "32 x 512": lambda args: pretraining(args, 32, 512),
    "ModernBERT, 1 x 8,192": lambda args: pretraining(args, 1, 8192, "modernbert"),
}


def their_batches(race):
    """Our own batches, from a model of one narrow block."""
    sizes = {"hidden_size": 8, "num_layers": 1, "num_heads": 2, "intermediate_size": 8}
    config = kbl.BertConfig(**race["config"] | sizes | {"global_blocks": None})
    encoder = kbl.Encoder(config, kbl.Tokenizer.load(TINY).replace(max_length=race["length"]))
    if "corpus" not in race["columns"]:
        data = kbl.dataset(kbl.Classifier(encoder, 2), batch_size=race["rows"], **race["columns"])
        return [x | {"labels": y} for x, y in data]
    model = kbl.Pretrainer(encoder, nsp=race["family"] == "bert")
    data = kbl.dataset(model, batch_size=race["rows"], buckets=[race["length"]], **race["columns"])
    names = {"mlm_logits": "targets", "nsp_logits": "labels"}
    return [x | {names[key]: values for key, values in y.items()} for x, y in data]


def steps(name, args):
    """For each side's best set-up: the milliseconds of a step, and the peak memory."""
    race = {"family": "bert", "size": "base" if GPUS else "tiny"} | RACES[name](args)
    config = kbl.BertConfig.named(race["size"], family=race["family"])
    race |= {"config": asdict(config), "vocabulary": TINY}
    batches, best = their_batches(race), {}
    task = "pretrain" if "corpus" in race["columns"] else "tune"
    peers = [USUAL, *COMPILED[: 2 if GPUS else 1], *["KerasHub"] * (race["family"] == "bert")]
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch)).joinpath("race.json").write_text(json.dumps(race))
        write_work(folder, {"all": batches})
        for entrant in (*OURS, *peers):
            print(f"Timing {name}: {entrant}", file=sys.stderr)
            try:
                with started([entrant], task, folder, args, "gpu_sides.py") as [side]:
                    _, *rounds = (side.run("all")["seconds"] for _ in range(1 + args.rounds))
            except SystemExit as failure:  # such as a kernel that this GPU lacks
                if entrant in ("Ours", USUAL):
                    raise
                print(failure, file=sys.stderr)
                continue
            found = 1000 * statistics.median(rounds) / len(batches), side.peak_mb
            best[side.column] = min(found, best.get(side.column, found))
    return best


def steps_table(results):
    def cell(found):
        return f"{report.milliseconds(found[0])} ({found[1]:,.0f})" if found else ""

    def over(times, peers):
        return f"{min(times[peer][0] for peer in peers if peer in times) / times['Ours'][0]:.2f}x"

    columns = dict.fromkeys(side for times in results.values() for side in times)
    rows = [[side, *(cell(times.get(side)) for times in results.values())] for side in columns]
    for label, peers in ("the best peer", columns.keys() - {*OURS}), ("plain PyTorch", [USUAL]):
        rows.append([f"Our speed over {label}", *(over(x, peers) for x in results.values())])
    return report.markdown(["ms for a step (peak MB)", *results], rows)


def command(*words):
    """Its seconds, start-up included, and what it printed."""
    began = time.perf_counter()
    printed = subprocess.run([*map(str, words)], check=True, stdout=subprocess.PIPE, env=QUIET)
    return time.perf_counter() - began, json.loads(printed.stdout)


def first_rows(table, folder):
    """Twenty batches, under their header."""
    lines = table.read_text("utf-8").splitlines(keepends=True)
    (folder / table.name).write_text("".join(lines[: 1 + 20 * 32]), "utf-8")
    return folder / table.name


def finetune(args, data, *flags):
    with tempfile.TemporaryDirectory() as scratch:
        folder, train = Path(scratch), args.data / data / "train.tsv"
        train = train if GPUS else first_rows(train, folder)
        words = "--model", BASE if GPUS else TINY, "--train", train, "--out", folder / "run"
        dev = "--dev", args.data / data / "dev.tsv"
        kbl_command = Path(sys.executable).with_name("kbl")
        return command(kbl_command, "finetune", "classify", *words, *dev, *flags)


def epoch(args):
    ways = {"with no flag": (), "with `--no-xla`": ("--no-xla",)}
    found = {way: finetune(args, "sst2", "--epochs", 1, *flags) for way, flags in ways.items()}
    return {
        f"An epoch of `sst2`, {way}": f"{seconds:.0f} s; accuracy {scores['accuracy']:.3f}"
        for way, (seconds, scores) in found.items()
    }


def scores(args):
    facts = {}
    for data, paper in PAPER.items():
        runs = (finetune(args, data, "--epochs", 3, "--seed", seed) for seed in range(3))
        each = ", ".join(f"{found['accuracy']:.3f}" for _, found in runs)
        facts[f"`{data}`: the best of three epochs, by seed"] = f"{each}; BERT-base's paper {paper}"
    return facts


def own_model(args):
    with tempfile.TemporaryDirectory() as folder:
        rows = first_rows(args.data / "sst2/dev.tsv", Path(folder))
        _, seconds = command(sys.executable, "-c", OWN_MODEL, TINY, rows)
    return {"20 steps of a model of one's own on BERT-Tiny, under XLA": f"{seconds:.1f} s"}


FACTS = {"epoch": epoch, "scores": scores, "own-model": own_model}


def gpu_name():
    return GPUS and tf.config.experimental.get_device_details(GPUS[0])["device_name"]


def leave_the_gpu_to_the_sides():
    """They get the first one, and take only as much of its memory as they need."""
    tf.config.set_visible_devices([], "GPU")
    QUIET["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {TRITON_MATMULS}=false".strip()
    QUIET["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    QUIET["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"


def main():
    parts = [*RACES, *FACTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="a Python with PyTorch")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    leave_the_gpu_to_the_sides()
    device = f"BERT-base on one {gpu_name()}" if GPUS else "No GPU: BERT-Tiny, on less data"
    print(f"{report.stamp()} {device}.\n", flush=True)
    if results := {name: steps(name, args) for name in args.only if name in RACES}:
        print(steps_table(results), end="\n\n", flush=True)
    facts = [row for name in args.only if name in FACTS for row in FACTS[name](args).items()]
    if facts:
        print(report.markdown(["Measure", "Result"], facts))


if __name__ == "__main__":
    main()
