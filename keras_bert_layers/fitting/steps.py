"""The training and test step: exact under any split into replicas and micro-batches."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from keras_bert_layers.backend import LEGACY, Tensor, keras, static_shapes_required, tf
from keras_bert_layers.devices.compiled_kernels import CompiledKernels
from keras_bert_layers.devices.graph_kernels import GraphKernels
from keras_bert_layers.devices.hardware import device_of, is_default, is_tpu
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting import losses
from keras_bert_layers.fitting.losses import Ratio
from keras_bert_layers.fitting.objectives import Batch, Coupled, Objective
from keras_bert_layers.fitting.optimizers import compile_update
from keras_bert_layers.fitting.shapes import Shape, batch_of, packed_unplanned, with_static_shape
from keras_bert_layers.fitting.updates import assign_locally, tf_variable
from keras_bert_layers.layers.dropout import dropout_key
from keras_bert_layers.layers.kernels import Kernels, using_kernels
from keras_bert_layers.layers.lanes import Packing
from keras_bert_layers.text.template import by_name

KINDS = ("loss", "accuracy")  # the columns of a term's sums


class Steps:
    """Runs an objective on a model's batches, and keeps the metrics.

    Args:
        accumulate: the micro-batches that each replica cuts its rows into.
        compiled_metrics: whether the user gave metrics, which then replace our accuracy.
        jit_compile: whether XLA compiles training. "auto" does where `fit` has planned `shapes`.
        dropout: a rate for every site of dropout, in place of its own.

    Attributes:
        shapes: those of the batches that come, if they were planned.
        longest: the most tokens in their rows, if that is known.
    """

    def __init__(
        self,
        objective: Objective,
        accumulate: int,
        compiled_metrics: bool,
        jit_compile: bool | str = False,
        dropout: float | None = None,
    ) -> None:
        self.strategy = tf.distribute.get_strategy()
        if not objective.splittable and accumulate * self.strategy.num_replicas_in_sync > 1:
            raise InputError("This loss needs whole batches: use one replica, and no accumulate.")
        self.objective = objective
        self.accumulate = accumulate
        self.compiled_metrics = compiled_metrics
        self.jit_compile, self.dropout = jit_compile, dropout
        self.shapes: tuple[Shape, ...] | None = None
        self.longest: int | None = None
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

    @property
    def xla(self) -> bool:
        """Whether we compile. A TPU compiles the whole step by itself."""
        return not is_tpu(self.strategy) and (self.jit_compile is True or bool(self.shapes))

    @property
    def compiles_whole(self) -> bool:
        """Whether a step is one compiled function, with its update.

        Otherwise the passes through the model are one and the update another. Replicas exchange
        their gradients between the two, and a user's metrics drop the rows that fill up a batch.
        """
        even_pieces = self.accumulate == 1 or bool(self.shapes)
        return self.xla and is_default(self.strategy) and even_pieces and not self.compiled_metrics

    def train(self, model: keras.Model, data: Any) -> None:
        compile_update(model.optimizer, self.xla)
        step = partial(self._train, model)
        (self.compiled(model, step) if self.compiles_whole else step)(batch_of(data))

    def _train(self, model: keras.Model, batch: Batch) -> None:
        counts = self._counts(batch)
        variables, optimizer = self.variables(model), model.optimizer
        scaled = LEGACY and hasattr(optimizer, "get_scaled_loss")
        seed, count = tf.convert_to_tensor(self.seed), tf.convert_to_tensor(self.count)
        batch = self._uncoupled(model, batch, self.accumulate, (seed, count))

        def differentiate(piece: Batch, counts: Tensor, seed: Tensor, draw: Tensor) -> Any:
            # With remat, the gradient runs the blocks again, and needs the same kernels.
            with using_kernels(self.kernels(model, piece)):
                return sums_and_gradients(piece, counts, seed, draw)

        def sums_and_gradients(piece: Batch, counts: Tensor, seed: Tensor, draw: Tensor) -> Any:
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

        run = self.compiled(model, differentiate)

        def gradients(part: Tensor) -> list[Tensor]:
            piece = _micro_batch(batch, part, self.accumulate)
            draw = count * self.accumulate + tf.cast(part, tf.int64)
            results, outputs = run(piece, counts, seed, draw)
            self._update_metrics(model, piece, outputs)
            return results

        # Starting from zeros, XLA compiles the model only once. Without XLA they would only cost
        # time, and a user's metrics must make their variables outside a loop.
        zeros, compiled = None, self.xla or static_shapes_required()
        if self.accumulate > 1 and compiled and not self.compiled_metrics:
            shapes = (len(self.objective.terms), len(KINDS)), *(x.shape for x in variables)
            zeros = [tf.zeros(shape) for shape in shapes]
        sums, *grads = _sum_over_parts(gradients, self.accumulate, zeros)
        grads = optimizer.get_unscaled_gradients(grads) if scaled else grads
        optimizer.apply_gradients(zip(grads, variables, strict=True))
        self._record(sums, counts)
        assign_locally(self.count, count + 1)
        assign_locally(self.tokens, self.tokens + tf.cast(counts[-1], tf.int64))

    def test(self, model: keras.Model, data: Any) -> None:
        """Not compiled: a pass over held-out rows is too short to repay that."""
        batch = batch_of(data)
        counts = self._counts(batch)
        batch = self._uncoupled(model, batch, 1)
        sums, outputs = self._sums(model, batch, training=False)
        self._update_metrics(model, batch, outputs)
        self._record(sums, counts)

    def predict(self, model: keras.Model, data: Any) -> Any:
        def forward(batch: Batch) -> Any:
            with using_kernels(CompiledKernels(_first(batch.packing), False, False)):
                return model(batch.inputs, training=False)

        batch = Batch(batch_of(data).inputs, None, None)
        if model.packs_rows:
            batch = packed_unplanned(batch, model.encoder_mask)
        return tf.function(forward, jit_compile=True, autograph=False)(batch)

    def compiled(self, model: keras.Model, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function whose first argument is a batch, under XLA if training is."""
        if not self.xla or static_shapes_required():
            return function
        compiled = tf.function(function, jit_compile=True, autograph=False)
        if self.shapes:
            return with_static_shape(compiled, self.shapes)
        if not model.packs_rows:
            return compiled
        return lambda batch, *more: compiled(packed_unplanned(batch, model.encoder_mask), *more)

    def kernels(self, model: keras.Model, piece: Batch) -> Kernels:
        if not static_shapes_required():
            return GraphKernels(self.longest, model.packs_rows)
        has_cudnn = device_of(self.strategy).has_cudnn_attention
        right_padded = bool(self.shapes) and model.packs_rows
        return CompiledKernels(_first(piece.packing), has_cudnn, right_padded)

    def _uncoupled(self, model: keras.Model, batch: Batch, parts: int, key: Any = ()) -> Batch:
        """Give a `Coupled` loss's batch `Slopes` as its targets, so that its pieces can run apart.

        In training, `key` is the seed and the step.
        """
        objective = self.objective
        whole = parts * losses.replica_count() == 1
        if whole or not (isinstance(objective, Coupled) and objective.couples(batch)):
            return batch

        def forward(piece: Batch, *drawn: Tensor) -> Tensor:
            if not drawn:
                return objective.vectors(model, piece, training=False)
            # The same kernels as in the second pass, so that they draw the same masks.
            kernels = using_kernels(self.kernels(model, piece))
            with kernels, dropout_key(drawn[0], drawn[1], self.dropout):
                return objective.vectors(model, piece, training=True)

        run = self.compiled(model, forward) if key else forward
        rows = tf.range(tf.shape(batch.row_weights)[0])

        def vectors_of(part: Tensor) -> Tensor:
            """One micro-batch's vectors in their rows of the whole batch, and zeros elsewhere."""
            drawn = key and (key[0], key[1] * parts + tf.cast(part, tf.int64))
            found = run(_micro_batch(batch, part, parts), *drawn)
            places = _micro_batch(Batch(rows, None, None), part, parts).inputs
            return tf.scatter_nd(places[:, None], found, (tf.size(rows), *found.shape[1:]))

        if parts == 1:
            vectors = vectors_of(tf.constant(0))
        else:
            in_turn = {"fn_output_signature": tf.float32, "parallel_iterations": 1}
            vectors = tf.reduce_sum(tf.map_fn(vectors_of, tf.range(parts), **in_turn), axis=0)
        return batch._replace(targets=objective.slopes(vectors, batch))

    def _counts(self, batch: Batch) -> Tensor:
        """The sums over replicas of a batch's `counts`, its `scored` and its tokens."""
        tokens = tf.reduce_sum(tf.cast(by_name(batch.inputs)["padding_mask"], tf.float32))
        counts = [*self.objective.counts(batch), *self.objective.scored(batch), tokens]
        return losses.sum_over_replicas(tf.stack(counts))

    def _sums(self, model: keras.Model, batch: Batch, training: bool) -> tuple[Tensor, Any]:
        """(terms, 2): the summed loss and the hits. And the outputs, if metrics need them."""
        sums, outputs = self.objective.sums(model, batch, training)
        return tf.stack(sums), outputs if self.compiled_metrics else None

    def _update_metrics(self, model: keras.Model, batch: Batch, outputs: Any) -> None:
        if not self.compiled_metrics:
            return
        if batch.weights is not None and not static_shapes_required():
            # Keras's plain metrics take no weights, and would count the rows that fill up a batch.
            batch, outputs = real_rows(batch, (batch._replace(packing=None), outputs))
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


def _first(packings: Packing | None) -> Packing | None:
    return packings and Packing(packings.starts[0], packings.owners[0])


def _sum_over_parts(function: Callable[[Tensor], Any], parts: int, zeros: Any) -> Any:
    """Add up a function's results for each micro-batch's number, one after another.

    Given `zeros` to add them to, it traces `function` only once.
    """

    def add(part: Tensor, so_far: Any) -> tuple[Tensor, Any]:
        pair = so_far, function(part)
        return part + 1, tf.nest.map_structure(lambda a, b: tf.ensure_shape(a + b, a.shape), *pair)

    if parts == 1:
        return function(tf.constant(0))
    first = tf.constant(0)
    start = (first, zeros) if zeros else (first + 1, function(first))
    return tf.while_loop(lambda at, _: at < parts, add, start, parallel_iterations=1)[1]


def _micro_batch(batch: Batch, part: Tensor, parts: int) -> Batch:
    if parts == 1:
        return batch
    first = tf.nest.flatten(batch.inputs)[0]
    if first.shape[0] and first.shape[0] % parts == 0:  # a static size, as XLA needs
        rows = tf.range(first.shape[0] // parts) * parts + part
    else:
        rows = tf.range(part, tf.maximum(tf.shape(first)[0], part), parts)
    inputs, targets, weights = _rows_of(batch[:3], rows)
    return Batch(inputs, targets, weights, _rows_of(batch.packing, part[None]))


def _rows_of(nest: Any, rows: Tensor) -> Any:
    return tf.nest.map_structure(lambda x: None if x is None else tf.gather(x, rows), nest)


def _label(output: str, kind: str) -> str:
    return f"{output.removesuffix('_logits')}_{kind}" if output else kind
