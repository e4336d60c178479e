"""Several tasks on one text, which is tokenized and encoded once."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn, Self

from keras_bert_layers.backend import Tensor, keras, tf
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.schema import Schema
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
from keras_bert_layers.tasks.body import Body
from keras_bert_layers.tasks.embed.task import Embed
from keras_bert_layers.tasks.lost_text import FLAGS
from keras_bert_layers.tasks.options import Trait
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
    Tensors,
)
from keras_bert_layers.text.tokenizer import Tokenizer
from keras_bert_layers.text.vectors import count_at
from keras_bert_layers.workflows.multitask import learning, scores
from keras_bert_layers.workflows.multitask.branches import branch_out, layers_of
from keras_bert_layers.workflows.multitask.reading import HeadLabels

TAKEN = ("text", "words", "count", "invalid", *FLAGS, "rows", "confidence", "line", "row")


@dataclass(frozen=True, kw_only=True)
class JointTasks(Task, WeighsClasses, TakesWords, ChecksHead, ChecksVersions):
    """`tasks` has each head's `task` and `options`, by its name.

    The model has an output of that name for each. An answer's tensors are called `NAME.FIELD`.
    """

    name = "multitask"
    labels_by_output = True
    label = HeadLabels({})  # `schema` gives it the heads

    tasks: dict[str, Row] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, task in self.heads.items():
            _check(name, task)

    @cached_property
    def heads(self) -> dict[str, Task]:
        length = {"max_length": self.max_length}
        return {k: task_named(x["task"], x["options"] | length) for k, x in self.tasks.items()}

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
        return tuple(f"{name}.{key}" for name, task in self.heads.items() for key in task.lists)

    @property
    def nested(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.heads)

    @property
    def rate_factor(self) -> float:  # type: ignore[override]
        return max(task.rate_factor for task in self.heads.values())

    def build(self, body: Body) -> dict[str, Tensor]:
        template = body.encoder.tokenizer and body.encoder.tokenizer.template
        taggers = self.taggers.values() if template else ()
        if len({task.window(template, self.max_length) for task in taggers}) > 1:
            raise InputError(
                "These taggers would cut a long text into different windows. Give them the same "
                "head, or a max_entity_length of at most an eighth of max_length."
            )
        return branch_out(body, self.heads)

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

    def require_ready(self, head: Mapping[str, keras.layers.Layer]) -> None:
        for name, task in self.heads.items():
            if isinstance(task, ChecksHead):
                task.require_ready(layers_of(head, name))

    def signatures(self) -> dict[str, tuple[str, ...]]:
        return Tag().signatures() if self.taggers else super().signatures()

    def request(self, asked: Row, signatures: Collection[str]) -> Row:
        return Tag().request(asked, signatures) if self.taggers else asked

    def prepare(self, setup: Setup, texts: Tensors) -> Prepared:
        """With a tagger, a long text is read in windows. The other heads read its first."""
        if not self.taggers:
            return super().prepare(setup, texts)
        split = answers.split(setup, texts)
        each = {name: answers.prepare(task, setup, split) for name, task in self.taggers.items()}
        first = next(iter(each.values()))
        windows = count_at(first.kept.owners, tf.size(split.text))
        only_first = len(each) < len(self.heads)

        def shrink(outputs: Tensors) -> Tensors:
            small = {name: x.shrink({"logits": outputs[name]}) for name, x in each.items()}
            return {name: x for name, x in outputs.items() if name not in each} | _flat(small)

        kept = each, tf.cumsum(windows, exclusive=True)
        return Prepared(first.inputs, (windows > 1) & only_first, kept, shrink)

    def finish(self, setup: Setup, outputs: Tensors, prepared: Prepared) -> Tensors:
        (each, firsts), found, cut = (
            prepared.kept or (dict[str, Prepared](), None),
            {},
            [prepared.truncated],
        )
        for name, task in self.heads.items():
            if name in each:
                own = _part(outputs, name)
            else:
                x = outputs[name] if firsts is None else tf.gather(outputs[name], firsts)
                own = dict.fromkeys(task.outputs, x)
            its = setup._replace(head=layers_of(setup.head, name))
            found[name] = task.finish(its, own, each.get(name, prepared))
            cut.append(found[name].pop("truncated", cut[0]))
        return _flat(found) | {"truncated": tf.reduce_any(cut, axis=0)}

    def decode(self, answer: Row, asked: Row) -> Row:
        return {name: task.decode(_part(answer, name), asked) for name, task in self.heads.items()}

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
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or name in TAKEN:
        raise InputError(
            f"A head's name has letters from A to Z, digits and _, and is none of "
            f"{', '.join(TAKEN)}. {name!r} will not do."
        )
    causes = {
        "takes pairs": len(task.signatures()[DEFAULT]) > 1,
        "puts a prompt before its text": any(
            [*prefixes_of(task).values(), getattr(task, "prefix", "")]
        ),
        "has long_texts": getattr(task, "long_texts", "start") != "start",
    }
    if cause := next(filter(causes.get, causes), None):
        raise InputError(f"All heads must read the same tokens, and {name} {cause}.")


def _flat(by_head: Mapping[str, Row]) -> Row:
    return {f"{name}.{key}": x for name, values in by_head.items() for key, x in values.items()}


def _part(values: Mapping[str, Any], head: str) -> Row:
    own = (item for item in values.items() if item[0].startswith(f"{head}."))
    return {key.removeprefix(f"{head}."): x for key, x in own}
