"""Distillation for embedders. The teacher embeds each text once, and any pairs teach as well."""

import math
from dataclasses import replace

import numpy as np

from keras_bert_layers.backend import Tensor, tf
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.fitting.objectives import Batch, Objective
from keras_bert_layers.tasks.embed.losses import Similarity, end_to_end
from keras_bert_layers.tasks.embed.task import TEXTS, Embed
from keras_bert_layers.tasks.task import Tensors
from keras_bert_layers.workflows.distillation.imitation import (
    LABELS_WEIGHT,
    Imitation,
    relative_error,
)
from keras_bert_layers.workflows.distillation.teaching import Ask, Teaching


class TaughtSimilarity(Similarity):
    """Targets also have the `teacher`'s vectors, and whether each row is `labelled`."""

    exclusive = True

    def total(self, vectors: Tensor, targets: Tensors, weights: Tensor) -> Tensor:
        gaps = tf.reduce_mean(relative_error(vectors, targets["teacher"]), axis=1)
        own = super().total(vectors, targets, weights * targets["labelled"])
        # Unscaled, it counts in cosines as the gaps do, and the student keeps the teacher's space.
        return tf.reduce_sum(gaps * weights) + LABELS_WEIGHT * own / self.scale


class TeachEmbed(Teaching):
    task: Embed

    def loss(self, ours: Tensors, theirs: Tensors, batch: Batch) -> Tensor:
        return relative_error(ours["embedding"], theirs["embedding"])

    def for_student(self, teacher_width: int, width: int) -> Embed:
        """A last layer gives vectors of the teacher's size, so each can search the other's."""
        if self.task.dense or width == teacher_width:
            return self.task
        return replace(self.task, dense=[[teacher_width, "identity"]])

    def lesson(self, rows: Rows, ask: Ask) -> tuple[Examples, Objective]:
        """Texts with no pair share rows of the same width, which have no label."""
        records = rows.records(*TEXTS, "target")
        records = [{role: x for role, x in row.items() if x is not None} for row in records]
        pairs = [row for row in records if "text_pair" in row]
        if len({frozenset(row) for row in pairs}) > 1:
            raise InputError("The files of pairs must all have scores, all negatives, or neither.")
        distinct = dict.fromkeys(text for row in records for text in self._prompted(row))
        singles, theirs = ask(Rows.of([{"text": text} for text in distinct]))
        if not pairs:
            targets = {"teacher": theirs, "labelled": tf.zeros(len(distinct))}
            return replace(singles, targets=targets), Imitation(self.loss, self.task.outputs)
        place = {text: number for number, text in enumerate(distinct)}
        paired = np.array([[place[text] for text in self._prompted(row)] for row in pairs])
        lone, width = np.setdiff1d(np.arange(len(place)), paired), paired.shape[1]
        groups = np.concatenate([paired, np.resize(lone, (math.ceil(len(lone) / width), width))])
        numbers, more = tf.constant(groups, tf.int32), (0, len(groups) - len(pairs))
        targets = {
            "texts": numbers + 1,
            "teacher": lambda batch: tf.gather(theirs["embedding"], tf.gather(numbers, batch)),
            "labelled": tf.constant(np.pad(np.ones(len(pairs)), more), tf.float32),
        }
        if "target" in pairs[0]:
            scores = [row["target"] for row in pairs]
            targets["score"] = tf.constant(np.pad(scores, more), tf.float32)
        ids = [tf.gather(singles.token_ids, column) for column in groups.T]
        return end_to_end(ids, targets), TaughtSimilarity(
            self.task.similarity, self.task.normalize, self.task.dimensions
        )

    def _prompted(self, row: Row) -> list[str]:
        """A row's texts, as the model is to read them."""
        names = [self.task.default_prompt] * 2
        if "text_pair" in row:
            names = [*self.task.prompt_names("target" in row)]
        first, later = (self.task.prompts.get(name or "", "") for name in names)
        # A row with no negative repeats its positive, which is never taken for its negative.
        others = (row[role] or row["text_pair"] for role in TEXTS[1:] if role in row)
        return [first + row["text"], *(later + text for text in others)]
