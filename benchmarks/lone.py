"""Time lone requests on a CPU, from text to answer, beside the exports of earlier commits.

python -m benchmarks.lone --data DIR [--against COMMIT...] [--rounds N]

Each request is one of SST-2's sentences, whose lengths vary. Exports run in the C++ loader.
"""

import argparse
import contextlib
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import keras_bert_layers as kbl
from benchmarks import report
from benchmarks.contest import QUIET, race, started, write_work
from benchmarks.inference import timeable, write_plan
from tests.reading import read_labelled

MODELS = {
    "DistilBERT": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "MiniLM": "sentence-transformers/all-MiniLM-L6-v2",
}
EXPORTS = {"Portable": (), "x86": ("--target", "x86"), "int8": ("--precision", "int8")}
REQUESTS, NOW = 100, "Now"
ROOT = Path(__file__).parents[1]


def checked_out(commit, folder):
    archive = subprocess.run(["git", "archive", commit], check=True, capture_output=True, cwd=ROOT)
    folder.mkdir()
    subprocess.run(["tar", "x"], input=archive.stdout, check=True, cwd=folder)
    return folder


def export(source, model, name, folder, args):
    flags = [*EXPORTS[name], *["--calibrate", args.data / "sst2/dev.tsv"] * (name == "int8")]
    command = [sys.executable, source / "bin/kbl", "export", model, "--out", folder / name, *flags]
    env = QUIET | {"PYTHONPATH": str(source)}
    subprocess.run(command, check=True, env=env, stdout=subprocess.DEVNULL)
    write_plan(folder / name / "1", folder, name)


def measure(args, sources, model, name, folder):
    texts = random.Random(0).sample(read_labelled(args.data / "sst2/dev.tsv")["text"], REQUESTS)
    with contextlib.ExitStack() as stack:
        entries = []
        for commit, source in sources.items():
            export(source, model, name, folder / commit, args)
            write_work(folder / commit, {"lone": [{"text": [text]} for text in texts]})
            [side] = stack.enter_context(started([name], "infer", folder / commit, args))
            side.column = commit
            side.run("lone")
            entries.append((name, side, "lone"))
        return [1000 * seconds / REQUESTS for seconds in race(entries, args.rounds)[name].values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--against", nargs="+", default=[], metavar="COMMIT")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    args.data, rows = args.data.resolve(), []
    with tempfile.TemporaryDirectory() as scratch:
        sources = {x: checked_out(x, Path(scratch, x)) for x in args.against} | {NOW: ROOT}
        for label, published in MODELS.items():
            model = kbl.load(published)
            if not isinstance(model, kbl.Classifier):
                model = kbl.Classifier(model.encoder, 2)
            kbl.save(model, Path(scratch, label))
            for name in timeable(EXPORTS)[: None if label == "DistilBERT" else 2]:
                with tempfile.TemporaryDirectory() as folder:
                    times = measure(args, sources, Path(scratch, label), name, Path(folder))
                rows.append([f"{label}, {name}", *(f"{x:.1f}" for x in times)])
    print(report.stamp(), report.markdown(["ms for a request", *sources], rows), sep="\n\n")


if __name__ == "__main__":
    main()
