"""Reproduce the table of fine-tuning scores in docs/figures.md.

    python -m benchmarks.quality --data DIR [--peers PYTHON] [--only NAME...]

Each result is kept in --out, so an interrupted run goes on where it stopped.
"""

import argparse
import json
import logging
import random
import shutil
import statistics
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import mock

import keras_bert_layers as kbl
from benchmarks.in_transformers import in_transformers
from benchmarks.parts import Buried, Part
from keras_bert_layers.data.corpus import read_corpus
from keras_bert_layers.devices.compiled_kernels import without_some_keys
from keras_bert_layers.inference import cpu
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.layers.kernels import Kernels
from keras_bert_layers.tasks.tag.scores import shared_entities
from keras_bert_layers.text.sentences import split_sentences
from keras_bert_layers.workflows.distillation import imitation
from keras_bert_layers.workflows.distillation.teacher import write_outputs
from tests.reading import read_pairs, read_squad

TINY = "google/bert_uncased_L-2_H-128_A-2"
CHINESE = "google-bert/bert-base-chinese"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MODERNBERT = "answerdotai/ModernBERT-base"
GRANITE = "ibm-granite/granite-embedding-small-english-r2"
NER = "dslim/bert-base-NER"
SST2_TEACHER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
LARGE_QA = "google-bert/bert-large-uncased-whole-word-masking-finetuned-squad"
TAGGER = {"layers": 4, "epochs": 1, "batch_size": 16, "learning_rate": 2e-4, "dropout": 0.0}


@dataclass(frozen=True)
class Tuning:
    """Fine-tune with no dev file, and score the final weights."""

    task: str
    train: Part
    dev: Part
    epochs: int
    rate: float
    score: str
    model: str = TINY
    seeds: int = 3
    batch_size: int = 32
    options: dict = field(default_factory=dict)
    also: tuple[str, ...] = ()  # further scores
    max_length: int | None = None
    lora: int | None = None

    def __call__(self, args, folder):
        train, dev = self.train.write(args.data, folder), self.dev.write(args.data, folder)
        recipe = {"epochs": self.epochs, "learning_rate": self.rate, "batch_size": self.batch_size}
        recipe |= {"max_length": self.max_length, "lora": self.lora} | self.options
        reports = []
        for seed in range(self.seeds):
            out = folder / f"seed-{seed}"
            kbl.finetune(self.task, self.model, train, out, seed=seed, **recipe)
            reports.append(kbl.evaluate(out, dev))
        return {name: [report[name] for report in reports] for name in (self.score, *self.also)}


TINY_QA = Tuning(
    "qa",
    Part("squad1/train-v1.1-first11.json"),
    Part("squad1/dev-v1.1.json", 2000),
    2,
    5e-4,
    "f1",
    seeds=1,
)


def large_qa(args, folder):
    scores = kbl.evaluate(LARGE_QA, Part("squad1/dev-v1.1.json", 300).write(args.data, folder))
    return {name: [scores[name]] for name in ("f1", "exact_match")}


def long_texts(way):
    train = Buried("sst2/train.tsv", "genia/test.jsonl", "enwiki/wiki_00", 1500)
    dev = Buried("sst2/dev.tsv", "genia/dev.jsonl", "enwiki/wiki_04", 500)
    return Tuning(
        "classify", train, dev, 2, 3e-4, "accuracy", max_length=64, options={"long_texts": way}
    )


def thresholds(args, folder):
    """Tuned on half of the dev set, and scored on the other half."""
    lines = (args.data / "goemotions/dev.tsv").read_text("utf-8").splitlines(keepends=True)
    for half in range(2):
        (folder / f"{half}.tsv").write_text("".join(lines[half::2]), "utf-8")
    scores = {}
    for seed in range(3):
        recipe = {"epochs": 3, "learning_rate": 1e-3, "seed": seed, "calibrate_scores": True}
        out = folder / f"seed-{seed}"
        train = args.data / "goemotions/train-first15000.tsv"
        kbl.finetune("classify", TINY, train, out, dev=folder / "0.tsv", **recipe)
        model = kbl.load(out)
        for name in ("tuned", "at 0.5"):
            report = kbl.evaluate(model, folder / "1.tsv")
            for key in ("macro_f1", "f1", "calibration_error"):
                scores.setdefault(f"{key}, {name}", []).append(report[key])
            model.temperature, model.thresholds = 1.0, None
    return scores


def distilled_embedder(with_scores):
    """Three of its six blocks, taught on the sentences of STS-B."""

    def run(args, folder):
        train, dev = args.data / "stsb/train.tsv", args.data / "stsb/dev.tsv"
        if not with_scores:
            train = list(dict.fromkeys((pairs := read_pairs(train))["text"] + pairs["text_pair"]))
        recipe = {"epochs": 1, "learning_rate": 1e-4, "max_length": 128}
        recipe["batch_size"] = 16 if with_scores else 32  # 32 texts either way
        report = kbl.distill(MINILM, train, folder / "run", layers=3, dev=dev, **recipe)
        scores = {f"spearman, {x}": [report[x]["spearman"]] for x in ("teacher", "student")}
        return scores | {"cosine with the teacher": [report["agreement"]["value"]]}

    return run


def multilingual(args, folder):
    test = Part("lcqmc/test.txt", 3000)
    tuning = Tuning(
        "embed",
        Part("lcqmc/dev.txt"),
        test,
        1,
        5e-5,
        "spearman",
        MULTILINGUAL,
        seeds=1,
        options={"freeze": 0},
    )
    before = kbl.evaluate(MULTILINGUAL, test.write(args.data, folder))["spearman"]
    return {"spearman before": [before]} | tuning(args, folder)


def sentences_in(file):
    return [x.strip() for line in filter(None, read_corpus(file)) for x in split_sentences(line)]


def hidden_states(args, folder):
    """The same short run with the teacher's states, and with its outputs alone."""
    train = [x for n in range(3) for x in sentences_in(args.data / f"enwiki/wiki_0{n}")]
    train, scores = random.Random(0).sample(train, 1600), {}
    dev = random.Random(0).sample(sentences_in(args.data / "enwiki/wiki_03"), 800)
    for weight in (imitation.STATES_WEIGHT, 0.0):
        with mock.patch.object(imitation, "STATES_WEIGHT", weight):
            report = kbl.distill(kbl.load(NER), train, folder / f"{weight}", dev=dev, **TAGGER)
        scores[f"entity F1 with the teacher, states at {weight:g}"] = [report["agreement"]["value"]]
    return scores


def distilled_tagger(args, folder):
    contexts = dict.fromkeys(x.context for x in read_squad(args.data / "squad1/dev-v1.1.json"))
    (more := folder / "contexts.txt").write_text("\n".join(contexts), "utf-8")
    train, dev = [args.data / "enwiki/wiki_0[0-3]", more], args.data / "enwiki/wiki_04"
    settings = TAGGER | {"dev": dev, "precision": "mixed_bfloat16"}
    report = kbl.distill(kbl.load(NER), train, folder / "run", **settings)
    sentences = sentences_in(dev)  # all of them, as the run's own report takes only 1,000
    agreement = shared_entities(*(kbl.predict(x, sentences) for x in (NER, folder / "run")))
    texts, seconds = random.Random(0).sample(sentences, 512), []
    int8 = (
        {"precision": "int8", "calibrate": sentences}
        if not cpu.fault_of((cpu.X86, cpu.VNNI))
        else {}
    )
    for source, options in [(NER, {}), (folder / "run", int8)]:
        predictor = Predictor.of(kbl.export(kbl.load(source), folder / "exports", **options))
        list(predictor.stream({"text": text} for text in texts[:64]))
        began = time.monotonic()
        for at in range(0, len(texts), 32):
            list(predictor.stream({"text": text} for text in texts[at : at + 32]))
        seconds.append(time.monotonic() - began)
    speed = f"speed of its {'int8' if int8 else 'float32'} export over the teacher's"
    return {
        "entity F1 with the teacher": [agreement],
        "the same in the run's report": [report["agreement"]["value"]],
        speed: [seconds[0] / seconds[1]],
    }


def taught_tiny(tuning):
    """A recipe for `sst2` with a teacher added, whose outputs all such runs share."""

    def run(args, folder):
        def write_once(teacher, examples, place, precision):
            kept = args.out / "sst2-teacher"
            write_outputs(teacher, examples, kept, precision)
            shutil.copytree(kept, place, dirs_exist_ok=True)

        train, dev = args.data / tuning.train.name, args.data / tuning.dev.name
        recipe, scores = {"model": TINY, "epochs": tuning.epochs, "learning_rate": tuning.rate}, []
        for seed in range(tuning.seeds):
            with mock.patch(f"{write_outputs.__module__}.write_outputs", write_once):
                out = folder / f"seed-{seed}"
                report = kbl.distill(SST2_TEACHER, train, out, dev=dev, seed=seed, **recipe)
            scores.append(report["student"]["accuracy"])
        return {"accuracy": scores}

    return run


def with_head(tuning, head):
    return replace(tuning, options={"head": head})


def with_dropped_keys(tuning):
    """With attention's dropout on whole keys, as it is beside cuDNN's fused kernel."""

    def attend(kernels, weights, values, drop):
        return weights @ without_some_keys(values, drop)

    return mock.patch.object(Kernels, "attend", attend)(lambda *given: tuning(*given))


WNUT = Tuning(
    "tag", Part("wnut17/wnut17train.conll"), Part("wnut17/emerging.dev.conll"), 5, 5e-4, "f1"
)
GENIA = Tuning(
    "tag", Part("genia/test.jsonl"), Part("genia/dev.jsonl"), 8, 5e-4, "f1", also=("nested_recall",)
)


def glue(name, epochs, rate, score):
    return Tuning(
        "classify", Part(f"{name}/train.tsv"), Part(f"{name}/dev.tsv"), epochs, rate, score
    )


def chinese(task, train, dev, epochs, score, **changes):
    return Tuning(task, train, dev, epochs, 5e-5, score, CHINESE, seeds=1, **changes)


SST2, SST2_LONGER = glue("sst2", 1, 1e-4, "accuracy"), glue("sst2", 2, 3e-4, "accuracy")
MRPC, STSB = glue("mrpc", 4, 3e-4, "accuracy"), glue("stsb", 4, 3e-4, "pearson")
MODERN = replace(
    SST2, model=MODERNBERT, train=Part(SST2.train.name, 1000), rate=5e-5, batch_size=16
)
BASE = "google-bert/bert-base-uncased"
WHOLE = replace(MODERN, model=BASE, train=Part(SST2.train.name, 2000), seeds=2)
MODERN_WNUT = Tuning(
    "tag", Part(WNUT.train.name, 800), Part(WNUT.dev.name, 500), 1, 1e-4, "f1", MODERNBERT, 5, 8
)
ROBERTA_WNUT = replace(MODERN_WNUT, model="distilbert/distilroberta-base")
GRANITE_WNUT = replace(MODERN_WNUT, model=GRANITE, train=Part(WNUT.train.name, 3200))
EXPERIMENTS = {
    "sst2": SST2,
    "sst2-longer": SST2_LONGER,
    "mrpc": MRPC,
    "stsb": STSB,
    "wnut17": WNUT,
    "sst2-dropped-keys": with_dropped_keys(SST2),
    "mrpc-dropped-keys": with_dropped_keys(MRPC),
    "stsb-dropped-keys": with_dropped_keys(STSB),
    "wnut17-dropped-keys": with_dropped_keys(WNUT),
    "wnut17-crf": with_head(WNUT, "crf"),
    "wnut17-spans": with_head(WNUT, "spans"),
    "genia": GENIA,
    "genia-spans": with_head(GENIA, "spans"),
    "long-start": long_texts("start"),
    "long-windows": long_texts("windows"),
    "goemotions-thresholds": thresholds,
    "goemotions": Tuning(
        "classify",
        Part("goemotions/train-first15000.tsv"),
        Part("goemotions/dev.tsv"),
        3,
        1e-3,
        "f1",
    ),
    "stsb-cosent": Tuning(
        "embed", Part("stsb/train.tsv"), Part("stsb/dev.tsv"), 4, 3e-4, "spearman", max_length=128
    ),
    "squad1-search": Tuning(
        "embed",
        Part("squad1/train-v1.1-first11.json"),
        Part("xquad/xquad.en.json"),
        2,
        3e-4,
        "ndcg_at_10",
        max_length=128,
    ),
    "stsb-distilled": distilled_embedder(with_scores=False),
    "stsb-distilled-scores": distilled_embedder(with_scores=True),
    "lcqmc-embedder": multilingual,
    "ner-states": hidden_states,
    "ner-distilled": distilled_tagger,
    "sst2-taught": taught_tiny(SST2),
    "sst2-taught-longer": taught_tiny(SST2_LONGER),
    "squad1": TINY_QA,
    "squad1-transformers": in_transformers(
        replace(TINY_QA, train=Part(TINY_QA.train.name, 3807))  # all, as JSON Lines
    ),
    "squad1-large": large_qa,
    "sst2-base": WHOLE,
    "sst2-base-lora": replace(WHOLE, lora=8, rate=1e-3),
    "sst2-modernbert": MODERN,
    "sst2-modernbert-transformers": in_transformers(MODERN),
    "wnut17-modernbert": MODERN_WNUT,
    "wnut17-modernbert-transformers": in_transformers(MODERN_WNUT),
    "wnut17-roberta": ROBERTA_WNUT,
    "wnut17-roberta-transformers": in_transformers(ROBERTA_WNUT),
    "wnut17-granite": GRANITE_WNUT,
    "wnut17-granite-transformers": in_transformers(GRANITE_WNUT),
    "tnews": chinese(
        "classify", Part("tnews/train_few_all.json"), Part("tnews/dev_few_all.json"), 2, "accuracy"
    ),
    "lcqmc": chinese(
        "classify",
        Part("lcqmc/dev.txt", 1600),
        Part("lcqmc/test.txt", 800),
        1,
        "accuracy",
        batch_size=16,
    ),
    "peoples-daily-ner": chinese(
        "tag",
        Part("peoples-daily-ner/example.test", 1000),
        Part("peoples-daily-ner/example.dev", 500),
        1,
        "f1",
        batch_size=8,
    ),
    "cluener": chinese(
        "tag",
        Part("cluener/train-first4000.json", 2400),
        Part("cluener/dev.json"),
        1,
        "f1",
        batch_size=8,
        options={"head": "spans"},
    ),
    "cmrc2018": chinese(
        "qa",
        Part("cmrc2018/cmrc2018_dev.json", 320, longest_context=340),
        Part("cmrc2018/cmrc2018_trial.json", 100),
        1,
        "f1",
        batch_size=4,
        options={"freeze": 4},
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/quality"))
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="a Python with PyTorch")
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("keras_bert_layers").setLevel(logging.INFO)

    print("| Experiment | Score | Mean | By seed |\n| --- | --- | --- | --- |")
    for name in args.only:
        result = args.out / name / "result.json"
        if not result.exists():
            result.parent.mkdir(parents=True, exist_ok=True)
            began = time.monotonic()
            result.write_text(json.dumps(EXPERIMENTS[name](args, result.parent)))
            logging.warning("%s took %.0f s.", name, time.monotonic() - began)
        for score, values in json.loads(result.read_text()).items():
            each = ", ".join(f"{value:.3f}" for value in values) if len(values) > 1 else ""
            print(f"| {name} | {score} | {statistics.mean(values):.3f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
