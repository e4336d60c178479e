"""How time and memory grow with the input, and how fast batches are drawn.

python -m benchmarks.scaling --data DIR [--only PART...]
"""

import argparse
import itertools
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras_bert_layers as kbl
from keras_bert_layers.data.corpus import find_files, read_corpus

TINY = "google/bert_uncased_L-2_H-128_A-2"
KBL = Path(sys.executable).with_name("kbl")
BEAM = "--direct_num_workers=2 --direct_running_mode=multi_processing"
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


def timed(command, folder):
    """A command's seconds and peak memory. Its output folder is made afresh."""
    shutil.rmtree(folder / "made", ignore_errors=True)
    began = time.perf_counter()
    peak = peak_of([KBL, *command, "--out", f"{folder}/made/"], folder / "out")
    return time.perf_counter() - began, peak


def tokenizing(data, folder):
    """Start-up is the time that the same command takes on 10 KB, so the rates are for the rest."""

    def run(size, name="enwiki", gap="\n", model=TINY, *more):
        lines = [x or "" for path in find_files([data / name]) for x in read_corpus(path)]
        text, written = gap.join(lines) + gap, 0
        with (folder / "corpus.txt").open("wb") as file:
            for copy in itertools.count():  # numbered, or equal shards would be made only once
                block = text.replace(gap * 2, f" {copy}{gap * 2}").encode()[
                    : int(size * 1e6) - written
                ]
                written += file.write(block.decode(errors="ignore").encode())
                if written > size * 1e6 - 9:
                    break
        return timed(["corpus", folder / "corpus.txt", "--model", model, *more], folder)

    def rates(label, sizes, *given):
        start = run(0.01, *given)[0]
        for size in sizes:
            seconds, peak = run(size, *given)
            shown = (
                f"{seconds - start:.1f} s after {start:.0f} s, {size / (seconds - start):.1f} MB/s"
            )
            yield f"Tokenizing {size} MB{label}", f"{shown}, {peak:,.0f} MB"

    yield from rates("", (40, 400))
    yield from rates(" on Beam", (400,), "enwiki", "\n", TINY, "--beam", BEAM)
    yield from rates(" on one line", (100,), "enwiki", " ")
    yield from rates(" of Chinese", (100,), "zhwiki", "\n", "google-bert/bert-base-chinese")
    yield from rates(" with byte-level BPE", (20,), "enwiki", "\n", "answerdotai/ModernBERT-base")


def very_small_encoder():
    """It is the reading, scoring and writing that must not grow."""
    config = kbl.BertConfig(hidden_size=8, num_layers=1, num_heads=1, intermediate_size=8)
    return kbl.Encoder(config, kbl.Tokenizer.load(TINY))


def predicting(data, folder):
    kbl.save(kbl.Classifier(very_small_encoder(), 2), folder / "model")

    def run(rows, *more):
        with (folder / "rows.csv").open("w") as file:
            file.write("id,text\n")
            file.writelines(f"{row},a fine film\n" for row in range(rows))
        asked = "--input", folder / "rows.csv", "--keep", "id"
        return timed(["predict", folder / "model", *asked, *more], folder)

    for label, sizes, more in [
        ("", (100_000, 1_000_000), ()),
        (" on Beam", (1_000_000,), ("--beam", BEAM)),
    ]:
        start = run(1, *more)[0]
        for rows in sizes:
            seconds, peak = run(rows, *more)
            shown = f"{seconds - start:.1f} s after {start:.0f} s, {peak:,.0f} MB"
            yield f"`kbl predict` on {rows:,} rows{label}", shown


def searching(data, folder):
    kbl.save(kbl.Embedder(very_small_encoder(), dense=[(384, "tanh")]), folder / "embedder")
    (folder / "queries.tsv").write_text("".join(f"q{n}\tquestion {n}\n" for n in range(1000)))
    (folder / "qrels.txt").write_text("".join(f"q{n} 0 d{n} 1\n" for n in range(1000)))
    for size in (100_000, 1_000_000):
        with (folder / "corpus.tsv").open("w") as file:
            file.writelines(f"d{n}\tdocument {n}\n" for n in range(size))
        peak = peak_of([KBL, "evaluate", folder / "embedder", folder], folder / "out")
        work = f"`kbl evaluate`: 1,000 queries on {size:,} documents of 384 values"
        yield work, f"{peak:,.0f} MB"


def feeding(data, folder):
    for cores in ([0], [0, 1]):
        command = [sys.executable, "-c", DRAW, data / "enwiki", folder / "store", *map(str, cores)]
        peak_of(command, folder / "out")
        rates = map(float, (folder / "out").read_text().split())
        shown = "{:,.0f} rows/s in batches of 32, {:,.0f} in batches of 256".format(*rates)
        yield f"Drawing pretraining rows of 128 tokens, on {len(cores)} of the cores", shown


PARTS = {part.__name__: part for part in (tokenizing, predicting, searching, feeding)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    print("| Work | Result |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.only:
            for work, result in PARTS[name](args.data, Path(scratch)):
                print(f"| {work} | {result} |", flush=True)


if __name__ == "__main__":
    main()
