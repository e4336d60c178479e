"""The kinds of task model, by the names that checkpoints and exports record."""

from collections.abc import Mapping
from typing import Any

from keras_bert_layers.backend import register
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
from keras_bert_layers.tasks.entry import TASKS
from keras_bert_layers.tasks.task import Task


def _model_for(task: type[Task]) -> type[TaskModel]:
    """Return a task's model class. A task that has none of its own gets a plain one."""
    for model in (Classifier, Tagger, QuestionAnswerer, Embedder, Pretrainer):
        if model.TASK is task:
            return model
    members = {"TASK": task, "__module__": __name__}
    return register(type(f"{task.__name__}Model", (TaskModel,), members))


MODELS: dict[str, type[TaskModel]] = {
    name: _model_for(entry.import_task()) for name, entry in TASKS.items()
}
MODELS[MultiTask.TASK.name] = MultiTask


def task_named(name: str, options: Mapping[str, Any]) -> Task:
    """The task that an export records."""
    if name not in MODELS and name != Custom.name:
        raise InputError(f"The task {name!r} is unknown. Upgrade keras-bert-layers.")
    return (MODELS[name].TASK if name in MODELS else Custom)(**options)
