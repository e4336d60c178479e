"""One of `quality`'s recipes, run in transformers and scored by our code."""

import json
import statistics
import subprocess
from pathlib import Path

from keras_bert_layers.data.formats.spans import Entity
from keras_bert_layers.metrics.entities import entity_scores
from keras_bert_layers.metrics.squad import answer_scores
from keras_bert_layers.tasks.tag.schemes import entities
from tests.reading import read_labelled, read_squad, read_tagged


def in_transformers(tuning):
    def run(args, folder):
        files = [part.write(args.data, folder) for part in (tuning.train, tuning.dev)]
        script, given, score = TASKS[tuning.task](*files)
        command = [args.peers, Path(__file__).with_name(script), tuning.model]
        command += [tuning.epochs, tuning.rate, tuning.batch_size]
        given = json.dumps(given).encode()
        outputs = (
            subprocess.check_output([*map(str, command), str(seed)], input=given)
            for seed in range(tuning.seeds)
        )
        return {tuning.score: [score(json.loads(output)) for output in outputs]}

    return run


def _classify(*files):
    rows = [list(zip(x["text"], x["label"], strict=True)) for x in map(read_labelled, files)]

    def score(found):
        return statistics.mean(row[1] == x for row, x in zip(rows[1], found, strict=True))

    return "transformers_labels.py", rows, score


def _tag(*files):
    rows = [[(row.words, row.tags) for row in read_tagged(file)] for file in files]

    def score(found):
        pairs = zip((tags for _, tags in rows[1]), found, strict=True)
        spans = ([[Entity(*x) for x in entities(tags, True)] for tags in pair] for pair in pairs)
        return entity_scores(spans)["f1"]

    return "transformers_labels.py", rows, score


def _qa(*files):
    def score(found):
        pairs = zip(found, read_squad(files[1]), strict=True)
        each = (answer_scores(text, [a.text for a in q.answers], False) for text, q in pairs)
        return statistics.mean(f1 for _, f1 in each)

    return "transformers_qa.py", [*map(str, files)], score


# For each task: the script that trains, its standard input, and how its output is scored.
TASKS = {"classify": _classify, "tag": _tag, "qa": _qa}
