"""What a training step minimises."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from keras_bert_layers.backend import Tensor, keras, static_shapes_required, tf
from keras_bert_layers.devices.graph_kernels import projected_loss, projection_of
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.losses import (
    CrossEntropy,
    TargetLoss,
    hits,
    replica_count,
    sum_over_replicas,
)
from keras_bert_layers.layers.lanes import Packing
from keras_bert_layers.layers.shapes import pad_to


class Batch(NamedTuple):
    inputs: Any
    targets: Any
    weights: Any  # for rows or for targets, or None
    packing: Packing | None = None  # of each piece, stacked, in a compiled step

    @property
    def row_weights(self) -> Tensor:
        """For an objective that weighs whole rows."""
        if self.weights is None:
            return tf.ones(tf.shape(tf.nest.flatten(self.inputs)[0])[:1])
        if len(self.weights.shape) != 1:
            raise InputError("This model's loss takes one sample weight for each row.")
        return tf.cast(self.weights, tf.float32)


class Term(NamedTuple):
    """One part of a loss: its weight in the whole, and whether it also reports an accuracy."""

    weight: float = 1.0
    has_accuracy: bool = False


class Objective(ABC):
    """A loss as sums and counts, so that a batch's pieces add up to exactly the whole.

    The step minimises the weighted sum of each term's summed loss over its count.

    Attributes:
        terms: by the name that prefixes their metrics. A lone term's may be "".
        variables: the objective's own, by name. They are trained, and a run's checkpoints keep
            them, but the model does not: what an answer needs belongs in the head.
        splittable: False if a row's loss depends on the other rows, so that a batch must not be
            divided among replicas or micro-batches.
        exclusive: whether its targets would mean nothing to another loss, or to a metric.
        teachers: other models that it runs on each batch.
        as_keras: `compile`'s `loss` and `loss_weights`, if they can say the same.
    """

    terms: Mapping[str, Term]
    variables: Mapping[str, Tensor] = {}
    splittable = True
    exclusive = False
    teachers: Sequence[keras.Model] = ()
    as_keras: tuple[Any, Any] = None, None

    @abstractmethod
    def counts(self, batch: Batch) -> Sequence[Tensor]:
        """Each term's number of targets, or their total weight."""

    def model_mask(self, model: keras.Model, batch: Batch) -> Tensor:
        """(rows, texts, length): the padding mask with which a compiled step calls the model."""
        return batch.inputs["padding_mask"][:, None]

    def scored(self, batch: Batch) -> Sequence[Tensor]:
        """The denominator of each term's accuracy."""
        return self.counts(batch)

    @abstractmethod
    def sums(self, model: keras.Model, batch: Batch, training: bool) -> tuple[Sequence[Any], Any]:
        """Each term's `(summed loss, hits)`; and the outputs that a user's metrics should see."""


class Slopes(NamedTuple):
    """In place of a batch's targets: the loss's gradient at its vectors, and each row's share."""

    gradient: Tensor
    loss: Tensor


class Coupled(Objective):
    """A loss in which each row meets all the others of the global batch, through their vectors.

    To split a batch, the step first finds every vector and the loss's gradient there. Each piece
    then runs again, with the same dropout, and passes its part of that back (Gao et al. 2021).
    """

    def __init__(self) -> None:
        self.terms = {"": Term()}

    @abstractmethod
    def vectors(self, model: keras.Model, batch: Batch, training: bool) -> Tensor:
        """(rows, ...)."""

    @abstractmethod
    def total(self, vectors: Tensor, targets: Any, weights: Tensor) -> Tensor:
        """The loss times the sum of the weights. A row of weight 0 must change nothing."""

    def couples(self, batch: Batch) -> bool:
        """False for a batch whose rows do not depend on each other after all."""
        return True

    def counts(self, batch: Batch) -> list[Tensor]:
        return [tf.reduce_sum(batch.row_weights)]

    def sums(self, model: keras.Model, batch: Batch, training: bool) -> tuple[list[Any], Any]:
        vectors = self.vectors(model, batch, training)
        if not isinstance(batch.targets, Slopes):
            return [(self.total(vectors, batch.targets, batch.row_weights), 0.0)], vectors
        slope = tf.reduce_sum(vectors * batch.targets.gradient)
        loss = tf.reduce_sum(batch.targets.loss) + (slope - tf.stop_gradient(slope))
        return [(loss, 0.0)], vectors

    def slopes(self, vectors: Tensor, batch: Batch) -> Slopes:
        """The global loss and its gradient at this replica's rows, given all their vectors."""
        mine = batch.row_weights
        (everyone, targets, weights), own = _gather_over_replicas((vectors, batch.targets, mine))
        with tf.GradientTape() as tape:
            tape.watch(everyone)
            total = self.total(everyone, targets, weights)
        gradient = tf.gather(tf.convert_to_tensor(tape.gradient(total, everyone)), own)
        return Slopes(gradient, total * tf.math.divide_no_nan(mine, tf.reduce_sum(weights)))


def _gather_over_replicas(columns: Any) -> tuple[Any, Tensor]:
    """Every replica's rows as floats, with rows of zeros between them; and where this one's are."""
    first, replicas = tf.nest.flatten(columns)[0], replica_count()
    columns = tf.nest.map_structure(lambda x: tf.cast(x, tf.float32), columns)
    rows = most = first.shape[0] if static_shapes_required() else tf.shape(first)[0]
    if replicas == 1:
        return columns, tf.range(rows)
    here = tf.distribute.get_replica_context().replica_id_in_sync_group
    slot = tf.one_hot(here, replicas)
    if not static_shapes_required():
        most = tf.cast(tf.reduce_max(sum_over_replicas(slot * tf.cast(rows, tf.float32))), tf.int32)

    def placed(x: Tensor) -> Tensor:
        alone = tf.reshape(slot, (-1, *[1] * x.shape.rank)) * pad_to(x, [most])
        return tf.reshape(alone, (replicas * most, *x.shape[1:]))

    return sum_over_replicas(tf.nest.map_structure(placed, columns)), here * most + tf.range(rows)


class OutputLosses(Objective):
    """One of our losses on each output, given as to `compile`."""

    def __init__(self, loss: Any, weights: Any = None) -> None:
        self.as_keras = loss, weights
        self.losses: Mapping[str, TargetLoss] = loss if isinstance(loss, Mapping) else {"": loss}
        if not isinstance(weights, Mapping):
            weights = {"": 1 if weights is None else weights}
        self.terms = {
            name: Term(float(weights.get(name, 1)), isinstance(term, CrossEntropy))
            for name, term in self.losses.items()
        }

    def counts(self, batch: Batch) -> list[Tensor]:
        return [tf.reduce_sum(self._weights(name, batch)) for name in self.losses]

    def scored(self, batch: Batch) -> list[Tensor]:
        """As with Keras's own metrics, weights change the loss and not the accuracy."""
        return self.counts(batch._replace(weights=None))

    def sums(self, model: keras.Model, batch: Batch, training: bool) -> tuple[list[Any], Any]:
        outputs, sums = model(batch.inputs, training=training), []
        for name, loss in self.losses.items():
            scored = _part(batch.targets, name), _part(outputs, name), self._weights(name, batch)
            made_of = projection_of(scored[1])
            if made_of and type(loss) is CrossEntropy:  # then the graph need not hold these logits
                sums.append(projected_loss(made_of, scored[0], scored[2]))
                continue
            right = tf.constant(0.0)
            if self.terms[name].has_accuracy:
                right = hits(*scored[:2], loss.weights(scored[0], None))
            # The loss overwrites the logits, if nothing else still needs them.
            with tf.control_dependencies([right]):
                sums.append((loss.total(*scored), right))
        return sums, outputs

    def _weights(self, name: str, batch: Batch) -> Tensor:
        weights = batch.weights.get(name) if isinstance(batch.weights, Mapping) else batch.weights
        return self.losses[name].weights(_part(batch.targets, name), weights)


def _part(values: Any, output: str) -> Tensor:
    return values[output] if isinstance(values, Mapping) else values
