"""What training one task model does to the others that share its weights."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from weakref import WeakSet

from keras_bert_layers.backend import keras
from keras_bert_layers.errors import InputError
from keras_bert_layers.tasks.options import FITTED

log = logging.getLogger(__name__)

TASK_MODELS: WeakSet[keras.Model] = WeakSet()


def refuse_moving_other_heads(model: keras.Model, others: Mapping[str, keras.Model]) -> None:
    """`others` are the heads, by name, that a MultiTask has joined to this one."""
    moved = [name for name, head in others.items() if _is_moved_by(model, head)]
    if moved:
        raise InputError(
            f"This model is one head of a MultiTask, and training it alone would change the "
            f"encoder under {', '.join(moved)}. Fit the MultiTask itself, in which a row may lack "
            "some heads' labels. Or set `model.encoder.trainable = False`, and compile again."
        )


def drop_fitted_options(trained: keras.Model) -> None:
    """Drop each threshold and temperature that was fitted to weights which are about to change."""
    for model in list(TASK_MODELS):
        task = model.task
        defaults = task.defaults_of(FITTED)
        stale = [name for name, unset in defaults.items() if getattr(task, name) != unset]
        if stale and _is_moved_by(trained, model):
            log.warning("Training changes the weights, so this is dropped: %s.", ", ".join(stale))
            model.task = replace(task, **defaults)


def _is_moved_by(trained: keras.Model, model: keras.Model) -> bool:
    moving = {id(weight) for weight in trained.trainable_weights}
    return any(id(weight) in moving for weight in model.weights)
