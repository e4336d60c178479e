"""Losses and metrics that are means over the real targets of the whole, global batch.

Keras's own divide by each replica's slots, so their value depends on padding and on how a batch
was split. Here a negative class id, such as -100, marks a slot with no target.
"""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import TypeVar

from keras_bert_layers.backend import (
    LEGACY,
    ON_TENSORFLOW,
    Gradient,
    Tensor,
    keras,
    metrics_list_class,
    ops,
    register,
    static_shapes_required,
    tf,
)
from keras_bert_layers.metrics.directions import direction_of

IGNORED = -100
T = TypeVar("T")


def replica_count() -> int:
    """Count the replicas that are running the current step together."""
    if not ON_TENSORFLOW:
        return 1
    context = tf.distribute.get_replica_context()
    return context.num_replicas_in_sync if context else 1


def sum_over_replicas(values: T) -> T:
    """Sum a tensor, or each tensor of a nest, over the replicas."""
    if replica_count() == 1:
        return values
    return tf.distribute.get_replica_context().all_reduce("SUM", values)


class TargetLoss(keras.losses.Loss):
    """A weighted mean of `call` over targets. Sample weights are for rows, or for targets."""

    def __init__(self, name: str = "loss") -> None:
        super().__init__(name=name, reduction="sum")  # any other would divide a second time

    def weights(self, y_true: Tensor, sample_weight: Tensor | None) -> Tensor:
        return weighted(ops.ones_like(y_true, "float32"), sample_weight)

    def total(self, y_true: Tensor, y_pred: Tensor, weights: Tensor) -> Tensor:
        return ops.sum(self.call(y_true, ops.cast(y_pred, "float32")) * weights)

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        weights = self.weights(y_true, sample_weight)
        total = self.total(y_true, y_pred, weights)
        sums = sum_over_replicas(ops.stop_gradient(ops.stack([total, ops.sum(weights)])))
        own_share = ops.divide_no_nan(total, sums[1])
        mean = ops.divide_no_nan(sums[0], sums[1])
        # The gradient of this replica's share, with a value that makes Keras log the global mean.
        return own_share + ops.stop_gradient(mean / replica_count() - own_share)

    def get_config(self) -> dict[str, object]:
        return {"name": self.name}


@register
class CrossEntropy(TargetLoss):
    """Cross-entropy of logits (..., classes) against class ids (...), as a Keras loss.

    It is the mean over the real targets of the global batch, however that is padded or divided
    among replicas. A negative id, such as -100, marks a slot with no target.

    Args:
        name: the loss's name in Keras's logs.

    Example:
        >>> targets, logits = np.array([[0, -100]]), np.zeros((1, 2, 4), "float32")
        >>> round(float(kbl.CrossEntropy()(targets, logits)), 3)  # log 4
        1.386
    """

    def weights(self, y_true: Tensor, sample_weight: Tensor | None) -> Tensor:
        return real_targets(y_true, sample_weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        ids = ops.maximum(ops.cast(ops.reshape(y_true, (-1,)), "int32"), 0)
        logits = ops.reshape(y_pred, (-1, ops.shape(y_pred)[-1]))
        return ops.reshape(_cross_entropy(ids, logits), ops.shape(y_true))


def _cross_entropy(ids: Tensor, logits: Tensor) -> Tensor:
    """Return each row's loss. Over a vocabulary, TensorFlow's op takes a CPU thrice as long."""
    if not ON_TENSORFLOW:
        return ops.sparse_categorical_crossentropy(ids, logits, from_logits=True)
    if static_shapes_required():  # XLA fuses this, and its gradient has no scatter
        is_target = tf.range(tf.shape(logits)[1]) == ids[:, None]
        return tf.reduce_logsumexp(logits, 1) - tf.reduce_sum(tf.where(is_target, logits, 0.0), 1)
    targets = tf.stack([tf.range(tf.size(ids)), ids], axis=1)

    @tf.custom_gradient
    def losses(logits: Tensor) -> tuple[Tensor, Gradient]:
        # Each op waits for the other readers of its input, so that it can work in place.
        gap = tf.reduce_max(logits, axis=1) - tf.gather_nd(logits, targets)
        with tf.control_dependencies([gap]):
            p = tf.nn.softmax(logits)
        loss = gap - tf.math.log(tf.reduce_max(p, axis=1))  # the target's own p could underflow

        def gradient(upstream: Tensor) -> Tensor:
            with tf.control_dependencies([loss]):
                return tf.tensor_scatter_nd_sub(p * upstream[:, None], targets, upstream)

        return loss, gradient

    return losses(logits)


@register
class BinaryCrossEntropy(TargetLoss):
    """Cross-entropy of each logit against a target from 0 to 1."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if len(y_true.shape) == 1 and y_pred.shape[-1] == 1:
            y_pred = y_pred[:, 0]
        return ops.binary_crossentropy(ops.cast(y_true, "float32"), y_pred, from_logits=True)


@register
class SquaredError(TargetLoss):
    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.square(ops.reshape(y_pred, ops.shape(y_true)) - ops.cast(y_true, "float32"))


class Ratio(keras.metrics.Metric):
    """A metric that divides one running sum by another."""

    def __init__(self, name: str, **kwargs: object) -> None:
        super().__init__(name=name, dtype="float32")
        self.total = self.add_weight(name="total", shape=(), initializer="zeros")
        self.count = self.add_weight(name="count", shape=(), initializer="zeros")

    def update_state(self, total: Tensor, count: Tensor) -> None:
        self.total.assign_add(total)
        self.count.assign_add(count)

    def result(self) -> Tensor:
        return ops.divide_no_nan(self.total, self.count)


@register
class Accuracy(Ratio):
    """The share of targets whose class has the top logit, as a Keras metric.

    Every real target counts alike, whatever its batch's length. Negative class ids are skipped.

    Args:
        name: the metric's name in Keras's logs.
        **kwargs: what Keras passes when it rebuilds a metric; the sums are always float32.

    Example:
        >>> float(kbl.Accuracy()(np.array([1, 0, -100]), np.array([[0.1, 0.9]] * 3)))
        0.5
    """

    def __init__(self, name: str = "accuracy", **kwargs: object) -> None:
        super().__init__(name, **kwargs)
        self._direction = "up"  # private, but Keras 3's callbacks learn it in no other way

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        weights = real_targets(y_true, sample_weight)
        super().update_state(hits(y_true, y_pred, weights), ops.sum(weights))


def directions_of(names: Iterable[str]) -> list[keras.metrics.Metric]:
    """Return what a model must list among its metrics, for callbacks to monitor these by name.

    A loss should fall, and an accuracy rise. tf-keras's callbacks tell that from the name.
    """
    if LEGACY:
        return []

    class Directions(metrics_list_class()):  # type: ignore[misc]
        """Holds no state, and adds nothing to the logs."""

        def update_state(self, *args: object, **kwargs: object) -> None:
            pass

        def reset_state(self) -> None:
            pass

        def result(self) -> dict[str, Tensor]:
            return {}

    entries = []
    for name in names:
        falls = direction_of(name, declared={}) == "min"
        entries.append(SimpleNamespace(name=name, _direction="down" if falls else "up"))
    return [Directions(entries, name="directions")]


@register
class OnProbabilities(keras.metrics.Metric):
    """Shows one of Keras's metrics the probabilities that it expects, in place of logits.

    Args:
        several: whether each logit is a label of its own.
        class_ids: whether the metric takes class ids. Otherwise they become rows of 0 and 1, and
            of two classes a metric with no averaging of its own scores the second.
    """

    def __init__(self, metric: keras.metrics.Metric, several: bool, class_ids: bool) -> None:
        if isinstance(metric, dict):
            metric = keras.saving.deserialize_keras_object(metric)
        super().__init__(name=metric.name, dtype="float32")
        self.metric = metric
        self.several = several
        self.class_ids = class_ids
        self._direction = getattr(metric, "_direction", None)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        logits = ops.cast(y_pred, "float32")
        classes = y_pred.shape[-1]
        if self.several:
            y_true = ops.reshape(ops.cast(y_true, "float32"), (-1, classes))
            self.metric.update_state(y_true, ops.sigmoid(logits), sample_weight)
            return
        scores = ops.reshape(ops.softmax(logits), (-1, classes))
        one_hot = len(y_true.shape) == len(logits.shape) and y_true.shape[-1] == classes
        ids = ops.argmax(y_true, axis=-1) if one_hot else ops.cast(y_true, "int32")
        weights = ops.reshape(real_targets(ids, sample_weight), (-1,))
        ids = ops.reshape(ids, (-1,))
        truth = ops.maximum(ids, 0) if self.class_ids else ops.one_hot(ids, classes)

        settings = self.metric.get_config()
        by_class = "average" in settings or settings.get("class_id") is not None
        if classes == 2 and not (self.class_ids or by_class or "categorical" in self.name):
            truth = truth[:, 1:]
            scores = scores[:, 1:]
        if hasattr(self.metric, "thresholds") and settings.get("class_id") is None:
            weights = weights[:, None]  # such a metric counts every entry of a row
        self.metric.update_state(truth, scores, weights)

    def result(self) -> Tensor:
        return self.metric.result()

    def reset_state(self) -> None:
        self.metric.reset_state()

    def get_config(self) -> dict[str, object]:
        metric = keras.saving.serialize_keras_object(self.metric)
        return {"metric": metric, "several": self.several, "class_ids": self.class_ids}


def hits(y_true: Tensor, y_pred: Tensor, weights: Tensor) -> Tensor:
    """Return the total weight of the targets whose class has the top logit."""
    # Keras's argmax makes several more passes, to tell 0.0 from -0.0.
    argmax = tf.argmax if ON_TENSORFLOW else ops.argmax
    best = ops.reshape(ops.cast(argmax(y_pred, axis=-1), "int32"), ops.shape(y_true))
    return ops.sum(ops.cast(ops.equal(best, ops.cast(y_true, "int32")), "float32") * weights)


def real_targets(y_true: Tensor, sample_weight: Tensor | None) -> Tensor:
    """Return each target's weight, which is 0 where its class id is negative."""
    return weighted(ops.cast(ops.greater_equal(y_true, 0), "float32"), sample_weight)


def weighted(targets: Tensor, sample_weight: Tensor | None) -> Tensor:
    if sample_weight is None:
        return targets
    weights = ops.cast(sample_weight, "float32")
    while len(weights.shape) < len(targets.shape):
        weights = ops.expand_dims(weights, -1)
    return targets * weights
