"""Keeping a `kbl.dataset` in step with the model that reads it, whose options its rows settle."""

from __future__ import annotations

from keras_bert_layers.backend import keras
from keras_bert_layers.errors import InputError
from keras_bert_layers.models.feeds import FEEDS, Made, is_dataset
from keras_bert_layers.tasks.options import SHAPES_EXAMPLES


def _made(x: object) -> Made | None:
    """Return how `x` was made, if it is a task model's `kbl.dataset`."""
    if is_dataset(x) and x in FEEDS:
        return FEEDS[x].made
    return None


def settled_by(model: keras.Model, x: object, held_out: object) -> object:
    """Settle the model's open options by its training data, and return that data."""
    x = up_to_date(model, x)
    made = _made(x)
    if made is None:
        validation = _made(held_out)
        settled_by_validation = validation is not None and validation.settled
        if is_dataset(x) and (settled_by_validation or not model.openness.new):
            _refuse_unmet_needs(model, held_out)
        model.settle(None)
    elif not (made.settled and made.is_for(model) and made.task == model.task):
        model.settle(made.rows)
    return up_to_date(model, x)


def _refuse_unmet_needs(model: keras.Model, held_out: object) -> None:
    """Refuse to train if the rows of one of this model's datasets call for other options.

    A `kbl.dataset` that was mapped or repeated hides its rows, and cannot be made again.
    """
    for source in list(FEEDS):
        made = _made(source)
        if source is held_out or made is None or not made.is_for(model):
            continue
        for need in model.needs(made.rows):
            raise InputError(
                f"{need.reason} in a kbl.dataset of this model's. Give `fit` that dataset as it "
                f"is; or set `model.{need.option} = {need.value}`, or to the value that it should "
                "keep, and make the dataset again."
            )


def up_to_date(model: keras.Model, x: object) -> object:
    """Return `x`, or a new `kbl.dataset` if the model would now make another of its rows."""
    made = _made(x)
    if made is None:
        return x
    if made.is_for(model):
        same = made.task.values_of(SHAPES_EXAMPLES) == model.task.values_of(SHAPES_EXAMPLES)
    elif type(made.task) is type(model.task):
        same = made.task == model.task and made.tokenizer == model.tokenizer
    else:
        raise InputError(
            f"This kbl.dataset is for the task {made.task.name}. Make one for this model."
        )
    return x if same else made.again(model)
