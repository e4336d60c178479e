"""Several tasks on one text, which is tokenized and encoded once."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, Self, TypedDict, TypeVar, cast

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.types import Answer, Row
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.metrics.agreement import Agreement
from keras_bert_layers.models.kinds import task_named
from keras_bert_layers.tasks.abilities import (
    ChecksHead,
    ChecksVersions,
    TakesWords,
    WeighsClasses,
    breaking_changes,
    prefixes_of,
    width_may_change,
)
from keras_bert_layers.tasks.body import Body, Layers
from keras_bert_layers.tasks.embed.task import Embed
from keras_bert_layers.tasks.lost_text import FLAGS
from keras_bert_layers.tasks.options import Options, Trait
from keras_bert_layers.tasks.tag import answers
from keras_bert_layers.tasks.tag.task import Tag
from keras_bert_layers.tasks.task import (
    DEFAULT,
    Output,
    Predict,
    Prepared,
    Scored,
    Setup,
    Task,
    TensorRow,
    Tensors,
)
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.text.vectors import count_at
from keras_bert_layers.workflows.multitask import learning, scores
from keras_bert_layers.workflows.multitask.branches import branch_out, layers_of
from keras_bert_layers.workflows.multitask.reading import HeadLabels

T = TypeVar("T")

# What no head may be called, as answers and tables use these names.
TAKEN = ("text", "words", "count", "invalid", *FLAGS, "rows", "confidence", "line", "row")


class StoredTask(TypedDict):
    """A head as it is stored: the name of its task, and its options."""

    task: str
    options: Options


class _Windows(NamedTuple):
    """What `finish` needs of a request that taggers read in windows.

    Attributes:
        by_tagger: the request as each tagger prepared it.
        firsts: the number of each text's first window.
    """

    by_tagger: Mapping[str, Prepared]
    firsts: Tensor


@dataclass(frozen=True, kw_only=True)
class JointTasks(Task, WeighsClasses, TakesWords, ChecksHead, ChecksVersions):
    """The task of a MultiTask. `tasks` has each head, by its name.

    The model has an output of that name for each. An answer's tensors are called `NAME.FIELD`.
    """

    name = "multitask"
    labels_by_output = True
    label = HeadLabels({})  # `schema` gives it the heads

    tasks: dict[str, StoredTask] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, task in self.heads.items():
            _check(name, task)

    @cached_property
    def heads(self) -> dict[str, Task]:
        """Each head's task, with the maximum length that they share."""
        heads = {}
        for name, stored in self.tasks.items():
            options = {**stored["options"], "max_length": self.max_length}
            heads[name] = task_named(stored["task"], options)
        return heads

    @property
    def learners(self) -> dict[str, Task]:
        """The heads that learn from labels. An embedder only answers."""
        return {name: task for name, task in self.heads.items() if not isinstance(task, Embed)}

    @property
    def taggers(self) -> dict[str, Tag]:
        return {name: task for name, task in self.heads.items() if isinstance(task, Tag)}

    @property
    def outputs(self) -> Mapping[str, Output]:  # type: ignore[override]
        return {name: next(iter(task.outputs.values())) for name, task in self.heads.items()}

    @property
    def lists(self) -> tuple[str, ...]:  # type: ignore[override]
        lists = []
        for name, task in self.heads.items():
            lists += [f"{name}.{key}" for key in task.lists]
        return tuple(lists)

    @property
    def nested(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.heads)

    @property
    def rate_factor(self) -> float:  # type: ignore[override]
        return max(task.rate_factor for task in self.heads.values())

    def build(self, body: Body) -> dict[str, Tensor]:
        if body.encoder.tokenizer:
            self._require_same_windows(body.encoder.tokenizer)
        return branch_out(body, self.heads)

    def _require_same_windows(self, tokenizer: Tokenizer) -> None:
        taggers = self.taggers.values()
        if len({task.window(tokenizer.template, self.max_length) for task in taggers}) > 1:
            raise InputError(
                "These taggers would cut a long text into different windows. Give them the same "
                "head, or a max_entity_length of at most an eighth of max_length."
            )

    def schema(self, labelled: bool) -> Schema:
        label = None
        if labelled:
            label = HeadLabels({name: task.label for name, task in self.learners.items()})
        return Schema(label=label, words=bool(self.taggers))

    def with_targets(self, rows: Rows) -> Rows:
        return learning.with_targets(rows, self.learners, scored=False)

    def for_scoring(self, rows: Rows) -> Rows:
        return learning.with_targets(rows, self.learners, scored=True)

    def values_of(self, trait: Trait) -> dict[str, Any]:
        """Return the heads' options that have this trait, each as `HEAD.OPTION`."""
        return _flat({name: task.values_of(trait) for name, task in self.heads.items()})

    def classes_per_target(self) -> NoReturn:
        raise InputError("Each head has its own classes, so give sample_weight, as a dict by head.")

    def examples(self, rows: Rows, tokenizer: Tokenizer) -> Examples:
        return learning.examples(rows, self.learners, tokenizer)

    def objective(self, weights: Mapping[str, float] | None = None) -> learning.Joined:
        return learning.Joined(self.learners, weights or {})

    def require_ready(self, head: Layers) -> None:
        for name, task in self.heads.items():
            if isinstance(task, ChecksHead):
                task.require_ready(layers_of(head, name))

    def signatures(self) -> dict[str, tuple[str, ...]]:
        if self.taggers:
            return Tag().signatures()
        return super().signatures()

    def request(self, asked: Row, signatures: Collection[str]) -> Row:
        if self.taggers:
            return Tag().request(asked, signatures)
        return asked

    def prepare(self, setup: Setup, texts: Tensors) -> Prepared:
        """With a tagger, a long text is read in windows. The other heads read only its first."""
        if not self.taggers:
            return super().prepare(setup, texts)
        split = answers.split(setup, texts)
        by_tagger = {name: answers.prepare(x, setup, split) for name, x in self.taggers.items()}
        shared = next(iter(by_tagger.values()))  # all have the same windows
        counts = count_at(shared.kept.owners, tf.size(split.text))
        some_read_only_first = len(by_tagger) < len(self.heads)

        def shrink(outputs: Tensors) -> Tensors:
            shrunk = {name: x.shrink({"logits": outputs[name]}) for name, x in by_tagger.items()}
            others = {name: x for name, x in outputs.items() if name not in by_tagger}
            return others | _flat(shrunk)

        windows = _Windows(by_tagger, tf.cumsum(counts, exclusive=True))
        return Prepared(shared.inputs, (counts > 1) & some_read_only_first, windows, shrink)

    def finish(self, setup: Setup, outputs: Tensors, prepared: Prepared) -> Tensors:
        windows: _Windows | None = prepared.kept
        by_head = {}
        truncated = [prepared.truncated]
        for name, task in self.heads.items():
            own_setup = setup._replace(head=layers_of(setup.head, name))
            if windows and name in windows.by_tagger:
                answer = task.finish(own_setup, _part(outputs, name), windows.by_tagger[name])
            else:
                output = outputs[name]
                if windows:
                    output = tf.gather(output, windows.firsts)
                answer = task.finish(own_setup, dict.fromkeys(task.outputs, output), prepared)
            truncated.append(answer.pop("truncated", prepared.truncated))
            by_head[name] = answer
        return _flat(by_head) | {"truncated": tf.reduce_any(truncated, axis=0)}

    def decode(self, answer: TensorRow, asked: Row) -> Answer:
        heads = self.heads.items()
        return cast(Answer, {name: task.decode(_part(answer, name), asked) for name, task in heads})

    def score(self, rows: Rows, predict: Predict) -> Scored:
        return scores.score(rows, self.learners, predict)

    def breaking_changes(self, old: Self) -> Iterator[str]:
        for name, head in old.heads.items():
            if name not in self.heads:
                yield f"there would be no head {name}"
                continue
            for change in breaking_changes(head, self.heads[name]):
                yield f"in {name}, {change}"

    def width_may_change(self, output: str) -> bool:
        head = self.heads.get(output.partition(".")[0])
        if head is None:
            return bool(self.lists)
        return width_may_change(head, output)

    def agreement(self) -> Agreement:
        return scores.worst_of({name: task.agreement() for name, task in self.heads.items()})


def _check(name: str, task: Task) -> None:
    """Refuse a head whose name is not plain, or that would read other tokens than the rest."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or name in TAKEN:
        raise InputError(
            f"A head's name has letters from A to Z, digits and _, and is none of "
            f"{', '.join(TAKEN)}. {name!r} will not do."
        )
    if len(task.signatures()[DEFAULT]) > 1:
        cause = "takes pairs"
    elif getattr(task, "prefix", "") or any(prefixes_of(task).values()):
        cause = "puts a prompt before its text"
    elif getattr(task, "long_texts", "start") != "start":
        cause = "has long_texts"
    else:
        return
    raise InputError(f"All heads must read the same tokens, and {name} {cause}.")


def _flat(by_head: Mapping[str, Mapping[str, T]]) -> dict[str, T]:
    """Join each head's values into one dict, under names like `HEAD.KEY`."""
    flat: dict[str, T] = {}
    for head, values in by_head.items():
        flat |= {f"{head}.{key}": value for key, value in values.items()}
    return flat


def _part(flat: Mapping[str, T], head: str) -> dict[str, T]:
    """Take one head's values out of such a dict."""
    prefix = f"{head}."
    return {key.removeprefix(prefix): x for key, x in flat.items() if key.startswith(prefix)}
