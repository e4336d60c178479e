"""The model that fine-tuning starts from: with the checkpoint's own head, or under a new one."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError, argument, first_few
from keras_bert_layers.jobs import few_labels
from keras_bert_layers.models.rebuilding_heads import copy_head, with_task
from keras_bert_layers.models.settling import Openness
from keras_bert_layers.models.task_model import OurModel, TaskModel
from keras_bert_layers.models.task_models import Classifier, Embedder
from keras_bert_layers.models.training_batches import TrainingBatches
from keras_bert_layers.tasks.abilities import NamedLabels
from keras_bert_layers.tasks.classify.task import Classify
from keras_bert_layers.tasks.options import FITTED

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """The `model` to train, which shares its encoder with the `checkpoint`.

    `fitted` has the thresholds and the temperature of a kept head, which training drops.
    """

    checkpoint: OurModel
    model: TaskModel
    keeps_head: bool
    fitted: Row

    @property
    def is_cosine(self) -> bool:
        return bool(getattr(self.model, "vectors", None))

    @property
    def added_labels(self) -> list[str]:
        if not self.keeps_head:
            return []
        old = getattr(self.checkpoint, "labels", ())
        return [name for name in getattr(self.model, "labels", ()) if name not in old]

    @property
    def can_answer(self) -> bool:
        """Whether, before any training, it does all that the run is meant to teach it."""
        if isinstance(self.model, Embedder):
            return self.model.dimensions == getattr(self.checkpoint, "dimensions", [])
        return self.is_cosine or (self.keeps_head and not self.added_labels)

    def unscored_labels(self, dev: Rows) -> list[str]:
        """Those of the added labels, or entity types, that the dev rows lack."""
        if not (self.added_labels and isinstance(self.model.task, NamedLabels)):
            return []
        old: Any = getattr(self.checkpoint.task, "types", self.checkpoint.labels)
        return [name for name in self.model.task.absent_labels(dev) if name not in old]

    def set_first_weights(self, rows: Rows, batches: TrainingBatches) -> None:
        """Whatever is new in the head starts from the training data."""
        if not self.keeps_head:
            self.model.start(batches)
            return
        if self.is_cosine:
            few_labels.go_on(self.checkpoint, self.model, rows, batches)
        else:
            if self.added_labels:
                self.model.start(batches)
            copy_head(self.checkpoint, self.model)
        log.info("Going on from the trained head of %s.", self.model.encoder.source or "the model")
        if self.added_labels:
            log.info("These labels are added to it: %s.", first_few(self.added_labels, 30))


def start_from(
    checkpoint: OurModel,
    kind: type[TaskModel],
    rows: Rows,
    keep_head: bool | None,
    flags: Row,
    max_length: int | None,
    begun: Row,
) -> Start:
    """With its options settled by the training rows.

    Args:
        keep_head: None keeps a head that fits the rows.
        flags: those of the task's own that were given.
        begun: the settings of a run that has begun, which keeps the choices that it made.
    """
    keep_head = _keeps_head(checkpoint, kind, rows, begun.get("keep_head"), keep_head, flags)
    if keep_head and not begun:
        _refuse_forgetting(checkpoint, rows)
    flags = dict(flags)
    head = None
    if kind is Classifier:
        head = flags.pop("head", None)
        if begun:
            flags.setdefault("long_texts", begun.get("the model's long_texts", "start"))
    encoder = checkpoint.encoder
    before = checkpoint.task if keep_head else kind.TASK()
    task = before.suited_to(rows, flags)
    usual_length = task.max_length and encoder.config.modest(task.max_length)
    task = replace(task, max_length=max_length or usual_length)
    cosine = isinstance(task, Classify) and few_labels.wants_cosine(
        head, checkpoint, task, rows, begun
    )
    if keep_head:
        model = with_task(checkpoint, task, keep=())
    elif cosine and isinstance(task, Classify):
        model = few_labels.classifier(checkpoint, task, rows)
    else:
        model = kind(encoder, **task.options())
    model.openness = Openness(given=frozenset(flags), new=not keep_head)
    model.settle(rows)
    fitted = before.values_of(FITTED)
    return Start(checkpoint, model, keep_head, fitted)


def _keeps_head(
    checkpoint: OurModel,
    kind: type[TaskModel],
    rows: Rows,
    recorded: bool | None,
    asked: bool | None,
    flags: Row,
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
