"""Distillation for embedders. The teacher embeds each text once, and any pairs teach as well."""

import math
from dataclasses import replace
from itertools import chain

import numpy as np
import tensorflow as tf

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.types import Row, with_roles
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.fitting.objectives import Batch, Objective
from keras_bert_layers.models.datasets import examples_of
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.embed.losses import Similarity, end_to_end
from keras_bert_layers.tasks.embed.task import TEXTS, Embed
from keras_bert_layers.tasks.task import Tensors
from keras_bert_layers.workflows.distillation.imitation import (
    LABELS_WEIGHT,
    Imitation,
    relative_error,
)
from keras_bert_layers.workflows.distillation.teacher import Teacher
from keras_bert_layers.workflows.distillation.teaching import Teaching


class TaughtSimilarity(Similarity):
    """Targets also have the `teacher`'s vectors, and whether each row is `labelled`."""

    exclusive = True

    def total(self, vectors: tf.Tensor, targets: Tensors, weights: tf.Tensor) -> tf.Tensor:
        gaps = tf.reduce_mean(relative_error(vectors, targets["teacher"]), axis=1)
        own = super().total(vectors, targets, weights * targets["labelled"])
        # Unscaled, it counts in cosines as the gaps do, and the student keeps the teacher's space.
        return tf.reduce_sum(gaps * weights) + LABELS_WEIGHT * own / self.scale


class TeachEmbed(Teaching[Embed]):
    teaches_states = False  # its vectors are states already

    def loss(self, student: Tensors, teacher: Tensors, batch: Batch) -> tf.Tensor:
        return relative_error(student["embedding"], teacher["embedding"])

    def schema(self) -> Schema:
        """Read single texts too."""
        return super().schema()._replace(inputs=TEXTS[:1], optional=TEXTS[1:])

    def for_student(self, teacher_width: int, width: int) -> Embed:
        """Add a layer that gives vectors of the teacher's size, so each can search the other's."""
        if self.task.dense or width == teacher_width:
            return self.task
        return replace(self.task, dense=[[teacher_width, "identity"]])

    def lesson(
        self, rows: Rows, student: TaskModel, teacher: Teacher
    ) -> tuple[Examples, Objective]:
        records = [_without_gaps(row) for row in rows.records(*TEXTS, "target")]
        pairs = [row for row in records if "text_pair" in row]
        if len({frozenset(row) for row in pairs}) > 1:
            raise InputError("The files of pairs must all have scores, all negatives, or neither.")
        texts = list(dict.fromkeys(chain.from_iterable(map(self._prompted, records))))
        text_rows = Rows.of([{"text": text} for text in texts])
        singles = examples_of(student, text_rows)
        outputs = teacher.stored_outputs(text_rows, singles)
        if not pairs:
            targets = {"teacher": outputs, "labelled": tf.zeros(len(texts))}
            objective = Imitation(teacher, self.loss, self.task.outputs)
            return replace(singles, targets=targets), objective
        examples = self._paired_examples(pairs, texts, singles, outputs["embedding"])
        task = self.task
        return examples, TaughtSimilarity(task.similarity, task.normalize, task.dimensions)

    def _paired_examples(
        self, pairs: list[Row], texts: list[str], singles: Examples, vectors: tf.Tensor
    ) -> Examples:
        """Make an example of each pair. The other texts fill as wide ones, which have no label."""
        number_of = {text: number for number, text in enumerate(texts)}
        paired = []
        for row in pairs:
            paired.append([number_of[text] for text in self._prompted(row)])
        width = len(paired[0])
        lone = np.setdiff1d(np.arange(len(texts)), paired)
        unlabelled = math.ceil(len(lone) / width)
        groups = np.concatenate([paired, np.resize(lone, (unlabelled, width))])

        numbers = tf.constant(groups, tf.int32)
        targets = {
            "texts": numbers + 1,
            "teacher": lambda batch: tf.gather(vectors, tf.gather(numbers, batch)),
            "labelled": tf.constant(np.pad(np.ones(len(pairs)), (0, unlabelled)), tf.float32),
        }
        if "target" in pairs[0]:
            scores = np.array([row["target"] for row in pairs])
            targets["score"] = tf.constant(np.pad(scores, (0, unlabelled)), tf.float32)
        token_ids = [tf.gather(singles.token_ids, column) for column in groups.T]
        return end_to_end(token_ids, targets)

    def _prompted(self, row: Row) -> list[str]:
        """Return a row's texts, as the model is to read them."""
        prompts = self.task.prompts
        if "text_pair" not in row:
            return [prompts.get(self.task.default_prompt or "", "") + row["text"]]
        first, later = (prompts.get(x or "", "") for x in self.task.prompt_names("target" in row))
        texts = [first + row["text"], later + row["text_pair"]]
        if "negative" in row:
            # An empty one repeats the positive, which the loss never takes for a negative.
            texts.append(later + (row["negative"] or row["text_pair"]))
        return texts


def _without_gaps(row: Row) -> Row:
    return with_roles(row, [role for role, value in row.items() if value is not None])
