"""Dropout whose masks differ between replicas and can be replayed after a restart.

Keras 3's own layer draws one mask for all replicas, from state that checkpoints leave out.
"""

from contextlib import AbstractContextManager

from keras_bert_layers.backend import (
    ON_TENSORFLOW,
    Tensor,
    keras,
    register,
    static_shapes_required,
    tf,
)
from keras_bert_layers.layers.base import BertLayer, Shape
from keras_bert_layers.layers.dropout_keys import SCATTER, DropoutKeys, offset_key
from keras_bert_layers.layers.kernels import call_context, using

MURMUR_ROUNDS = (16, 0x85EBCA6B), (13, 0xC2B2AE35)
MAX_SITES = 1 << 14  # of dropout, in one step


@register
class Dropout(BertLayer):
    """Dropout that draws from the `keys` that it is given, or else from those of the step."""

    def __init__(self, rate: float, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.rate = rate
        if not ON_TENSORFLOW:
            self.seeds = keras.random.SeedGenerator()
        self.built = True

    def call(
        self, x: Tensor, training: bool | None = None, keys: DropoutKeys | None = None
    ) -> Tensor:
        keys = keys or call_context().dropout_keys
        rate = self.rate
        if keys and keys.rate is not None:
            rate = keys.rate
        if not training or rate == 0:
            return x
        if not ON_TENSORFLOW:
            return keras.random.dropout(x, rate, seed=self.seeds)

        key = (keys or DropoutKeys.random()).draw()
        replica = tf.distribute.get_replica_context()
        if replica:
            key = offset_key(key, replica.replica_id_in_sync_group * MAX_SITES)
        drop = _drop_by_hash if static_shapes_required() else _drop_by_generator
        return tf.ensure_shape(drop(x, key, rate), x.shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


def dropout_key(
    seed: Tensor, draw: Tensor, rate: float | None = None
) -> AbstractContextManager[None]:
    """Make the masks in a `with` block a pure function of two int64 scalars and the replica."""
    return using(dropout_keys=DropoutKeys(tf.stack([seed, draw]), rate))


def _drop_by_generator(x: Tensor, key: Tensor, rate: float) -> Tensor:
    """Draw sixteen random bits for each value, which is plenty, and twice as quick as a float."""
    size = tf.size(x)
    dropped = min(round(rate * 65536), 65535)
    bits = tf.random.stateless_uniform([(size + 1) // 2], key, None, None, tf.int32)
    draws = tf.reshape(tf.bitcast(bits, tf.int16), [-1])[:size]
    kept = tf.reshape(draws, tf.shape(x)) >= dropped - 32768
    return x * (tf.cast(kept, x.dtype) * (65536 / (65536 - dropped)))


def _drop_by_hash(x: Tensor, key: Tensor, rate: float) -> Tensor:
    """Hash each value's index. XLA fuses that, and compiles it far sooner than a generator."""
    first, second = tf.unstack(tf.cast(key, tf.uint32))
    start = _scramble(_scramble(first) + second)
    index = tf.reshape(tf.cast(tf.range(tf.size(x)), tf.uint32), tf.shape(x))
    draws = _scramble(index * tf.constant(SCATTER, tf.uint32) + start)
    kept = draws >= tf.constant(min(int(rate * 2**32), 2**32 - 1), tf.uint32)
    scale = 1 / (1 - rate) if rate < 1 else 0
    return tf.where(kept, x * scale, tf.zeros((), x.dtype))


def _scramble(bits: Tensor) -> Tensor:
    """Apply MurmurHash3's finalizer, after which each high bit depends on every bit."""
    for shift, factor in MURMUR_ROUNDS:
        shifted = tf.bitwise.right_shift(bits, tf.constant(shift, tf.uint32))
        bits = tf.bitwise.bitwise_xor(bits, shifted) * tf.constant(factor, tf.uint32)
    return bits
