"""How each task's head is stored."""

from keras_bert_layers.backend import keras
from keras_bert_layers.models.kinds import MODELS
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.options import Options  # noqa: F401
from keras_bert_layers.tasks.stored_head import StoredHead

HEADS = {name: model.TASK.stored for name, model in MODELS.items()}


def head_of(model: keras.Model) -> StoredHead:
    return model.task.stored if isinstance(model, TaskModel) else StoredHead()
