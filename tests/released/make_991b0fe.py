"""How `991b0fe.tar.xz` was made: a sample of all that this release added to the stored formats.

It ran once, on that release's package, and the archive is never made again:

    python -m tests.released.make_991b0fe FOLDER && tar -cJf 991b0fe.tar.xz -C FOLDER .
"""

import json
import os
import shutil
import sys
from pathlib import Path

import keras_bert_layers as kbl
from keras_bert_layers.cli import main
from tests.helpers import NEWER, WORDS, newer_encoder, randomised, small_encoder
from tests.released.make_5ce0794 import SCHEDULE, stopped_and_unbroken, write_table
from tests.serving.support import TEXTS


def with_two_heads(body):
    heads = {"mood": kbl.Classifier(body, 3), "places": kbl.Tagger(body, ["O", "B-X", "I-X"])}
    return kbl.MultiTask(heads)


HEADS = {
    "multitask": with_two_heads,
    "cosine": lambda body: kbl.Classifier(kbl.Embedder(body), ["tea", "film"]),
    "abstaining": lambda body: kbl.Classifier(body, 3, abstain_below=0.5),
    "valid-tags": lambda body: kbl.Tagger(body, ["O", "B-X", "I-X"], valid_tags=True),
    "matryoshka": lambda body: kbl.Embedder(body, normalize=True, dimensions=[8, 4]),
}
MODELS = [*HEADS, *NEWER]
EXPORTS = {f"{name}-export": name for name in ("multitask", "modernbert")}
RUNS = {
    "muon": f"pretrain tokens --model base --recipe fast {SCHEDULE}",
    "lora": f"finetune classify --model base --train rows.tsv --lora 2 {SCHEDULE}",
    "states": f"distill --teacher teacher --layers 1 --train rows.tsv {SCHEDULE}",
}
PARTS = "predict abstaining --input rows.tsv --out parts/"


def write_models():
    models = {name: randomised(make(small_encoder(num_layers=1))) for name, make in HEADS.items()}
    models |= {name: randomised(kbl.Classifier(newer_encoder(name), 3)) for name in NEWER}
    answers = {}
    for name, model in models.items():
        kbl.save(model, name)
        kbl.save(model, f"{name}.keras", format="keras")
        answers[name] = answers[f"{name}.keras"] = kbl.predict(model, TEXTS)
    for name, model in EXPORTS.items():
        answers[name] = kbl.predict(kbl.export(models[model], name), TEXTS)
    return answers


def write_jobs():
    """A tokenized corpus, answers in parts, and a finished run with an adapter and provenance."""
    kbl.save(randomised(kbl.Pretrainer(small_encoder(num_layers=1, dropout=0.1))), "base")
    kbl.save(randomised(kbl.Classifier(small_encoder(), ["even", "odd"])), "teacher")
    write_table("rows.tsv")
    documents = (f"The {word} is good.\nWho left the {word}?" for word in WORDS.split())
    Path("corpus.txt").write_text("\n\n".join(documents))
    for command in ("corpus corpus.txt --model base --out tokens", PARTS):
        assert main(command.split()) == 0
    assert main([*RUNS["lora"].split(), "--out", "finished"]) == 0
    shutil.rmtree("finished/logs")
    return {name: kbl.predict(name, TEXTS) for name in ("finished", "finished/adapter")}


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    answers = write_models() | write_jobs()
    expected = {"texts": TEXTS, "answers": answers, "runs": stopped_and_unbroken(RUNS)}
    Path("expected.json").write_text(json.dumps(expected))
