"""Train and score search on `squad1`, beside sentence-transformers: a table of docs/figures.md.

    python -m benchmarks.search --data DIR [--only NAME...] [--sides SIDE...] [--seeds N]

Each result is kept in --out, so an interrupted run goes on where it stopped.
"""

import argparse
import json
import logging
import random
import statistics
import subprocess
from functools import partial
from pathlib import Path

import keras_bert_layers as kbl
from benchmarks.contest import QUIET
from benchmarks.quality import MINILM, TINY
from benchmarks.recipes import kept
from benchmarks.report import markdown, stamp

RERANKER = "cross-encoder/ms-marco-TinyBERT-L2-v2"
SPLITS = {"test": 2000, "few": 400}  # queries. A reranker reads 100 pairs for each
RECIPE = {"model": TINY, "epochs": 2, "rate": 3e-4, "length": 128, "negatives": 0, "dimensions": []}
RECIPES = {
    "in-batch": RECIPE,
    "mined": RECIPE | {"negatives": 1},
    "matryoshka": RECIPE | {"dimensions": [128, 64, 32]},
    "reranker": RECIPE | {"model": RERANKER, "epochs": 1, "rate": 1e-4, "length": 256},
    "minilm-matryoshka": RECIPE | {"model": MINILM, "epochs": 1, "rate": 5e-5},
}
RECIPES["reranker"] |= {"negatives": 3, "reranks": True}
RECIPES["minilm-matryoshka"] |= {"dimensions": [384, 192, 96]}
ONE_SEED = ("reranker", "minilm-matryoshka")


def write_beir(squad, folder, splits):
    """Each context is a document, and relevant to its own questions."""
    articles = json.loads(squad.read_text("utf-8"))["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    asked = [(x["id"], x["question"], n) for n, own in enumerate(paragraphs) for x in own["qas"]]
    random.Random(0).shuffle(asked)
    (folder / "qrels").mkdir(parents=True, exist_ok=True)
    tables = {"corpus": [(n, x["context"]) for n, x in enumerate(paragraphs)], "queries": asked}
    for name, rows in tables.items():
        records = (json.dumps({"_id": str(key), "text": text}) for key, text, *_ in rows)
        (folder / f"{name}.jsonl").write_text("\n".join(records))
    for split, count in splits.items():
        lines = (f"{key}\t{document}\t1\n" for key, _, document in asked[:count])
        (folder / f"qrels/{split}.tsv").write_text("query-id\tcorpus-id\tscore\n" + "".join(lines))


def ours(args, recipe, retriever, seed, out):
    train = args.out / "train"
    if recipe["negatives"]:
        kbl.mine(
            retriever, train, train := out.parent / "mined.jsonl", negatives=recipe["negatives"]
        )
    settings = {"epochs": recipe["epochs"], "learning_rate": recipe["rate"], "seed": seed}
    settings["max_length"] = recipe["length"]
    given = recipe["model"], train, out
    if recipe.get("reranks"):
        kbl.finetune("classify", *given, **settings)
    else:
        kbl.finetune("embed", *given, dimensions=recipe["dimensions"], **settings)


def theirs(args, recipe, retriever, seed, out):
    script = Path(__file__).with_name("in_sentence_transformers.py")
    given = json.dumps(recipe), args.out / "train", retriever, str(seed), out
    subprocess.run([args.peers, script, *given], check=True, stdout=subprocess.DEVNULL, env=QUIET)


SIDES = {"ours": ours, "sentence-transformers": theirs}


def measure(args, name, side, seed, folder):
    """Every model is scored by `kbl.evaluate`. Each side mines with its own in-batch model."""
    recipe, test = RECIPES[name], args.out / "test"
    retriever = args.out / f"in-batch-{side}-{seed}" / "model"
    SIDES[side](args, recipe, retriever, seed, model := folder / "model")
    if recipe.get("reranks"):
        stages = {"reranked": model} | ({"untuned": RERANKER} if side == "ours" else {})
        found = {x: kbl.evaluate(retriever, test, split="few", rerank=stages[x]) for x in stages}
        after = {stage: report["reranked"]["ndcg_at_10"] for stage, report in found.items()}
        return {"retriever": found["reranked"]["ndcg_at_10"]} | after
    sizes = {"whole": None}
    if recipe["dimensions"] or name == "in-batch":
        sizes["a quarter"] = max(recipe["dimensions"], default=128) // 4
    return {x: kbl.evaluate(model, test, dimensions=n)["ndcg_at_10"] for x, n in sizes.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/search"))
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="a Python with PyTorch")
    for flag, choices in {"--only": RECIPES, "--sides": SIDES}.items():
        parser.add_argument(flag, nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    write_beir(args.data / "squad1/train-v1.1-first11.json", args.out / "train", {"train": None})
    write_beir(args.data / "squad1/dev-v1.1.json", args.out / "test", SPLITS)

    cells = {}
    for seed in range(args.seeds):
        for name in (x for x in args.only if not (seed and x in ONE_SEED)):
            for side in args.sides:
                folder = args.out / f"{name}-{side}-{seed}"
                found = kept(folder, partial(measure, args, name, side, seed, folder))
                for score, value in found.items():
                    cells.setdefault((name, score), {}).setdefault(side, []).append(value)

    def shown(values):
        each = f" ({', '.join(f'{x:.3f}' for x in values)})" if len(values) > 1 else ""
        return f"{statistics.mean(values):.3f}{each}" if values else ""

    rows = [[*key, *(shown(x.get(side, ())) for side in args.sides)] for key, x in cells.items()]
    print(stamp(), markdown(["Recipe", "nDCG@10 of", *args.sides], rows), sep="\n\n")


if __name__ == "__main__":
    main()
