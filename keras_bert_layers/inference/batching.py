"""Batching inside an export: concurrent requests meet only for a pass through the model.

The server's own batching joins whole requests. There an empty one hangs, and one of the wrong shape
fails its neighbours. TensorFlow also runs a batch under its last request's cancellation, which
every loop and call inside the batch checks. So each request tokenizes, loops and answers alone.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping
from functools import partial

from keras_bert_layers.backend import tf
from keras_bert_layers.tasks.task import Tensors

REFUSAL = "Each input must be a list with a value for each row, in the signature's shape."
THREADS = 2  # so that one slow batch does not hold up all the others
QUEUED_BATCHES = 10_000  # a request adds few at a time, so the server's threads run out first


class Queues:
    """A queue for each range of lengths. Nothing waits for company: batches form while busy.

    Args:
        run: a pass through the model. All groups of rows must agree in their other axes.
        specs: of its inputs.
        rows: for the longest length of each queue, in order, how many rows a batch may have.
    """

    def __init__(
        self, run: Callable[[Tensors], Tensors], specs: Tensors, rows: Mapping[int, int]
    ) -> None:
        def positional(*columns: tf.Tensor) -> Tensors:
            return run(dict(zip(specs, columns, strict=True)))

        self._run = tf.function(positional, autograph=False).get_concrete_function(*specs.values())
        self._names, self._rows, self._name = list(specs), rows, f"batch-{uuid.uuid4().hex}"

    def most_rows(self, length: tf.Tensor) -> tf.Tensor:
        return tf.gather([*self._rows.values()], self._queue_for(length))

    def __call__(self, group: Tensors, length: tf.Tensor) -> Tensors:
        """The outputs for some rows. Their other axes are as wide as the whole batch needed."""
        columns = [group[name] for name in self._names]
        queues = [partial(self._enqueue, columns, longest) for longest in self._rows]
        return tf.switch_case(self._queue_for(length), queues)

    def _queue_for(self, length: tf.Tensor) -> tf.Tensor:
        return tf.math.count_nonzero([*self._rows] < length, dtype=tf.int32)

    def _enqueue(self, columns: list[tf.Tensor], longest: int) -> Tensors:
        results = dict(sorted(self._run.structured_outputs.items()))
        outputs = tf.raw_ops.BatchFunction(
            in_tensors=columns,
            captured_tensors=self._run.captured_inputs,
            f=self._run,
            Tout=[x.dtype for x in results.values()],
            num_batch_threads=THREADS,
            max_batch_size=self._rows[longest],
            batch_timeout_micros=0,
            max_enqueued_batches=QUEUED_BATCHES,
            shared_name=f"{self._name}-{longest}",  # ops that share a name mix their rows
        )
        shaped = zip(results.items(), outputs, strict=True)
        return {name: tf.ensure_shape(x, result.shape) for (name, result), x in shaped}


def checked(given: Tensors, specs: Mapping[str, tf.TensorSpec]) -> Tensors:
    """A request's inputs, if they have their shapes. Others would be misread, or fail a batch."""
    first = next(iter(specs))
    rows = tf.size(given[first], tf.int32) // specs[first].shape[1:].num_elements()
    fits = tf.reduce_all([_has_shape(given[name], rows, spec) for name, spec in specs.items()])
    with tf.control_dependencies([tf.Assert(fits, [REFUSAL])]):
        rows = tf.identity(tf.where(fits, rows, -2))  # Grappler drops a reshape's own dependency
    return {name: tf.reshape(given[name], [rows, *x.shape[1:]]) for name, x in specs.items()}


def _has_shape(x: tf.Tensor, rows: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """A server passes on any shape, whatever the signature. A lone number needs no brackets."""
    wanted = [rows] if spec.shape[1:] == [1] else [rows, *spec.shape[1:]]
    found = tf.raw_ops.Shape(input=x)
    found = found[:1] if spec.shape[1:] == [1] else found
    size = rows * spec.shape[1:].num_elements()
    return tf.reduce_all(found == wanted) & (tf.size(x, tf.int32) == size)
