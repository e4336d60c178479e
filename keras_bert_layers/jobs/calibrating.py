"""Fitting a trained classifier's temperature and thresholds to held-out rows."""

from dataclasses import replace

from keras_bert_layers.backend import keras
from keras_bert_layers.data.opening import as_table
from keras_bert_layers.data.reading import read_rows
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.table import Reading
from keras_bert_layers.data.types import Report
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.jobs.scorers import score_model
from keras_bert_layers.metrics.classes import abridged
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.abilities import Abstains, Calibrates, ready_to_abstain
from keras_bert_layers.tasks.lost_text import require_readable
from keras_bert_layers.tasks.options import FITTED
from keras_bert_layers.tasks.scoring import ready_to_score
from keras_bert_layers.tasks.task import Task


def calibrate(
    model: keras.Model,
    data: object,
    *,
    min_precision: float | None = None,
    text: str | int | None = None,
    text_pair: str | int | None = None,
    label: str | int | None = None,
    encoding: str | None = None,
) -> Report:
    """Make a trained Classifier's scores probabilities, by temperature scaling.

    A multi-label one also gets a threshold for each label. The model is changed in place, and
    keeps these when it is saved or exported. Further training drops them.

    Args:
        model: a Classifier, which may be a wrapped one.
        data: labelled rows that it was not trained on, as `kbl.evaluate` takes them.
        min_precision: also set `abstain_below`, so that the answers which do not say `abstained`
            are right this often.
        text: the name or number of the texts' column; by default inferred.
        text_pair: that of the second texts.
        label: that of the labels.
        encoding: the file's; by default detected.

    Returns:
        The scores on those rows afterwards, with `temperature` and any `abstain_below`.

    Example:
        >>> model = kbl.Classifier(encoder, ["bad", "good"])
        >>> rows = {"text": ["Fine tea.", "Cold tea."], "label": ["good", "bad"]}
        >>> kbl.calibrate(model, rows)["temperature"] == model.temperature
        True
    """
    if not (isinstance(model, TaskModel) and can_calibrate(model.task)):
        raise InputError("Only a Classifier that has classes can be calibrated.")
    before = model.task
    plain = replace(before, **before.defaults_of(FITTED))
    reading = Reading.of(text=text, text_pair=text_pair, label=label, encoding=encoding)
    rows = read_held_out(plain, data, reading, min_precision)
    require_readable(model.tokenizer, rows)
    model.task = plain
    try:
        fitted = fit_temperature(model, with_known_labels(rows))
        if min_precision is not None:
            fitted |= fit_abstaining(model, rows, min_precision)
    except BaseException:
        model.task = before
        raise
    return abridged(score_model(model, rows).report) | fitted


def can_calibrate(task: Task) -> bool:
    return isinstance(task, Calibrates) and task.has_classes()


def read_held_out(task: Task, data: object, reading: Reading, min_precision: float | None) -> Rows:
    """Read rows to score. For a model that is to abstain, those of other labels are to decline."""
    schema = task.schema(labelled=True)
    rows = read_rows(as_table(data, schema, reading.for_dev()), schema)
    if min_precision is not None:
        task = ready_to_abstain(task, rows, min_precision)
    return ready_to_score(task, rows)


def fit_temperature(model: TaskModel, rows: Rows) -> Report:
    assert isinstance(model.task, Calibrates)
    error_before = score_model(model, rows).report["calibration_error"]
    model.task = model.task.calibrated(rows, Predictor.of(model))
    return {"calibration_error_before": error_before, "temperature": model.temperature}


def fit_abstaining(model: TaskModel, rows: Rows, precision: float) -> Report:
    rows = distinct(model.task, rows)
    model.task = ready_to_abstain(model.task, rows, precision)
    assert isinstance(model.task, Abstains)
    model.task = model.task.abstaining(rows, Predictor.of(model), precision)
    return {"min_precision": precision, "abstain_below": model.abstain_below}


def with_known_labels(rows: Rows) -> Rows:
    """Leave out the rows that are only there to be declined."""
    return rows.take([row for row, target in enumerate(rows["target"]) if target != IGNORED])


def distinct(task: Task, rows: Rows) -> Rows:
    """Drop repeated rows, which are no further evidence of a precision."""
    records = rows.records(*task.input_roles, "target")
    numbers = {repr(record): number for number, record in enumerate(records)}
    return rows.take(sorted(numbers.values()))
