"""Compare int8 and bfloat16 exports with float32 ones, and print the table of docs/figures.md.

    python -m benchmarks.int8 --data DIR [--only NAME...]

No model is scored on the texts that it was calibrated on. A CPU without VNNI multiplies the same
bytes in float32, and leaves bfloat16 out.
"""

import argparse
import random
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy.stats import spearmanr

import keras_bert_layers as kbl
from benchmarks import report
from benchmarks.inference import timeable
from benchmarks.parts import Part
from benchmarks.quality import EXPERIMENTS, GRANITE, LARGE_QA
from benchmarks.sides import EXPORTS
from keras_bert_layers.backend import tf
from keras_bert_layers.inference import cpu, onednn
from keras_bert_layers.inference.predictor import Predictor
from tests.reading import read_entities, read_labelled, read_squad, read_tagged
from tests.serving.support import difference

CONLL_TYPES = {"person": "PER", "location": "LOC", "corporation": "ORG", "group": "ORG"}
ALONE = 16  # rows that are also asked one at a time


def scored_on(file, score, **columns):
    found = cache(lambda export: 100 * kbl.evaluate(export, file, **columns)[score])
    return lambda exports: "{}: {:.2f} in float32, {:.2f} here".format(score, *map(found, exports))


def answers(exports, output, rows):
    return [np.array([a[output] for a in Predictor.of(x).stream(rows)]) for x in exports]


def entities(data, folder):
    """WNUT's training set, with its types renamed to the model's, and its others to MISC."""

    def renamed(tag):
        return tag if tag == "O" else tag[:2] + CONLL_TYPES.get(tag[2:], "MISC")

    with (file := folder / "wnut.conll").open("w", encoding="utf-8") as out:
        for sentence in read_tagged(data / "wnut17/wnut17train.conll"):
            out.writelines(map("{}\t{}\n".format, sentence.words, map(renamed, sentence.tags)))
            out.write("\n")
    rows = [{"text": " ".join(s.words)} for s in read_tagged(data / "wnut17/emerging.dev.conll")]
    return "dslim/bert-base-NER", rows, scored_on(file, "f1")


def questions(data, folder):
    chosen = random.Random(0).sample(read_squad(data / "squad1/train-v1.1-first11.json"), 256)
    rows = [{"question": q.question, "context": q.context} for q in chosen]
    return LARGE_QA, rows, scored_on(Part("squad1/dev-v1.1.json", 300).write(data, folder), "f1")


def embedder(data, folder, source="sentence-transformers/all-MiniLM-L6-v2"):
    def sentences(name):
        return [{"text": text} for text in read_labelled(data / name)["text"]]

    def compare(exports):
        sides = answers(exports, "embedding", sentences("stsb/dev.tsv"))
        cosines = np.einsum("rc,rc->r", *(x / np.linalg.norm(x, axis=1)[:, None] for x in sides))
        return f"cosine: mean {cosines.mean():.4f}, least {cosines.min():.4f}"

    return source, sentences("stsb/train.tsv"), compare


def granite(data, folder):
    return embedder(data, folder, GRANITE)


def mpnet(data, folder):
    return embedder(data, folder, "sentence-transformers/all-mpnet-base-v2")


def albert(data, folder):
    """The mean of its states."""
    kbl.save(kbl.Embedder(kbl.load("albert/albert-base-v2").encoder), folder / "albert")
    return embedder(data, folder, folder / "albert")


def deberta(data, folder):
    pairs = read_labelled(data / "snli-sample/test.tsv").records("text", "text_pair")
    columns = {"text": "sentence1", "text_pair": "sentence2"}
    compare = scored_on(data / "snli-sample/train.tsv", "accuracy", **columns)
    return "cross-encoder/nli-deberta-v3-xsmall", list(pairs), compare


def modernbert(data, folder):
    rows = [{"text": text} for text in read_labelled(data / "sst2/train.tsv")["text"][:1000]]
    return trained("sst2-modernbert", data), rows, scored_on(data / "sst2/dev.tsv", "accuracy")


def trained(name, data):
    """A model of the quality table, which is kept if `make quality` has trained it."""
    (run := Path("runs/quality", name)).mkdir(parents=True, exist_ok=True)
    if not (run / "result.json").exists():
        EXPERIMENTS[name](SimpleNamespace(data=data), run)
    return run / "seed-0"


def reranker(data, folder):
    def pairs(name):
        """Each question with its own paragraph, and with three from near it in the file."""
        every, rng = read_squad(data / "squad1" / name), random.Random(0)
        return [
            {"text": every[at].question, "text_pair": every[at - back].context}
            for at in rng.sample(range(100, len(every)), 250)
            for back in (0, 30, 60, 90)
        ]

    def compare(exports):
        found = spearmanr(*answers(exports, "score", pairs("dev-v1.1.json")))
        return f"rank correlation: {found.statistic:.4f}"

    return "cross-encoder/ms-marco-MiniLM-L6-v2", pairs("train-v1.1-first11.json"), compare


def chinese(data, folder):
    tuning = EXPERIMENTS["cluener"]
    rows = [{"text": row.text} for row in read_entities(tuning.train.write(data, folder))]
    return trained("cluener", data), rows, scored_on(tuning.dev.write(data, folder), "f1")


CASES = {case.__name__: case for case in (embedder, reranker, entities, chinese, questions)}
CASES |= {case.__name__: case for case in (modernbert, granite, mpnet, deberta, albert)}


def size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def imitate_vnni():
    """Have this process write and open int8 exports whose products run on any x86 CPU."""
    onednn.byte_product = onednn.imitated_byte_product
    cpu.kernel_fault = lambda needs: tf.constant(cpu.NO_BFLOAT16 * (cpu.BFLOAT16 in needs))
    cpu.fault_of.cache_clear()


def measure(case, data, folder):
    source, rows, compare = case(data, folder)
    model, texts = kbl.load(source), [tuple(row.values()) for row in rows]
    single = kbl.export(model, folder / "float32", target="x86")
    for name in timeable(["bfloat16", "int8", "int8 and bfloat16"]):
        try:
            export = kbl.export(model, folder / name, calibrate=texts, **EXPORTS[name])
        except kbl.InputError as refusal:
            yield name, str(refusal), "", ""
            continue
        predictor = Predictor.of(export)
        pairs = zip(predictor.stream(rows[:ALONE]), rows, strict=False)
        gap = max(difference(together, *predictor.stream([row])) for together, row in pairs)
        yield name, compare((single, export)), f"{size(export) / size(single):.1%}", f"{gap:.0e}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    if cpu.fault_of((cpu.VNNI,)):
        imitate_vnni()
    head = "Model", "Export", "Result", "Size", "Alone against in a batch"
    print(f"{report.stamp()}\n\n{report.markdown(head, [])}")
    for name in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            for cells in measure(CASES[name], args.data, Path(scratch)):
                print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
