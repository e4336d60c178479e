"""The model that fine-tuning starts from: with the checkpoint's own head, or under a new one."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError, argument, first_few
from keras_bert_layers.models.fingerprint import settings_of, weights_digest
from keras_bert_layers.models.kinds import MODELS
from keras_bert_layers.models.rebuilding_heads import copy_head, with_task
from keras_bert_layers.models.settling import Openness
from keras_bert_layers.models.task_model import OurModel, TaskModel
from keras_bert_layers.models.training_batches import TrainingBatches
from keras_bert_layers.tasks.abilities import AnswersUntrained, NamedLabels
from keras_bert_layers.tasks.custom import task_of
from keras_bert_layers.tasks.entry import fine_tuned_tasks
from keras_bert_layers.tasks.options import FITTED, SHAPES_MODEL, Options
from keras_bert_layers.tasks.task import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """The `model` to train, which shares its encoder with the `checkpoint`.

    `fitted` has the thresholds and the temperature of a kept head, which training drops.
    A workflow's own kind of head has a subclass.
    """

    checkpoint: OurModel
    model: TaskModel
    keeps_head: bool
    fitted: Options

    @property
    def added_labels(self) -> list[str]:
        """The labels that a kept head has gained."""
        if not (self.keeps_head and isinstance(self.model.task, NamedLabels)):
            return []
        return [name for name in self.model.labels if name not in self.checkpoint.labels]

    @property
    def can_answer(self) -> bool:
        """Whether, before any training, it does all that the run is meant to teach it."""
        if isinstance(self.model.task, AnswersUntrained):
            return self.model.task.answers_as(task_of(self.checkpoint))
        return self.keeps_head and not self.added_labels

    def unscored_labels(self, dev: Rows) -> list[str]:
        """Return those of the added labels, or entity types, that the dev rows lack."""
        task = self.model.task
        if not (self.added_labels and isinstance(task, NamedLabels)):
            return []
        before = task_of(self.checkpoint)
        assert isinstance(before, NamedLabels)
        return [name for name in task.absent_labels(dev) if name not in before.types]

    def identity(self, rows: Rows) -> dict[str, object]:
        """Return the fingerprints by which a run knows the model that it started from."""
        used = self.checkpoint if self.keeps_head else self.checkpoint.encoder
        return {"model": weights_digest(used)} | settings_of(self.model, "model")

    def epochs(self, usual: int, rows: int) -> int:
        """Return the default number of epochs for this head on so many rows."""
        return usual

    def learning_rate(self, usual: float, rows: int) -> float:
        """Return the default learning rate for this head on so many rows."""
        return usual

    def set_first_weights(self, rows: Rows, batches: TrainingBatches) -> None:
        """Start whatever is new in the head from the training data."""
        if not self.keeps_head:
            self.model.start(batches)
            return
        self.continue_head(rows, batches)
        log.info("Going on from the trained head of %s.", self.model.encoder.source or "the model")
        if self.added_labels:
            log.info("These labels are added to it: %s.", first_few(self.added_labels, 30))

    def continue_head(self, rows: Rows, batches: TrainingBatches) -> None:
        """Copy the checkpoint's head into the model, after starting any added labels."""
        if self.added_labels:
            self.model.start(batches)
        copy_head(self.checkpoint, self.model)


@dataclass(frozen=True)
class HeadRequest:
    """All that decides the head of a run.

    Attributes:
        task: the options, suited to the training `rows`.
        fitted: as in `Start`.
        flags: those of the task's own that were given.
        begun: the settings of a run that has begun, which keeps the choices that it made.
    """

    checkpoint: OurModel
    task: Task
    rows: Rows
    keeps_head: bool
    fitted: Options
    flags: Options
    begun: Options


# Workflows add to this. The first that returns a `Start` replaces the usual head.
HEAD_CHOOSERS: list[Callable[[HeadRequest], Start | None]] = []


def model_to_finetune(task: str) -> type[TaskModel]:
    """Return the model class of a task that can be fine-tuned, by its name."""
    tasks = fine_tuned_tasks()
    if task not in tasks:
        raise InputError(f"The task is one of {', '.join(tasks)}, not {task!r}.")
    return MODELS[task]


def start_from(
    checkpoint: OurModel,
    kind: type[TaskModel],
    rows: Rows,
    keep_head: bool | None,
    flags: Options,
    max_length: int | None,
    begun: Options,
) -> Start:
    """Build the model to train, with its options settled by the training rows.

    Args:
        keep_head: None keeps a head that fits the rows.
        flags: those of the task's own that were given.
        begun: the settings of a run that has begun, which keeps the choices that it made.
    """
    keeps_head = _keeps_head(checkpoint, kind, rows, begun.get("keep_head"), keep_head, flags)
    if keeps_head and not begun:
        _refuse_forgetting(checkpoint, rows)
    if begun:
        flags = {**_settled_flags(kind.TASK, begun), **flags}

    before = checkpoint.task if keeps_head else kind.TASK()
    task = before.suited_to(rows, flags)
    usual_length = task.max_length and checkpoint.encoder.config.default_max_length(task.max_length)
    task = replace(task, max_length=max_length or usual_length)
    fitted = before.values_of(FITTED)
    start = _choose_head(HeadRequest(checkpoint, task, rows, keeps_head, fitted, flags, begun))
    start.model.openness = Openness(given=frozenset(flags), new=not keeps_head)
    start.model.settle(rows)
    return start


def _settled_flags(task: type[Task], begun: Options) -> Options:
    """Return what a run that has begun chose for the flags that shape its model."""
    settled = {}
    for name, default in task.defaults_of(SHAPES_MODEL).items():
        if name in task.flags():
            settled[name] = begun.get(f"the model's {name}", default)
    return settled


def _choose_head(request: HeadRequest) -> Start:
    for choose in HEAD_CHOOSERS:
        start = choose(request)
        if start:
            return start
    if request.keeps_head:
        model = with_task(request.checkpoint, request.task, keep=())
    else:
        model = MODELS[request.task.name](request.checkpoint.encoder, **request.task.options())
    return Start(request.checkpoint, model, request.keeps_head, request.fitted)


def _keeps_head(
    checkpoint: OurModel,
    kind: type[TaskModel],
    rows: Rows,
    recorded: bool | None,
    asked: bool | None,
    flags: Options,
) -> bool:
    if asked is None and recorded is not None:
        return recorded and isinstance(checkpoint, kind)
    if not isinstance(checkpoint, kind):
        return False
    if asked is not None:
        return asked
    task = checkpoint.task
    fits = not isinstance(task, NamedLabels) or task.has_head_for(rows, flags)
    if not fits:
        log.info("The model's own head does not fit %s, so the head is new.", rows.origin.name)
    return fits


def _refuse_forgetting(checkpoint: TaskModel, rows: Rows) -> None:
    if not isinstance(checkpoint.task, NamedLabels):
        return
    absent = checkpoint.task.absent_labels(rows)
    if absent:
        raise InputError(
            f"{rows.origin.name} has no rows for these labels of the model, which training would "
            f"make it forget: {first_few(absent, 30)}. Add rows for each of them, or give "
            f"{argument('keep_head', False)} for a new head with only this file's labels."
        )
