"""The head of an adapter that PEFT saved. Its files hold the weights, but not what they mean."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keras_bert_layers.checkpoints.families import Family, Naming
from keras_bert_layers.checkpoints.formats import huggingface
from keras_bert_layers.checkpoints.formats.huggingface import CROSS_ENCODER, PROBLEM_TYPES
from keras_bert_layers.checkpoints.heads import has_tags, promised_by, texts_and_tokens
from keras_bert_layers.checkpoints.notes import SECTION
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.io.model_files import ADAPTER_CONFIG
from keras_bert_layers.io.storage import optional_json, reading
from keras_bert_layers.models.given_labels import names_of_outputs
from keras_bert_layers.models.kinds import head_named, head_of, stored_heads
from keras_bert_layers.models.task_model import OurModel
from keras_bert_layers.tasks.classify.options import MULTI_CLASS, MULTI_LABEL, REGRESSION

Settings = dict[str, Any]  # a transformers config

_PLACEHOLDER = re.compile(r"LABEL_\d+")  # transformers' name for a label that nobody named


@dataclass(frozen=True)
class GivenHead:
    """What a user says of a head. It counts only where the files do not say.

    Attributes:
        labels: a file or a list of names.
        tasks: those whose heads the caller would use; by default all. Nothing is asked about
            another head.
    """

    labels: Any = None
    kind: str | None = None
    tasks: Collection[str] | None = None

    def would_use(self, task: str) -> bool:
        """Whether the caller would use a head of this task, and so needs its labels."""
        if self.tasks is None:
            return _has_labels(task)
        return task in self.tasks


@dataclass(frozen=True)
class Adapter:
    """An adapter's files, with each tensor under its name in a whole model.

    Attributes:
        config: its `adapter_config.json`.
        whole: the tensors that replace the base's.
        changes: those that are added to the base's.
        bare: whether it was trained in a model with no head.
    """

    folder: Path
    source: str
    family: Family
    config: Mapping[str, Any]
    whole: Mapping[str, np.ndarray]
    changes: Mapping[str, np.ndarray]
    bare: bool

    def outputs(self, task: str) -> int:
        """The number of outputs of its own head for this task, or 0 if it has none."""
        if not head_named(task).peft_type:
            return 0
        naming = Naming(huggingface.FORM, head_named(task), self.family)
        for name in naming.names(*naming.head.identifying_weights):
            if name in self.whole:
                return len(self.whole[name])
        return 0


def settings_over(base: OurModel, adapter: Adapter, given: GivenHead) -> tuple[Settings, OurModel]:
    """The config of the adapted model, and what it is made from: the base, or only its encoder."""
    stated = optional_json(adapter.folder / "config.json")
    stated |= huggingface.cross_encoder_settings(adapter.folder)
    name = _named_class(adapter) or _class_of_own_head(adapter, stated, given)
    architectures = [adapter.family.class_prefix + (name or "Model")]
    task, _ = promised_by({"architectures": architectures}, adapter.family)
    has_new_labels = task is not None and _has_labels(task) and adapter.outputs(task) > 0

    of_base = huggingface.settings_for(base)
    if name:
        keeps_head = architectures == of_base["architectures"] and not has_new_labels
        # transformers gives a masked LM the head of a base that has two.
        shares_weights = keeps_head or (not has_new_labels and _task_of(base) == task)
    else:
        keeps_head = head_of(base).sentence_modules or not adapter.bare
        shares_weights = keeps_head
    if keeps_head:
        ours = of_base
    else:
        ours = huggingface.settings_for(base.encoder) | {"architectures": architectures}
    # A config that was saved beside an adapter still names the class of the base.
    settings = ours | stated | {key: ours[key] for key in ("architectures", SECTION)}
    if task and has_new_labels and given.would_use(task):
        settings |= _meaning_of_outputs(base, adapter, task, stated, given)
    return settings, base if shares_weights else base.encoder


def _has_labels(task: str) -> bool:
    return "labels" in head_named(task).in_config


def _has_kinds(task: str) -> bool:
    """Whether a task's head may be multi-class, multi-label or a regression."""
    return "kind" in head_named(task).in_config


def _peft_tasks() -> list[str]:
    """Return the tasks that PEFT has a name for, with those that have labels first."""
    tasks = [task for task, head in stored_heads().items() if head.peft_type]
    return sorted(tasks, key=_has_labels, reverse=True)


def _task_of(model: OurModel) -> str | None:
    task = getattr(model, "task", None)
    return task.name if task else None


def _class_for(task: str) -> str:
    return next(iter(head_named(task).classes))


def _named_class(adapter: Adapter) -> str | None:
    """The transformers class that the adapter's config names, without the family's name."""
    for task in _peft_tasks():
        if adapter.config.get("task_type") == head_named(task).peft_type:
            return _class_for(task)
    with reading(adapter.folder / ADAPTER_CONFIG):
        mapped = str((adapter.config.get("auto_mapping") or {}).get("base_model_class"))
    for head in stored_heads().values():
        for name in head.classes:
            if mapped.endswith(name):
                return name
    return None


def _class_of_own_head(adapter: Adapter, stated: Settings, given: GivenHead) -> str | None:
    """For a config that names no class. Heads for texts and for tokens can look the same."""
    tasks = [task for task in _peft_tasks() if adapter.outputs(task)]
    if not tasks:
        return None
    if len(tasks) == 1 or not any(map(given.would_use, tasks)):
        return _class_for(tasks[0])
    of_texts, of_tokens = texts_and_tokens(filter(_has_labels, _peft_tasks()))
    if given.kind or stated.get("problem_type"):
        return _class_for(of_texts)
    if has_tags(_stated_names(stated) or _given_names(given)):
        return _class_for(of_tokens)
    choices = " or ".join(f'"{head_named(task).peft_type}"' for task in tasks)
    raise InputError(
        f"{adapter.source} is an adapter with a head, and does not say whether that head labels "
        f"texts or tokens. For texts, give {argument('labels')} and {argument('kind')}. Or set "
        f'"task_type" in its {ADAPTER_CONFIG} to {choices}.'
    )


def _stated_names(stated: Settings) -> list[str]:
    names = [str(name) for name in (stated.get("id2label") or {}).values()]
    return [] if all(map(_PLACEHOLDER.fullmatch, names)) else names


def _given_names(given: GivenHead) -> list[str]:
    return [] if given.labels is None else names_of_outputs(given.labels)


def _meaning_of_outputs(
    base: OurModel, adapter: Adapter, task: str, stated: Settings, given: GivenHead
) -> Settings:
    """The labels and the kind of a new head, where a config beside the adapter lacks them."""
    count = adapter.outputs(task)
    with reading(adapter.folder / "config.json"):
        has_names = bool(_stated_names(stated))
    has_kind = bool(stated.get("problem_type") or stated.keys() & CROSS_ENCODER)
    lone_score = count == 1 and given.kind != MULTI_LABEL
    is_score = _has_kinds(task) and (lone_score or given.kind == REGRESSION)
    lacks_names = not (has_names or is_score or given.labels is not None)
    # As in a whole model's config, several names with no problem_type are multi-class.
    is_usual = has_names and count > 1
    lacks_kind = _has_kinds(task) and not (has_kind or is_usual or given.kind)
    if lacks_names or lacks_kind:
        raise _unsaid(adapter.source, count, lacks_names, lacks_kind)

    settings: Settings = {}
    if not has_names and given.labels is not None:
        names = _given_names(given)
        if len(names) != count:
            raise InputError(
                f"{argument('labels')} has {len(names)} names, but the head of the adapter "
                f"{adapter.source} has {count} outputs."
            )
        settings["id2label"] = dict(enumerate(names))
    if _has_kinds(task) and given.kind and not has_kind:
        if given.kind not in PROBLEM_TYPES:
            raise InputError(f"{argument('kind')} is one of {', '.join(PROBLEM_TYPES)}.")
        settings["problem_type"] = PROBLEM_TYPES[given.kind]
        scores_pairs = _task_of(base) == task and base.pairs and base.kind == REGRESSION
        if scores_pairs and given.kind == REGRESSION:
            settings[CROSS_ENCODER[1]] = {"activation_fn": huggingface.IDENTITY}
    return settings


def _unsaid(source: str, count: int, lacks_names: bool, lacks_kind: bool) -> InputError:
    needs = []
    if lacks_names:
        needs.append(f"{argument('labels')} with a name for each output, in their order")
    if lacks_kind and count == 1:
        score = argument("kind", REGRESSION)
        chance = f"{argument('kind', MULTI_LABEL)} and {argument('labels')}"
        needs.append(f"{score} for the output as it is, or {chance} for its sigmoid")
    elif lacks_kind:
        needs.append(f"{argument('kind', MULTI_CLASS)} or {argument('kind', MULTI_LABEL)}")
    outputs = "one output" if count == 1 else f"{count} outputs"
    return InputError(
        f"{source} is an adapter with a head of {outputs}, and PEFT does not record what a head "
        f"means. Give {'; and '.join(needs)}. `kbl convert` can store that in a whole model."
    )
