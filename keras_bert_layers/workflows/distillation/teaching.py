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
from keras_bert_layers.fitting.objectives import Batch, Objective
from keras_bert_layers.layers.pooling import PADDING_LOGIT
from keras_bert_layers.tasks.classify.labels import MULTI_CLASS, MULTI_LABEL, REGRESSION
from keras_bert_layers.tasks.classify.task import Classify
from keras_bert_layers.tasks.tag.losses import real_spans
from keras_bert_layers.tasks.tag.task import Tag
from keras_bert_layers.tasks.task import Task, Tensors
from keras_bert_layers.text.sentences import split_sentences
from keras_bert_layers.workflows.distillation.imitation import (
    Imitation,
    LiveTeacher,
    soft_choices,
    soft_classes,
)

USUAL_WORDS = 25.0  # every word counts alike, and a usual sentence about as much as a row's label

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


class TeachClassify(Teaching):
    task: Classify

    def loss(self, ours: Tensors, theirs: Tensors, batch: Batch) -> Tensor:
        if self.task.kind == MULTI_CLASS:
            return soft_classes(ours["logits"], theirs["logits"])
        each = soft_choices if self.task.kind == MULTI_LABEL else tf.math.squared_difference
        return tf.reduce_mean(each(ours["logits"], theirs["logits"]), axis=1)

    def recorded(self, target: Any) -> Row:
        if self.task.kind == REGRESSION:
            return {"labels": target}
        return {"labels": np.take(self.task.labels, np.int64(target)).tolist()}

    def start(self, head: Mapping[str, Any], teachers: Mapping[str, Any], outputs: Tensors) -> None:
        """A new head starts from how often the teacher gives each label."""
        answers = outputs["logits"]
        if self.task.kind == MULTI_CLASS:
            answers = tf.nn.softmax(answers)
        elif self.task.kind == MULTI_LABEL or self.task.is_logit:
            answers = tf.sigmoid(answers)
        self.task.start(head, [(answers.numpy(), None)])


class TeachTag(Teaching):
    task: Tag

    def loss(self, ours: Tensors, theirs: Tensors, batch: Batch) -> Tensor:
        if self.task.max_entity_length:
            real = real_spans(batch.targets, self.task.max_entity_length)
            each = tf.where(real, soft_choices(ours["logits"], theirs["logits"]), 0.0)
            return tf.reduce_sum(each, (1, 2, 3))
        each = tf.where(batch.targets >= 0, soft_classes(ours["logits"], theirs["logits"]), 0.0)
        return tf.reduce_sum(each, 1) / USUAL_WORDS

    def recorded(self, target: Any) -> Row:
        return {"entities": [[start, end, kind] for kind, start, end in target.entities]}

    def pieces(self, text: str) -> list[str]:
        return [sentence.strip() for sentence in split_sentences(text)]

    def start(self, head: Mapping[str, Any], teachers: Mapping[str, Any], outputs: Tensors) -> None:
        """From how often the teacher gives each tag. No output shows a CRF's transitions."""
        best = tf.argmax(outputs["logits"].flat_values, axis=-1)
        if self.task.head != "spans":
            self.task.start(head, [(best.numpy(), None)])
        if "crf" in head:
            head["crf"].set_weights(teachers["crf"].get_weights())


class TeachAnswering(Teaching):
    def loss(self, ours: Tensors, theirs: Tensors, batch: Batch) -> Tensor:
        real = batch.inputs["padding_mask"] > 0
        names = self.task.outputs
        each = [soft_classes(ours[x], tf.where(real, theirs[x], PADDING_LOGIT)) for x in names]
        return tf.add_n(each) / len(names)

    def settled_by(self, rows: Sequence[Row]) -> Task:
        unanswered = any("target" in row and not row["target"] for row in rows)
        if unanswered and self.task.allow_no_answer is None:
            return replace(self.task, allow_no_answer=True)
        return self.task

    def recorded(self, target: Any) -> Row:
        found = [answer for answer in target if answer.start is not None]
        stored = {"text": [x.text for x in found], "answer_start": [x.start for x in found]}
        return {"answers": stored} if found or not target else {}
