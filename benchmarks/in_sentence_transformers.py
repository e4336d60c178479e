"""sentence-transformers' side of `search.py`: RECIPE BEIR_FOLDER RETRIEVER SEED OUT."""

import json
import sys
from pathlib import Path

import sentence_transformers as st
from datasets import Dataset
from sentence_transformers.cross_encoder.losses import BinaryCrossEntropyLoss
from sentence_transformers.sentence_transformer import losses


def pairs_in(folder):
    corpus, queries = (
        {x["_id"]: x["text"] for x in map(json.loads, (folder / name).read_text().splitlines())}
        for name in ("corpus.jsonl", "queries.jsonl")
    )
    judged = map(str.split, (folder / "qrels/train.tsv").read_text().splitlines()[1:])
    return Dataset.from_list([{"query": queries[a], "pos": corpus[b]} for a, b, _ in judged])


def main(recipe, folder, retriever, seed, out):
    recipe, data = json.loads(recipe), pairs_in(Path(folder))
    if recipe["negatives"]:
        form = "labeled-pair" if recipe.get("reranks") else "triplet"
        rules = {"num_negatives": recipe["negatives"], "relative_margin": 0.05, "range_max": 300}
        miner = st.SentenceTransformer(retriever)
        data = st.util.mine_hard_negatives(data, miner, output_format=form, verbose=False, **rules)
    settings = {"num_train_epochs": recipe["epochs"], "learning_rate": recipe["rate"]}
    settings |= {"per_device_train_batch_size": 32, "warmup_steps": 0.1, "weight_decay": 0.01}
    settings |= {"seed": int(seed), "save_strategy": "no", "report_to": "none", "output_dir": out}
    if recipe.get("reranks"):
        model = st.CrossEncoder(recipe["model"], max_length=recipe["length"])
        arguments = st.CrossEncoderTrainingArguments(**settings)
        st.CrossEncoderTrainer(model, arguments, data, loss=BinaryCrossEntropyLoss(model)).train()
    else:
        model = st.SentenceTransformer(recipe["model"])
        model.max_seq_length = recipe["length"]
        loss = losses.MultipleNegativesRankingLoss(model)
        if recipe["dimensions"]:
            loss = losses.MatryoshkaLoss(model, loss, recipe["dimensions"])
        # Many questions share a context, which must not be its own negative.
        arguments = st.SentenceTransformerTrainingArguments(
            **settings, batch_sampler="no_duplicates"
        )
        st.SentenceTransformerTrainer(model, arguments, data, loss=loss).train()
    model.save(out, create_model_card=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
