"""The tasks. Each is a folder whose `__init__.py` declares one `Task`: see `spec.py`."""

from typing import Any

from keras_bert_layers.backend import keras
from keras_bert_layers.errors import InputError
from keras_bert_layers.tasks import classify, custom, embed, pretrain, qa, tag
from keras_bert_layers.tasks.base import OurModel, TaskModel, all_weights
from keras_bert_layers.tasks.spec import TASKS, Task

__all__ = ["TASKS", "OurModel", "Task", "TaskModel", "all_weights"]
__all__ += ["options_of", "task_named", "task_of"]

# A checkpoint that has several heads, and names none, loads with the first in this order.
TASKS.update((t.name, t) for t in (qa.TASK, classify.TASK, tag.TASK, pretrain.TASK, embed.TASK))


def task_of(model: keras.Model) -> Task[Any]:
    """A model's task. A bare encoder, like a model of a user's own, has the custom one."""
    return TASKS[model.TASK] if isinstance(model, TaskModel) else custom.TASK


def task_named(name: str) -> Task[Any]:
    """The task that an export records."""
    if name not in TASKS and name != custom.TASK.name:
        raise InputError(f"The task {name!r} is unknown. Upgrade keras-bert-layers.")
    return TASKS.get(name, custom.TASK)


def options_of(model: keras.Model) -> dict[str, Any]:
    return model.options() if isinstance(model, TaskModel) else custom.options_of(model)
