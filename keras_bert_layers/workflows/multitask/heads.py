"""New heads whose labels are found in their training data."""

from collections.abc import Mapping
from typing import Any

from keras_bert_layers.data.opening import as_table
from keras_bert_layers.data.reading import read_rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.errors import InputError, refuse_unknown
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.models.task_models import Classifier, Tagger
from keras_bert_layers.workflows.multitask.learning import own_rows
from keras_bert_layers.workflows.multitask.reading import HeadLabels

Described = str | Mapping[str, object]  # a task's name, or that and the keywords of its model

LEARNERS: dict[str, type[TaskModel]] = {x.TASK.name: x for x in (Classifier, Tagger)}
INTENT_AND_SLOTS = {"intent": "classify", "slots": "tag"}
KEYWORDS = ("text", "words", "labels", "encoding", "offsets")


def heads_for(
    encoder: Encoder,
    data: object,
    heads: Mapping[str, Described] | None,
    columns: Mapping[str, object],
) -> dict[str, TaskModel]:
    """Build each head as `kbl finetune` would for its column alone."""
    refuse_unknown(columns, KEYWORDS, "MultiTask.for_data")
    if not isinstance(encoder, Encoder):
        raise InputError(f"The heads need an Encoder, not a {type(encoder).__name__}.")
    heads = INTENT_AND_SLOTS if heads is None else heads
    if not (isinstance(heads, Mapping) and heads):
        raise InputError(f"heads is a dict of tasks by name, as in {INTENT_AND_SLOTS}.")
    wanted = {name: _kind_and_options(name, described) for name, described in heads.items()}
    tasks = {name: kind.TASK() for name, (kind, _) in wanted.items()}
    labels = HeadLabels({name: task.label for name, task in tasks.items()})
    schema = Schema(label=labels, words=any(task.schema(True).words for task in tasks.values()))
    rows = read_rows(as_table(data, schema, keywords=columns), schema)

    built = {}
    for name, (kind, options) in wanted.items():
        own = own_rows(rows, name)
        if own is None:
            raise InputError(f"{rows.origin.name} has no labels for the head {name}.")
        try:
            found = tasks[name].suited_to(own, options).options()
        except InputError as error:
            if "kind=" not in str(error):
                raise
            example = {name: {"task": kind.TASK.name, "kind": "multi-class"}}
            raise InputError(f"{error} Here that goes in heads=, as in {example}.") from error
        decided = {key: found[key] for key in ("labels", "kind") if key in found}
        built[name] = kind(encoder, **decided | options)
    return built


def _kind_and_options(name: str, described: Described) -> tuple[type[TaskModel], dict[str, Any]]:
    options: dict[str, Any] = {"task": described}
    if isinstance(described, Mapping):
        options = dict(described)
    task = options.pop("task", None)
    if not (isinstance(task, str) and task in LEARNERS):
        raise InputError(f"The task of the head {name} is {' or '.join(LEARNERS)}, not {task!r}.")
    return LEARNERS[task], options
