"""How a task model's `fit` runs its steps: compiled or not, and through which `train_function`."""

from __future__ import annotations

import logging
from typing import Any

from keras_bert_layers.backend import keras, tf
from keras_bert_layers.devices import choices
from keras_bert_layers.devices.hardware import device_of
from keras_bert_layers.fitting.launching import Launcher
from keras_bert_layers.fitting.optimizers import build_slots
from keras_bert_layers.fitting.shapes import Shape
from keras_bert_layers.fitting.supervisor import Supervisor
from keras_bert_layers.models.feeds import (
    FEEDS,
    Feed,
    batches_of,
    longest_sequence,
    plan_shapes,
    work_of,
)

log = logging.getLogger(__name__)

BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


def launching(model: keras.Model, given: dict[str, Any]) -> dict[str, Any]:
    """Set a model up for a `fit`, and return the arguments for Keras's."""
    x, stepper = given["x"], model.training_steps
    feed = FEEDS.get(x) if isinstance(x, tf.data.Dataset) else x
    if not isinstance(feed, Feed) or model.jit_compile or not getattr(model, "optimizer", None):
        leave_to_keras(model)
        return given
    per_epoch = given.get("steps_per_epoch") or len(x)
    steps = max(per_epoch * (given.get("epochs", 1) - given.get("initial_epoch", 0)), 1)
    first = feed.first
    if first is None:  # a second fit has new orders
        first = -(-int(model.optimizer.iterations.numpy()) // len(x)) * len(x)
    device, work = device_of(model.distribute_strategy), work_of(model, feed, steps)
    precision, watched = model.encoder.embedding.compute_dtype, _has_batch_callbacks(given)

    shapes, whole, per_launch = None, False, 1
    if stepper:
        repays = choices.repays_compiling(device, work, precision)
        wanted = repays if stepper.jit_compile == "auto" else stepper.jit_compile
        if wanted or device.kind == "TPU":
            shapes = plan_shapes(model, feed, first, steps)
            log.info("XLA compiles the step for %s.", " and ".join(map(_described, shapes)))
        stepper.shapes = shapes
        stepper.longest = longest_sequence(model, feed)
        whole = stepper.compiles_whole and not model.overrides("train_step")
    if whole:
        per_launch = 1 if watched else choices.steps_per_launch(device, work, precision)
        build_slots(model.optimizer, stepper.variables(model))

    # The graphs of an earlier fit still serve, if they were traced for the same.
    settings = shapes, stepper and stepper.longest, per_launch
    if getattr(model.train_function, "settings", None) != settings:
        model.train_function = Launcher(model, whole, per_launch, settings)
    logs_each_step = watched or bool(given.get("verbose", "auto"))
    model.train_function.begin(per_epoch, model.steps_per_call, logs_each_step)
    return given | {"x": batches_of(model, feed, first, shapes), "steps_per_epoch": per_epoch}


def leave_to_keras(model: keras.Model) -> None:
    """For data that has no plan."""
    if isinstance(model.train_function, Launcher):
        model.train_function = None
    if model.training_steps:
        model.training_steps.shapes = model.training_steps.longest = None


def _has_batch_callbacks(given: dict[str, Any]) -> bool:
    """Whether any expects each step to have run when it is called. Ours flushes the launcher."""
    callbacks, stock = given.get("callbacks") or (), keras.callbacks.Callback
    return any(
        getattr(getattr(callback, hook), "__func__", None) is not getattr(stock, hook)
        for callback in getattr(callbacks, "callbacks", callbacks)
        for hook in BATCH_HOOKS
        if not isinstance(callback, Supervisor)
    )


def _described(shape: Shape) -> str:
    if shape.lanes is None:
        return f"rows of {shape.length} tokens"
    return f"{shape.lanes} {'lane' if shape.lanes == 1 else 'lanes'} of {shape.width} tokens"
