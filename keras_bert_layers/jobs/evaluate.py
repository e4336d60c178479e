"""Scoring a model on a file."""

from pathlib import Path
from typing import Any

from keras_bert_layers import tasks
from keras_bert_layers.checkpoints import load
from keras_bert_layers.errors import InputError
from keras_bert_layers.serving.manifest import find_export
from keras_bert_layers.serving.predicting import Predictor
from keras_bert_layers.storage import PathLike


def evaluate(
    model: Any,
    path: PathLike,
    *,
    max_length: int | None = None,
    text: str | None = None,
    text_pair: str | None = None,
    label: str | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """A model's scores on a labelled file, or a Pretrainer's on a corpus.

    Args:
        model: a model, or the name or path of a checkpoint.
        text, text_pair, label: the names or numbers of columns; by default inferred.
        encoding: the file's; by default detected.
    """
    if isinstance(model, str | Path):
        if find_export(Path(model)):
            raise InputError(f"{model} is an export. Evaluate the model that it was made from.")
        model = load(model)
    if not isinstance(model, tasks.TaskModel) or model.default_loss()[0] is None:
        raise InputError(f"An {type(model).__name__} has no head to score. Fine-tune it first.")
    reader, scores = tasks.module(model.TASK, "examples"), tasks.module(model.TASK, "scores")
    columns = {"text": text, "text_pair": text_pair, "label": label}
    if stray := [name for name, value in columns.items() if value and name not in reader.COLUMNS]:
        raise InputError(f"The files of a {type(model).__name__} have no {stray[0]} column.")
    if isinstance(model, tasks.Pretrainer):  # scored by its losses, as a corpus has no answers
        return scores.score_corpus(model, path, max_length, encoding)
    data = reader.read(path, model, encoding=encoding, **columns)
    return scores.score(model, data, Predictor.of(model, max_length=max_length))
