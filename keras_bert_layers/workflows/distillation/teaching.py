"""How a model of each task teaches another. `teaching_embedders.py` has an embedder's way."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import tensorflow as tf

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.fitting.objectives import Batch, Objective
from keras_bert_layers.layers.pooling import PADDING_LOGIT
from keras_bert_layers.models.datasets import examples_of
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.body import Layers
from keras_bert_layers.tasks.classify.options import MULTI_CLASS, MULTI_LABEL, REGRESSION
from keras_bert_layers.tasks.classify.task import Classify
from keras_bert_layers.tasks.qa.task import AnswerQuestions
from keras_bert_layers.tasks.tag.losses import real_spans
from keras_bert_layers.tasks.tag.task import Tag
from keras_bert_layers.tasks.task import Task, Tensors
from keras_bert_layers.text.sentences import split_sentences
from keras_bert_layers.workflows.distillation.imitation import Imitation, soft_choices, soft_classes
from keras_bert_layers.workflows.distillation.teacher import Teacher

USUAL_WORDS = 25.0  # every word counts alike, and a usual sentence about as much as a row's label

TaskT = TypeVar("TaskT", bound=Task)


class Teaching(ABC, Generic[TaskT]):
    """What `kbl distill` needs of a task. A row that has no label has a `target` of None.

    Attributes:
        teaches_states: whether a student of the teacher's own blocks also learns their states.
        open_options: those that `Task.needs` settles from any labels, if the teacher's are None.
    """

    teaches_states: ClassVar[bool] = True
    open_options: ClassVar[Sequence[str]] = ()

    def __init__(self, task: TaskT) -> None:
        self.task = task

    @abstractmethod
    def loss(self, student: Tensors, teacher: Tensors, batch: Batch) -> tf.Tensor:
        """Return each row's loss, from the two models' outputs."""

    def schema(self) -> Schema:
        """Return the columns to read."""
        return self.task.schema(labelled=True)._replace(needs_label=False)

    def pieces(self, text: str) -> list[str]:
        """Split a text that has no label into rows."""
        return [text]

    def for_fingerprint(self, target: Any) -> dict[str, object]:
        """Return a row's target in the form in which a run's fingerprint has it."""
        return {"labels": target}

    def for_student(self, teacher_width: int, width: int) -> TaskT:
        """Return the options of a student whose encoder has another width."""
        return self.task

    def lesson(
        self, rows: Rows, student: TaskModel, teacher: Teacher
    ) -> tuple[Examples, Objective]:
        """Return the student's examples, with the teacher's outputs among them, and its loss."""
        examples = examples_of(student, rows)
        outputs = teacher.stored_outputs(rows, examples)
        if outputs:
            with student.distribute_strategy.scope():
                self.start(student.head, teacher.model.head, outputs)
        labelled = np.array([target is not None for target in rows["target"]])
        own = self.task.objective() if labelled.any() else None
        if examples.origins is not None:  # a row may have become several examples
            labelled = labelled[examples.origins]
        targets = {
            "teacher": outputs,
            "own": examples.targets,
            "labelled": tf.constant(labelled, tf.float32),
        }
        objective = Imitation(teacher, self.loss, self.task.outputs, own)
        return replace(examples, targets=targets), objective

    def start(self, head: Layers, teachers_head: Layers, outputs: Tensors) -> None:
        """Give a student's head its first weights, from the teacher's head and outputs."""


class TeachClassify(Teaching[Classify]):
    def loss(self, student: Tensors, teacher: Tensors, batch: Batch) -> tf.Tensor:
        if self.task.kind == MULTI_CLASS:
            return soft_classes(student["logits"], teacher["logits"])
        if self.task.kind == MULTI_LABEL:
            by_label = soft_choices(student["logits"], teacher["logits"])
        else:
            by_label = tf.math.squared_difference(student["logits"], teacher["logits"])
        return tf.reduce_mean(by_label, axis=1)

    def for_fingerprint(self, target: Any) -> dict[str, object]:
        if self.task.kind == REGRESSION:
            return {"labels": target}
        return {"labels": np.take(self.task.labels, np.int64(target)).tolist()}

    def start(self, head: Layers, teachers_head: Layers, outputs: Tensors) -> None:
        """Start from how often the teacher gives each label."""
        answers = outputs["logits"]
        if self.task.kind == MULTI_CLASS:
            answers = tf.nn.softmax(answers)
        elif self.task.kind == MULTI_LABEL or self.task.is_logit:
            answers = tf.sigmoid(answers)
        self.task.start(head, [(answers.numpy(), None)])


class TeachTag(Teaching[Tag]):
    def loss(self, student: Tensors, teacher: Tensors, batch: Batch) -> tf.Tensor:
        if self.task.max_entity_length:
            real = real_spans(batch.targets, self.task.max_entity_length)
            by_span = soft_choices(student["logits"], teacher["logits"])
            return tf.reduce_sum(tf.where(real, by_span, 0.0), (1, 2, 3))
        by_token = soft_classes(student["logits"], teacher["logits"])
        return tf.reduce_sum(tf.where(batch.targets >= 0, by_token, 0.0), 1) / USUAL_WORDS

    def pieces(self, text: str) -> list[str]:
        return [sentence.strip() for sentence in split_sentences(text)]

    def for_fingerprint(self, target: Any) -> dict[str, object]:
        return {"entities": [[start, end, kind] for kind, start, end in target.entities]}

    def start(self, head: Layers, teachers_head: Layers, outputs: Tensors) -> None:
        """Start from how often the teacher gives each tag, and from any CRF's transitions."""
        if self.task.head != "spans":
            best = tf.argmax(outputs["logits"].flat_values, axis=-1)
            self.task.start(head, [(best.numpy(), None)])
        if "crf" in head:
            head["crf"].set_weights(teachers_head["crf"].get_weights())


class TeachAnswering(Teaching[AnswerQuestions]):
    open_options = ("allow_no_answer",)

    def loss(self, student: Tensors, teacher: Tensors, batch: Batch) -> tf.Tensor:
        real = batch.inputs["padding_mask"] > 0
        losses = []
        for name in self.task.outputs:
            losses.append(soft_classes(student[name], tf.where(real, teacher[name], PADDING_LOGIT)))
        return tf.add_n(losses) / len(losses)

    def for_fingerprint(self, target: Any) -> dict[str, object]:
        located = [answer for answer in target if answer.start is not None]
        if target and not located:
            return {}
        texts = [answer.text for answer in located]
        return {"answers": {"text": texts, "answer_start": [answer.start for answer in located]}}
