"""Time this package beside its peers, and print the tables of docs/figures.md.

python -m benchmarks.speed --data DIR [--peers PYTHON] [--only PART...] [--rounds N]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
import tokenizers
from huggingface_hub import hf_hub_download

import keras_bert_layers as kbl
from benchmarks import report
from benchmarks.contest import QUIET, race, started, write_work
from benchmarks.inference import inference, paragraphs
from benchmarks.modern import modern
from benchmarks.quality import BASE, GRANITE, MINILM, MODERNBERT, TINY
from tests.reading import read_labelled

TRAINERS = ("KerasHub/graph", "KerasHub/XLA", "PyTorch", "PyTorch/compiled")


def training(args, source, task, precision="float32", rivals=TRAINERS):
    model, steps = kbl.load(source), 1 if source == BASE else 20 if task == "tune" else 4
    if task == "tune":
        model = kbl.Classifier(model.encoder, 2)
        sentences = read_labelled(args.data / "sst2/dev.tsv")["text"]
        batches = [model.tokenizer(sentences[at : at + 32]) for at in range(0, 864, 32)]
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
    name += "" if precision == "float32" else ", bfloat16"
    # Training BERT-base takes up to 8 GB on each side.
    heats = [[peer] for peer in rivals] if source == BASE else [rivals]
    own, ratios, peaks = [], {"Ours": [1]}, {}
    with tempfile.TemporaryDirectory() as scratch:
        kbl.save(model, (folder := Path(scratch)) / "model")
        kbl.save(model.encoder, folder / "preset", format="kerashub")
        (folder / "precision").write_text(precision)
        if task == "tune":
            np.savez(folder / "head.npz", *model.head["classifier"].get_weights())
        write_work(folder, {name: [batch] * steps})
        with started(["Ours"], task, folder, args) as [ours]:
            ours.run(name)
            for heat in heats:
                with started(heat, task, folder, args) as peers:
                    for peer in peers:
                        peer.run(name)
                    found = race([(name, side, name) for side in (ours, *peers)], args.rounds)[name]
                for side in (ours, *peers):
                    peaks[side.column] = min(side.added_mb, peaks.get(side.column, side.added_mb))
                # Each peer is set beside our time in its own heat, as the machine's pace drifts.
                own.append(1000 * found.pop("Ours") / steps)
                for column, seconds in found.items():
                    ratios.setdefault(column, []).append(1000 * seconds / steps / own[-1])
    best = {column: statistics.median(own) * min(each) for column, each in ratios.items()}
    return {"steps": {name: best}, "memory": peaks}


def lora(args):
    found = training(args, BASE, "tune", rivals=["Ours, LoRA"])
    [times], memory = found["steps"].values(), found["memory"]
    shown = "; ".join(f"{times[side]:,.0f} ms and {memory[side]:,.0f} MB added" for side in times)
    return {"facts": {"BERT-base's fine-tuning step: in full; with LoRA of rank 8": shown}}


def several_heads(args):
    """Exports, from text to the served tensors."""

    def served(model):
        with tempfile.TemporaryDirectory() as folder:
            return tf.saved_model.load(str(kbl.export(model, folder)))

    encoder, texts = kbl.load(MINILM).encoder, read_labelled(args.data / "sst2/dev.tsv")["text"]
    heads = {"intent": kbl.Classifier(encoder, 20), "topic": kbl.Classifier(encoder, 20)}
    heads["slots"] = kbl.Tagger(encoder, ["O", *(f"{x}-{kind}" for kind in "abcd" for x in "BI")])
    alone, facts = {name: served(heads[name]) for name in ("intent", "slots")}, {}
    for name, other, over in [("topic", "another", ["intent"]), ("slots", "a tagger", [*alone])]:
        both = served(kbl.MultiTask({"intent": heads["intent"], name: heads[name]}))
        calls = [x.signatures["serving_default"] for x in (both, *map(alone.get, over))]
        requests = ([partial(f, text=tf.constant(texts[:n])) for f in calls] for n in (32, 1))
        many, one = (medians(10 * args.rounds, *functions) for functions in requests)
        for at, single in enumerate(over, 1):
            kind = "classifier" if single == "intent" else "tagger"
            shown = f"{many[0] / many[at]:.2f}x; one request {one[0] / one[at]:.2f}x"
            facts[f"MiniLM: a classifier with {other}, over the {kind} alone"] = shown
    return {"facts": facts}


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

    reviews = read_labelled(args.data / "chnsenticorp/train-first4000.tsv")["text"]
    facts = {
        "Tokenizing 1 MB of English, with offsets": compare(BASE, paragraphs(args)),
        "Tokenizing 1.2 MB of Chinese": compare("google-bert/bert-base-chinese", reviews),
    }
    return {"facts": facts}


def start_up(args):
    def command(*words):
        return lambda: subprocess.run(words, check=True, capture_output=True, env=QUIET)

    with tempfile.TemporaryDirectory() as folder:
        kbl.save(kbl.Classifier(kbl.load(TINY).encoder, 2), folder)
        predict = command(Path(sys.executable).with_name("kbl"), "predict", folder, "Good tea.")
        times = medians(args.rounds, predict, command(sys.executable, "-c", "import tensorflow"))
    shown = "{:.1f} s; `import tensorflow` {:.1f} s".format(*times)
    return {"facts": {"`kbl predict`, BERT-Tiny": shown}}


PARTS = {
    "BERT-base": lambda args: inference(args, BASE, 5e-5),
    "MiniLM": lambda args: inference(args, MINILM, 1e-4),
    "ModernBERT-base": lambda args: modern(args, MODERNBERT),
    "granite": lambda args: modern(args, GRANITE),
    "tune": lambda args: training(args, BASE, "tune"),
    "tune-tiny": lambda args: training(args, TINY, "tune"),
    "pretrain": lambda args: training(args, BASE, "pretrain"),
    "pretrain-tiny": lambda args: training(args, TINY, "pretrain"),
    "pretrain-bfloat16": lambda args: training(args, BASE, "pretrain", "mixed_bfloat16"),
    "pretrain-tiny-bfloat16": lambda args: training(args, TINY, "pretrain", "mixed_bfloat16"),
    "lora": lora,
    "several-heads": several_heads,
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
    results, here = {}, report.stamp()
    for name, part in PARTS.items():
        path = args.out / f"{name}.json"
        if name in args.only:
            print(f"Timing {name}", file=sys.stderr)
            path.write_text(json.dumps(part(args) | {"stamp": here}))
        if path.exists() and (result := json.loads(path.read_text())).get("stamp") == here:
            results[name] = result
        elif path.exists():
            print(f"Left out {name}, which comes from another commit or CPU.", file=sys.stderr)
    print(f"{here}\n\n{report.tables(results)}")
    if "BERT-base" in results:
        report.chart("BERT-base", results["BERT-base"], args.out / "speed.png")


if __name__ == "__main__":
    main()
