"""Masked language modelling and next sentence prediction."""

from keras_bert_layers.tasks.entry import TaskEntry, add_task
from keras_bert_layers.tasks.pretrain.options import PretrainOptions


def _import_task() -> type:
    from keras_bert_layers.tasks.pretrain.task import Pretrain

    return Pretrain


add_task(TaskEntry(PretrainOptions, _import_task))
