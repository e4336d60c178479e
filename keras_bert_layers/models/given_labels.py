"""What a function's arguments make of an embedder: shorter vectors, or a classifier."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from keras_bert_layers.data.label_names import read_labels
from keras_bert_layers.data.opening import is_file
from keras_bert_layers.data.table import Listed
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.models.rebuilding_heads import with_task
from keras_bert_layers.models.task_models import Classifier, Embedder, Tagger, label_names

RUN_ON = re.compile(
    r"([,;:]|  ) *\S+ \S+ \S|[,;:，；：][^\x00-\x7f]{6}"
)  # a mark, and then a phrase


def with_dimensions(model: Any, dimensions: int | None) -> Any:
    if dimensions is None:
        return model
    if not isinstance(model, Embedder):
        cause = (
            "an export, whose vectors are fixed" if is_file(model) else f"a {type(model).__name__}"
        )
        raise InputError(
            f"{argument('dimensions')} cuts an embedder's vectors, and this is {cause}."
        )
    return with_task(model, replace(model.task, cut_to=dimensions))


def with_labels(model: Any, labels: Any, kind: str | None) -> Any:
    """`labels` are a file, or as a Classifier takes them. A head that has them stays as it is."""
    if labels is None and kind is None:
        return model
    if isinstance(model, Classifier | Tagger):
        _require_own(model, labels, kind)
        return model
    if labels is None:
        raise InputError(f"{argument('kind')} goes with an embedder and {argument('labels')}.")
    if not isinstance(model, Embedder):
        what = "an export" if is_file(model) else f"a {type(model).__name__}"
        raise InputError(
            f"{argument('labels')} makes a classifier of an embedder, and this model is {what}."
        )
    if is_file(labels) or isinstance(labels, Listed):
        labels = read_labels(labels).descriptions
        if not any(labels.values()) and all(map(RUN_ON.search, labels)):
            raise InputError(
                f"In {argument('labels')}, {quote(next(iter(labels)))} could be one name, or a "
                "name and its description. Put a tab between each name and its description."
            )
    if isinstance(labels, Mapping | list | tuple) and len(labels) < 2 and kind != "multi-label":
        raise InputError(
            f"{argument('labels')} needs two or more names to choose from, one on each line."
        )
    return Classifier(model, labels, kind=kind)


def names_of_outputs(labels: Any) -> list[str]:
    """From a list, or from a file, whose lines are in the order of their numbers."""
    if not (is_file(labels) or isinstance(labels, Listed)):
        return label_names(labels)
    names = read_labels(labels).names
    if all(map(str.isdecimal, names)):
        return [names[number] for number in sorted(names, key=int)]
    return list(names.values())


def _require_own(model: Classifier | Tagger, labels: Any, kind: str | None) -> None:
    """A trained head's outputs cannot be given another meaning."""
    what = type(model).__name__
    if is_file(labels):
        labels = read_labels(labels)
    if labels is not None and names_of_outputs(labels) != model.labels:
        raise InputError(
            f"{argument('labels')} makes a classifier of an embedder, and this model is a {what} "
            f"with labels of its own: {first_few(model.labels, 10)}."
        )
    descriptions = labels.descriptions if isinstance(labels, Listed) else labels
    if isinstance(descriptions, Mapping) and any(descriptions.values()):
        raise InputError(
            f"Only an embedder reads the descriptions in {argument('labels')}, and this model is "
            f"a {what}. Give the names alone."
        )
    own_kind = model.kind if isinstance(model, Classifier) else None
    if kind not in (None, own_kind):
        described = f"{own_kind} {what}" if own_kind else what
        raise InputError(f"{argument('kind', kind)} does not fit this model, a {described}.")
