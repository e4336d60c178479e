"""What training one task model does to the others that share its weights."""

from __future__ import annotations

import logging
from dataclasses import replace
from weakref import WeakSet

from keras_bert_layers.backend import keras
from keras_bert_layers.tasks.options import FITTED

log = logging.getLogger(__name__)

TASK_MODELS: WeakSet[keras.Model] = WeakSet()


def drop_fitted_options(trained: keras.Model) -> None:
    """Drop each threshold and temperature that was fitted to weights which are about to change."""
    for model in list(TASK_MODELS):
        task = model.task
        defaults = task.defaults_of(FITTED)
        stale = [name for name, unset in defaults.items() if getattr(task, name) != unset]
        if stale and is_moved_by(trained, model):
            log.warning("Training changes the weights, so this is dropped: %s.", ", ".join(stale))
            model.task = replace(task, **defaults)


def is_moved_by(trained: keras.Model, model: keras.Model) -> bool:
    moving = {id(weight) for weight in trained.trainable_weights}
    return any(id(weight) in moving for weight in model.weights)
