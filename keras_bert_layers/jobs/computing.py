"""A run's precision, compiler and remat. Unless they are given, its device and size decide.

`run.json` has the `precision` and the `xla` that were chosen, which a run that has begun keeps.
"""

import logging
from typing import NamedTuple

import tensorflow as tf

from keras_bert_layers.devices import choices
from keras_bert_layers.devices.hardware import device_of, is_tpu, memory_of
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.run_folder import RunFolder
from keras_bert_layers.fitting.workers import Workers
from keras_bert_layers.jobs.recipes import Recipe, Settings
from keras_bert_layers.models.feeds import Feed, longest_sequence, work_of
from keras_bert_layers.models.task_model import TaskModel

log = logging.getLogger(__name__)

FULLEST = 1.3  # the tokens in a run's fullest batch, over those in a usual one


class Computing(NamedTuple):
    """How a run computes its steps."""

    precision: str
    xla: bool
    remat: bool


def check(recipe: Recipe, strategy: tf.distribute.Strategy) -> None:
    if recipe.xla is False and is_tpu(strategy):
        raise InputError(f"A TPU runs only compiled steps, so leave out {argument('xla', False)}.")


def keep_precision(settings: Settings, record: Settings) -> None:
    """For a run that has begun, "auto" and the name of the precision that it has are the same."""
    asked = record["settings"].get("precision", "float32")
    if settings["precision"] in ("auto", record.get("precision")):
        settings["precision"] = asked


def settle(
    model: TaskModel, feed: Feed, steps: int, recipe: Recipe, folder: RunFolder, workers: Workers
) -> Computing:
    """Return how the run is to compute. The chief chooses for all the workers."""
    device = device_of(model.distribute_strategy)
    work = work_of(model, feed, steps)

    def choose() -> Computing:
        precision, xla = choices.precision_and_xla(device, work, *_asked_for(recipe, folder))
        folder.note(precision=precision, xla=xla)
        if recipe.remat is not None:
            return Computing(precision, xla, recipe.remat)
        tokens = _most_tokens_at_once(model, feed, recipe, work.tokens)
        needed = choices.activation_bytes(work, tokens, precision, xla)
        return Computing(precision, xla, _needs_remat(model, needed, device.kind))

    return Computing(*workers.on_chief(choose))


def _asked_for(recipe: Recipe, folder: RunFolder) -> tuple[str, bool | None]:
    """Return the precision, and whether to compile. A run that has begun keeps what it chose."""
    if not folder.steps():
        return recipe.precision, recipe.xla
    precision = folder.record.get("precision", folder.record["settings"]["precision"])
    if recipe.xla is None:
        return precision, folder.record.get("xla")
    return precision, recipe.xla


def _most_tokens_at_once(model: TaskModel, feed: Feed, recipe: Recipe, usual: float) -> float:
    """Estimate the tokens in the fullest piece of a batch, given those in a replica's usual one."""
    rows = recipe.batch_size / model.distribute_strategy.num_replicas_in_sync
    likely = FULLEST * usual / recipe.accumulate + longest_sequence(model, feed)
    return min(likely, feed.examples.max_length * rows / recipe.accumulate)


def _needs_remat(model: TaskModel, activation_bytes: float, device: str) -> bool:
    memory = memory_of(model.distribute_strategy)
    if activation_bytes <= choices.free_bytes(memory, model.count_params()):
        return False
    log.info(
        "A batch could keep %.0f GB for its gradient, and the %s has %.0f GB in all, so "
        "each block is computed twice. If there is room after all, %s is faster.",
        activation_bytes / 1e9,
        device,
        memory / 1e9,
        argument("remat", False),
    )
    return True
