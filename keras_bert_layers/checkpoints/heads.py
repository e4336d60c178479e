"""Which task a checkpoint is for. Its tensors decide; its config only breaks ties."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from keras_bert_layers.checkpoints.assembly import Checkpoint, listed
from keras_bert_layers.checkpoints.notes import Notes
from keras_bert_layers.errors import InputError

log = logging.getLogger(__name__)

NSP = ("nsp/kernel", "nsp/bias")
CLASSIFIER = ("classifier/kernel", "classifier/bias")
HEADS = {
    "qa": ("span/kernel", "span/bias"),
    "classify": CLASSIFIER,
    "tag": CLASSIFIER,
    "pretrain": (
        "mlm/dense/kernel",
        "mlm/dense/bias",
        "mlm/norm/scale",
        "mlm/norm/offset",
        "mlm/bias",
    ),
    "embed": (),
}


def with_head(
    checkpoint: Checkpoint,
    notes: Notes,
    promised: str | None = None,
    stated: Mapping[str, Any] | None = None,
) -> Checkpoint:
    """The checkpoint with its task and options.

    Args:
        promised: the task that the format's own config names.
        stated: what that config says of a classifier's `labels`, `kind` and `dropout`.
    """
    promised, stated = promised or notes.task, stated or {}
    task = _task(checkpoint, promised, stated.get("labels") or ())
    # Another library may have given the model a new head and carried our notes along.
    options = dict(notes.options) if task == notes.task else {}
    if task == "pretrain":
        options["nsp"] = checkpoint.holds(*NSP)
    elif task in ("classify", "tag"):
        options |= {name: value for name, value in stated.items() if value is not None}
        options["labels"] = _labels(checkpoint, options.get("labels"))
        if task == "tag":
            options.pop("kind", None)
    return replace(checkpoint, task=task, options=options)


def _task(checkpoint: Checkpoint, promised: str | None, labels: Sequence[str]) -> str | None:
    found = [task for task, paths in HEADS.items() if checkpoint.holds(*paths)]
    if promised in found or (promised == "embed" and not found):
        return promised
    if promised and (missing := checkpoint.names(*HEADS[promised])):
        log.warning(
            "%s promises a head but lacks its tensors, so it loads without it: %s.",
            checkpoint.source,
            listed(missing),
        )
    if found[:1] != ["classify"]:
        return next(iter(found), None)
    tags = any(str(label).startswith(("B-", "I-")) for label in labels)
    task = "tag" if tags or not checkpoint.holds("pooler/kernel") else "classify"
    log.warning(
        "%s does not say whether its head labels texts or tokens; it loads as a %s.",
        checkpoint.source,
        "Tagger" if task == "tag" else "Classifier",
    )
    return task


def _labels(checkpoint: Checkpoint, names: Sequence[str] | None) -> Sequence[str]:
    """The labels' names, which must be as many as the head has outputs."""
    kernel, bias = (checkpoint.tensors.get(name) for name in checkpoint.names(*CLASSIFIER))
    if not (kernel and bias and len(bias.shape) == 1):
        return names or ["0", "1"]  # assembly will say what is wrong
    (count,) = bias.shape
    if names and len(names) != count:
        raise InputError(
            f"{checkpoint.source} names {len(names)} labels, but its head has {count} outputs."
        )
    return names or [f"LABEL_{index}" for index in range(count)]
