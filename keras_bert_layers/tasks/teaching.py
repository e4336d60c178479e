"""How a model of some task teaches another (Hinton et al. 2015)."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.fitting.imitation import Imitation, LiveTeacher
from keras_bert_layers.fitting.objectives import Batch, Objective
from keras_bert_layers.tasks.task import Task, Tensors

# Given rows with or without targets: the student's examples, and the teacher's outputs for them.
Ask = Callable[[Rows], tuple[Examples, Tensors]]


class Teaching:
    """What `kbl distill` needs of a task. A row that has no label has a `target` of None."""

    def __init__(self, task: Any, live: LiveTeacher | None = None) -> None:
        self.task, self.live = task, live

    def loss(self, ours: Tensors, theirs: Tensors, batch: Batch) -> Tensor:
        """For each row, from the student's outputs and the teacher's."""
        raise NotImplementedError

    def recorded(self, target: Any) -> Row:
        """A row's target, as it enters the fingerprint by which a run knows its data."""
        return {"labels": target}

    def pieces(self, text: str) -> list[str]:
        """The rows that an unlabelled text gives."""
        return [text]

    def for_student(self, teacher_width: int, width: int) -> Task:
        """The options of a student whose encoder has another width."""
        return self.task

    def settled_by(self, rows: Sequence[Row]) -> Task:
        """The student's options, with any that the teacher left open decided by the labels."""
        return self.task

    def lesson(self, rows: Rows, ask: Ask) -> tuple[Examples, Objective]:
        """The student's data and objective: the teacher's outputs, and any labels."""
        examples, outputs = ask(rows)
        labelled = np.array([target is not None for target in rows["target"]])
        own = self.task.objective() if labelled.any() else None
        labelled = labelled if examples.origins is None else labelled[examples.origins]
        marks = tf.constant(labelled, tf.float32)
        targets = {"teacher": outputs, "own": examples.targets, "labelled": marks}
        return replace(examples, targets=targets), Imitation(
            self.loss, self.task.outputs, own, self.live
        )

    def start(self, head: Mapping[str, Any], teachers: Mapping[str, Any], outputs: Tensors) -> None:
        """Give a student's head its first weights, from the teacher's head and outputs."""
