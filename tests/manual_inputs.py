"""Small stand-ins for the files and models that the manual's commands name.

A folder comes before the Hub's model of the same name, so the commands need no change to use them.
"""

import csv
import json
import shutil
from functools import partial
from pathlib import Path

import keras_bert_layers as kbl
from keras_bert_layers.backend import keras
from tests.data import ROOT
from tests.helpers import TINY

DATA = ROOT / "training" / "data"


def reviews():
    return list(csv.reader((DATA / "reviews.tsv").read_text().splitlines()[1:], delimiter="\t"))


def copy_of(name):
    return partial(shutil.copy, DATA / name)


def labelled_csv(text_column, path):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "date", text_column, "label"])
        writer.writerows([n, "2020-01-01", *row] for n, row in enumerate(reviews()))


def sentences(path):
    """The sentences of the tagger's training file, one on each line."""
    blocks = (DATA / "entities.conll").read_text().strip().split("\n\n")
    lines = [" ".join(line.split()[0] for line in block.splitlines()) for block in blocks]
    path.write_text("\n".join(lines))


def squad(path):
    paragraphs = []
    for row in map(json.loads, (DATA / "questions.jsonl").read_text().splitlines()):
        [text], [start] = row["answers"]["text"], row["answers"]["answer_start"]
        asked = {"id": row["id"], "question": row["question"]}
        asked["answers"] = [{"text": text, "answer_start": start}]
        paragraphs.append({"context": row["context"], "qas": [asked]})
    path.write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))


def corpus(folder):
    folder.mkdir()
    shutil.copy(DATA / "english.txt", folder)
    sentences(folder / "people.txt")


def dev_table(path):
    """Rows that are not the training rows, and that a short run still gets right."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",")
        writer.writerow(["id", "text", "label"])
        writer.writerows([n, f"So: {text}", label] for n, (text, label) in enumerate(reviews()))


def vocabulary(folder):
    folder.mkdir()
    (folder / "vocab.txt").write_text("\n".join(kbl.Tokenizer.load(TINY).vocabulary), "utf-8")


def tiny(path):
    kbl.save(kbl.load(TINY), path)


def modern(path):
    tokenizer = kbl.Tokenizer.load(TINY)
    config = kbl.BertConfig.named("tiny", family="modernbert")
    kbl.save(kbl.Encoder(config, tokenizer), path)


def embedder(path):
    kbl.save(kbl.Embedder(kbl.load(TINY).encoder), path)


def reranker(path):
    kbl.save(
        kbl.Classifier(kbl.load(TINY).encoder, kind="regression", pairs=True, logit=True), path
    )


def trained(model, file):
    keras.utils.set_random_seed(0)
    model.compile(kbl.optimizer(1e-3))
    model.fit(DATA / file, epochs=8, batch_size=16, verbose=0)
    return model


def classifier():
    return trained(kbl.Classifier(kbl.load(TINY).encoder, ["negative", "positive"]), "reviews.tsv")


def tagger(path):
    tags = {line.split()[1] for line in (DATA / "entities.conll").read_text().split("\n") if line}
    kbl.save(trained(kbl.Tagger(kbl.load(TINY).encoder, sorted(tags)), "entities.conll"), path)


def classifier_export(path):
    kbl.export(classifier(), path)


def review_tables(folder):
    folder.mkdir()
    for name in ("a.csv", "b.csv"):
        labelled_csv("text", folder / name)


# What makes each, given its path.
INPUTS = {
    "google-bert/bert-base-uncased": tiny,
    "google-bert/bert-base-chinese": tiny,
    "answerdotai/ModernBERT-base": modern,
    "dslim/bert-base-NER": tagger,
    "sentence-transformers/all-MiniLM-L6-v2": embedder,
    "intfloat/e5-small-v2": embedder,
    "cross-encoder/ms-marco-MiniLM-L6-v2": reranker,
    "runs/reviews": lambda path: kbl.save(classifier(), path),
    "runs/vocab": vocabulary,
    "saved_models/reviews": classifier_export,
    "saved_models/sentiment": classifier_export,
    "training": partial(shutil.copytree, DATA.parent),
    "corpus": corpus,
    "wiki": corpus,
    "reviews": review_tables,
    "held-out.txt": copy_of("english.txt"),
    "texts.txt": sentences,
    "reviews.txt": lambda path: path.write_text("\n".join(text for text, _ in reviews())),
    "labels.txt": lambda path: path.write_text("negative\tA bad film\npositive\tA good film\n"),
    "train.conll": copy_of("entities.conll"),
    "train.json": squad,
    "dev.csv": dev_table,
    "dev.tsv": dev_table,
    "reviews.csv": partial(labelled_csv, "review"),
}
for stem in ("train", "test", "new", "labelled", "reviews"):
    INPUTS[f"{stem}.tsv"] = copy_of("reviews.tsv")
    INPUTS.setdefault(f"{stem}.csv", partial(labelled_csv, "text"))


def provide(word, store):
    """If a word of a command names one of these, or a path inside one, copy it to this folder."""
    for name, make in INPUTS.items():
        if not Path(word).is_relative_to(name) or Path(name).exists():
            continue
        made = store / name
        if not made.exists():
            made.parent.mkdir(exist_ok=True)
            make(made)
        Path(name).parent.mkdir(exist_ok=True)
        copy = shutil.copytree if made.is_dir() else shutil.copy
        copy(made, name)
