"""SetFit's side of `few_labels.py`, in the peers' environment: MODEL TRAIN TEST SEED."""

import json
import sys
import tempfile
import time

from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments


def main(name, train, test, seed):
    model = SetFitModel.from_pretrained(name)
    with tempfile.TemporaryDirectory() as folder:
        train, test = (Dataset.from_json(path, cache_dir=folder) for path in (train, test))
        quiet = {"save_strategy": "no", "report_to": "none", "show_progress_bar": False}
        settings = TrainingArguments(folder, num_iterations=20, seed=int(seed), **quiet)
        trainer = Trainer(model, settings, train)
        began = time.perf_counter()
        trainer.train()
        seconds = time.perf_counter() - began
        right = [a == b for a, b in zip(model.predict([*test["text"]]), test["label"], strict=True)]
    print(json.dumps({"accuracy": float(sum(right) / len(right)), "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
