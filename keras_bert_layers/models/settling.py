"""Which of a model's options its training data may decide.

`fit` and the commands both call `WithOptions.settle`, so that they make the same model.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.base import set_untracked
from keras_bert_layers.models.encoder import Encoder, TokenModel
from keras_bert_layers.tasks.options import SHAPES_MODEL, Need
from keras_bert_layers.tasks.task import Task
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Openness:
    """Which of a model's options its data may still settle. The defaults are a loaded model's.

    Attributes:
        given: the options that the user has chosen, which no data changes.
        new: whether the head has yet to be trained.
        settled: whether any rows have settled its options since it last trained.
        before: what the options that they changed were until then.
    """

    given: frozenset[str] = frozenset()
    new: bool = False
    settled: bool = False
    before: Mapping[str, object] = field(default_factory=dict)

    def giving(self, *names: str) -> Openness:
        """Count some more options as chosen by the user."""
        before = {name: value for name, value in self.before.items() if name not in names}
        return replace(self, given=self.given.union(names), before=before)

    def needs(self, task: Task, rows: Rows | None, tokenizer: Tokenizer | None) -> list[Need]:
        """List the changes that training on the rows calls for, or without rows any new head."""
        found = task.needs_when_new() if self.new else []
        if rows is not None and tokenizer is not None:
            found += task.needs(rows, tokenizer, self.new)
        return [
            need
            for need in found
            if need.option not in self.given and need.value != getattr(task, need.option)
        ]


class WithOptions(TokenModel):
    """A model whose attributes are its task's options, which may be set or settled."""

    TASK: ClassVar[type[Task]]

    encoder: Encoder  # or a user's `Wrapped` model, which has the attributes that training reads
    task: Task
    openness: Openness

    def __getattr__(self, name: str) -> Any:
        if "task" in vars(self) and name in self.TASK.__dataclass_fields__:
            return getattr(self.task, name)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name == "remat":  # which would otherwise change nothing
            raise InputError("Set remat on the encoder, or on each EncoderBlock, not on the model.")
        if name in ("task", "openness"):
            set_untracked(self, **{name: value})
        elif "task" in vars(self) and name in self.TASK.option_names():
            self._change(**{name: value})
            self.openness = self.openness.giving(name)
        else:
            super().__setattr__(name, value)

    def _change(self, **options: Any) -> None:
        old = self.task
        new = replace(old, **options)
        if old.values_of(SHAPES_MODEL) != new.values_of(SHAPES_MODEL):
            self._build_again(new)
        self.task = new

    def _build_again(self, task: Task) -> None:
        raise NotImplementedError

    def needs(self, rows: Rows | None) -> list[Need]:
        """List the changes to its options that training on some rows calls for."""
        return self.openness.needs(self.task, rows, self.encoder.tokenizer)

    def settle(self, rows: Rows | None) -> None:
        """Make those changes, in place of any that other rows have made since it last trained."""
        if rows is not None:
            self.unsettle()
            self.openness = replace(self.openness, settled=True)
        needs = self.needs(rows)
        before = {need.option: getattr(self.task, need.option) for need in needs}
        for need in needs:
            log.info("%s, so %s is %s.", need.reason, need.option, need.value)
        self._change(**{need.option: need.value for need in needs})
        self.openness = replace(self.openness, before=before | dict(self.openness.before))

    def unsettle(self) -> None:
        """Undo what `settle` has changed since the model last trained."""
        self._change(**self.openness.before)
        self.openness = replace(self.openness, settled=False, before={})

    def take_openness_of(self, original: Self) -> None:
        """Leave open in a copy what is open in the original, though its constructor got all."""
        self.openness = original.openness

    def count_as_trained(self) -> None:
        """Mark a model that is about to get stored weights, or has just got them."""
        self.openness = Openness()


def lower_case_if_uncased(encoder: Encoder) -> None:
    """Lower-case texts if the vocabulary has no capitals, and nobody has chosen the casing.

    Some checkpoints, such as bert-base-chinese, keep capitals although no token has one.
    """
    tokenizer = encoder.tokenizer
    if not (encoder.open_casing and tokenizer) or tokenizer.lowercase or tokenizer.pipeline:
        return
    if "a" in tokenizer.ids and "A" not in tokenizer.ids:
        log.info("%s has no capitals in its vocabulary, so texts are lower-cased.", encoder.source)
        set_untracked(encoder, tokenizer=tokenizer.replace(lowercase=True))
