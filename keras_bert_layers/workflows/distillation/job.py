"""Distillation: a small model learns to answer as a large one does."""

import logging
from dataclasses import replace
from typing import Any

from keras_bert_layers.backend import keras
from keras_bert_layers.checkpoints import load
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.table import Reading
from keras_bert_layers.data.types import Report, Row
from keras_bert_layers.errors import InputError, argument, refuse_unknown
from keras_bert_layers.fitting.supervisor import Validation
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.jobs import origins
from keras_bert_layers.jobs.recipes import RECIPE_KEYWORDS, Recipe, Settings
from keras_bert_layers.jobs.scorers import READING
from keras_bert_layers.jobs.shares import share_in
from keras_bert_layers.jobs.skeleton import Identity, Job, Setup, usual_epochs
from keras_bert_layers.models.compiling import usual_rate
from keras_bert_layers.models.fingerprint import settings_of, weights_digest
from keras_bert_layers.models.shared_weights import drop_fitted_options
from keras_bert_layers.models.task_model import OurModel, TaskModel, set_options
from keras_bert_layers.models.wrapping.wrapped import refuse_wrapped
from keras_bert_layers.workflows.distillation import rows as distill_rows
from keras_bert_layers.workflows.distillation.comparison import Comparison
from keras_bert_layers.workflows.distillation.files import TEACHER_OUTPUTS
from keras_bert_layers.workflows.distillation.student import on_encoder, with_fewer_blocks
from keras_bert_layers.workflows.distillation.teacher import Teacher
from keras_bert_layers.workflows.distillation.teaching import (
    TeachAnswering,
    TeachClassify,
    Teaching,
    TeachTag,
)
from keras_bert_layers.workflows.distillation.teaching_embedders import TeachEmbed

log = logging.getLogger(__name__)

TEACHING: dict[str, type[Teaching]] = {
    "classify": TeachClassify,
    "tag": TeachTag,
    "qa": TeachAnswering,
    "embed": TeachEmbed,
}
LEAST_RATE = 1e-4  # a teacher's outputs leave less room to overfit than labels do


def distill(
    teacher: TaskModel | PathLike,
    train: object,
    out: PathLike,
    *,
    model: PathLike | None = None,
    layers: int | None = None,
    dev: object = None,
    allow_no_answer: bool = False,
    **settings: Any,
) -> Report:
    """Train a small model to answer as a large one does. The same call again resumes.

    Args:
        teacher: a Classifier, Tagger, QuestionAnswerer or Embedder, or its name or path.
        train: files, folders or globs, with or without labels; a table as `kbl.dataset` takes
            it; or a list of texts, or for pairs of tuples.
        out: the run's folder, which becomes the student's. Open it with `kbl.load`.
        model: the name or path of a smaller model, whose encoder the student takes.
        layers: in place of that, how many of the teacher's own blocks to keep, evenly spaced.
        dev: rows that choose the best epoch and are reported on, in the same forms. Or the share
            of `train` to hold out, such as 0.1. By default a twentieth is held out.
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
    refuse_unknown(settings, [*READING, *RECIPE_KEYWORDS], "kbl.distill")
    if (model is None) == (layers is None):
        raise InputError(f"Give either {argument('model')} or {argument('layers')}.")
    reading = Reading.of(**{name: settings.get(name) for name in READING})
    recipe = Recipe.among(settings)
    if recipe.lowercase is not None and model is None:
        raise InputError(f"{argument('lowercase')} is for a student named by {argument('model')}.")
    job = Distillation(teacher, model, layers, train, dev, reading, allow_no_answer)
    return job.run(out, recipe)


class Distillation(Job):
    """The steps of `distill`."""

    teacher: TaskModel
    checkpoint: OurModel | None = None  # whose encoder the student takes
    rows: list[Row]
    held_out: list[Row]
    whole_dev: Rows | None  # the held-out rows as read, if they are `scored_whole`
    student: TaskModel
    with_states: bool
    fingerprints: Settings
    comparison: Comparison

    def __init__(
        self,
        teacher: TaskModel | PathLike,
        model: PathLike | None,
        layers: int | None,
        train: object,
        dev: object,
        reading: Reading,
        allow_no_answer: bool,
    ) -> None:
        self.teacher_source = teacher
        self.student_source = model
        self.layers = layers
        self.train_source = train
        self.dev_source = dev
        self.dev_share = share_in(dev)
        self.reading = reading
        self.allow_no_answer = allow_no_answer

    def load(self) -> None:
        """The teacher only answers, so it is neither copied nor spread over the replicas."""
        teacher = self.teacher_source
        if not isinstance(teacher, keras.Model):
            teacher = load(teacher, revision=self.recipe.revision)
        elif self.recipe.revision:
            raise InputError(f"{argument('revision')} is for a teacher on the Hub.")
        if not (isinstance(teacher, TaskModel) and teacher.task.name in TEACHING):
            raise InputError(
                f"The teacher is a {type(teacher).__name__}. It must classify, tag, answer "
                "questions or embed."
            )
        refuse_wrapped(teacher, "a student is built in the image of its teacher's Encoder")
        if self.allow_no_answer:
            self.training.cleanup.callback(setattr, teacher, "task", teacher.task)
            set_options(teacher, "allow_no_answer", allow_no_answer=True)
        self.teacher = teacher
        if self.student_source is not None:
            self.checkpoint = self.training.open(self.student_source, None, role="student")

    def read(self) -> None:
        self.rows, self.held_out, self.whole_dev = distill_rows.read(
            self.teacher,
            _teaching(self.teacher),
            self.train_source,
            self.dev_source,
            self.reading,
            self.training.folder.path,
            self.recipe.seed,
        )

    def build(self) -> TaskModel:
        with self.training.scope():
            self.student = student = self._new_student()
        if getattr(student, "abstain_below", None) is not None:
            log.warning(
                "The teacher's threshold suits only its own scores, so the student has none."
            )
            student.abstain_below = None
        self._settle_open_options()
        self.with_states = bool(self.layers) and _teaching(student).teaches_states
        begun = self.training.begun_with()
        if begun and not begun.get("states"):  # a run that has begun keeps its loss
            self.with_states = False
        return student

    def identify(self) -> Identity:
        teaching = _teaching(self.student)
        self.fingerprints = {
            "teacher": weights_digest(self.teacher),
            "model": self.checkpoint and weights_digest(self.student.encoder),
            "train": distill_rows.fingerprint(teaching, self.rows),
            "dev": distill_rows.fingerprint(teaching, self.held_out),
            **settings_of(self.teacher, "teacher"),
            **settings_of(self.student, "student"),
        }
        choices: Settings = {"layers": self.layers, "states": self.with_states}
        if self.dev_share:
            choices["dev_share"] = self.dev_share
        return Identity(
            task="distill",
            fingerprints=self.fingerprints,
            choices=choices,
            command="distill",
            sources={"teacher": self.teacher, "base": self.checkpoint or self.teacher},
        )

    def set_up(self) -> Setup:
        student = self.student
        drop_fitted_options(student)
        self.comparison = Comparison.of(
            self.teacher, student, self.rows, self.held_out, self.whole_dev
        )
        labelled = sum(distill_rows.is_labelled(self.teacher, row) for row in self.rows)
        log.info("%d rows, of which %d have labels.", len(self.rows), labelled)

        teacher = Teacher(self.teacher, student, self.training, self.with_states)
        rows = Rows.of([{"target": None} | row for row in self.rows])
        examples, objective = _teaching(student).lesson(rows, student, teacher)
        continued = self.teacher if self.layers else None
        self.training.settle_length(student, examples, continued)

        steps = self.steps_in_epoch(examples)
        epochs = usual_epochs(student, steps)
        rate = max(usual_rate(student), LEAST_RATE)
        validation = Validation(
            self.comparison.score,
            self.comparison.main_score,
            every=steps,
            scores_start=self.checkpoint is None,  # it then has the teacher's own head
        )
        return Setup(
            examples=examples,
            plan=self.plan(steps * self.recipe.batch_size, epochs, rate, student.max_length),
            data={
                "train": self._data_origin("train", self.train_source, self.rows),
                "dev": self._data_origin("dev", self.dev_source, self.held_out),
            },
            validation=validation,
            overlap=self.comparison.overlap,
            objective=objective,
        )

    def report(self, best: Report) -> Report:
        workers = self.training.workers
        report = workers.on_chief(self.comparison.finish)
        workers.on_chief(lambda: self.training.folder.delete(TEACHER_OUTPUTS))
        return {"step": best["step"]} | report

    def _new_student(self) -> TaskModel:
        config = self.teacher.encoder.config
        usual_length = config.default_max_length(self.teacher.max_length)
        if self.checkpoint is None:
            length = self.recipe.max_length or usual_length
            return with_fewer_blocks(self.teacher, self.layers or 0, max_length=length)
        encoder = self.checkpoint.encoder
        length = self.recipe.max_length or min(usual_length, encoder.config.max_positions)
        task = _teaching(self.teacher).for_student(config.hidden_size, encoder.config.hidden_size)
        return on_encoder(self.teacher, replace(task, max_length=length), encoder)

    def _settle_open_options(self) -> None:
        student = self.student
        names = [x for x in _teaching(student).open_options if getattr(student.task, x) is None]
        labelled = [row | {"label": row["target"]} for row in self.rows if "target" in row]
        if not (names and labelled):
            return
        needs = student.task.needs(Rows.of(labelled), student.tokenizer, new=False)
        changes: Settings = {need.option: need.value for need in needs if need.option in names}
        student.task = replace(student.task, **changes)

    def _data_origin(self, role: str, source: object, rows: list[Row]) -> origins.DataOrigin:
        fingerprint = None
        if role == "dev" and (source is None or self.dev_share):  # held out of `train`
            source = self.train_source
        else:
            fingerprint = distill_rows.files_digest(source, self.training.folder.path)
        name = None if distill_rows.is_in_memory(source) else source
        return origins.of_data(name, len(rows), fingerprint or self.fingerprints[role])


def _teaching(model: TaskModel) -> Teaching:
    return TEACHING[model.task.name](model.task)
