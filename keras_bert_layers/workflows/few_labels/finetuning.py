"""When fine-tuning gives a classifier a cosine head, and how that head is trained."""

import logging
from dataclasses import replace

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.io.digests import digest
from keras_bert_layers.jobs.heads import HeadRequest, Start
from keras_bert_layers.models.fingerprint import settings_of, weights_digest
from keras_bert_layers.models.rebuilding_heads import copy_head, with_task
from keras_bert_layers.models.task_models import Classifier, Embedder
from keras_bert_layers.models.training_batches import TrainingBatches
from keras_bert_layers.tasks.classify.options import REGRESSION
from keras_bert_layers.workflows.few_labels.first_weights import start_from_names
from keras_bert_layers.workflows.few_labels.task import CosineClassify

log = logging.getLogger(__name__)

FEW = 100  # rows for each label
FEWEST_EPOCHS = 4
FULL_RATE_ROWS = 256


class CosineStart(Start):
    """The start of a run whose head is cosine. Such a head can answer before it is trained."""

    @property
    def can_answer(self) -> bool:
        return True

    def identity(self, rows: Rows) -> dict[str, object]:
        """A new head also depends on the embedder's own layers, and on the descriptions."""
        if self.keeps_head:
            return super().identity(rows)
        identity = {"model": weights_digest(self.checkpoint)} | settings_of(self.model, "model")
        return identity | {"descriptions": digest([], rows.descriptions)}

    def epochs(self, usual: int, rows: int) -> int:
        """The more examples a label has, the further training may move it from its start."""
        rows_per_label = rows // len(self.model.labels)
        return min(usual, max(rows_per_label // 4, FEWEST_EPOCHS))

    def learning_rate(self, usual: float, rows: int) -> float:
        """With a few dozen rows, steps at the usual rate lose more of the start than they add."""
        return usual * min(rows / FULL_RATE_ROWS, 1.0)

    def continue_head(self, rows: Rows, batches: TrainingBatches) -> None:
        continue_cosine_head(self.checkpoint, self.model, rows, batches)


def choose_cosine_head(request: HeadRequest) -> CosineStart | None:
    """Return the start of a run if its head is cosine, whether that is kept or new."""
    task = request.task
    if not isinstance(task, CosineClassify):
        return None
    _check_head_flag(request, task)
    is_cosine = bool(task.vectors) or _wants_new_cosine_head(request, task)
    if not is_cosine:
        _refuse_descriptions(request, task)
        return None
    if request.keeps_head:
        model = with_task(request.checkpoint, task, keep=())
    else:
        model = _classifier_on(request.checkpoint, task, request.rows)
    return CosineStart(request.checkpoint, model, request.keeps_head, request.fitted)


def _check_head_flag(request: HeadRequest, task: CosineClassify) -> None:
    head = request.flags.get("head")
    if head not in (None, "linear", "cosine"):
        raise InputError(f"{argument('head')} is linear or cosine, not {head!r}.")
    if head == "cosine" and not (isinstance(request.checkpoint, Embedder) or task.vectors):
        raise InputError(
            f"{argument('head', head)} needs an embedder, and this model is a "
            f"{type(request.checkpoint).__name__}. Train one with `kbl finetune embed`, or name a "
            "published one."
        )
    if head == "linear" and task.vectors:
        raise InputError(f"This model's head is cosine, so leave out {argument('head')}.")


def _could_be_cosine(request: HeadRequest, task: CosineClassify) -> bool:
    return isinstance(request.checkpoint, Embedder) and not task.pairs and task.kind != REGRESSION


def _wants_new_cosine_head(request: HeadRequest, task: CosineClassify) -> bool:
    """By default it does if the rows are few. A run that has begun keeps the head that it has."""
    if "head" in request.flags:
        return request.flags["head"] == "cosine"
    if not _could_be_cosine(request, task):
        return False
    if request.begun:
        return bool(request.begun.get("the model's vectors"))
    if len(request.rows) > FEW * len(task.labels):
        return False
    log.info(
        "This model is an embedder and the rows are few, so the head is cosine: it starts from "
        "the labels' names and examples. %s overrides that.",
        argument("head", "linear"),
    )
    return True


def _refuse_descriptions(request: HeadRequest, task: CosineClassify) -> None:
    if not any(request.rows.descriptions.values()):
        return
    remedy = "start from an embedder"
    if _could_be_cosine(request, task):
        remedy = f"give {argument('head', 'cosine')}"
    raise InputError(
        f"{argument('labels')} has descriptions, which only a cosine head reads. Remove them "
        f"and their tabs, or {remedy}."
    )


def _classifier_on(embedder: Embedder, task: CosineClassify, rows: Rows) -> Classifier:
    length = task.max_length or embedder.encoder.config.default_max_length(embedder.max_length)
    options = replace(task, max_length=length).options()
    labels = {name: rows.descriptions.get(name, "") for name in options.pop("labels")}
    return Classifier(embedder, labels, **options)


def continue_cosine_head(
    old: Classifier, new: Classifier, rows: Rows, batches: TrainingBatches
) -> None:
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
