"""Learning from a teacher's outputs (Hinton et al. 2015), and from labels where there are some."""

from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

import tensorflow as tf

from keras_bert_layers.backend import keras
from keras_bert_layers.fitting.objectives import Batch, Objective, Term
from keras_bert_layers.tasks.task import Tensors
from keras_bert_layers.workflows.distillation.teacher import States, Teacher, collecting_states

TEMPERATURE = 2.0
LABELS_WEIGHT = 0.5
STATES_WEIGHT = 10.0

Outputs: TypeAlias = Tensors | tf.Tensor  # a model's. A lone one may be bare


def soft_classes(student: tf.Tensor, teacher: tf.Tensor) -> tf.Tensor:
    """Compute the KL divergence between softened distributions, from logits on the last axis."""
    student = tf.nn.log_softmax(student / TEMPERATURE)
    teacher = tf.nn.log_softmax(teacher / TEMPERATURE)
    return TEMPERATURE**2 * tf.reduce_sum(tf.exp(teacher) * (teacher - student), axis=-1)


def soft_choices(student: tf.Tensor, teacher: tf.Tensor) -> tf.Tensor:
    """Compute `soft_classes` for each logit alone, as a choice between yes and no."""
    student = tf.stack([student, tf.zeros_like(student)], axis=-1)
    teacher = tf.stack([teacher, tf.zeros_like(teacher)], axis=-1)
    return soft_classes(student, teacher)


def relative_error(student: tf.Tensor, teacher: tf.Tensor) -> tf.Tensor:
    """Compute each vector's squared error, as a share of the teacher's own squared length."""
    student = tf.cast(student, tf.float32)
    teacher = tf.cast(teacher, tf.float32)
    errors = tf.reduce_sum(tf.square(student - teacher), axis=-1)
    return tf.math.divide_no_nan(errors, tf.reduce_sum(tf.square(teacher), axis=-1))


class Imitation(Objective):
    """A student's loss. Its terms are the teacher's outputs, any states, and any labels.

    A batch's targets are the task's `own`, whether each row is `labelled`, and any stored outputs
    of the `teacher`.

    Args:
        loss: for each row, as a task's `Teaching` declares it.
        names: of the model's outputs.
        own: the task's objective, if any row has labels.
    """

    exclusive = True

    def __init__(
        self,
        teacher: Teacher,
        loss: Callable[[Tensors, Tensors, Batch], tf.Tensor],
        names: Collection[str],
        own: Objective | None = None,
    ) -> None:
        self.teacher = teacher
        self.loss = loss
        self.names = names
        self.own = own
        terms = {"teacher": Term()}
        if teacher.blocks:
            terms["states"] = Term(STATES_WEIGHT)
            self.other_models = [teacher.model]
        if own:
            for name, term in own.terms.items():
                terms[name or "labels"] = Term(term.weight * LABELS_WEIGHT)
        self.terms = terms

    def counts(self, batch: Batch) -> list[tf.Tensor]:
        counts = [tf.reduce_sum(batch.row_weights)]
        if self.teacher.blocks:
            counts.append(tf.reduce_sum(tf.cast(batch.inputs["padding_mask"], tf.float32)))
        if self.own:
            counts += self.own.counts(_labelled(batch))
        return counts

    def sums(
        self, model: keras.Model, batch: Batch, training: bool
    ) -> tuple[list[tuple[tf.Tensor, tf.Tensor | float]], Outputs]:
        with collecting_states() as states:
            outputs = model(batch.inputs, training=training)
        teachers_outputs, teachers_states = self.teacher.answer(batch)
        further = []
        if teachers_states:
            further.append((_states_error(states, teachers_states), 0.0))
        own_batch = batch._replace(targets=batch.targets.get("own"))
        losses = self.loss(self._named(outputs), self._named(teachers_outputs), own_batch)
        if self.own:
            own_sums, _ = self.own.sums(_Replayed(model, outputs), _labelled(batch), training)
            further += own_sums
        return [(tf.reduce_sum(losses * batch.row_weights), 0.0), *further], outputs

    def _named(self, outputs: Outputs) -> Tensors:
        if isinstance(outputs, Mapping):
            return dict(outputs)
        return dict.fromkeys(self.names, outputs)


def _labelled(batch: Batch) -> Batch:
    """Return a batch with the task's own targets, in which rows with no label weigh nothing."""
    weights = batch.row_weights * batch.targets["labelled"]
    return Batch(batch.inputs, batch.targets["own"], weights)


def _states_error(student: States, teacher: list[tf.Tensor]) -> tf.Tensor:
    """Sum the error of a student's states over the real tokens, and average it over the blocks."""
    errors = []
    for (tokens, layout), target in zip(student, teacher, strict=True):
        errors.append(tf.reduce_sum(layout.unpack(relative_error(tokens, target)[:, None])))
    return tf.add_n(errors) / len(errors)


class _Replayed:
    """Stands in for a model and returns its outputs again, so that a batch runs only once."""

    def __init__(self, model: keras.Model, outputs: Outputs) -> None:
        self.head = model.head
        self.outputs = outputs

    def __call__(self, inputs: Tensors, training: bool) -> Outputs:
        return self.outputs
