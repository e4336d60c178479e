"""Which of a model's options its training data may decide.

`fit` and the commands both call `TaskModel.settle`, so that they make the same model.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.layers.base import set_untracked
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.tasks.task import Need, Task
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Openness:
    """By default, that of a loaded model.

    Attributes:
        given: the options that the user has chosen, which no data changes.
        new: whether the head has yet to be trained.
        settled: whether any rows have settled its options since it last trained.
        before: what the options that they changed were until then.
    """

    given: frozenset[str] = frozenset()
    new: bool = False
    settled: bool = False
    before: Mapping[str, Any] = field(default_factory=dict)

    def giving(self, *names: str) -> Openness:
        before = {name: value for name, value in self.before.items() if name not in names}
        return replace(self, given=self.given.union(names), before=before)

    def needs(self, task: Task, rows: Rows | None, tokenizer: Tokenizer | None) -> list[Need]:
        """The changes that training on some rows calls for. Without rows, those of any new head."""
        found = task.needs_when_new() if self.new else []
        if rows is not None and tokenizer is not None:
            found += task.needs(rows, tokenizer, self.new)
        return [
            need
            for need in found
            if need.option not in self.given and need.value != getattr(task, need.option)
        ]


def lower_case_if_uncased(encoder: Encoder) -> None:
    """For a new model on an encoder that is only pretrained, and whose casing nobody has chosen.

    Some checkpoints, such as bert-base-chinese, keep capitals although no token has one.
    """
    tokenizer = encoder.tokenizer
    if not (encoder.open_casing and tokenizer) or tokenizer.lowercase or tokenizer.pipeline:
        return
    if "a" in tokenizer.ids and "A" not in tokenizer.ids:
        log.info("%s has no capitals in its vocabulary, so texts are lower-cased.", encoder.source)
        set_untracked(encoder, tokenizer=tokenizer.replace(lowercase=True))
