"""Which task a checkpoint is for. Its tensors decide; its config only breaks ties."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

from keras_bert_layers.checkpoints.assembly import Checkpoint
from keras_bert_layers.checkpoints.families import Family
from keras_bert_layers.checkpoints.families.spec import Settings
from keras_bert_layers.checkpoints.notes import Notes
from keras_bert_layers.errors import InputError, first_few
from keras_bert_layers.models.kinds import MODELS, head_named, stored_heads
from keras_bert_layers.tasks.options import Options

log = logging.getLogger(__name__)


def promised_by(settings: Settings, family: Family) -> tuple[str | None, Options]:
    """Return the task that a config's `architectures` names, and the options that it implies."""
    known = {}
    for task, head in stored_heads().items():
        for name, implied in head.classes.items():
            if family.has_class(name):
                known[family.class_prefix + name] = task, implied
    for architecture in settings.get("architectures") or ():
        name = architecture.removeprefix("TF")
        if name in known:
            return known[name]
    return None, {}


def with_head(
    body: Checkpoint, notes: Notes, promised: str | None = None, stated: Options | None = None
) -> Checkpoint:
    """Return the checkpoint with its task and options.

    Args:
        promised: the task that the format's own config names.
        stated: the options that this config has a place for.
    """
    stated = stated or {}
    task = _task(body, promised or notes.task, stated)
    if task is None:
        return body
    checkpoint = replace(body, task=task)
    head = head_named(task)
    options = {}
    # Another library may have given the model a new head, and carried our notes along.
    if task == notes.task:
        for name, value in notes.options.items():
            if name not in head.own_weights or checkpoint.holds(head.own_weights[name]):
                options[name] = value
    for name in head.in_config + head.shown_by_config:
        if stated.get(name) is not None:
            options[name] = stated[name]
    for layer in head.optional:
        options[layer] = checkpoint.holds(f"{layer}/kernel", f"{layer}/bias")
    if "labels" in head.in_config:
        options["labels"] = _labels(checkpoint, head.identifying_weights, options.get("labels"))
    return replace(checkpoint, options=options)


def _task(body: Checkpoint, promised: str | None, stated: Options) -> str | None:
    """Return the task whose head the tensors are, or None for a bare encoder."""
    heads = stored_heads()
    names = {task: body.head_names(task, *head.identifying_weights) for task, head in heads.items()}
    found = [task for task in heads if body.tensors.keys() & names[task]]
    if promised and _keeps_promise(body, promised, found):
        return promised
    if promised and names[promised]:
        log.warning(
            "%s promises a head but lacks its tensors, so it loads without it: %s.",
            body.source,
            first_few(names[promised], 8),
        )
    if not found:
        return None

    alike = [task for task in found if names[task] == names[found[0]]]
    if len(alike) == 1:
        return alike[0]
    if len(alike) == 2:
        return _texts_or_tokens(body, alike, stated)
    classes = ", ".join(_class_of(body, task) for task in alike)  # ModernBERT's are all alike
    raise InputError(
        f'{body.source} does not say which head it has. In its config, set "architectures" to '
        f"a list of one of {classes}."
    )


def _keeps_promise(body: Checkpoint, promised: str, found: Sequence[str]) -> bool:
    """Whether the tensors suit the promised task, given the tasks whose heads were `found`."""
    head = head_named(promised)
    if promised in found or replace(body, task=promised).holds(*head.own_weights.values()):
        return True
    return not (found or head.identifying_weights)


def _class_of(body: Checkpoint, task: str) -> str:
    """Return the name of transformers' class for a task, in the checkpoint's family."""
    return body.family.class_prefix + next(iter(head_named(task).classes))


def has_tags(labels: Sequence[object]) -> bool:
    """Whether labels mark the starts and insides of entities, as only a tagger's do."""
    return any(str(label).startswith(("B-", "I-")) for label in labels)


def texts_and_tokens(tasks: Iterable[str]) -> tuple[str, str]:
    """Of two tasks, return the one that labels texts, and then the one that labels tokens."""
    of_texts, of_tokens = sorted(tasks, key=lambda task: MODELS[task].TASK().outputs_per_token)
    return of_texts, of_tokens


def _texts_or_tokens(body: Checkpoint, tasks: Sequence[str], stated: Options) -> str:
    """Choose between a classifier and a tagger, whose heads have the same tensors."""
    of_texts, of_tokens = texts_and_tokens(tasks)
    # Only a head for texts uses a pooler. So it is none if the pooler is missing or was not trained
    # with it, and it is one if the pooler has a name that belongs to such a head.
    pooler = next(iter(body.head_names(of_texts, "pooler/kernel")), "")
    if has_tags(stated.get("labels") or ()) or pooler not in (body.trained or body.tensors):
        return of_tokens
    if body.trained or stated.get("kind") or pooler not in body.naming.names("pooler/kernel"):
        return of_texts
    first = _class_of(body, of_texts)
    second = _class_of(body, of_tokens)
    raise InputError(
        f"{body.source} does not say whether its head labels texts or tokens. In its config, set "
        f'"architectures" to ["{first}"] for texts, or to ["{second}"] for tokens.'
    )


def _labels(checkpoint: Checkpoint, paths: Sequence[str], names: list[str] | None) -> list[str]:
    """Return the labels' names, which must be as many as the head has outputs."""
    kernel, bias = map(checkpoint.tensors.get, checkpoint.naming.names(*paths))
    if not (kernel and bias and len(bias.shape) == 1):
        return names or ["0", "1"]  # assembly will say what is wrong
    (count,) = bias.shape
    if names and len(names) != count:
        raise InputError(
            f"{checkpoint.source} names {len(names)} labels, but its head has {count} outputs."
        )
    return names or [f"LABEL_{index}" for index in range(count)]
