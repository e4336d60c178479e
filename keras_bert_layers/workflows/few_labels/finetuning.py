"""When fine-tuning gives a classifier a cosine head, and how."""

import logging
from dataclasses import replace

from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.workflows.few_labels.first_weights import start_from_names
from keras_bert_layers.models.rebuilding_heads import copy_head
from keras_bert_layers.models.task_model import OurModel
from keras_bert_layers.models.task_models import Classifier, Embedder
from keras_bert_layers.models.training_batches import TrainingBatches
from keras_bert_layers.tasks.classify.labels import REGRESSION
from keras_bert_layers.tasks.classify.task import Classify

log = logging.getLogger(__name__)

FEW = 100  # rows for each label
FEWEST_EPOCHS = 4
FULL_RATE_ROWS = 256


def wants_cosine(head: str | None, start: OurModel, task: Classify, rows: Rows, begun: Row) -> bool:
    """Whether a new head is to be cosine. A run that has begun keeps the head that it has."""
    if head not in (None, "linear", "cosine"):
        raise InputError(f"{argument('head')} is linear or cosine, not {head!r}.")
    if head == "cosine" and not (isinstance(start, Embedder) or task.vectors):
        raise InputError(
            f"{argument('head', head)} needs an embedder, and this model is a "
            f"{type(start).__name__}. Train one with `kbl finetune embed`, or name a published one."
        )
    if head == "linear" and task.vectors:
        raise InputError(f"This model's head is cosine, so leave out {argument('head')}.")
    suits = isinstance(start, Embedder) and not task.pairs and task.kind != REGRESSION
    if head or not suits:
        cosine = head == "cosine" and not task.vectors
    elif begun:
        cosine = bool(begun.get("the model's vectors"))
    elif cosine := len(rows) <= FEW * len(task.labels):
        log.info(
            "This model is an embedder and the rows are few, so the head is cosine: it starts from "
            "the labels' names and examples. %s overrides that.",
            argument("head", "linear"),
        )
    if any(rows.descriptions.values()) and not (cosine or task.vectors):
        embedder = f"give {argument('head', 'cosine')}" if suits else "start from an embedder"
        raise InputError(
            f"{argument('labels')} has descriptions, which only a cosine head reads. Remove them "
            f"and their tabs, or {embedder}."
        )
    return cosine


def most_epochs(rows: int, labels: int) -> int:
    """The more examples a label has, the further training may move it from its start."""
    return max(rows // labels // 4, FEWEST_EPOCHS)


def share_of_rate(rows: int) -> float:
    """With a few dozen rows, steps at the usual rate lose more of the start than they add."""
    return min(rows / FULL_RATE_ROWS, 1.0)


def classifier(embedder: Embedder, task: Classify, rows: Rows) -> Classifier:
    length = task.max_length or embedder.encoder.config.modest(embedder.max_length)
    options = replace(task, max_length=length).options()
    labels = {name: rows.descriptions.get(name, "") for name in options.pop("labels")}
    return Classifier(embedder, labels, **options)


def go_on(old: Classifier, new: Classifier, rows: Rows, batches: TrainingBatches) -> None:
    """Keep a cosine head. Labels that it has not been trained on start from names and examples."""
    copy_head(old, new)  # any dense layers, which the names go through
    start_from_names(new, rows.descriptions)
    if old.zero_shot:
        copy_head(old, new)
    new.zero_shot = True
    new.start(batches)
    if not old.zero_shot:
        copy_head(old, new)
        new.none_logit = old.none_logit
