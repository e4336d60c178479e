"""Compare the pretraining recipes: print the tables of docs/figures.md, and draw their chart.

    python -m benchmarks.recipes --data DIR [--only PART...]

Each result is kept in --out, so an interrupted run goes on where it stopped. The races are timed,
so run nothing beside them.
"""

import argparse
import json
import logging
import shutil
import statistics
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest import mock

from matplotlib.figure import Figure

from benchmarks.parts import Part
from benchmarks.quality import SST2_LONGER, TINY, WNUT
from benchmarks.report import markdown, stamp
from keras_bert_layers.fitting.supervisor import Supervisor
from keras_bert_layers.jobs import vocab
from keras_bert_layers.jobs.pretrain import pretrain


@dataclass(frozen=True)
class Corpus:
    name: str
    train: str
    dev: str
    pieces: int | None = None  # in the vocabulary that is learned from `train`


ENWIKI = Corpus("enwiki", "enwiki/wiki_0[0-3]", "enwiki/wiki_04", 8000)
ZHWIKI = Corpus("zhwiki", "zhwiki/part2", "zhwiki/part1", 6000)
TUNING = Corpus("tuning", "enwiki/wiki_0[0-2]", "enwiki/wiki_03", 8000)
WIKITEXT = Corpus("wikitext2", "wikitext2-raw/wiki.valid.raw", "wikitext2-raw/wiki.test.raw")
RACES = {  # the corpus, the size, and the paper recipe's steps
    "enwiki": (ENWIKI, "tiny", 3000),
    "zhwiki": (ZHWIKI, "tiny", 3000),
    "enwiki-mini": (ENWIKI, "mini", 600),
}
SHORT = 1 / 7  # of those steps. A fast step predicts twice the tokens, and takes longer
# The fast recipe with one choice changed.
CHANGES = [
    {},
    {"neighbour_start": False},
    {"frequency_bias": False},
    {"optimizer": "adamw"},
    {"learning_rate": 1.25e-3},
    {"learning_rate": 5e-3},
    {"hold": 0.0},
    {"beta_2": 0.999},
    {"dropout": 0.1},
    {"mask_rate": 0.15},
    {"mask_rate": 0.45},
    {"nsp": False},
]
CLOSE = [{}, {"optimizer": "adamw"}, {"learning_rate": 5e-3}, {"mask_rate": 0.45}]
TASKS = {
    "sst2": replace(SST2_LONGER, train=Part("sst2/train.tsv", 20000), epochs=1),
    "wnut17": WNUT,
}


def kept(folder, work):
    """`work()`, or what it gave in an earlier run."""
    if not (result := folder / "result.json").exists():
        shutil.rmtree(folder, ignore_errors=True)  # a resumed run would have the wrong time
        folder.mkdir(parents=True)
        result.write_text(json.dumps(work()))
    return json.loads(result.read_text())


class Clock(Supervisor):
    """Notes the seconds at each held-out score. The first step and the scoring do not count."""

    points = None

    def on_train_batch_end(self, batch, logs):
        if not self.step:
            self.began, Clock.points = time.perf_counter(), []
        super().on_train_batch_end(batch, logs)

    def _validate(self, validation):
        stopped = time.perf_counter()
        super()._validate(validation)
        Clock.points.append([stopped - self.began, self.history["dev"][-1]["mlm_loss"]])
        self.began += time.perf_counter() - stopped


def train(args, name, corpus, size, steps, **choices):
    """One run of `kbl pretrain`. Without a size, it continues Google's BERT-Tiny."""
    folder, words = args.out / corpus.name / name, args.out / corpus.name / "vocab"
    files, dev = [str(args.data / corpus.train)], [str(args.data / corpus.dev)]

    def work():
        if size and not words.exists():
            vocab.learn(files, corpus.pieces, words, lowercase=True, encoding=None)
        start = {"vocab": words, "size": size} if size else {"model": TINY}
        with mock.patch("keras_bert_layers.jobs.training.Supervisor", Clock):
            scores = pretrain(files, folder / "model", steps=steps, dev=dev, **start, **choices)
        return scores | {"points": Clock.points, "seconds": Clock.points[-1][0], "stamp": stamp()}

    return kept(folder, work) | {"folder": folder}


def race(args, name):
    corpus, size, steps = RACES[name]

    def run(label, steps, **choices):
        return train(args, f"{size}-{label}", corpus, size, round(steps), **choices)

    runs = {"paper": run("paper", steps, recipe="paper"), "fast": run("fast", steps * SHORT)}
    if name == "enwiki":
        pace = runs["fast"]["step"] / runs["fast"]["seconds"]
        runs["fast, for as long"] = run("as-long", pace * runs["paper"]["seconds"])
        runs["fast, ModernBERT"] = run("modernbert", steps * SHORT, family="modernbert")
    if name == "enwiki-mini":  # whose seventh is only 86 steps
        runs["fast, a third of the steps"] = run("third", steps / 3)
    return runs


def fine_tuned(args, run):
    """Each task's score for each seed."""
    scores = {}
    for name, task in TASKS.items():
        folder, tuning = run["folder"] / name, replace(task, model=str(run["folder"] / "model"))
        scores[name] = kept(folder, partial(tuning, args, folder))[task.score]
    return scores


def race_table(races):
    rows = []
    for name, runs in races.items():
        for label, run in runs.items():
            share = run["seconds"] / runs["paper"]["seconds"]
            cells = [f"{run['step']:,}", f"{run['seconds']:.0f} ({share:.0%})"]
            cells += [f"{run['mlm_loss']:.3f}", f"{run['unigram_loss']:.3f}"]
            cells += [f"{run['nsp_accuracy']:.3f}" if "nsp_accuracy" in run else ""]
            for seeds in (run.get("tuned", {}).get(task) for task in TASKS):
                each = ", ".join(f"{score:.3f}" for score in seeds or ())
                cells.append(f"{statistics.mean(seeds):.3f} ({each})" if seeds else "")
            rows.append([f"`{RACES[name][0].name}`, {RACES[name][1]}", label, *cells])
    head = ["Run", "Recipe", "Steps", "Seconds", "MLM loss", "Unigrams", "NSP accuracy"]
    return markdown([*head, *(f"`{task}`" for task in TASKS)], rows)


def chart(runs, path):
    """Draw the held-out loss over time, for BERT by each recipe."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for label in ("paper", "fast", "fast, for as long"):
        axes.plot(*zip(*runs[label]["points"], strict=True), ".-", label=label)
    axes.set(xlabel="Seconds of training", ylabel="Held-out masked LM loss", xlim=0)
    axes.set_title(runs["paper"]["stamp"], fontsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(title="Recipe", frameon=False)
    figure.suptitle("Pretraining BERT-Tiny from scratch on 4 MB of English Wikipedia")
    figure.savefig(path, dpi=100)


def choices_table(args, corpus, size, steps, changes):
    rows = []
    for change in changes:
        name = " ".join(f"{key}={value}" for key, value in change.items()) or "unchanged"
        run = train(args, f"{size}-{steps} {name}", corpus, size, steps, **change)
        rows.append([name, f"{run['mlm_loss']:.3f}"])
    return markdown([f"{corpus.name}, {size or 'continued'}, {steps} steps", "MLM loss"], rows)


def rates(*values, **more):
    return [{"learning_rate": value} | more for value in values]


CHOICES = {
    "choices": (TUNING, "tiny", 250, CHANGES),
    "choices-longer": (TUNING, "tiny", 1000, CLOSE),
    "rates-mini": (TUNING, "mini", 150, rates(6.25e-4, 1.25e-3, 2.5e-3)),
    "rates-modernbert": (TUNING, "tiny", 250, rates(2.5e-3, 5e-3, 1e-2, family="modernbert")),
    "continued": (WIKITEXT, None, 200, [{"recipe": "paper"}, {"recipe": "fast"}]),
}


def main():
    parts = [*RACES, "fine-tuning", *CHOICES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/recipes"))
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")

    races = {name: race(args, name) for name in RACES if name in args.only}
    if "fine-tuning" in args.only:
        races["enwiki"] = race(args, "enwiki")
        for label in ("paper", "fast", "fast, for as long"):
            races["enwiki"][label]["tuned"] = fine_tuned(args, races["enwiki"][label])
    if races:
        print(*{run["stamp"] for runs in races.values() for run in runs.values()}, sep="\n")
        print(f"\n{race_table(races)}")
    if "enwiki" in races:
        chart(races["enwiki"], args.out / "recipes.png")
    for name in (name for name in CHOICES if name in args.only):
        print(f"\n{choices_table(args, *CHOICES[name])}")


if __name__ == "__main__":
    main()
