"""What a training step minimises."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from keras_bert_layers.backend import Tensor, keras, static_shapes_required, tf
from keras_bert_layers.devices.graph_kernels import projected_loss
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.losses import (
    CrossEntropy,
    TargetLoss,
    hits,
    replica_count,
    sum_over_replicas,
)
from keras_bert_layers.layers.kernels import Kernels
from keras_bert_layers.layers.lanes import Packing
from keras_bert_layers.layers.shapes import pad_to

Sums = tuple[Tensor, Tensor]  # of one term: its summed loss, and its correct predictions


class Batch(NamedTuple):
    """What a step is given. The first three are each a tensor, or a dict of tensors."""

    inputs: Any
    targets: Any
    weights: Any  # for rows or for targets, or None
    packing: Packing | None = None  # of each micro-batch, stacked, in a compiled step
    kernels: Kernels | None = None  # that a training step runs the model on

    @property
    def row_weights(self) -> Tensor:
        """One weight for each row, for an objective that weighs whole rows."""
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
    """A loss as sums and counts, so that micro-batches add up to exactly the whole.

    The step minimises the weighted sum of each term's summed loss over its count.

    Attributes:
        terms: by the name that prefixes their metrics. A lone term's may be "".
        variables: the objective's own, by name. They are trained, and a run's checkpoints keep
            them, but the model does not: what an answer needs belongs in the head.
        splittable: False if a row's loss depends on the other rows, so that a batch must not be
            divided among replicas or micro-batches.
        exclusive: whether its targets would mean nothing to another loss, or to a metric.
        other_models: the models that it runs on each batch, beside the one that is trained.
        as_keras: `compile`'s `loss` and `loss_weights`, if they can say the same.
    """

    terms: Mapping[str, Term]
    variables: Mapping[str, Tensor] = {}
    splittable = True
    exclusive = False
    other_models: Sequence[keras.Model] = ()
    as_keras: tuple[Any, Any] = None, None

    @abstractmethod
    def counts(self, batch: Batch) -> Sequence[Tensor]:
        """Return each term's number of targets, or their total weight."""

    def model_mask(self, model: keras.Model, batch: Batch) -> Tensor:
        """Return the padding mask (rows, texts, length) that a compiled step gives the model."""
        return batch.inputs["padding_mask"][:, None]

    def scored(self, batch: Batch) -> Sequence[Tensor]:
        """Return the denominator of each term's accuracy."""
        return self.counts(batch)

    @abstractmethod
    def sums(self, model: keras.Model, batch: Batch, training: bool) -> tuple[Sequence[Sums], Any]:
        """Run the model. Return each term's `Sums`, and the outputs for a user's metrics."""


class CachedGradients(NamedTuple):
    """In place of a batch's targets: the loss's gradient at its vectors, and each row's share."""

    gradient: Tensor
    loss: Tensor


class Coupled(Objective):
    """A loss in which each row meets all the others of the global batch, through their vectors.

    A batch is split by gradient caching (Gao et al. 2021). The step first finds every vector and
    the loss's gradient there. Each micro-batch then runs again, with the same dropout, and
    backpropagates its part of that gradient.
    """

    def __init__(self) -> None:
        self.terms = {"": Term()}

    @abstractmethod
    def vectors(self, model: keras.Model, batch: Batch, training: bool) -> Tensor:
        """Run the model, and return the vectors of each row: (rows, ...)."""

    @abstractmethod
    def total(self, vectors: Tensor, targets: Any, weights: Tensor) -> Tensor:
        """Return the loss times the sum of the weights. A row of weight 0 must change nothing."""

    def couples(self, batch: Batch) -> bool:
        """Whether the rows of this batch do depend on each other."""
        return True

    def counts(self, batch: Batch) -> list[Tensor]:
        return [tf.reduce_sum(batch.row_weights)]

    def sums(self, model: keras.Model, batch: Batch, training: bool) -> tuple[list[Sums], Any]:
        vectors = self.vectors(model, batch, training)
        if not isinstance(batch.targets, CachedGradients):
            return [(self.total(vectors, batch.targets, batch.row_weights), 0.0)], vectors
        # The cached loss as its value, with the cached gradient as its gradient.
        surrogate = tf.reduce_sum(vectors * batch.targets.gradient)
        loss = tf.reduce_sum(batch.targets.loss) + (surrogate - tf.stop_gradient(surrogate))
        return [(loss, 0.0)], vectors

    def cached_gradients(self, vectors: Tensor, batch: Batch) -> CachedGradients:
        """Find the global loss and its gradient at this replica's rows, given all their vectors."""
        own_weights = batch.row_weights
        gathered, own_rows = _gather_over_replicas((vectors, batch.targets, own_weights))
        all_vectors, targets, weights = gathered
        with tf.GradientTape() as tape:
            tape.watch(all_vectors)
            total = self.total(all_vectors, targets, weights)
        gradient = tf.gather(tf.convert_to_tensor(tape.gradient(total, all_vectors)), own_rows)
        shares = tf.math.divide_no_nan(own_weights, tf.reduce_sum(weights))
        return CachedGradients(gradient, total * shares)


def _gather_over_replicas(columns: tuple[Tensor, ...]) -> tuple[tuple[Tensor, ...], Tensor]:
    """Return every replica's rows as floats, padded with zeros, and where this replica's are."""
    first = tf.nest.flatten(columns)[0]
    columns = tf.nest.map_structure(lambda x: tf.cast(x, tf.float32), columns)
    rows = first.shape[0] if static_shapes_required() else tf.shape(first)[0]
    replicas = replica_count()
    if replicas == 1:
        return columns, tf.range(rows)

    here = tf.distribute.get_replica_context().replica_id_in_sync_group
    slot = tf.one_hot(here, replicas)
    max_rows = rows
    if not static_shapes_required():
        rows_of_each = sum_over_replicas(slot * tf.cast(rows, tf.float32))
        max_rows = tf.cast(tf.reduce_max(rows_of_each), tf.int32)

    def placed(x: Tensor) -> Tensor:
        """Put this replica's rows in its slot, with zeros in the others' slots."""
        ones = [1] * x.shape.rank
        alone = tf.reshape(slot, (-1, *ones)) * pad_to(x, [max_rows])
        return tf.reshape(alone, (replicas * max_rows, *x.shape[1:]))

    gathered = sum_over_replicas(tf.nest.map_structure(placed, columns))
    return gathered, here * max_rows + tf.range(rows)


class OutputLosses(Objective):
    """An objective with one of our losses on each output, given as they are to `compile`.

    Args:
        vocabulary_output: an output that is a `MaskedLMHead`'s, unchanged. Its cross-entropy is
            then computed from that head's inputs, so that the graph need not hold the logits.
    """

    def __init__(
        self,
        loss: TargetLoss | Mapping[str, TargetLoss],
        weights: float | Mapping[str, float] | None = None,
        vocabulary_output: str | None = None,
    ) -> None:
        self.vocabulary_output = vocabulary_output
        self.as_keras = loss, weights
        self.losses = loss if isinstance(loss, Mapping) else {"": loss}
        if weights is None:
            weights = {}
        elif not isinstance(weights, Mapping):
            weights = {"": weights}
        self.terms = {
            name: Term(float(weights.get(name, 1)), isinstance(term, CrossEntropy))
            for name, term in self.losses.items()
        }

    def counts(self, batch: Batch) -> list[Tensor]:
        return [tf.reduce_sum(self._weights(name, batch)) for name in self.losses]

    def scored(self, batch: Batch) -> list[Tensor]:
        """As with Keras's own metrics, weights change the loss and not the accuracy."""
        return self.counts(batch._replace(weights=None))

    def sums(self, model: keras.Model, batch: Batch, training: bool) -> tuple[list[Sums], Any]:
        outputs = model(batch.inputs, training=training)
        sums = [self._sums_of(name, _part(outputs, name), batch) for name in self.losses]
        return sums, outputs

    def _sums_of(self, name: str, logits: Tensor, batch: Batch) -> Sums:
        loss = self.losses[name]
        targets = _part(batch.targets, name)
        weights = self._weights(name, batch)
        projection = batch.kernels.projection if batch.kernels else None
        if projection and name == self.vocabulary_output and type(loss) is CrossEntropy:
            return projected_loss(projection, targets, weights)
        correct = tf.constant(0.0)
        if self.terms[name].has_accuracy:
            correct = hits(targets, logits, loss.weights(targets, None))
        # The loss overwrites the logits, if nothing else still needs them.
        with tf.control_dependencies([correct]):
            return loss.total(targets, logits, weights), correct

    def _weights(self, name: str, batch: Batch) -> Tensor:
        weights = batch.weights
        if isinstance(weights, Mapping):
            weights = weights.get(name)
        return self.losses[name].weights(_part(batch.targets, name), weights)


def _part(values: Tensor | Mapping[str, Tensor], output: str) -> Tensor:
    if isinstance(values, Mapping):
        return values[output]
    return values
