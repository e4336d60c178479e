"""A new head on the same encoder, with the weights of an old one."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from keras_bert_layers.backend import ops
from keras_bert_layers.layers.base import named_weights
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.task import Task

M = TypeVar("M", bound=TaskModel)


@contextmanager
def unannounced(encoder: Encoder) -> Iterator[None]:
    """For building a model whose layers will not stay random, so that none is logged as new."""
    source, encoder.source = encoder.source, None
    try:
        yield
    finally:
        encoder.source = source


def with_task(model: M, task: Task, keep: Collection[str] | None = None) -> M:
    """A model on the same encoder with other options, and the old weights of some or all layers.

    A layer that has grown, as with new labels, keeps the weights of the old ones.
    """
    with unannounced(model.encoder):
        new = type(model)(model.encoder, **task.options())
    new.take_openness_of(model)
    copy_head(model, new, keep)
    return new


def copy_head(old: TaskModel, new: TaskModel, keep: Collection[str] | None = None) -> None:
    weights = named_weights(**new.head)
    kept = {name: layer for name, layer in old.head.items() if keep is None or name in keep}
    for path, weight in named_weights(**kept).items():
        value = np.array(ops.convert_to_numpy(weights[path]))
        value[tuple(map(slice, weight.shape))] = ops.convert_to_numpy(weight)
        weights[path].assign(value)
