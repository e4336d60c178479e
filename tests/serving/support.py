"""Small models of every task, and their exports' answers through the C++ loader."""

import math

import numpy as np

import keras_bert_layers as kbl
from keras_bert_layers.inference.manifest import read_manifest
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.models.kinds import task_named
from keras_bert_layers.serving.loader import LoaderError, Request, try_batches
from tests.helpers import VOCABULARY, randomised, small_encoder

MODELS = {
    "classify": lambda body: kbl.Classifier(body, ["bad", "good", "très bon"]),
    "regression": lambda body: kbl.Classifier(body, kind="regression", pairs=True),
    "multi-label": lambda body: kbl.Classifier(body, list("abcd"), kind="multi-label"),
    "tag": lambda body: kbl.Tagger(body, ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"], max_length=32),
    "crf": lambda body: kbl.Tagger(body, ["O", "B-PER", "I-PER"], head="crf", max_length=32),
    "spans": lambda body: kbl.Tagger(
        body, ["PER"], head="spans", max_entity_length=2, max_length=32
    ),
    "windows": lambda body: kbl.Classifier(body, 3, long_texts="windows", max_length=32),
    "qa": lambda body: kbl.QuestionAnswerer(body, max_length=32),
    "pretrain": lambda body: kbl.Pretrainer(body),
    "embed": lambda body: kbl.Embedder(body, normalize=True),
}
TEXTS = ["Good [MASK].", "", "Zoë left  Köln", "我们喜欢“图书馆”[MASK]", "snow in Oslo, who? " * 15]


def run_batches(export, batches, **options):
    """The outputs of each batch, through the C++ loader. Raises if any fails."""
    results = try_batches(export, batches, **options).results
    for result in results:
        if isinstance(result, LoaderError):
            raise result
    return results


def small_model(name):
    return randomised(MODELS[name](small_encoder(num_layers=1)), seed=1)


def requests_for(export):
    """Some rows for each of an export's text signatures."""
    signatures = read_manifest(export)["signatures"]
    return [
        Request(name, dict(zip(inputs, (TEXTS, TEXTS[::-1]), strict=False)))
        for name, inputs in signatures.items()
        if name not in ("tokens", "words", "about", "examples")
    ]


def served(export, batches, **options):
    """The answer to each row of some batches, in the form that `kbl.predict` gives."""
    manifest = read_manifest(export)
    decode = Predictor(task_named(manifest["task"], manifest["options"]), None).decode
    replies = zip(run_batches(export, batches, **options), batches, strict=True)
    return [row for outputs, batch in replies for row in decode(outputs, rows_of(batch))]


def rows_of(batch):
    each = zip(*batch.inputs.values(), strict=True)
    return (dict(zip(batch.inputs, row, strict=True)) for row in each)


def predicted(model, batches, **options):
    return [row for batch in batches for row in kbl.predict(model, **batch.inputs, **options)]


def difference(a, b):
    """The largest gap between the floats of two answers; infinite if anything else differs."""
    if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
        return difference(list(a.values()), [b[key] for key in a])
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return max(map(difference, a, b), default=0.0)
    if isinstance(a, float) and isinstance(b, float) and math.isfinite(a - b):
        return abs(a - b)
    return 0.0 if a == b else math.inf


def id_batch(rows, width):
    """Random ids, with more padding in each further row."""
    mask = np.arange(width) < np.linspace(width, 2, rows)[:, None]
    ids = np.random.default_rng(width).integers(5, len(VOCABULARY), mask.shape)
    columns = {"token_ids": ids * mask, "segment_ids": ids % 2 * mask, "padding_mask": mask}
    return {name: column.astype("int32") for name, column in columns.items()}


def forced(model, head, tokens, positions=()):
    """Set a model's weights so that only the given tokens and positions raise a logit.

    Each is `(token or position, index of the logit, strength)`. Blocks pass their input on.
    """
    weights = model.named_weights()
    values = {name: np.zeros(weight.shape, "float32") for name, weight in weights.items()}
    values["embedding/segments"][:, -2:] = 1, -1  # so that a norm keeps the order of strengths
    for token, logit, strength in tokens:
        values["embedding/tokens"][VOCABULARY.index(token), logit] = strength
    for position, logit, strength in positions:
        values["embedding/positions"][position, logit] = strength
    values[f"{head}/kernel"] = np.eye(*values[f"{head}/kernel"].shape, dtype="float32")
    for name, weight in weights.items():
        weight.assign(values[name] + name.endswith("scale"))
    return model


def place_tagger():
    """Finds "snow oslo", and nothing else in the tests' texts."""
    model = kbl.Tagger(small_encoder(num_layers=1), ["O", "B-LOC", "I-LOC"], max_length=64)
    return forced(model, "classifier", [("snow", 1, 5), ("oslo", 2, 5)])
