"""Classify from few labels or none, and decline: print the tables of docs/figures.md.

    python -m benchmarks.few_labels --data DIR [--only PART...] [--sets NAME...] [--ways NAME...]

Each result is kept in --out, so an interrupted run goes on where it stopped. The seconds are those
of each set's first sample, so run nothing beside that one.
"""

import argparse
import json
import logging
import random
import statistics
import subprocess
import time
from functools import cache, partial
from itertools import product
from pathlib import Path
from unittest import mock

from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import keras_bert_layers as kbl
from benchmarks.contest import QUIET
from benchmarks.quality import MINILM, MULTILINGUAL
from benchmarks.recipes import kept
from benchmarks.report import markdown, stamp
from keras_bert_layers.jobs.training import Training
from tests.reading import read_labelled

SCORED = 1000  # rows, at most


def lines(path):
    return path.read_text("utf-8").removesuffix("\n").split("\n")


def emotion(data):
    """Only the test file is used: its first half to draw from, and its second to score."""
    folder = data / "tweeteval-emotion"
    names = dict(line.split("\t") for line in lines(folder / "mapping.txt"))
    labels = map(names.get, lines(folder / "test_labels.txt"))
    rows = [*zip(lines(folder / "test_text.txt"), labels, strict=True)]
    return rows[: len(rows) // 2], rows[len(rows) // 2 :]


def sst2(data):
    """The training file also has phrases, so only rows that end as sentences are drawn."""
    files = (read_labelled(data / "sst2" / name) for name in ("train.tsv", "dev.tsv"))
    names = {"0": "negative", "1": "positive"}
    train, dev = ([*zip(x["text"], map(names.get, x["label"]), strict=True)] for x in files)
    return [row for row in train if row[0].strip().endswith(".")], dev


def tnews(data):
    def records(name):
        return map(json.loads, lines(data / "tnews" / name))

    names = {int(x["label"]): x["label_zh"] for x in records("label_index2en2zh.json")}
    parts = ("train_few_all.json", "dev_few_all.json")
    return [[(x["sentence"], names[x["label"]]) for x in records(name)] for name in parts]


def goemotions(data, several=False):
    names = lines(data / "goemotions/labels.txt")

    def rows(name):
        found = read_labelled(data / "goemotions" / name)
        each = ([names[int(n)] for n in cell.split(",")] for cell in found["label"])
        pairs = zip(found["text"], each, strict=True)
        return [*pairs] if several else [(text, x[0]) for text, x in pairs if len(x) == 1]

    return rows("train-first15000.tsv"), rows("dev.tsv")[:SCORED]


SETS = {
    "tweeteval-emotion": (emotion, MINILM),
    "sst2": (sst2, MINILM),
    "tnews": (tnews, MULTILINGUAL),
    "goemotions": (goemotions, MINILM),
}


def sample(rows, each, seed):
    """So many rows of each class, or all that it has."""
    rows, taken = random.Random(seed).sample(rows, len(rows)), {}
    for row in rows:
        taken.setdefault(row[1], []).append(row)
    return [row for found in taken.values() for row in found[:each]]


def written(path, rows):
    records = (json.dumps({"text": text, "label": label}) for text, label in rows)
    path.write_text("".join(f"{record}\n" for record in records))
    return path


@cache
def embedder(name):
    return kbl.load(name)


def by_names(args, model, train, test, seed):
    labels = sorted({*read_labelled(train)["label"]})
    return {"accuracy": kbl.evaluate(kbl.Classifier(embedder(model), labels), test)["accuracy"]}


def by_command(args, model, train, test, seed, head):
    """The time is that from the start on the examples to the last step, with all tracing."""
    marks = []

    def timed(method):
        def call(*given, **more):
            result = method(*given, **more)
            marks.append(time.perf_counter())
            return result

        return call

    out = train.parent / "model"
    with mock.patch.multiple(Training, begin=timed(Training.begin), fit=timed(Training.fit)):
        kbl.finetune("classify", model, train, out, seed=seed, head=head)
    accuracy = kbl.evaluate(out, test)["accuracy"]
    (out / "model.safetensors").unlink()
    return {"accuracy": accuracy, "seconds": marks[1] - marks[0]}


@cache
def vectors(model, texts):
    return [row["embedding"] for row in kbl.predict(embedder(model), list(texts))]


def by_regression(args, model, train, test, seed):
    """With the better of two strengths of regularisation, judged on the scored rows themselves."""
    files = map(read_labelled, (train, test))
    train, test = ((vectors(model, tuple(x["text"])), x["label"]) for x in files)
    fitted = (LogisticRegression(C=c, max_iter=2000).fit(*train) for c in (1, 100))
    return {"accuracy": max(found.score(*test) for found in fitted)}


def by_setfit(args, model, train, test, seed):
    command = [args.peers, Path(__file__).with_name("in_setfit.py"), model, train, test, str(seed)]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=QUIET)
    return json.loads(done.stdout.splitlines()[-1])


WAYS = {
    "names": by_names,
    "cosine": partial(by_command, head="cosine"),
    "linear": partial(by_command, head="linear"),
    "regression": by_regression,
    "SetFit": by_setfit,
}


def compare(args, each, sets, samples, ways):
    def work(name, way, seed, folder):
        read, model = SETS[name]
        pool, test = read(args.data)
        train = written(folder / "train.jsonl", sample(pool, each, seed))
        found = WAYS[way](args, model, train, written(folder / "test.jsonl", test), seed)
        return found | {"stamp": stamp()}

    sets, ways = [x for x in sets if x in args.sets], [x for x in ways if x in args.ways]
    cells = {}
    for seed, name, way in product(range(min(samples, args.samples)), sets, ways):
        if way != "names" or not seed:
            folder = args.out / f"{name}-{each}-{way}-{seed}"
            cells.setdefault((name, way), []).append(
                kept(folder, partial(work, name, way, seed, folder))
            )

    def shown(runs):
        scores = [run["accuracy"] for run in runs]
        spread = f" ± {statistics.stdev(scores):.3f}" if len(runs) > 1 else ""
        seconds = f", {runs[0]['seconds']:.0f} s" if "seconds" in runs[0] and samples > 1 else ""
        return f"{statistics.mean(scores):.3f}{spread}{seconds}"

    rows = [[f"`{name}`", *(shown(cells[name, way]) for way in ways)] for name in sets]
    return markdown([f"{each} a class", *ways], rows)


def several_labels(args):
    """All rows of `goemotions`, with the first 8 that have each label to train on."""

    def work():
        pool, test = goemotions(args.data, several=True)
        names = lines(args.data / "goemotions/labels.txt")
        firsts = ([n for n, row in enumerate(pool) if name in row[1]][:8] for name in names)
        train = written(folder / "train.jsonl", [pool[n] for n in sorted(set().union(*firsts))])
        test = written(folder / "test.jsonl", test)
        models = {"names": kbl.Classifier(embedder(MINILM), names, kind="multi-label")}
        for head in ("cosine", "linear"):
            kbl.finetune("classify", MINILM, train, folder / head, head=head)
            models[head] = folder / head
        reports = {way: kbl.evaluate(model, test) for way, model in models.items()}
        return [[way, f"{x['f1']:.3f}", f"{x['macro_f1']:.3f}"] for way, x in reports.items()]

    folder = args.out / "several"
    return markdown(["`goemotions`, multi-label", "Micro-F1", "Macro-F1"], kept(folder, work))


def abstaining(args):
    """Four classes of `tnews` are not trained on. Half of the dev rows choose a threshold."""

    def work(seed, folder):
        pool, test = tnews(args.data)
        unseen = random.Random(seed).sample(sorted({label for _, label in pool}), 4)
        rows = [row for row in sample(pool, 8, seed) if row[1] not in unseen]
        train, dev = written(folder / "train.jsonl", rows), written(folder / "dev.jsonl", test[::2])
        run = kbl.finetune(
            "classify", MULTILINGUAL, train, folder / "model", dev=dev, min_precision=0.6
        )
        return {
            "dev": run,
            "test": kbl.evaluate(folder / "model", written(folder / "test.jsonl", test[1::2])),
        }

    rows = []
    for seed in range(min(2, args.samples)):
        folder = args.out / f"abstaining-{seed}"
        dev, test = kept(folder, partial(work, seed, folder)).values()
        every = test["accuracy"] * (1 - test["to_decline"] / test["rows"])
        shares = every, dev["precision"], test["precision"], test["coverage"]
        rows.append([*(f"{x:.3f}" for x in shares), f"{test['declined']} of {test['to_decline']}"])
    head = [
        "Precision, answering all",
        "On `--dev`",
        "On other rows",
        "Coverage",
        "Unseen classes declined",
    ]
    return markdown(head, rows)


def unseen_classes(args):
    """How well each score tells the rows of known classes from those of a quarter left out."""

    def work(name, seed, folder):
        read, model = SETS[name]
        pool, test = read(args.data)
        labels = sorted({label for _, label in pool})
        unseen = random.Random(seed).sample(labels, len(labels) // 4)
        rows = [row for row in sample(pool, 8, seed) if row[1] not in unseen]
        texts = tuple(text for text, _ in test)
        out = folder / "model"
        kbl.finetune("classify", model, written(folder / "train.jsonl", rows), out, seed=seed)
        classifier = kbl.load(out)
        (out / "model.safetensors").unlink()
        classifier.abstain_below = 0.0
        answers = kbl.predict(classifier, list(texts))

        known = [label not in unseen for _, label in test]
        areas = [roc_auc_score(known, [row[x] for row in answers]) for x in ("confidence", "score")]
        examples = vectors(model, tuple(text for text, _ in rows)), [label for _, label in rows]
        fitted = (LogisticRegression(C=c, max_iter=2000).fit(*examples) for c in (1, 100))
        sureness = (found.predict_proba(vectors(model, texts)).max(1) for found in fitted)
        return [*areas, max(roc_auc_score(known, scores) for scores in sureness)]

    rows = []
    for name in (x for x in args.sets if x != "sst2"):
        folders = [args.out / f"unseen-{name}-{seed}" for seed in range(args.samples)]
        runs = [kept(x, partial(work, name, seed, x)) for seed, x in enumerate(folders)]
        rows.append([f"`{name}`", *(f"{statistics.mean(x):.3f}" for x in zip(*runs, strict=True))])
    return markdown(["AUROC", "`confidence`", "`score`", "Logistic regression"], rows)


PARTS = {
    "8": partial(compare, each=8, sets=[*SETS][:3], samples=5, ways=WAYS),
    "many": partial(compare, each=8, sets=["goemotions"], samples=1, ways=[*WAYS][:4]),
    "64": partial(compare, each=64, sets=SETS, samples=1, ways=[*WAYS][1:4]),
    "several": several_labels,
    "abstaining": abstaining,
    "unseen": unseen_classes,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/few-labels"))
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="a Python with SetFit")
    for flag, choices in {"--only": PARTS, "--sets": SETS, "--ways": WAYS}.items():
        parser.add_argument(flag, nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--samples", type=int, default=5, help="the most to draw from a set")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s", level=logging.ERROR)
    print(stamp())
    for name in args.only:
        print(f"\n{PARTS[name](args)}", flush=True)


if __name__ == "__main__":
    main()
