"""A new head on the same encoder, with the weights of an old one."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from keras_bert_layers.backend import ops
from keras_bert_layers.data.opening import is_file
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.layers.base import named_weights
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.abilities import CutsVectors
from keras_bert_layers.tasks.task import Task

T = TypeVar("T")  # a model, or the name of an export
M = TypeVar("M", bound=TaskModel)


@contextmanager
def unannounced(encoder: Encoder) -> Iterator[None]:
    """Log no layer as new, for a model whose layers will not stay random."""
    source = encoder.source
    encoder.source = None
    try:
        yield
    finally:
        encoder.source = source


def with_task(model: M, task: Task, keep: Collection[str] | None = None) -> M:
    """Rebuild a model's head with other options. The layers in `keep`, or all, are copied."""
    with unannounced(model.encoder):
        new = type(model)(model.encoder, **task.options())
    new.take_openness_of(model)
    copy_head(model, new, keep)
    return new


def copy_head(old: TaskModel, new: TaskModel, keep: Collection[str] | None = None) -> None:
    """Copy head layers by name. One that has grown, as with new labels, keeps its new part."""
    weights = named_weights(**new.head)
    kept = {name: layer for name, layer in old.head.items() if keep is None or name in keep}
    for path, weight in named_weights(**kept).items():
        value = np.array(ops.convert_to_numpy(weights[path]))
        old_part = tuple(slice(size) for size in weight.shape)
        value[old_part] = ops.convert_to_numpy(weight)
        weights[path].assign(value)


def with_dimensions(model: T, dimensions: int | None) -> T | TaskModel:
    """Return a model whose vectors are cut to so many values, if `dimensions` is given."""
    if dimensions is None:
        return model
    if isinstance(model, TaskModel) and isinstance(model.task, CutsVectors):
        return with_task(model, model.task.with_dimensions(dimensions))
    what = f"a {type(model).__name__}"
    if is_file(model):
        what = "an export, whose vectors are fixed"
    raise InputError(f"{argument('dimensions')} cuts an embedder's vectors, and this is {what}.")
