"""Learning from a teacher's outputs (Hinton et al. 2015), and from labels where there are some."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from keras_bert_layers.backend import Tensor, keras, tf
from keras_bert_layers.fitting.objectives import Batch, Objective, Term

TEMPERATURE = 2.0
LABELS_WEIGHT = 0.5


def soft_classes(ours: Tensor, theirs: Tensor) -> Tensor:
    """The divergence between softened distributions over the last axis."""
    ours, theirs = (tf.nn.log_softmax(x / TEMPERATURE) for x in (ours, theirs))
    return TEMPERATURE**2 * tf.reduce_sum(tf.exp(theirs) * (theirs - ours), axis=-1)


def soft_choices(ours: Tensor, theirs: Tensor) -> Tensor:
    """`soft_classes` for each logit alone, as a choice between yes and no."""
    return soft_classes(*(tf.stack([x, tf.zeros_like(x)], axis=-1) for x in (ours, theirs)))


class Imitation(Objective):
    """Targets are the `teacher`'s outputs, the task's `own`, and whether each row is `labelled`.

    Args:
        loss: for each row, as a task's `Teaching` declares it.
        own: the task's objective, if any row has labels.
    """

    exclusive = True

    def __init__(self, loss: Callable[..., Tensor], own: Objective | None) -> None:
        self.loss, self.own = loss, own
        terms = own.terms.items() if own else ()
        self.terms = {"teacher": Term()} | {
            name or "labels": Term(term.weight * LABELS_WEIGHT) for name, term in terms
        }

    def counts(self, batch: Batch) -> list[Tensor]:
        own = self.own.counts(self._labelled(batch)) if self.own else []
        return [tf.reduce_sum(batch.row_weights), *own]

    def sums(self, model: keras.Model, batch: Batch, training: bool) -> tuple[Sequence[Any], Any]:
        outputs, theirs = model(batch.inputs, training=training), batch.targets["teacher"]
        ours = outputs if isinstance(outputs, Mapping) else dict.fromkeys(theirs, outputs)
        losses = self.loss(ours, theirs, batch._replace(targets=batch.targets.get("own")))
        own: Sequence[Any] = []
        if self.own:
            own, _ = self.own.sums(_Replayed(model, outputs), self._labelled(batch), training)
        return [(tf.reduce_sum(losses * batch.row_weights), 0.0), *own], outputs

    def _labelled(self, batch: Batch) -> Batch:
        weights = batch.row_weights * batch.targets["labelled"]
        return Batch(batch.inputs, batch.targets["own"], weights)


class _Replayed:
    """Stands in for a model and returns its outputs again, so that a batch runs only once."""

    def __init__(self, model: keras.Model, outputs: Any) -> None:
        self.head, self.outputs = model.head, outputs

    def __call__(self, inputs: Any, training: bool) -> Any:
        return self.outputs
