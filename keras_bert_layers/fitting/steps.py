"""The training and test step: exact under any split into replicas and micro-batches."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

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

T = TypeVar("T")
Data = tuple[Tensor, ...] | dict[str, Tensor]  # one batch, as Keras gives it to a step
Totals = dict[str, tuple[float, float]]  # each metric's sum and count


class Steps:
    """Runs an objective on a model's batches, and keeps the metrics.

    Args:
        accumulate: for gradient accumulation, the micro-batches that a replica cuts its rows into.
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
        self.jit_compile = jit_compile
        self.dropout = dropout
        self.shapes: tuple[Shape, ...] | None = None
        self.longest: int | None = None
        # Dropout is a function of these two. The optimizer's count would miss skipped steps.
        self.seed = tf.Variable(tf.random.uniform((), 0, 1 << 31, tf.int64), trainable=False)
        self.count = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.metrics = {"loss": Ratio("loss")}
        for name, term in objective.terms.items():
            labels = [_label(name, "loss")]
            if term.has_accuracy and not compiled_metrics:
                labels.append(_label(name, "accuracy"))
            self.metrics |= {label: Ratio(label) for label in labels}
        self.directions = losses.directions_of(self.metrics)
        self.tokens = tf.Variable(0, dtype=tf.int64, trainable=False)  # real ones, so far

    def variables(self, model: keras.Model) -> list[Tensor]:
        """List all that a step trains."""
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

    def train(self, model: keras.Model, data: Data) -> None:
        """Run one training step."""

        def step(batch: Batch) -> None:
            self._train(model, batch)

        compile_update(model.optimizer, self.xla)
        run = self.compiled(model, step) if self.compiles_whole else step
        run(batch_of(data))

    def _train(self, model: keras.Model, batch: Batch) -> None:
        counts = self._counts(batch)
        seed = tf.convert_to_tensor(self.seed)
        step = tf.convert_to_tensor(self.count)
        batch = self._uncoupled(model, batch, self.accumulate, (seed, step))
        sums, *grads = self._accumulated(model, batch, counts, seed, step)

        if _scales_loss_in_tf_keras(model.optimizer):
            grads = model.optimizer.get_unscaled_gradients(grads)
        model.optimizer.apply_gradients(zip(grads, self.variables(model), strict=True))
        self._record(sums, counts)
        assign_locally(self.count, step + 1)
        assign_locally(self.tokens, self.tokens + tf.cast(counts[-1], tf.int64))

    def _accumulated(
        self, model: keras.Model, batch: Batch, counts: Tensor, seed: Tensor, step: Tensor
    ) -> list[Tensor]:
        """Return the terms' sums and then each variable's gradient, over all the micro-batches."""
        variables = self.variables(model)

        def differentiate(
            piece: Batch, counts: Tensor, seed: Tensor, draw: Tensor
        ) -> tuple[list[Tensor], object]:
            kernels = self.kernels(model, piece)
            piece = piece._replace(kernels=kernels)
            masks = dropout_key(seed, draw, self.dropout)
            with using_kernels(kernels), masks, tf.GradientTape() as tape:
                sums, outputs = self._sums(model, piece, training=True, parts=self.accumulate)
                loss = self._scaled(model, self._loss(sums, counts))
            sources = [tf_variable(variable) for variable in variables]
            grads = tape.gradient(loss, sources, unconnected_gradients="zero")
            return [sums, *map(tf.convert_to_tensor, grads)], outputs

        run = self.compiled(model, differentiate)

        def of_part(part: Tensor) -> list[Tensor]:
            piece = _micro_batch(batch, part, self.accumulate)
            draw = step * self.accumulate + tf.cast(part, tf.int64)
            results, outputs = run(piece, counts, seed, draw)
            self._update_metrics(model, piece, outputs)
            return results

        # Starting from zeros, XLA compiles the model only once. Without XLA they would only cost
        # time, and a user's metrics must make their variables outside a loop.
        zeros = None
        is_compiled = self.xla or static_shapes_required()
        if self.accumulate > 1 and is_compiled and not self.compiled_metrics:
            zeros = [tf.zeros((len(self.objective.terms) + 1, len(KINDS)))]
            zeros += [tf.zeros(variable.shape) for variable in variables]
        return _sum_over_parts(of_part, self.accumulate, zeros)

    def _scaled(self, model: keras.Model, loss: Tensor) -> Tensor:
        """Apply the loss scaling that float16 needs."""
        if not LEGACY:
            return model.optimizer.scale_loss(loss)
        if _scales_loss_in_tf_keras(model.optimizer):
            return model.optimizer.get_scaled_loss(loss)
        return loss

    def test(self, model: keras.Model, data: Data) -> None:
        """Score one batch. It is not compiled: held-out rows are too few to repay that."""
        batch = batch_of(data)
        counts = self._counts(batch)
        batch = self._uncoupled(model, batch, 1)
        sums, outputs = self._sums(model, batch, training=False)
        self._update_metrics(model, batch, outputs)
        self._record(sums, counts)

    def predict(self, model: keras.Model, data: Data) -> object:
        """Run the model on one batch, under XLA."""

        def forward(batch: Batch) -> object:
            kernels = CompiledKernels(_first(batch.packing), has_cudnn=False, right_padded=False)
            with using_kernels(kernels):
                return model(batch.inputs, training=False)

        batch = Batch(batch_of(data).inputs, None, None)
        if model.packs_rows:
            batch = packed_unplanned(batch, model.encoder_mask)
        return tf.function(forward, jit_compile=True, autograph=False)(batch)

    def compiled(self, model: keras.Model, function: Callable[..., T]) -> Callable[..., T]:
        """Compile a function whose first argument is a batch, if training uses XLA."""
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

    def _uncoupled(
        self, model: keras.Model, batch: Batch, parts: int, key: tuple[Tensor, Tensor] | None = None
    ) -> Batch:
        """For a `Coupled` loss, make `CachedGradients` the targets, so that the batch can be split.

        In training, `key` is dropout's seed and the step.
        """
        objective = self.objective
        is_split = parts * losses.replica_count() > 1
        if not (is_split and isinstance(objective, Coupled) and objective.couples(batch)):
            return batch

        def in_training(piece: Batch, seed: Tensor, draw: Tensor) -> Tensor:
            # The same kernels as in the second pass, so that they draw the same masks.
            with using_kernels(self.kernels(model, piece)), dropout_key(seed, draw, self.dropout):
                return objective.vectors(model, piece, training=True)

        run = self.compiled(model, in_training)
        rows = tf.range(tf.shape(batch.row_weights)[0])

        def vectors_of(part: Tensor) -> Tensor:
            """Put one micro-batch's vectors in their rows of the batch, with zeros elsewhere."""
            piece = _micro_batch(batch, part, parts)
            if key is None:
                found = objective.vectors(model, piece, training=False)
            else:
                seed, step = key
                found = run(piece, seed, step * parts + tf.cast(part, tf.int64))
            places = _micro_batch(Batch(rows, None, None), part, parts).inputs
            return tf.scatter_nd(places[:, None], found, (tf.size(rows), *found.shape[1:]))

        if parts == 1:
            vectors = vectors_of(tf.constant(0))
        else:
            each = tf.map_fn(
                vectors_of, tf.range(parts), fn_output_signature=tf.float32, parallel_iterations=1
            )
            vectors = tf.reduce_sum(each, axis=0)
        return batch._replace(targets=objective.cached_gradients(vectors, batch))

    def _counts(self, batch: Batch) -> Tensor:
        """Sum over the replicas the objective's `counts`, its `scored`, and the real tokens."""
        tokens = tf.reduce_sum(tf.cast(by_name(batch.inputs)["padding_mask"], tf.float32))
        counts = [*self.objective.counts(batch), *self.objective.scored(batch), tokens]
        return losses.sum_over_replicas(tf.stack(counts))

    def _sums(
        self, model: keras.Model, batch: Batch, training: bool, parts: int = 1
    ) -> tuple[Tensor, object]:
        """Return each term's loss and hits, and the outputs if metrics need them.

        The sums are (terms + 1, 2). The last loss is this micro-batch's share of the regularizers.
        """
        sums, outputs = self.objective.sums(model, batch, training)
        penalty = sum(tf.cast(loss, tf.float32) for loss in model.losses)
        sums = [*sums, (penalty / (losses.replica_count() * parts), 0.0)]
        if not self.compiled_metrics:
            outputs = None
        return tf.stack(sums), outputs

    def _update_metrics(self, model: keras.Model, batch: Batch, outputs: object) -> None:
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
        means = tf.math.divide_no_nan(sums[:-1, 0], counts[: len(self.objective.terms)])
        weights = [term.weight for term in self.objective.terms.values()]
        return tf.reduce_sum(means * weights) + sums[-1, 0]

    def _record(self, sums: Tensor, counts: Tensor) -> None:
        sums = losses.sum_over_replicas(sums)
        self.metrics["loss"].update_state(self._loss(sums, counts) * counts[0], counts[0])
        for row, name in enumerate(self.objective.terms):
            for column, kind in enumerate(KINDS):
                label = _label(name, kind)
                if label != "loss" and label in self.metrics:
                    count = counts[column * len(self.objective.terms) + row]
                    self.metrics[label].update_state(sums[row, column], count)


def evaluator(model: keras.Model, objective: Objective) -> Callable[..., dict[str, Any]]:
    """Make a function that scores batches by an objective, however the model was compiled.

    It runs in this process alone, so make it outside a strategy's scope. It is traced only once.
    A list that is given as `so_far` gets each metric's sum and count after every batch.
    """
    steps = Steps(objective, accumulate=1, compiled_metrics=False)
    step = tf.function(lambda data: steps.test(model, data), autograph=False, reduce_retracing=True)

    def evaluate(batches: Iterable[Data], so_far: list[Totals] | None = None) -> dict[str, float]:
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


def real_rows(batch: Batch, nest: T) -> T:
    """Drop from some tensors the rows that only fill up their batch."""
    real = tf.reduce_any(tf.cast(by_name(batch.inputs)["padding_mask"], bool), 1)
    return _rows_of(nest, tf.where(real)[:, 0])


def _scales_loss_in_tf_keras(optimizer: keras.optimizers.Optimizer) -> bool:
    return LEGACY and hasattr(optimizer, "get_scaled_loss")


def _first(packings: Packing | None) -> Packing | None:
    """Unstack the packing of a single micro-batch."""
    if packings is None:
        return None
    return Packing(packings.starts[0], packings.owners[0])


def _sum_over_parts(
    function: Callable[[Tensor], list[Tensor]], parts: int, zeros: list[Tensor] | None
) -> list[Tensor]:
    """Add up a function's results for each micro-batch's number, one after another.

    Given `zeros` to add them to, it traces `function` only once.
    """

    def add(part: Tensor, totals: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        pairs = zip(totals, function(part), strict=True)
        return part + 1, [tf.ensure_shape(total + x, total.shape) for total, x in pairs]

    first = tf.constant(0)
    if parts == 1:
        return function(first)
    if zeros:
        start = first, zeros
    else:
        start = first + 1, function(first)
    _, totals = tf.while_loop(lambda part, _: part < parts, add, start, parallel_iterations=1)
    return totals


def _micro_batch(batch: Batch, part: Tensor, parts: int) -> Batch:
    """Take every `parts`-th row, from row `part` on."""
    if parts == 1:
        return batch
    first = tf.nest.flatten(batch.inputs)[0]
    if first.shape[0] and first.shape[0] % parts == 0:  # a static size, as XLA needs
        rows = tf.range(first.shape[0] // parts) * parts + part
    else:
        rows = tf.range(part, tf.maximum(tf.shape(first)[0], part), parts)
    inputs, targets, weights = _rows_of(batch[:3], rows)
    return Batch(inputs, targets, weights, _rows_of(batch.packing, part[None]))


def _rows_of(nest: T, rows: Tensor) -> T:
    return tf.nest.map_structure(lambda x: None if x is None else tf.gather(x, rows), nest)


def _label(output: str, kind: str) -> str:
    """Name a metric, as in `mlm_loss`."""
    if not output:
        return kind
    return f"{output.removesuffix('_logits')}_{kind}"
