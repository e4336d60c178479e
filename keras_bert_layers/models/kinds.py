"""The kinds of task model, by the names that checkpoints and exports record."""

from collections.abc import Mapping
from typing import Any

from keras_bert_layers.errors import InputError
from keras_bert_layers.models.multitask import MultiTask
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.models.task_models import (
    Classifier,
    Embedder,
    Pretrainer,
    QuestionAnswerer,
    Tagger,
)
from keras_bert_layers.tasks.custom import Custom
from keras_bert_layers.tasks.task import Task

# A checkpoint that has several heads, and names none, loads with the first.
MODELS: dict[str, type[TaskModel]] = {
    model.TASK.name: model
    for model in (QuestionAnswerer, Classifier, Tagger, Pretrainer, Embedder, MultiTask)
}


def task_named(name: str, options: Mapping[str, Any]) -> Task:
    """The task that an export records."""
    if name not in MODELS and name != Custom.name:
        raise InputError(f"The task {name!r} is unknown. Upgrade keras-bert-layers.")
    return (MODELS[name].TASK if name in MODELS else Custom)(**options)
