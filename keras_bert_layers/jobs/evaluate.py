"""Scoring a model on a file."""

import tempfile
from pathlib import Path
from typing import Any

from keras_bert_layers import tasks
from keras_bert_layers.checkpoints import load
from keras_bert_layers.errors import InputError
from keras_bert_layers.serving.manifest import find_export
from keras_bert_layers.serving.predicting import Predictor
from keras_bert_layers.storage import PathLike


def evaluate(
    model: Any, path: PathLike, *, max_length: int | None = None, **columns: Any
) -> dict[str, Any]:
    """A model's scores on a labelled file, or a Pretrainer's on a corpus.

    Args:
        model: a model, or the name or path of a checkpoint.
        columns: `text`, `text_pair` and `label` name a table's columns; `encoding` names a file's.
    """
    if isinstance(model, str | Path):
        if find_export(Path(model)):
            raise InputError(f"{model} is an export. Evaluate the model that it was made from.")
        model = load(model)
    if not isinstance(model, tasks.TaskModel) or model.default_loss()[0] is None:
        raise InputError(f"An {type(model).__name__} has no head to score. Fine-tune it first.")
    reader, scores = tasks.module(model.TASK, "examples"), tasks.module(model.TASK, "scores")
    if isinstance(model, tasks.Pretrainer):  # scored by its losses, as a corpus has no answers
        with tempfile.TemporaryDirectory() as store:
            options = {"max_length": max_length, "encoding": columns.get("encoding")}
            return scores.score(model, reader.examples(model, corpus=path, store=store, **options))
    data = reader.read(path, model, **columns)
    return scores.score(model, data, Predictor.of(model, max_length=max_length))
