"""Distillation: a small model learns to answer as a large one does."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from typing import Any

import numpy as np

from keras_bert_layers.backend import keras, tf
from keras_bert_layers.checkpoints import load
from keras_bert_layers.data.names import Row
from keras_bert_layers.errors import InputError, argument, refuse_unknown
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.fitting.imitation import Imitation
from keras_bert_layers.fitting.objectives import Objective
from keras_bert_layers.fitting.run_folder import TEACHER
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.jobs.distill_report import labelled_data, report
from keras_bert_layers.jobs.distill_rows import Reader, inputs_of
from keras_bert_layers.jobs.finetune import usual_epochs
from keras_bert_layers.jobs.teacher import record, recorded
from keras_bert_layers.jobs.training import Plan, Recipe, Training
from keras_bert_layers.layers.base import set_untracked
from keras_bert_layers.models.fingerprint import settings_of, weights_digest
from keras_bert_layers.tasks import task_of
from keras_bert_layers.tasks.base import TaskModel, set_options
from keras_bert_layers.tasks.compiling import usual_rate
from keras_bert_layers.tasks.datasets import warn_of_lost_text
from keras_bert_layers.tasks.spec import Teaching
from keras_bert_layers.tasks.surgery import with_fewer_blocks

log = logging.getLogger(__name__)

READ_WITH = ("text", "text_pair", "negative", "label", "labels", "encoding")
LEAST_RATE = 1e-4  # a teacher's outputs leave less room to overfit than labels do


def distill(
    teacher: TaskModel | PathLike,
    train: Any,
    out: PathLike,
    *,
    model: PathLike | None = None,
    layers: int | None = None,
    dev: Any = None,
    allow_no_answer: bool = False,
    **settings: Any,
) -> Row:
    """Train a small model to answer as a large one does. The same call again resumes.

    Args:
        teacher: a Classifier, Tagger, QuestionAnswerer or Embedder, or its name or path.
        train: files, folders or globs, with or without labels; a DataFrame or a dict of columns;
            or a list of texts, or for pairs of tuples.
        out: the run's folder, which becomes the student's. Open it with `kbl.load`.
        model: the name or path of a smaller model, whose encoder the student takes.
        layers: in place of that, how many of the teacher's own blocks to keep, evenly spaced.
        dev: rows to report on, in the same forms. By default a twentieth of `train` is held out.
        allow_no_answer: for a teacher that was trained on SQuAD 2.0 and does not say so.
        **settings: the command's other flags as keywords, such as `epochs` and `text`.

    Returns:
        The `agreement` on held-out text; and for the `teacher` and the `student`, their
        `parameters`, their `rows_per_second`, and with labels their scores and `rows`.

    Example:
        >>> texts = [f"Tea number {number} is good." for number in range(40)]
        >>> report = kbl.distill(kbl.Embedder(encoder), texts, "small", layers=1, steps=2)
        >>> report["student"]["parameters"] < report["teacher"]["parameters"]
        True
    """
    refuse_unknown(settings, [*READ_WITH, *(field.name for field in fields(Recipe))], "kbl.distill")
    if (model is None) == (layers is None):
        raise InputError(f"Give either {argument('model')} or {argument('layers')}.")
    reading = {key: str(x) for key in READ_WITH if (x := settings.pop(key, None)) is not None}
    recipe = Recipe(**settings)
    if recipe.lowercase is not None and model is None:
        raise InputError(f"{argument('lowercase')} is for a student named by {argument('model')}.")
    with Training(out, recipe) as training:
        if not isinstance(teacher, keras.Model):
            teacher = load(teacher, revision=recipe.revision)
        elif recipe.revision:
            raise InputError(f"{argument('revision')} is for a teacher on the Hub.")
        if not (
            isinstance(teacher, TaskModel) and (teaching := (task := task_of(teacher)).teaching)
        ):
            raise InputError(
                f"The teacher is a {type(teacher).__name__}. It must classify, tag, answer "
                "questions or embed."
            )
        if stray := reading.keys() - {*(task.files.columns if task.files else ()), "encoding"}:
            raise InputError(f"{argument(min(stray))} has no use with a {task.model.__name__}.")
        if allow_no_answer:
            set_options(teacher, "allow_no_answer", allow_no_answer=True)
        reader = Reader(teacher, teaching, reading)
        with ExitStack() as written:
            train_files = reader.files(train, training.folder.path, written)
            dev_files = [] if dev is None else reader.files(dev, training.folder.path, written)
            rows, held_out = reader.rows(train_files, dev_files)
            scored = labelled_data(teacher, held_out, dev_files, reading)
        with training.scope():
            student = _student(teacher, teaching, model, layers, recipe)
        contents: Row = {"teacher": weights_digest(teacher), "train": digest([], rows)}
        contents |= {
            "dev": digest([], held_out),
            "model": model and weights_digest(student.encoder),
        }
        contents |= settings_of(teacher, "teacher") | settings_of(student, "student")
        if results := training.begin("distill", **contents, layers=layers):
            return results

        examples, objective = _lesson(teacher, student, teaching, rows, training)
        set_untracked(student, _lesson=objective)

        per_epoch = math.ceil(len(examples) / recipe.batch_size)
        epochs = recipe.epochs or usual_epochs(student.encoder.config.hidden_size, per_epoch)
        rate = recipe.learning_rate or max(usual_rate(student), LEAST_RATE)
        plan = Plan(recipe.steps or per_epoch * epochs, rate, student.max_length)
        reached = {"step": training.fit(student, examples, plan)["step"]}
        found = training.workers.on_chief(lambda: report(teacher, student, held_out, scored))
        results = training.save_model(student, reached | found, False)
        training.workers.on_chief(lambda: training.folder.delete(TEACHER))
        return results


def _lesson(
    teacher: TaskModel,
    student: TaskModel,
    teaching: Teaching[Any],
    rows: list[Row],
    training: Training,
) -> tuple[Examples, Objective]:
    """Ask the teacher, and make the student's data and objective from its outputs."""
    task, inputs, kept = task_of(teacher), inputs_of(teacher), training.folder.path / "teacher"
    texts = teaching.linked.texts(teacher, rows) if teaching.linked else rows
    examples = _examples(student, teaching, texts)
    warn_of_lost_text(student.tokenizer, examples)
    count = sum(bool(row.keys() - inputs) for row in rows)
    log.info("%d rows, of which %d have labels.", len(rows), count)
    aligned = any(output.per_token for output in task.outputs.values())
    asked = examples if aligned else _examples(teacher, teaching, texts)
    training.workers.on_chief(lambda: record(teacher, asked, kept))
    outputs = recorded(teacher, asked, kept)
    with training.scope():
        teaching.start(student, teacher, outputs)
    if teaching.linked and count:
        return teaching.linked.lesson(student, rows, examples, outputs)

    labelled = np.array([bool(row.keys() - inputs) for row in texts])
    labelled = labelled if examples.origins is None else labelled[examples.origins]
    targets = {"teacher": outputs, "own": examples.targets}
    targets["labelled"] = tf.constant(labelled, tf.float32)
    own = task.objective(student) if task.objective and count else None
    return replace(examples, targets=targets), Imitation(teaching.loss, own)


def _student(
    teacher: TaskModel,
    teaching: Teaching[Any],
    source: PathLike | None,
    layers: int | None,
    recipe: Recipe,
) -> TaskModel:
    length = recipe.max_length or teacher.max_length
    if source is None:
        return with_fewer_blocks(teacher, layers or 0, max_length=length)
    encoder = load(source, lowercase=recipe.lowercase).encoder
    if encoder.tokenizer is None:
        raise InputError(f"{source} has no vocabulary.")
    alike = encoder.tokenizer.replace(max_length=teacher.tokenizer.max_length) == teacher.tokenizer
    if not alike and any(output.per_token for output in task_of(teacher).outputs.values()):
        raise InputError(
            f"A {type(teacher).__name__} teaches token by token, and {source} has another "
            f"tokenizer than the teacher. Name one with the same, or use {argument('layers')}."
        )
    length = recipe.max_length or min(length, encoder.config.max_positions)
    options: Row = teacher.options() | {"max_length": length, **teaching.student(teacher, encoder)}
    return type(teacher)(encoder, **options)


def _examples(model: TaskModel, teaching: Teaching[Any], rows: Sequence[Row]) -> Examples:
    blank = {teaching.target[0]: teaching.target[1](model)} if teaching.target else {}
    columns = {name: [(blank | row)[name] for row in rows] for name in blank | rows[0]}
    make: Any = task_of(model).examples
    return make(model, **columns)
