"""The training and test step: exact under any split into replicas and micro-batches."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

from keras_bert_layers.backend import LEGACY, Tensor, keras, static_shapes_required, tf
from keras_bert_layers.devices.graph_kernels import StepKernels
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting import losses
from keras_bert_layers.fitting.losses import Ratio
from keras_bert_layers.fitting.objectives import Batch, Coupled, Objective
from keras_bert_layers.fitting.updates import assign_locally, tf_variable
from keras_bert_layers.layers.dropout import dropout_key
from keras_bert_layers.layers.kernels import using_kernels
from keras_bert_layers.layers.padding import token_capacity
from keras_bert_layers.layers.shapes import capacity_for
from keras_bert_layers.text.template import by_name

KINDS = ("loss", "accuracy")  # the columns of a term's sums


class Steps:
    """Runs an objective on a model's batches, and keeps the metrics.

    Args:
        accumulate: the micro-batches that each replica cuts its rows into.
        compiled_metrics: whether the user gave metrics, which then replace our accuracy.
        xla: compile each replica's passes through the model. The exchanges between replicas stay
            outside, and so does the count of tokens that decides which compilation runs.
        dropout: a rate for every site of dropout, in place of its own.
    """

    def __init__(
        self,
        objective: Objective,
        accumulate: int,
        compiled_metrics: bool,
        xla: bool = False,
        dropout: float | None = None,
    ) -> None:
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        if not objective.splittable and accumulate * replicas > 1:
            raise InputError("This loss needs whole batches: use one replica, and no accumulate.")
        self.objective = objective
        self.accumulate = accumulate
        self.compiled_metrics = compiled_metrics
        self.xla, self.dropout = xla, dropout
        # Dropout is a function of these two. The optimizer's count would miss skipped steps.
        self.seed = tf.Variable(tf.random.uniform((), 0, 1 << 31, tf.int64), trainable=False)
        self.count = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.metrics = {"loss": Ratio("loss")}
        for name, term in objective.terms.items():
            kinds = KINDS if term.has_accuracy and not compiled_metrics else ("loss",)
            self.metrics |= {_label(name, kind): Ratio(_label(name, kind)) for kind in kinds}
        self.tokens = tf.Variable(0, dtype=tf.int64, trainable=False)  # real ones, so far

    def variables(self, model: keras.Model) -> list[Tensor]:
        """All that a step trains."""
        return [*model.trainable_variables, *self.objective.variables.values()]

    def train(self, model: keras.Model, data: Any) -> None:
        batch, counts = self._counted(data)
        variables, optimizer = self.variables(model), model.optimizer
        scaled = LEGACY and hasattr(optimizer, "get_scaled_loss")
        seed, count = tf.convert_to_tensor(self.seed), tf.convert_to_tensor(self.count)
        batch = self._uncoupled(model, batch, self.accumulate, (seed, count))

        @using_kernels(StepKernels())
        def differentiate(piece: Batch, counts: Tensor, seed: Tensor, draw: Tensor) -> Any:
            with tf.GradientTape() as tape, dropout_key(seed, draw, self.dropout):
                sums, outputs = self._sums(model, piece, training=True)
                loss = self._loss(sums, counts)
                if model.losses:
                    loss += tf.add_n(model.losses) / (losses.replica_count() * self.accumulate)
                if scaled or not LEGACY:
                    loss = optimizer.get_scaled_loss(loss) if scaled else optimizer.scale_loss(loss)
            sources = [tf_variable(variable) for variable in variables]
            grads = tape.gradient(loss, sources, unconnected_gradients="zero")
            return [sums, *map(tf.convert_to_tensor, grads)], outputs

        run = self.compiled(differentiate)

        def gradients(part: Tensor) -> list[Tensor]:
            piece = _micro_batch(batch, part, self.accumulate)
            draw = count * self.accumulate + tf.cast(part, tf.int64)
            results, outputs = run(piece, counts, seed, draw)
            self._update_metrics(model, piece, outputs)
            return results

        sums, *grads = _sum_over_parts(gradients, self.accumulate)
        grads = optimizer.get_unscaled_gradients(grads) if scaled else grads
        optimizer.apply_gradients(zip(grads, variables, strict=True))
        self._record(sums, counts)
        assign_locally(self.count, count + 1)
        assign_locally(self.tokens, self.tokens + tf.cast(counts[-1], tf.int64))

    def test(self, model: keras.Model, data: Any) -> None:
        batch, counts = self._counted(data)
        batch = self._uncoupled(model, batch, 1)
        sums, outputs = self.compiled(lambda b: self._sums(model, b, training=False))(batch)
        self._update_metrics(model, batch, outputs)
        self._record(sums, counts)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function whose first argument is a batch, under XLA if that was asked for."""
        if not self.xla or static_shapes_required():  # a TPU compiles the whole step
            return function

        # The capacity sets a shape, so XLA compiles once for each of its values.
        @tf.function(jit_compile=True, autograph=False)
        def with_capacity(capacity: Tensor, batch: Batch, *more: Tensor) -> Any:
            with token_capacity(batch.inputs["padding_mask"], capacity):
                return function(batch, *more)

        return lambda b, *more: with_capacity(capacity_for(b.inputs["padding_mask"]), b, *more)

    def without_logs(self, model: keras.Model) -> Callable[[Any], dict[str, Any]]:
        """A `train_function` for `fit`. Keras's own waits for the device to read every log."""

        @tf.function(autograph=False)
        def step(iterator: Any) -> dict[str, Any]:
            model.distribute_strategy.run(lambda data: self.train(model, data), (next(iterator),))
            return {}

        return step

    def _uncoupled(self, model: keras.Model, batch: Batch, parts: int, key: Any = ()) -> Batch:
        """Give a `Coupled` loss's batch `Slopes` as its targets, so that its pieces can run apart.

        In training, `key` is the seed and the step.
        """
        objective = self.objective
        whole = parts * losses.replica_count() == 1
        if whole or not (isinstance(objective, Coupled) and objective.couples(batch)):
            return batch

        def forward(piece: Batch, *drawn: Tensor) -> Tensor:
            with dropout_key(drawn[0], drawn[1], self.dropout) if drawn else nullcontext():
                return objective.vectors(model, piece, training=bool(drawn))

        run, rows = self.compiled(forward), tf.range(tf.shape(batch.row_weights)[0])

        def vectors_of(part: Tensor) -> Tensor:
            """One micro-batch's vectors in their rows of the whole batch, and zeros elsewhere."""
            drawn = key and (key[0], key[1] * parts + tf.cast(part, tf.int64))
            found = run(_micro_batch(batch, part, parts), *drawn)
            places = _micro_batch(Batch(rows, None, None), part, parts).inputs
            return tf.scatter_nd(places[:, None], found, (tf.size(rows), *found.shape[1:]))

        return batch._replace(targets=objective.slopes(_sum_over_parts(vectors_of, parts), batch))

    def _counted(self, data: Any) -> tuple[Batch, Tensor]:
        """The batch, and the sums over replicas of its `counts`, its `scored` and its tokens."""
        batch = Batch(*keras.utils.unpack_x_y_sample_weight(data))
        tokens = tf.reduce_sum(tf.cast(by_name(batch.inputs)["padding_mask"], tf.float32))
        counts = [*self.objective.counts(batch), *self.objective.scored(batch), tokens]
        return batch, losses.sum_over_replicas(tf.stack(counts))

    def _sums(self, model: keras.Model, batch: Batch, training: bool) -> tuple[Tensor, Any]:
        """(terms, 2): the summed loss and the hits. And the outputs, if metrics need them."""
        sums, outputs = self.objective.sums(model, batch, training)
        return tf.stack(sums), outputs if self.compiled_metrics else None

    def _update_metrics(self, model: keras.Model, batch: Batch, outputs: Any) -> None:
        if not self.compiled_metrics:
            return
        if batch.weights is not None and not static_shapes_required():
            # Keras's plain metrics take no weights, and would count the rows that fill up a batch.
            batch, outputs = real_rows(batch, (batch, outputs))
        if LEGACY:
            model.compiled_metrics.update_state(batch.targets, outputs, batch.weights)
        else:
            model.compute_metrics(batch.inputs, batch.targets, outputs, batch.weights)

    def _loss(self, sums: Tensor, counts: Tensor) -> Tensor:
        means = tf.math.divide_no_nan(sums[:, 0], counts[: len(self.objective.terms)])
        return tf.reduce_sum(means * [term.weight for term in self.objective.terms.values()])

    def _record(self, sums: Tensor, counts: Tensor) -> None:
        sums = losses.sum_over_replicas(sums)
        self.metrics["loss"].update_state(self._loss(sums, counts) * counts[0], counts[0])
        for row, name in enumerate(self.objective.terms):
            for column, kind in enumerate(KINDS):
                if (label := _label(name, kind)) != "loss" and label in self.metrics:
                    count = counts[column * len(self.objective.terms) + row]
                    self.metrics[label].update_state(sums[row, column], count)


def evaluator(model: keras.Model, objective: Objective) -> Callable[..., Any]:
    """From batches to an objective's losses and accuracies, however the model was compiled.

    It runs in this process alone, so make it outside a strategy's scope. It is traced only once.
    A list that is given as `so_far` gets each metric's sum and count after every batch.
    """
    steps = Steps(objective, accumulate=1, compiled_metrics=False)
    step = tf.function(lambda data: steps.test(model, data), autograph=False, reduce_retracing=True)

    def evaluate(batches: Iterable[Any], so_far: list[Any] | None = None) -> dict[str, float]:
        for metric in steps.metrics.values():
            metric.reset_state()
        for batch in batches:
            step(batch)
            if so_far is not None:
                so_far.append(
                    {k: (x.total.numpy(), x.count.numpy()) for k, x in steps.metrics.items()}
                )
        return {name: float(metric.result()) for name, metric in steps.metrics.items()}

    return evaluate


def real_rows(batch: Batch, nest: Any) -> Any:
    """Some tensors, without the rows that only fill up their batch."""
    real = tf.reduce_any(tf.cast(by_name(batch.inputs)["padding_mask"], bool), 1)
    return _rows_of(nest, tf.where(real)[:, 0])


def _sum_over_parts(function: Callable[[Tensor], Any], parts: int) -> Any:
    """Add up a function's results for each micro-batch's number, one after another."""

    def add(part: Tensor, so_far: Any) -> tuple[Tensor, Any]:
        pair = so_far, function(part)
        return part + 1, tf.nest.map_structure(lambda a, b: tf.ensure_shape(a + b, a.shape), *pair)

    # The first micro-batch runs outside the loop, where metrics may create their variables.
    total = function(tf.constant(0))
    if parts > 1:
        _, total = tf.while_loop(lambda at, _: at < parts, add, (1, total), parallel_iterations=1)
    return total


def _micro_batch(batch: Batch, part: Tensor, parts: int) -> Batch:
    if parts == 1:
        return batch
    first = tf.nest.flatten(batch.inputs)[0]
    if first.shape[0] and first.shape[0] % parts == 0:  # a static size, as XLA needs
        rows = tf.range(first.shape[0] // parts) * parts + part
    else:
        rows = tf.range(part, tf.maximum(tf.shape(first)[0], part), parts)
    return _rows_of(batch, rows)


def _rows_of(nest: Any, rows: Tensor) -> Any:
    return tf.nest.map_structure(lambda x: None if x is None else tf.gather(x, rows), nest)


def _label(output: str, kind: str) -> str:
    return f"{output.removesuffix('_logits')}_{kind}" if output else kind
