"""The kinds of task model, by the names that checkpoints and exports record."""

from keras_bert_layers.backend import register
from keras_bert_layers.errors import InputError
from keras_bert_layers.models.task_model import OurModel, TaskModel
from keras_bert_layers.models.task_models import (
    Classifier,
    Embedder,
    Pretrainer,
    QuestionAnswerer,
    Tagger,
)
from keras_bert_layers.tasks.custom import Custom
from keras_bert_layers.tasks.entry import TASKS
from keras_bert_layers.tasks.options import Options
from keras_bert_layers.tasks.stored_head import StoredHead
from keras_bert_layers.tasks.task import Task


def model_for(task: type[Task]) -> type[TaskModel]:
    """Return a task's model class. A task that has none of its own gets a plain one."""
    for model in (Classifier, Tagger, QuestionAnswerer, Embedder, Pretrainer):
        if model.TASK is task:
            return model
    members = {"TASK": task, "__module__": __name__}
    return register(type(f"{task.__name__}Model", (TaskModel,), members))


MODELS: dict[str, type[TaskModel]] = {
    name: model_for(entry.import_task()) for name, entry in TASKS.items()
}


def add_model(model: type[TaskModel]) -> None:
    """Let checkpoints and exports hold a workflow's kind of model."""
    MODELS[model.TASK.name] = model


def extend_task(subclass: type[Task]) -> None:
    """Give every model of a task a workflow's subclass of that task, with further options."""
    MODELS[subclass.name].TASK = subclass


def stored_heads() -> dict[str, StoredHead]:
    """Return how each task's head is stored, by the task's name."""
    return {name: model.TASK.stored for name, model in MODELS.items()}


def head_named(task: str | None) -> StoredHead:
    """Return how a task's head is stored. None stands for a bare encoder."""
    if task is None or task not in MODELS:
        return StoredHead()
    return MODELS[task].TASK.stored


def head_of(model: OurModel) -> StoredHead:
    """Return how a model's head is stored."""
    if isinstance(model, TaskModel):
        return model.task.stored
    return StoredHead()


def task_named(name: str, options: Options) -> Task:
    """Return the task that an export records."""
    if name == Custom.name:
        return Custom(**options)
    if name not in MODELS:
        raise InputError(f"The task {name!r} is unknown. Upgrade keras-bert-layers.")
    return MODELS[name].TASK(**options)
