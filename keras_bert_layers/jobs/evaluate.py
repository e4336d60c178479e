"""Scoring a model on a file."""

import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from keras_bert_layers.backend import keras
from keras_bert_layers.checkpoints import load
from keras_bert_layers.data.frames import as_file, is_table
from keras_bert_layers.data.names import Row
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.inference.manifest import find_export
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.jobs.results import writer_for
from keras_bert_layers.tasks import task_of
from keras_bert_layers.tasks.base import OurModel


def evaluate(
    model: keras.Model | PathLike,
    path: Any,
    *,
    max_length: int | None = None,
    text: str | int | None = None,
    text_pair: str | int | None = None,
    negative: str | int | None = None,
    label: str | int | None = None,
    encoding: str | None = None,
    labels: PathLike | None = None,
    errors: PathLike | None = None,
    overwrite: bool = False,
) -> Row:
    """Score a model on a labelled file, or a Pretrainer on a corpus.

    Args:
        model: a task model, or the name or path of a checkpoint or of an export.
        path: a table, a file of tags, spans or questions, or a corpus, as the task needs. In place
            of a file, a DataFrame or a dict of columns; in place of a corpus, a list of documents.
        max_length: tokens in a row or window; by default the model's.
        text: the name or number of the texts' column; by default inferred.
        text_pair: that of the second texts.
        negative: for an Embedder, that of the texts that do not match.
        label: that of the labels or tags.
        encoding: the file's; by default detected.
        labels: a file of names for numbered labels or tags, one on each line.
        errors: a `.jsonl`, `.csv` or `.parquet` file to write the wrong rows to, with the model's
            most confident mistakes first.
        overwrite: replace that file, if it exists.

    Returns:
        The scores by name: such as `accuracy`, `f1` and `classes` for a Classifier or a Tagger,
        `exact_match` and `f1` for a QuestionAnswerer, `ndcg_at_10` or `spearman` for an Embedder,
        and `mlm_loss` for a Pretrainer.

    Example:
        >>> _ = Path("dev.csv").write_text("text,label\\nFine tea.,good\\nCold tea.,bad\\n")
        >>> kbl.evaluate(kbl.Classifier(encoder, ["bad", "good"]), "dev.csv")["rows"]
        2
    """
    given: dict[str, Any] = {"text": text, "text_pair": text_pair, "label": label, "labels": labels}
    given["negative"] = negative
    if overwrite and not errors:
        raise InputError(f"{argument('overwrite', True)} goes with {argument('errors')}.")
    if is_table(path):
        if encoding:
            raise InputError(f"{argument('encoding')} is for files, and this is a table in memory.")
        with as_file(path) as file:
            return evaluate(
                model, file, max_length=max_length, errors=errors, overwrite=overwrite, **given
            )
    write = errors and writer_for(errors, [path, labels], overwrite)
    predictor = None
    if isinstance(model, str | Path) and find_export(model):
        predictor = Predictor.of(model, max_length=max_length)
    elif isinstance(model, str | Path):
        model = load(model)
    task = predictor.task if predictor else task_of(model)
    if predictor and not task.files:
        raise InputError(f"{model} is an export with no labels to score. Evaluate its model.")
    columns = {name: str(column) for name, column in given.items() if column is not None}
    if task.score_corpus and errors:
        raise InputError(f"A corpus has no wrong rows, so {argument('errors')} has no use.")
    if task.score_corpus and columns.keys() <= {"text"}:
        return task.score_corpus(model, path, max_length, encoding, columns.get("text"))
    if not (task.files or task.score_corpus):
        if not isinstance(model, OurModel):
            raise InputError("Score a model of your own with `model.evaluate(kbl.dataset(...))`.")
        raise InputError(f"An {type(model).__name__} has no head to score. Fine-tune it first.")
    if not isinstance(path, str | os.PathLike):
        raise InputError("Give the rows to score as a file, a DataFrame or a dict of columns.")
    known = task.files.columns if task.files else ()
    stray = [name for name in columns if name not in known]
    if stray or not task.files:
        raise InputError(f"{argument(stray[0])} has no use with a {task.model.__name__}'s files.")
    # An export has only its model's options.
    described = (
        SimpleNamespace(**{**task.model.UNLESS_SET, **predictor.options}) if predictor else model
    )
    data = task.files.read(path, described, columns | {"encoding": encoding})
    predictor = predictor or Predictor.of(model, max_length=max_length)
    report, wrong, names = task.files.score(described, data, predictor)
    if write:
        write(sorted(wrong, key=lambda row: -row["confidence"]), lambda: names)
    return report
