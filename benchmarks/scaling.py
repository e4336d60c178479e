"""How time and memory grow with the input, and how fast batches are drawn.

python -m benchmarks.scaling --data DIR
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import keras_bert_layers as kbl
from keras_bert_layers.data.corpus import read_corpus

TINY = "google/bert_uncased_L-2_H-128_A-2"
KBL = Path(sys.executable).with_name("kbl")
PREPARE = f"""
import sys, time, pathlib, keras_bert_layers as kbl
from keras_bert_layers.tasks.pretrain.store import Store
path, tokenizer = pathlib.Path(sys.argv[1]), kbl.Tokenizer.load("{TINY}")
tokenizer("warm-up")
began = time.perf_counter()
Store.prepare([path], tokenizer, path.with_suffix(".store"))
print(time.perf_counter() - began)
"""
DRAW = f"""
import os, sys, time
os.sched_setaffinity(0, map(int, sys.argv[3:]))
import keras_bert_layers as kbl
model, files = kbl.load("{TINY}"), dict(corpus=sys.argv[1], store=sys.argv[2])
for size in (32, 256):
    batches = kbl.dataset(model, batch_size=size, steps=51_200 // size, **files)
    began = time.perf_counter()
    print(size * sum(1 for _ in batches) / (time.perf_counter() - began))
"""
# A process's `ru_maxrss` starts from its parent's peak, so the parent has to be a small one.
LAUNCH = """
import resource, subprocess, sys
subprocess.run(sys.argv[2:], stdout=open(sys.argv[1], "w"), stderr=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_of(command, output):
    """Run a command, and return its peak memory in MB."""
    return int(subprocess.check_output([sys.executable, "-c", LAUNCH, output, *command])) / 1024


def preparing(data, folder):
    lines = [line or "" for path in sorted(data.glob("enwiki/*")) for line in read_corpus(path)]
    text = "\n".join(lines).encode()
    for name, size, block in [
        ("", 20, text),
        ("", 200, text),
        (" on one line", 100, text.replace(b"\n", b" ")),
    ]:
        with (folder / "corpus.txt").open("wb") as file:
            file.writelines([block] * round(size * 1e6 / len(block)))
        peak = peak_of([sys.executable, "-c", PREPARE, folder / "corpus.txt"], folder / "out")
        yield (
            f"Tokenizing {size} MB{name}",
            f"{float((folder / 'out').read_text()):.1f} s, {peak:,.0f} MB",
        )


def very_small_encoder():
    """It is the reading, scoring and writing that must not grow."""
    config = kbl.BertConfig(hidden_size=8, num_layers=1, num_heads=1, intermediate_size=8)
    return kbl.Encoder(config, kbl.Tokenizer.load(TINY))


def predicting(folder):
    kbl.save(kbl.Classifier(very_small_encoder(), 2), folder / "model")
    for rows in (100_000, 1_000_000):
        with (folder / "rows.csv").open("w") as file:
            file.write("id,text\n")
            file.writelines(f"{row},a fine film\n" for row in range(rows))
        command = [KBL, "predict", folder / "model", "--input", folder / "rows.csv"]
        peak = peak_of(command, folder / "out")
        yield f"`kbl predict` on {rows:,} rows", f"{peak:,.0f} MB"


def searching(folder):
    kbl.save(kbl.Embedder(very_small_encoder(), dense=[(384, "tanh")]), folder / "embedder")
    rows = (f"question {row % 10_000},document {row}\n" for row in range(100_000))
    (folder / "pairs.csv").write_text("query,passage\n" + "".join(rows))
    peak = peak_of([KBL, "evaluate", folder / "embedder", folder / "pairs.csv"], folder / "out")
    yield "`kbl evaluate`: 10,000 queries on 100,000 documents of 384 values", f"{peak:,.0f} MB"


def feeding(data, folder):
    for cores in ([0], [0, 1]):
        command = [sys.executable, "-c", DRAW, data / "enwiki", folder / "store", *map(str, cores)]
        peak_of(command, folder / "out")
        rates = map(float, (folder / "out").read_text().split())
        shown = "{:,.0f} rows/s in batches of 32, {:,.0f} in batches of 256".format(*rates)
        yield f"Drawing pretraining rows of 128 tokens, on {len(cores)} of the cores", shown


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    print("| Work | Result |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        parts = preparing(data, folder), predicting(folder), searching(folder)
        for part in (*parts, feeding(data, folder)):
            for work, result in part:
                print(f"| {work} | {result} |", flush=True)


if __name__ == "__main__":
    main()
