"""Batching inside the export, where each request is checked before it meets any other.

The server's own batching joins requests first. There an empty one hangs, and one of the wrong
shape fails its neighbours.
"""

import uuid
from collections.abc import Sequence

import tensorflow as tf
from tensorflow.types.experimental import ConcreteFunction

from keras_bert_layers.inference.runner import in_parts
from keras_bert_layers.layers.shapes import pad_to
from keras_bert_layers.tasks.task import Tensors

REFUSAL = "Each input must be a list with a value for each row, in the signature's shape."
THREADS = 2  # so that one slow batch does not hold up all the others
QUEUED_BATCHES = 10_000  # a request adds one at a time, so the server's threads run out first


def batched(signature: ConcreteFunction, size: int, lists: Sequence[str]) -> ConcreteFunction:
    """A text signature whose concurrent requests run together, `size` rows at a time.

    A request never waits for others: batches form while the threads are busy. The outputs named
    in `lists` are cut to the longest `count` of their own request.
    """
    specs, results = signature.structured_input_signature[1], signature.structured_outputs

    @tf.function(input_signature=list(specs.values()), autograph=False)
    def positional(*columns: tf.Tensor) -> list[tf.Tensor]:
        outputs = signature(**dict(zip(specs, columns, strict=True)))
        return [outputs[name] for name in results]

    function, queue = positional.get_concrete_function(), f"batch-{uuid.uuid4().hex}"

    def enqueue(columns: list[tf.Tensor]) -> list[tf.Tensor]:
        return tf.raw_ops.BatchFunction(
            in_tensors=columns,
            captured_tensors=function.captured_inputs,
            f=function,
            Tout=[x.dtype for x in results.values()],
            num_batch_threads=THREADS,
            max_batch_size=size,
            batch_timeout_micros=0,
            max_enqueued_batches=QUEUED_BATCHES,
            shared_name=queue,  # ops that share a name would mix their rows
        )

    def answer(**texts: tf.Tensor) -> Tensors:
        first = next(iter(specs))
        rows = tf.size(texts[first], tf.int32) // specs[first].shape[1:].num_elements()
        fits = tf.reduce_all([_has_shape(texts[name], rows, spec) for name, spec in specs.items()])
        with tf.control_dependencies([tf.Assert(fits, [REFUSAL])]):
            # A request that fails once it is queued cancels its whole batch. Grappler drops the
            # dependency from a reshape, so the loop's own bound waits. An empty one runs a blank.
            total = tf.identity(tf.where(fits, tf.maximum(rows, 1), 0))
            shaped = [tf.reshape(texts[name], [rows, *x.shape[1:]]) for name, x in specs.items()]
        columns = [tf.concat([x, tf.zeros([1, *x.shape[1:]], x.dtype)], 0) for x in shaped]

        def next_part(start: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
            end = tf.minimum(start + size, total)
            outputs = dict(zip(results, enqueue([x[start:end] for x in columns]), strict=True))
            for name in lists:  # each batch has a width of its own, so they are joined unpadded
                padded = tf.ensure_shape(outputs[name], results[name].shape)
                real = tf.range(tf.shape(padded)[1]) < tf.reshape(outputs["count"], (-1, 1))
                outputs[name] = tf.boolean_mask(padded, real)
            return end, outputs

        unpadded = {n: tf.TensorSpec(results[n].shape[1:], results[n].dtype) for n in lists}
        outputs = in_parts(next_part, total, results | unpadded)
        for name in lists:
            count = outputs["count"]
            values = tf.RaggedTensor.from_row_lengths(outputs[name], count, validate=False)
            outputs[name] = pad_to(values.to_tensor(), (None, tf.maximum(tf.reduce_max(count), 1)))
        return {name: x[:rows] for name, x in outputs.items()}

    return tf.function(answer, autograph=False).get_concrete_function(**specs)


def _has_shape(x: tf.Tensor, rows: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """A server passes on any shape, whatever the signature. A lone number needs no brackets."""
    wanted = [rows] if spec.shape[1:] == [1] else [rows, *spec.shape[1:]]
    found = tf.raw_ops.Shape(input=x)
    found = found[:1] if spec.shape[1:] == [1] else found
    size = rows * spec.shape[1:].num_elements()
    return tf.reduce_all(found == wanted) & (tf.size(x, tf.int32) == size)
