"""From our own data to a `fit`'s batches: each step's rows, and their planned shapes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary, ref

import numpy as np

from keras_bert_layers.backend import ON_TENSORFLOW, Tensor, keras, tf
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.devices import choices
from keras_bert_layers.devices.hardware import device_of
from keras_bert_layers.fitting.batching import (
    WHOLE,
    Batches,
    Buckets,
    Dataset,
    Examples,
    Share,
    ready_for_fit,
    shared_out,
)
from keras_bert_layers.fitting.shapes import Lengths, Planner, Shape, batch_of, in_pieces, shaped
from keras_bert_layers.layers.lanes import row_lengths
from keras_bert_layers.tasks.task import Task
from keras_bert_layers.text.template import INPUT_NAMES
from keras_bert_layers.text.tokenizer import Tokenizer

MEASURED_AT_ONCE = 256  # rows
SAMPLED_ROWS = 1 << 13  # of data that is drawn afresh for each step
READ_AHEAD = 64  # steps past the last, which the input pipeline may pack


@dataclass(frozen=True)
class Made:
    """The rows of a dataset, and the options that it was made by, which `fit` may yet change."""

    rows: Rows
    model: ref[keras.Model]
    task: Task
    tokenizer: Tokenizer
    settled: bool  # whether these rows have settled those options
    again: Callable[[keras.Model], Dataset]

    def is_for(self, model: keras.Model) -> bool:
        return self.model() is model


@dataclass(frozen=True)
class Feed:
    """What a `kbl.dataset` was made from. A task model's `fit` takes this in its place.

    Attributes:
        seed: of the rows' order. None keeps the order that they have.
        first: the step to start at. By default that of the optimizer's next epoch.
        then: functions of a batch's inputs, targets and weights, which are applied in turn.
        made: how a task model's was made from rows.
    """

    examples: Batches
    batch_size: int
    seed: int | None
    buckets: Buckets = None
    first: int | None = None
    then: tuple[Callable[..., tuple[Tensor, ...]], ...] = ()
    made: Made | None = None

    @property
    def has_steps(self) -> bool:
        """Whether any step's rows can be made alone. A corpus has an order only by its seed."""
        return self.seed is not None or isinstance(self.examples, Examples)

    def stream(self, start: int, buckets: Buckets = None, share: Share = WHOLE) -> Dataset:
        """Return the batches of each step from `start` on. The feed must have steps."""
        if isinstance(self.examples, Examples):
            return self.examples.stream(self.batch_size, self.seed, start, buckets, share)
        assert self.seed is not None
        return self.examples.stream(self.batch_size, self.seed, start, buckets, share)


FEEDS: WeakKeyDictionary[Dataset, Feed] = WeakKeyDictionary()


def is_dataset(x: object) -> bool:
    return ON_TENSORFLOW and isinstance(x, tf.data.Dataset)


def work_of(model: keras.Model, feed: Feed, steps: int) -> choices.Work:
    """Describe a run's size, from which the device's settings are chosen."""
    config = model.encoder.config
    replicas = model.distribute_strategy.num_replicas_in_sync
    tokens = feed.examples.mean_length * feed.batch_size / replicas
    return choices.Work(
        config.num_layers, config.hidden_size, config.intermediate_size, tokens, steps
    )


def longest_sequence(model: keras.Model, feed: Feed) -> int:
    """Return the most tokens that the encoder sees at once. A row may hold several sequences."""
    longest = max(feed.buckets or [feed.examples.max_length])
    if isinstance(feed.examples, Examples):
        return min(longest, model.max_length)
    return longest


def plan_shapes(model: keras.Model, feed: Feed, first: int, steps: int) -> tuple[Shape, ...]:
    """Plan shapes for all the steps up to the last, so that a run which resumes has the same.

    In Python some more steps are planned, so that a further `fit` is likely to have them too.
    """
    device = device_of(model.distribute_strategy)
    examples = feed.examples
    precision = model.encoder.embedding.compute_dtype
    run = steps if feed.first is None else first + steps
    second = choices.tokens_per_compilation(device, work_of(model, feed, run), precision)
    if device.kind == "TPU":  # whose replicas share one program
        second = math.inf
    most = model.max_length if isinstance(examples, Examples) else examples.max_length
    sample = batch_of(next(iter(examples.epoch(feed.batch_size, None))))

    def width_of(length: int) -> int:
        blank = dict.fromkeys(INPUT_NAMES, tf.zeros((1, length), tf.int32))
        return model.encoder_mask(sample._replace(inputs=blank)).shape[2]

    hidden_size = model.encoder.config.hidden_size
    planner = Planner(hidden_size, most, width_of, feed.buckets, second / run)
    if not (feed.has_steps and model.packs_rows):
        length = planner.rounded(examples.max_length)
        return (Shape(length, length, None),)
    end = first + steps + READ_AHEAD
    if feed.first is None:
        end = 1 << end.bit_length()
    return planner.shapes(_lengths(model, feed, end), examples.max_length)


def batches_of(
    model: keras.Model, feed: Feed, first: int, shapes: Sequence[Shape] | None
) -> tf.distribute.DistributedDataset:
    """Give endless batches from a step on. Each worker makes only its own replicas' rows."""
    buckets = sorted({shape.length for shape in shapes}) if shapes else feed.buckets
    pieces = model.training_steps.accumulate if model.training_steps else 1

    def with_packing(*data: Tensor) -> tuple[Tensor, ...]:
        return shaped(data, shapes or (), pieces, model.encoder_mask)

    functions = list(feed.then)
    if shapes:
        functions.append(with_packing)

    def stream(share: Share) -> Dataset:
        if feed.has_steps:
            batches = feed.stream(first, buckets, share)
        else:
            whole = feed.examples.epoch(feed.batch_size, None, buckets)
            batches = whole.flat_map(partial(_own_rows, share.starts(feed.batch_size)))
        for function in functions:
            unconverted = tf.autograph.experimental.do_not_convert(function)
            batches = batches.map(unconverted, tf.data.AUTOTUNE)
        # It never ends, but only `repeat` says so. Otherwise workers would leave its shapes open,
        # and ask each other in every step whether they have rows.
        return ready_for_fit(batches.repeat(), ahead=choices.STEPS_PER_LAUNCH if shapes else 2)

    return shared_out(model.distribute_strategy, stream)


def _own_rows(starts: range, *batch: Tensor) -> Dataset:
    """Cut out of a global batch one for each of this worker's replicas."""

    def share(start: tf.Tensor) -> tuple[Tensor, ...]:
        return tf.nest.map_structure(lambda x: rows_from(x, start), batch)

    def rows_from(x: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
        rows = x.shape[0] and starts.step  # static, if the whole batch's are
        return tf.ensure_shape(x[start : start + starts.step], (rows, *x.shape[1:]))

    return tf.data.Dataset.range(starts.start, starts.stop, starts.step).map(share)


def _lengths(model: keras.Model, feed: Feed, steps: int) -> Lengths:
    """Measure the sequences in the first steps' batches, or in a sample if the rows are drawn."""
    examples = feed.examples
    exact = isinstance(examples, Examples)
    if isinstance(examples, Examples):
        by_row = _measured(model, examples.epoch(MEASURED_AT_ONCE, None))
        filled = np.pad(by_row, ((0, 1), (0, 0)))  # row -1 fills up an epoch's last batch
        found = filled[examples.rows_by_step(feed.batch_size, feed.seed, steps)]
    else:
        sample = feed.stream(0)
        found = _measured(model, sample.take(max(SAMPLED_ROWS // feed.batch_size, 4)))
    rows = feed.batch_size // model.distribute_strategy.num_replicas_in_sync
    pieces = model.training_steps.accumulate
    found = found.reshape(-1, rows, found.shape[-1])
    found = np.pad(found, ((0, 0), (0, -rows % pieces), (0, 0)))
    return Lengths(in_pieces(found, pieces).numpy(), found.sum(2).max(1), exact)


def _measured(model: keras.Model, batches: Dataset) -> np.ndarray:
    """Count the tokens of each sequence that the encoder sees of each row: (rows, sequences)."""

    @tf.autograph.experimental.do_not_convert
    def measure(*data: Tensor) -> tf.Tensor:
        return row_lengths(model.encoder_mask(batch_of(data)))

    each = list(batches.map(measure).as_numpy_iterator())
    most = max(lengths.shape[1] for lengths in each)
    return np.concatenate([np.pad(x, ((0, 0), (0, most - x.shape[1]))) for x in each])
