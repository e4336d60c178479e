"""Race answering on a GPU, from texts to answers. Without a GPU, all of it runs small.

python -m benchmarks.gpu_answers --data DIR [--peers PYTHON] [--only MODEL...] [--rounds N]

The sides of a model warm up together, and then take turns. This process hides the GPU from itself.
"""

import argparse
import contextlib
import random
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import keras_bert_layers as kbl
from benchmarks import report
from benchmarks.contest import started, write_work
from benchmarks.gpu import GPUS, gpu_name, leave_the_gpu_to_the_sides
from benchmarks.quality import TINY
from tests.reading import read_labelled, read_squad

MAX_LENGTH = 256
MINILM = {"hidden_size": 384, "num_layers": 6, "num_heads": 12, "intermediate_size": 1536}
TAGS = ["O", *(f"{edge}-{kind}" for kind in ("PER", "ORG", "LOC", "MISC") for edge in "BI")]
MODELS = {
    "BERT-base": ({}, lambda encoder: kbl.Embedder(encoder, max_length=MAX_LENGTH)),
    "MiniLM": (MINILM, lambda encoder: kbl.Embedder(encoder, max_length=MAX_LENGTH)),
    "Classifier": ({}, lambda encoder: kbl.Classifier(encoder, 2, max_length=MAX_LENGTH)),
    "Tagger": ({}, lambda encoder: kbl.Tagger(encoder, TAGS, max_length=MAX_LENGTH)),
}
# Each of our sides, and the peer that it is compared with.
OURS = {
    "Ours, float32": "Peer, float32",
    "Ours, float16": "Peer, float16",
    "Ours, export": "Peer, float16",
}
ARRAYS = "Ours, float16, as arrays"  # a further workload of that side, for an embedder
TAGGED_SHARE = 0.1  # of the tokens, by a tagger with random weights


def workloads(args):
    """Each is a list of calls. The lone requests are real sentences, of all their lengths."""
    squad = read_squad(args.data / "squad1/dev-v1.1.json")
    kinds = {
        "short": ([row.question for row in squad], 8192),
        "long": ([*dict.fromkeys(row.context for row in squad)], 2048),
        "lone": (read_labelled(args.data / "sst2/dev.tsv")["text"], 64),
    }
    found = {
        name: random.Random(0).sample(texts, count if GPUS else count // 32)
        for name, (texts, count) in kinds.items()
    }
    lone = [{"text": [text]} for text in found.pop("lone")]
    return {name: [{"text": texts}] for name, texts in found.items()} | {"lone": lone}


def write_model(name, folder, sample):
    sizes, make = MODELS[name]
    config = kbl.BertConfig.named("base", **sizes) if GPUS else kbl.BertConfig.named("tiny")
    model = make(kbl.Encoder(config, kbl.Tokenizer.load(TINY)))
    if name == "Tagger":
        inputs = model.tokenizer(sample)
        logits = model(inputs).numpy()[inputs["padding_mask"].numpy() > 0]
        lead = np.quantile(logits[:, 1:].max(1) - logits[:, 0], 1 - TAGGED_SHARE)
        model.head["classifier"].bias.assign(np.float32([lead] + [0] * (len(TAGS) - 1)))
    kbl.save(model, folder / "model")


def table(name, seconds, work):
    """`seconds` has each side's for each workload."""

    def cells(times):
        rates = (f"{len(work[kind][0]['text']) / times[kind]:,.0f}" for kind in ("short", "long"))
        return [*rates, f"{1000 * times['lone'] / len(work['lone']):.1f}"]

    rows = []
    for side, times in seconds.items():
        peer = seconds.get((OURS | {ARRAYS: "Peer, float16"}).get(side))
        ratios = ", ".join(f"{peer[kind] / times[kind]:.1f}x" for kind in work) if peer else ""
        rows.append([side, *cells(times), ratios])
    head = [name, "Short, rows a second", "Long", "One request, ms", "Over the peer"]
    return report.markdown(head, rows)


def measure(args, work, sides):
    """For each side and workload, the median seconds."""
    seconds = {}
    for side in sides:
        for label, prefix in {side.name: "", **arrays_of(side)}.items():
            seconds[label] = {
                kind: statistics.median(
                    side.run(prefix + kind)["seconds"] for _ in range(args.rounds)
                )
                for kind in work
            }
    return seconds


def arrays_of(side):
    embeds = (side.log.parent / "model" / "modules.json").exists()
    return {ARRAYS: "arrays "} if embeds and side.name == "Ours, float16" else {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="a Python with PyTorch")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=[*MODELS])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    leave_the_gpu_to_the_sides()
    print(f"{report.stamp()} {gpu_name() or 'No GPU: BERT-Tiny, on less data'}.\n", flush=True)

    work, names = workloads(args), [*OURS, *dict.fromkeys(OURS.values())]
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        sides = {}
        for model in args.only:
            folder = Path(scratch, model)
            write_model(model, folder, work["short"][0]["text"][:32])
            arrays = {f"arrays {kind}": [x | {"arrays": 1} for x in work[kind]] for kind in work}
            write_work(folder, work | arrays)
            sides[model] = stack.enter_context(
                started(names, model, folder, args, "gpu_answer_sides.py")
            )
        every = [side for own in sides.values() for side in own]
        print("Warming up", file=sys.stderr)
        with ThreadPoolExecutor(len(every)) as pool:
            list(pool.map(lambda side: [side.run(kind) for kind in work], every))
        for model, own in sides.items():
            print(table(model, measure(args, work, own), work), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
