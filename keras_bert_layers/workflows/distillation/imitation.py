"""Learning from a teacher's outputs (Hinton et al. 2015), and from labels where there are some."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from keras_bert_layers.backend import Tensor, keras, tf
from keras_bert_layers.fitting.objectives import Batch, Objective, Term
from keras_bert_layers.layers.padding import Padded
from keras_bert_layers.layers.stack import observing_blocks

TEMPERATURE = 2.0
LABELS_WEIGHT = 0.5
STATES_WEIGHT = 10.0

States = list[tuple[Tensor, Padded]]  # each block's matrix of tokens, with its layout


@contextmanager
def recording_states() -> Iterator[States]:
    """Collect the output of each block that runs in a `with` block."""
    states: States = []
    with observing_blocks(lambda tokens, layout: states.append((tokens, layout))):
        yield states


def soft_classes(ours: Tensor, theirs: Tensor) -> Tensor:
    """The divergence between softened distributions over the last axis."""
    ours, theirs = (tf.nn.log_softmax(x / TEMPERATURE) for x in (ours, theirs))
    return TEMPERATURE**2 * tf.reduce_sum(tf.exp(theirs) * (theirs - ours), axis=-1)


def soft_choices(ours: Tensor, theirs: Tensor) -> Tensor:
    """`soft_classes` for each logit alone, as a choice between yes and no."""
    return soft_classes(*(tf.stack([x, tf.zeros_like(x)], axis=-1) for x in (ours, theirs)))


def relative_error(ours: Tensor, theirs: Tensor) -> Tensor:
    """The squared error of each vector, as a share of the teacher's own squared length."""
    ours, theirs = (tf.cast(x, tf.float32) for x in (ours, theirs))
    errors = tf.reduce_sum(tf.square(ours - theirs), axis=-1)
    return tf.math.divide_no_nan(errors, tf.reduce_sum(tf.square(theirs), axis=-1))


class LiveTeacher(NamedTuple):
    """A teacher that runs on each batch, as its states are too many to keep (Jiao et al. 2020).

    Attributes:
        blocks: for each of the student's blocks, the number of the one whose states it learns.
    """

    model: keras.Model
    blocks: Sequence[int]

    def outputs_and_error(self, inputs: Any, ours: States) -> tuple[Any, Tensor]:
        """Its outputs; and the error of a student's states, summed over the real tokens."""
        with recording_states() as theirs:
            outputs = tf.nest.map_structure(tf.stop_gradient, self.model(inputs, training=False))
        errors = [
            layout.unpack(relative_error(x, tf.stop_gradient(theirs[number][0]))[:, None])
            for (x, layout), number in zip(ours, self.blocks, strict=True)
        ]
        return outputs, tf.add_n([*map(tf.reduce_sum, errors)]) / len(errors)


class Imitation(Objective):
    """Targets are the task's `own`, whether each row is `labelled`, and the `teacher`'s outputs.

    Args:
        loss: for each row, as a task's `Teaching` declares it.
        names: of the model's outputs.
        own: the task's objective, if any row has labels.
        live: gives the teacher's outputs in place of the targets, and its states too.
    """

    exclusive = True

    def __init__(
        self,
        loss: Callable[..., Tensor],
        names: Collection[str],
        own: Objective | None = None,
        live: LiveTeacher | None = None,
    ) -> None:
        self.loss, self.names, self.own, self.live = loss, names, own, live
        self.other_models = [live.model] if live else []
        terms = own.terms.items() if own else ()
        self.terms = {"teacher": Term()} | ({"states": Term(STATES_WEIGHT)} if live else {})
        self.terms |= {name or "labels": Term(x.weight * LABELS_WEIGHT) for name, x in terms}

    def counts(self, batch: Batch) -> list[Tensor]:
        tokens = [tf.reduce_sum(tf.cast(batch.inputs["padding_mask"], tf.float32))]
        own = self.own.counts(self._labelled(batch)) if self.own else []
        return [tf.reduce_sum(batch.row_weights), *(tokens if self.live else []), *own]

    def sums(self, model: keras.Model, batch: Batch, training: bool) -> tuple[Sequence[Any], Any]:
        with recording_states() as states:
            outputs = model(batch.inputs, training=training)
        theirs, further = batch.targets["teacher"], []
        if self.live:
            theirs, error = self.live.outputs_and_error(batch.inputs, states)
            further.append((error, 0.0))
        sides = (
            x if isinstance(x, Mapping) else dict.fromkeys(self.names, x) for x in (outputs, theirs)
        )
        losses = self.loss(*sides, batch._replace(targets=batch.targets.get("own")))
        if self.own:
            further += self.own.sums(_Replayed(model, outputs), self._labelled(batch), training)[0]
        return [(tf.reduce_sum(losses * batch.row_weights), 0.0), *further], outputs

    def _labelled(self, batch: Batch) -> Batch:
        weights = batch.row_weights * batch.targets["labelled"]
        return Batch(batch.inputs, batch.targets["own"], weights)


class _Replayed:
    """Stands in for a model and returns its outputs again, so that a batch runs only once."""

    def __init__(self, model: keras.Model, outputs: Any) -> None:
        self.head, self.outputs = model.head, outputs

    def __call__(self, inputs: Any, training: bool) -> Any:
        return self.outputs
