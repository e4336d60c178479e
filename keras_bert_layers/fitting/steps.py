"""Our models' training and test steps: exact under any split into replicas and micro-batches."""

from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from keras_bert_layers.backend import LEGACY, Tensor, keras
from keras_bert_layers.fitting import losses
from keras_bert_layers.fitting.losses import CrossEntropy, Ratio, TargetLoss, terms_of
from keras_bert_layers.fitting.optimizers import assign_here
from keras_bert_layers.layers.dropout import dropout_key

Batch = tuple[Any, Any, Tensor | None]  # inputs, targets, row weights


class Steps:
    """Runs a model's steps and keeps their metrics.

    Args:
        terms: the loss and its weight for each output. A lone output's name is "".
        accumulate: the micro-batches that each replica cuts its rows into.
        compiled_metrics: whether the user gave metrics, which then replace our accuracy.
    """

    def __init__(
        self, terms: Mapping[str, tuple[TargetLoss, float]], accumulate: int, compiled_metrics: bool
    ) -> None:
        self.terms = terms
        self.accumulate = accumulate
        self.compiled_metrics = compiled_metrics
        # Dropout is a function of these two. The optimizer's count would miss skipped steps.
        self.seed = tf.Variable(tf.random.uniform((), 0, 1 << 31, tf.int64), trainable=False)
        self.count = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.metrics = {"loss": Ratio("loss")}
        for name, (loss, _) in terms.items():
            kinds = (
                ("loss", "accuracy")
                if not compiled_metrics and isinstance(loss, CrossEntropy)
                else ("loss",)
            )
            self.metrics |= {_label(name, kind): Ratio(_label(name, kind)) for kind in kinds}
        self.tokens = tf.Variable(0, dtype=tf.int64, trainable=False)  # real ones, so far

    def train(self, model: Any, data: Any) -> None:
        batch = keras.utils.unpack_x_y_sample_weight(data)
        counts = losses.sum_over_replicas(self._counts(batch))
        variables, optimizer = model.trainable_variables, model.optimizer
        scaled = LEGACY and hasattr(optimizer, "get_scaled_loss")
        seed, count = tf.convert_to_tensor(self.seed), tf.convert_to_tensor(self.count)

        def gradients(part: Tensor) -> list[Tensor]:
            draw = count * self.accumulate + tf.cast(part, tf.int64)
            with tf.GradientTape() as tape, dropout_key(seed, draw):
                sums = self._sums(model, _micro_batch(batch, part, self.accumulate), training=True)
                loss = self._loss(sums, counts)
                if model.losses:
                    loss += tf.add_n(model.losses) / (losses.replica_count() * self.accumulate)
                if scaled or not LEGACY:
                    loss = optimizer.get_scaled_loss(loss) if scaled else optimizer.scale_loss(loss)
            grads = tape.gradient(loss, variables, unconnected_gradients="zero")
            return [sums, *map(tf.convert_to_tensor, grads)]

        def add(part: Tensor, so_far: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            pairs = zip(so_far, gradients(part), strict=True)
            return part + 1, [tf.ensure_shape(old + new, old.shape) for old, new in pairs]

        # The first micro-batch runs outside the loop, where metrics may create their variables.
        result = gradients(tf.constant(0))
        if self.accumulate > 1:
            _, result = tf.while_loop(
                lambda part, _: part < self.accumulate, add, (1, result), parallel_iterations=1
            )
        sums, *grads = result
        grads = optimizer.get_unscaled_gradients(grads) if scaled else grads
        optimizer.apply_gradients(zip(grads, variables, strict=True))
        self._record(sums, counts)
        assign_here(self.count, count + 1)
        assign_here(self.tokens, self.tokens + tf.cast(counts[-1], tf.int64))

    def test(self, model: Any, data: Any) -> None:
        batch = keras.utils.unpack_x_y_sample_weight(data)
        counts = losses.sum_over_replicas(self._counts(batch))
        self._record(self._sums(model, batch, training=False), counts)

    def _counts(self, batch: Batch) -> Tensor:
        """Each term's targets, and last the real tokens."""
        x, y, row_weights = batch
        weights = [
            loss.weights(_of(y, n), _of(row_weights, n)) for n, (loss, _) in self.terms.items()
        ]
        return tf.stack(
            [tf.reduce_sum(tf.cast(w, tf.float32)) for w in [*weights, x["padding_mask"]]]
        )

    def _sums(self, model: Any, batch: Batch, training: bool) -> Tensor:
        """(terms, 2): the summed loss and the hits."""
        x, y, row_weights = batch
        outputs = model(x, training=training)
        if self.compiled_metrics and LEGACY:
            model.compiled_metrics.update_state(y, outputs, row_weights)
        elif self.compiled_metrics:
            model.compute_metrics(x, y, outputs, row_weights)
        sums = []
        for name, (loss, _) in self.terms.items():
            pair = _of(y, name), _of(outputs, name)
            weights = loss.weights(pair[0], _of(row_weights, name))
            hits = losses.hits(*pair, weights) if _label(name, "accuracy") in self.metrics else 0.0
            # The loss overwrites the logits, if nothing else still needs them.
            with tf.control_dependencies([tf.convert_to_tensor(hits)]):
                sums.append(tf.stack([loss.total(*pair, weights), hits]))
        return tf.stack(sums)

    def _loss(self, sums: Tensor, counts: Tensor) -> Tensor:
        means = tf.math.divide_no_nan(sums[:, 0], counts[:-1])
        return tf.reduce_sum(means * [weight for _, weight in self.terms.values()])

    def _record(self, sums: Tensor, counts: Tensor) -> None:
        sums = losses.sum_over_replicas(sums)
        self.metrics["loss"].update_state(self._loss(sums, counts) * counts[0], counts[0])
        for row, name in enumerate(self.terms):
            for column, kind in enumerate(("loss", "accuracy")):
                if (label := _label(name, kind)) != "loss" and label in self.metrics:
                    self.metrics[label].update_state(sums[row, column], counts[row])


def evaluate(model: Any, batches: Iterable[Any]) -> dict[str, float]:
    """The task's own losses and accuracies, in this process, however the model was compiled."""
    steps = Steps(terms_of(*model.default_loss()), accumulate=1, compiled_metrics=False)
    step = tf.function(
        lambda batch: steps.test(model, batch), autograph=False, reduce_retracing=True
    )
    for batch in batches:
        step(batch)
    return {name: float(metric.result()) for name, metric in steps.metrics.items()}


def _micro_batch(batch: Batch, part: Tensor, parts: int) -> Batch:
    if parts == 1:
        return batch
    first = tf.nest.flatten(batch[0])[0]
    if first.shape[0] and first.shape[0] % parts == 0:  # a static size, as XLA needs
        rows = tf.range(first.shape[0] // parts) * parts + part
    else:
        rows = tf.range(part, tf.maximum(tf.shape(first)[0], part), parts)
    return tf.nest.map_structure(lambda x: None if x is None else tf.gather(x, rows), batch)


def _of(values: Any, name: str) -> Tensor:
    return values[name] if isinstance(values, Mapping) else values


def _label(output: str, kind: str) -> str:
    return f"{output.removesuffix('_logits')}_{kind}" if output else kind
