"""How `5ce0794.tar.xz` was made: a sample of all that this release added to the stored formats.

It ran once, in that release's checkout, and the archive is never made again:

    python -m tests.released.make_5ce0794 FOLDER && tar -cJf 5ce0794.tar.xz -C FOLDER .
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import keras_bert_layers as kbl
from keras_bert_layers.cli import main
from keras_bert_layers.fitting.supervisor import Supervisor
from tests.cli.test_relatives import FAMILIES, learned
from tests.fitting.test_input import write_records
from tests.helpers import randomised, small_encoder
from tests.serving.support import MODELS, TEXTS

HEADS = {name: MODELS[name] for name in ("crf", "spans", "windows")} | {
    "inside-words": lambda body: kbl.Tagger(body, ["O", "B-X", "I-X"], inside_words=True),
    "calibrated": lambda body: kbl.Classifier(
        body, 3, kind="multi-label", temperature=2, thresholds=[0.1, 0.5, 0.9]
    ),
    "sigmoid": lambda body: kbl.Classifier(body, sigmoid=True),
    "embedder": lambda body: kbl.Embedder(
        body,
        normalize=True,
        dense=[(8, "tanh")],
        truncate_dim=6,
        prompts={"query": "who ", "passage": "the "},
        default_prompt="passage",
    ),
}
EXPORTS = {"x86": ("embedder", {"target": "x86"}), "batch": ("crf", {"batch": 2})}
SCHEDULE = "--steps 10 --batch-size 4 --checkpoint-every 5"
RUNS = {
    "records": f"pretrain rows.tfrecord --model pretrainer {SCHEDULE}",
    "finetune": f"finetune classify --model pretrainer --train rows.tsv {SCHEDULE}",
    "distill": f"distill --teacher teacher --layers 1 --train rows.tsv {SCHEDULE}",
}


def write_models():
    models = {name: randomised(make(small_encoder(num_layers=1))) for name, make in HEADS.items()}
    for family, changes in FAMILIES.items():
        with tempfile.TemporaryDirectory() as folder:
            tokenizer = learned(family, Path(folder))
        sizes = {"hidden_size": 8, "num_layers": 1, "num_heads": 2, "intermediate_size": 8}
        sizes |= {"vocab_size": len(tokenizer.vocabulary), "max_positions": 32}
        encoder = kbl.Encoder(kbl.BertConfig(family=family, **sizes | changes), tokenizer)
        models[family] = randomised(kbl.Classifier(encoder, 3))
    answers = {}
    for name, model in models.items():
        kbl.save(model, name)
        kbl.save(model, f"{name}.keras", format="keras")
        answers[name] = answers[f"{name}.keras"] = kbl.predict(model, TEXTS)
    for name, (model, options) in EXPORTS.items():
        answers[name] = kbl.predict(kbl.export(models[model], name, **options), TEXTS)
    return answers


def write_table(path):
    rows = (f"tea {n} is good\t{'odd' if n % 2 else 'even'}\n" for n in range(40))
    Path(path).write_text("text\tlabel\n" + "".join(rows))


def write_runs():
    kbl.save(randomised(kbl.Pretrainer(small_encoder(num_layers=1, dropout=0.1))), "pretrainer")
    kbl.save(randomised(kbl.Classifier(small_encoder(), ["even", "odd"])), "teacher")
    write_records("rows.tfrecord", [0, 1, 2] * 10)
    write_table("rows.tsv")
    return stopped_and_unbroken(RUNS)


def stopped_and_unbroken(runs):
    """Each run is stopped after its first checkpoint. Returns what it gives when it goes on."""
    step, results = Supervisor.on_train_batch_end, {}

    def stop(self, batch, logs):
        if self.step == 6:
            raise KeyboardInterrupt
        step(self, batch, logs)

    for name, command in runs.items():
        with mock.patch.object(Supervisor, "on_train_batch_end", stop):
            main([*command.split(), "--out", name])
        shutil.rmtree(f"{name}/logs")
        main([*command.split(), "--out", "unbroken"])
        results[name] = {"command": command, "answers": kbl.predict("unbroken", TEXTS)}
        shutil.rmtree("unbroken")
    return results


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    expected = {"texts": TEXTS, "answers": write_models(), "runs": write_runs()}
    Path("expected.json").write_text(json.dumps(expected))
