"""Exports published models, checks each, and compares its answers on real rows with predict's.

    python -m tests.serving.published --data DIR --classifier PATH --out SCRATCH

It uses the Keras that the environment chooses, and keeps no export.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from pathlib import Path

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from keras_bert_layers.serving.checking import check
from keras_bert_layers.serving.loader import Request
from tests.reading import read_squad, read_tagged
from tests.serving.support import difference, predicted, served

MARGIN = 1e-4
BATCH_ROWS = 32  # other batches than predict's, as under a server


def short_sample(rows, count):
    """A seeded choice among the shorter half of the rows."""
    rows = sorted(rows, key=lambda row: sum(map(len, row.values())))
    return random.Random(0).sample(rows[: max(len(rows) // 2, count)], count)


def lines_of(path):
    return path.read_text(encoding="utf-8").rstrip("\n").split("\n")


def reviews(data, count):
    lines = lines_of(data / "sst2" / "dev.tsv")[1:]
    return short_sample([{"text": line.split("\t")[0]} for line in lines], count)


def masked_reviews(data, count):
    return [{"text": f"{row['text']}It was [MASK]."} for row in reviews(data, count)]


def sentence_pairs(data, count):
    cells = [line.split("\t") for line in lines_of(data / "stsb" / "dev.tsv")[1:]]
    return short_sample([{"text": row[-3], "text_pair": row[-2]} for row in cells], count)


def sentences_with_entities(data, count):
    sentences = read_tagged(data / "wnut17" / "wnut17train.conll")
    rows = [{"text": " ".join(s.words)} for s in sentences if set(s.tags) != {"O"}]
    return short_sample(rows, count)


def masked_headlines(data, count):
    rng, rows = random.Random(0), []
    for line in lines_of(data / "tnews" / "dev_few_all.json"):
        text = json.loads(line)["sentence"]
        place = rng.randrange(len(text))
        rows.append({"text": f"{text[:place]}[MASK]{text[place + 1 :]}"})
    return short_sample(rows, count)


def questions(data, count):
    """The shortest contexts, and two whose words alone overflow a window of 384 tokens."""
    everything = sorted(read_squad(data / "squad1" / "dev-v1.1.json"), key=lambda q: len(q.context))
    long = {q.context: q for q in everything if len(q.context.split()) > 384}
    chosen = [*list(long.values())[:2], *everything][:count]
    return [{"question": q.question, "context": q.context} for q in chosen]


CASES = {
    "ner": ("dslim/bert-base-NER", sentences_with_entities),
    "qa": ("google-bert/bert-large-uncased-whole-word-masking-finetuned-squad", questions),
    "reranker": ("cross-encoder/ms-marco-MiniLM-L6-v2", sentence_pairs),
    "embedder": ("sentence-transformers/all-MiniLM-L6-v2", reviews),
    "chinese": ("google-bert/bert-base-chinese", masked_headlines),
    "distilbert": ("distilbert/distilbert-base-uncased", masked_reviews),
    "distilbert-sst2": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", reviews),
    "distilbert-qa": ("distilbert/distilbert-base-cased-distilled-squad", questions),
    "roberta": ("FacebookAI/roberta-base", masked_reviews),
    "xlm-r": ("FacebookAI/xlm-roberta-base", masked_headlines),
    "multilingual": ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", reviews),
    "e5": ("intfloat/e5-small-v2", reviews),
    "classifier": (None, reviews),
}


def batches_of(rows, signatures):
    signature = next(name for name, inputs in signatures.items() if set(inputs) == set(rows[0]))
    parts = (rows[start : start + BATCH_ROWS] for start in range(0, len(rows), BATCH_ROWS))
    return [
        Request(signature, {key: [row[key] for row in part] for key in rows[0]}) for part in parts
    ]


def verify(name, source, rows, scratch):
    """Print one line about a model, and return whether it passed."""
    began, model = time.monotonic(), kbl.load(source)
    with tempfile.TemporaryDirectory(dir=scratch) as base:
        export = kbl.export(model, base)
        checking = time.monotonic()
        report = check(export)
        checking = time.monotonic() - checking
        answers = served(export, batches_of(rows, report["signatures"]))
    whole = Request("", {key: [row[key] for row in rows] for key in rows[0]})
    gaps = [difference(*pair) for pair in zip(answers, predicted(model, [whole]), strict=True)]
    unequal = sum(gap > MARGIN for gap in gaps)
    passed = not (unequal or report["problems"])
    print(
        f"{name}: {'passed' if passed else 'FAILED'}; "
        f"size {report['bytes'] / report['weight_bytes']:.3f} of the weights; "
        f"{unequal} of {len(rows)} rows differ, largest difference {max(gaps):.1e}; "
        f"check {checking:.0f} s, in all {time.monotonic() - began:.0f} s",
        *report["problems"],
        sep="\n  ",
        flush=True,
    )
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--data", type=Path, required=True, help="holds sst2, stsb, wnut17, tnews and squad1")
    add("--classifier", help="a fine-tuned classifier of English texts")
    add("--out", type=Path, required=True, help="a scratch folder with 2 GB free")
    add("--only", nargs="+", choices=CASES, default=list(CASES))
    add("--rows", type=int, default=200)
    args = parser.parse_args()
    if "classifier" in args.only and not args.classifier:
        parser.error("give --classifier, or leave it out with --only")

    args.out.mkdir(parents=True, exist_ok=True)
    print(keras.__name__, keras.__version__, flush=True)
    rows = {name: CASES[name][1](args.data, args.rows) for name in args.only}
    passed = [verify(n, CASES[n][0] or args.classifier, rows[n], args.out) for n in args.only]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
