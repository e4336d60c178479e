"""Distillation: a small model learns to answer as a large one does."""

import logging
import math
from dataclasses import replace
from functools import partial
from typing import Any

from keras_bert_layers.backend import keras
from keras_bert_layers.checkpoints import load
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.table import Reading
from keras_bert_layers.errors import InputError, argument, refuse_unknown
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.fitting.supervisor import Validation
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.jobs import origins
from keras_bert_layers.jobs.finetune import READING, usual_epochs
from keras_bert_layers.jobs.plans import Plan
from keras_bert_layers.jobs.recipes import SETTINGS, Recipe
from keras_bert_layers.jobs.training import Training
from keras_bert_layers.models.compiling import usual_rate
from keras_bert_layers.models.datasets import examples_of
from keras_bert_layers.models.encoder import policy
from keras_bert_layers.models.fingerprint import settings_of, weights_digest
from keras_bert_layers.models.settling import lower_case_if_uncased
from keras_bert_layers.models.shared_weights import drop_fitted_options
from keras_bert_layers.models.surgery import rebuild
from keras_bert_layers.models.task_model import OurModel, TaskModel, set_options
from keras_bert_layers.tasks.classify.task import Classify
from keras_bert_layers.tasks.embed.task import Embed
from keras_bert_layers.tasks.qa.task import AnswerQuestions
from keras_bert_layers.tasks.tag.task import Tag
from keras_bert_layers.tasks.task import Tensors
from keras_bert_layers.workflows.distillation import rows as distill_rows
from keras_bert_layers.workflows.distillation.comparison import Comparison
from keras_bert_layers.workflows.distillation.files import TEACHER, TEACHER_OUTPUTS
from keras_bert_layers.workflows.distillation.imitation import LiveTeacher
from keras_bert_layers.workflows.distillation.student import spaced_blocks, with_fewer_blocks
from keras_bert_layers.workflows.distillation.teacher import record, recorded
from keras_bert_layers.workflows.distillation.teaching import (
    TeachAnswering,
    TeachClassify,
    Teaching,
    TeachTag,
)
from keras_bert_layers.workflows.distillation.teaching_embedders import TeachEmbed

log = logging.getLogger(__name__)

TEACHING = {
    Classify: TeachClassify,
    Tag: TeachTag,
    AnswerQuestions: TeachAnswering,
    Embed: TeachEmbed,
}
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
        train: files, folders or globs, with or without labels; a table as `kbl.dataset` takes
            it; or a list of texts, or for pairs of tuples.
        out: the run's folder, which becomes the student's. Open it with `kbl.load`.
        model: the name or path of a smaller model, whose encoder the student takes.
        layers: in place of that, how many of the teacher's own blocks to keep, evenly spaced.
        dev: rows that choose the best epoch and are reported on, in the same forms. By default a
            twentieth of `train` is held out.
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
    refuse_unknown(settings, [*READING, *SETTINGS], "kbl.distill")
    if (model is None) == (layers is None):
        raise InputError(f"Give either {argument('model')} or {argument('layers')}.")
    reading = Reading.of(**{name: settings.pop(name, None) for name in READING})
    recipe = Recipe(**settings)
    if recipe.lowercase is not None and model is None:
        raise InputError(f"{argument('lowercase')} is for a student named by {argument('model')}.")
    with Training(out, recipe) as training:
        if not isinstance(teacher, keras.Model):
            teacher = load(teacher, revision=recipe.revision)
        elif recipe.revision:
            raise InputError(f"{argument('revision')} is for a teacher on the Hub.")
        if not (isinstance(teacher, TaskModel) and (teach := TEACHING.get(type(teacher.task)))):
            raise InputError(
                f"The teacher is a {type(teacher).__name__}. It must classify, tag, answer "
                "questions or embed."
            )
        if allow_no_answer:
            set_options(teacher, "allow_no_answer", allow_no_answer=True)
        folder = training.folder.path
        rows, held_out, judged = distill_rows.read(
            teacher, teach(teacher.task), train, dev, reading, folder
        )
        with training.scope():
            start = None if model is None else load(model, lowercase=recipe.lowercase)
            if start and training.begun_with().get("the student's lowercase") is False:
                start.encoder.open_casing = False
            student = _student(teacher, teach(teacher.task), start, layers, recipe)
        if getattr(student, "abstain_below", None) is not None:
            log.warning(
                "The teacher's threshold suits only its own scores, so the student has none."
            )
            student.abstain_below = None
        student.task = teach(student.task).settled_by(rows)
        teaching = teach(student.task)
        # An embedder's vectors are states already. A run that has begun keeps its loss.
        states = bool(layers) and not isinstance(teaching, TeachEmbed)
        if training.folder.has_begun():
            states &= training.folder.record["settings"].get("states", False)
        contents: Row = {"teacher": weights_digest(teacher)}
        contents["model"] = model and weights_digest(student.encoder)
        contents["train"] = distill_rows.fingerprint(teaching, rows)
        contents["dev"] = distill_rows.fingerprint(teaching, held_out)
        contents |= settings_of(teacher, "teacher") | settings_of(student, "student")
        if results := training.begin("distill", contents, {"layers": layers, "states": states}):
            return results
        drop_fitted_options(student)
        comparison = Comparison.of(teacher, student, rows, held_out, judged)
        taught_by = origins.of_model(teacher)
        origin: Row = {"job": "distill", "teacher": taught_by, "data": {}}
        origin["base"] = taught_by if start is None else origins.of_model(start)
        for role, given, own in [("train", train, rows), ("dev", dev, held_out)]:
            mark = None if given is None else distill_rows.files_digest(given, folder)
            given = train if given is None else given
            name = None if distill_rows.is_in_memory(given) else given
            origin["data"][role] = origins.of_data(name, len(own), mark or contents[role])

        if recipe.lora is not None:
            student.encoder.enable_lora(recipe.lora)
        if states:
            with training.scope():
                teaching.live = _live(teacher, student)
        count = sum(distill_rows.is_labelled(teacher, row) for row in rows)
        log.info("%d rows, of which %d have labels.", len(rows), count)
        ask = partial(_ask, teacher, student, teaching, training)
        examples, objective = teaching.lesson(Rows.of([{"target": None} | x for x in rows]), ask)
        training.settle_length(student, examples, teacher if layers else None)

        per_epoch = math.ceil(len(examples) / recipe.batch_size)
        epochs = recipe.epochs or usual_epochs(student.encoder.config.hidden_size, per_epoch)
        rate = recipe.learning_rate or max(usual_rate(student), LEAST_RATE)
        plan = Plan(recipe.steps or per_epoch * epochs, rate, student.max_length)
        validation = Validation(
            comparison.score,
            comparison.main_score,
            every=per_epoch,
            scores_start=start is None,  # with the teacher's own head
        )
        reached = {
            "step": training.fit(student, examples, plan, validation, objective=objective)["step"]
        }
        report = training.workers.on_chief(comparison.finish)
        training.workers.on_chief(lambda: training.folder.delete(TEACHER_OUTPUTS))
        return training.save_model(student, reached | report, origin)


def _student(
    teacher: TaskModel,
    teaching: Teaching,
    start: OurModel | None,
    layers: int | None,
    recipe: Recipe,
) -> TaskModel:
    length = recipe.max_length or teacher.encoder.config.modest(teacher.max_length)
    if start is None:
        return with_fewer_blocks(teacher, layers or 0, max_length=length)
    encoder, source = start.encoder, start.encoder.source
    if encoder.tokenizer is None:
        raise InputError(f"{source} has no vocabulary.")
    if _by_token(teacher) and not teacher.tokenizer.lowercase:
        encoder.open_casing = False
    lower_case_if_uncased(encoder)
    alike = encoder.tokenizer.replace(max_length=teacher.tokenizer.max_length) == teacher.tokenizer
    if not alike and _by_token(teacher):
        raise InputError(
            f"A {type(teacher).__name__} teaches token by token, and {source} has another "
            f"tokenizer than the teacher. Name one with the same, or use {argument('layers')}."
        )
    length = recipe.max_length or min(length, encoder.config.max_positions)
    task = teaching.for_student(teacher.encoder.config.hidden_size, encoder.config.hidden_size)
    return type(teacher)(encoder, **replace(task, max_length=length).options())


def _live(teacher: TaskModel, student: TaskModel) -> LiveTeacher:
    """A copy of the teacher that lies where the student does, in its precision and length."""
    twin = rebuild(teacher, options=student.options(), dtype=policy(student.encoder).name)
    blocks = spaced_blocks(teacher.encoder, student.encoder.config.num_layers)
    return LiveTeacher(twin, [*blocks[:-1], -1])


def _by_token(teacher: TaskModel) -> bool:
    return any(output.per_token for output in teacher.task.outputs.values())


def _ask(
    teacher: TaskModel, student: TaskModel, teaching: Teaching, training: Training, rows: Rows
) -> tuple[Examples, Tensors]:
    """The student's examples of some rows, and the outputs of a teacher that is not live."""
    examples, kept = examples_of(student, rows), training.folder.path / TEACHER
    if teaching.live:
        return examples, {}
    asked = examples if _by_token(teacher) else teacher.task.examples(rows, teacher.tokenizer)
    precision = training.recipe.precision.replace("auto", "float32")
    training.workers.on_chief(lambda: record(teacher, asked, kept, precision))
    outputs = recorded(teacher, asked, kept)
    with training.scope():
        teaching.start(student.head, teacher.head, outputs)
    return examples, outputs
