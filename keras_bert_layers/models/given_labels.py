"""What the arguments `labels` and `kind` do to a model that is loaded, run or exported."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from keras_bert_layers.backend import keras
from keras_bert_layers.data.label_names import read_labels
from keras_bert_layers.data.opening import is_file
from keras_bert_layers.data.table import Listed
from keras_bert_layers.errors import InputError, argument, first_few
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.models.task_models import label_names
from keras_bert_layers.tasks.abilities import NamedLabels

M = TypeVar("M")  # a model, or the name of an export
GivenLabels = Any  # a file, what was read from one, or whatever `Classifier` takes


class LabelUse(NamedTuple):
    """What a workflow makes of some model that is given labels.

    Attributes:
        model: the class of the models that it takes.
        does: for messages, what `labels=` then does.
        apply: returns the new model, given the model, the labels and the kind.
    """

    model: type[TaskModel]
    does: str
    apply: Callable[[keras.Model, GivenLabels, str | None], TaskModel]


LABEL_USES: list[LabelUse] = []


def use_of_labels(model: object) -> LabelUse | None:
    """Return what labels would make of this model, if anything."""
    return next((use for use in LABEL_USES if isinstance(model, use.model)), None)


def with_labels(model: M, labels: GivenLabels, kind: str | None) -> M | TaskModel:
    """Return the model that the arguments ask for. One that has these labels stays as it is."""
    if labels is None and kind is None:
        return model
    if isinstance(model, TaskModel) and isinstance(model.task, NamedLabels):
        _require_own(model, labels, kind)
        return model
    if labels is None:
        raise InputError(f"{argument('kind')} goes with {argument('labels')}, which {_purpose()}.")
    use = use_of_labels(model)
    if use is None:
        what = "an export" if is_file(model) else f"a {type(model).__name__}"
        raise InputError(f"{argument('labels')} {_purpose()}, and this model is {what}.")
    return use.apply(model, labels, kind)


def names_of_outputs(labels: GivenLabels) -> list[str]:
    """Return the names in a list, or those in a file in the order of their numbers."""
    if not (is_file(labels) or isinstance(labels, Listed)):
        return label_names(labels)
    names = read_labels(labels).names
    if all(map(str.isdecimal, names)):
        return [names[number] for number in sorted(names, key=int)]
    return list(names.values())


def _purpose() -> str:
    return " or ".join(use.does for use in LABEL_USES) or "names the outputs of an adapter's head"


def _require_own(model: TaskModel, labels: GivenLabels, kind: str | None) -> None:
    """Refuse to give a trained head's outputs another meaning."""
    what = type(model).__name__
    if is_file(labels):
        labels = read_labels(labels)
    if labels is not None and names_of_outputs(labels) != model.labels:
        raise InputError(
            f"{argument('labels')} {_purpose()}, and this model is a {what} "
            f"with labels of its own: {first_few(model.labels, 10)}."
        )
    descriptions = labels.descriptions if isinstance(labels, Listed) else labels
    if isinstance(descriptions, Mapping) and any(descriptions.values()):
        raise InputError(
            f"Only an embedder reads the descriptions in {argument('labels')}, and this model is "
            f"a {what}. Give the names alone."
        )
    own_kind = model.options().get("kind")
    if kind not in (None, own_kind):
        described = f"{own_kind} {what}" if own_kind else what
        raise InputError(f"{argument('kind', kind)} does not fit this model, a {described}.")
