"""How a task model's `fit` runs its steps: compiled or not, and through which `train_function`."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable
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
    x = given["x"]
    feed = FEEDS.get(x) if isinstance(x, tf.data.Dataset) else x
    can_launch = getattr(model, "optimizer", None) is not None and not model.jit_compile
    if not (isinstance(feed, Feed) and can_launch) or given.get("steps_per_epoch") == -1:
        leave_to_keras(model)
        return given

    per_epoch = given.get("steps_per_epoch") or len(x)
    epochs_done = given.get("initial_epoch", 0)
    steps = max(per_epoch * (given.get("epochs", 1) - epochs_done), 1)
    updates = _updates(model)
    first = feed.first
    if first is None:
        first = per_epoch * epochs_done
        if updates > first:  # a second fit shuffles the rows anew
            first = math.ceil(updates / len(x)) * len(x)
    watched = _has_batch_callbacks(given.get("callbacks") or ())
    shapes = _set_up(model, feed, first, steps, watched)

    def restored_batches() -> tf.distribute.DistributedIterator | None:
        """Start at a later epoch, if a callback such as BackupAndRestore has moved the run."""
        if _updates(model) == updates:
            return None
        return iter(batches_of(model, feed, _updates(model) // per_epoch * per_epoch, shapes))

    logs_each_step = watched or bool(given.get("verbose", "auto"))
    model.train_function.begin(per_epoch, model.steps_per_call, logs_each_step, restored_batches)
    return given | {"x": batches_of(model, feed, first, shapes), "steps_per_epoch": per_epoch}


def leave_to_keras(model: keras.Model) -> None:
    """Let Keras run the steps, for data whose batches cannot be planned."""
    if isinstance(model.train_function, Launcher):
        model.train_function = None
    if model.training_steps:
        model.training_steps.shapes = None
        model.training_steps.longest = None


def _set_up(
    model: keras.Model, feed: Feed, first: int, steps: int, watched: bool
) -> tuple[Shape, ...] | None:
    """Give the model its `Launcher`. Return the shapes, if the step is to be compiled for some."""
    device = device_of(model.distribute_strategy)
    work = work_of(model, feed, steps)
    precision = model.encoder.embedding.compute_dtype
    stepper = model.training_steps
    shapes = None
    longest = None
    whole = False
    per_launch = 1
    # A subclass's own step would not know that some rows only fill up a planned batch.
    if stepper and not model.overrides("train_step"):
        xla = stepper.jit_compile
        if xla == "auto":
            xla = choices.repays_compiling(device, work, precision)
        if xla or device.kind == "TPU":
            shapes = plan_shapes(model, feed, first, steps)
            log.info("XLA compiles the step for %s.", " and ".join(map(_described, shapes)))
        longest = longest_sequence(model, feed)
        stepper.shapes = shapes
        stepper.longest = longest
        whole = stepper.compiles_whole
    if whole:
        build_slots(model.optimizer, stepper.variables(model))
    if whole and not watched:
        per_launch = choices.steps_per_launch(device, work, precision)

    # The graphs of an earlier fit still serve, if they were traced for the same.
    settings = shapes, longest, per_launch
    if getattr(model.train_function, "settings", None) != settings:
        model.train_function = Launcher(model, whole, per_launch, settings)
    return shapes


def _updates(model: keras.Model) -> int:
    return int(model.optimizer.iterations.numpy())


def _has_batch_callbacks(callbacks: Iterable[keras.callbacks.Callback]) -> bool:
    """Whether any callback expects each step to have run by the time that it is called."""
    for callback in getattr(callbacks, "callbacks", callbacks):  # it may be a `CallbackList`
        if isinstance(callback, Supervisor):  # which flushes the launcher itself
            continue
        for hook in BATCH_HOOKS:
            function = getattr(getattr(callback, hook), "__func__", None)
            if function is not getattr(keras.callbacks.Callback, hook):
                return True
    return False


def _described(shape: Shape) -> str:
    if shape.lanes is None:
        return f"rows of {shape.length} tokens"
    noun = "lane" if shape.lanes == 1 else "lanes"
    return f"{shape.lanes} {noun} of {shape.width} tokens"
