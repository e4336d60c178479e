"""A run's precision, compiler and remat. Unless they are given, its device and size decide.

`run.json` has the `precision` and the `xla` that were chosen, which a run that has begun keeps.
"""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from keras_bert_layers.devices import choices
from keras_bert_layers.devices.hardware import device_of, is_tpu, memory_of
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.run_folder import RunFolder
from keras_bert_layers.fitting.workers import Workers
from keras_bert_layers.jobs.recipes import Recipe
from keras_bert_layers.models.config import PRECISIONS
from keras_bert_layers.models.feeds import Feed, longest_sequence, work_of
from keras_bert_layers.models.task_model import TaskModel

log = logging.getLogger(__name__)

FULLEST = 1.3  # batch of a run, over the usual one


class Way(NamedTuple):
    precision: str
    xla: bool
    remat: bool


def check(recipe: Recipe, strategy: tf.distribute.Strategy) -> None:
    if recipe.precision not in ("auto", *PRECISIONS):
        raise InputError(
            f"{argument('precision')} must be auto, {', '.join(PRECISIONS)}; "
            f"not {recipe.precision!r}."
        )
    if recipe.xla is False and is_tpu(strategy):
        raise InputError(f"A TPU runs only compiled steps, so leave out {argument('xla', False)}.")


def keep_precision(settings: dict[str, Any], record: Mapping[str, Any]) -> None:
    """For a run that has begun, "auto" and the name of the precision that it has are the same."""
    asked = record["settings"].get("precision", "float32")
    if settings["precision"] in ("auto", record.get("precision")):
        settings["precision"] = asked


def settle(
    model: TaskModel, feed: Feed, steps: int, recipe: Recipe, folder: RunFolder, workers: Workers
) -> Way:
    """The chief chooses for all the workers."""
    device, work = device_of(model.distribute_strategy), work_of(model, feed, steps)

    def choose() -> Way:
        precision, xla = recipe.precision, recipe.xla
        if folder.steps():
            precision = folder.record.get("precision", folder.record["settings"]["precision"])
            xla = folder.record.get("xla") if xla is None else xla
        precision, xla = choices.precision_and_xla(device, work, precision, xla)
        folder.note(precision=precision, xla=xla)
        if recipe.remat is not None:
            return Way(precision, xla, recipe.remat)
        rows = recipe.batch_size / model.distribute_strategy.num_replicas_in_sync
        usual = FULLEST * work.tokens / recipe.accumulate + longest_sequence(model, feed)
        tokens = min(usual, feed.examples.max_length * rows / recipe.accumulate)
        needed = choices.activation_bytes(work, tokens, precision, xla)
        memory = memory_of(model.distribute_strategy)
        short = needed > choices.free_bytes(memory, model.count_params())
        if short:
            log.info(
                "A batch could keep %.0f GB for its gradient, and the %s has %.0f GB in all, so "
                "each block is computed twice. If there is room after all, %s is faster.",
                *(needed / 1e9, device.kind, memory / 1e9, argument("remat", False)),
            )
        return Way(precision, xla, short)

    return Way(*workers.on_chief(choose))
