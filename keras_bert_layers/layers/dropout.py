"""Dropout whose masks differ between replicas and can be replayed after a restart.

Keras 3's own layer draws one mask for all replicas, from state that checkpoints leave out.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from keras_bert_layers.backend import (
    ON_TENSORFLOW,
    Tensor,
    keras,
    register,
    static_shapes_required,
    tf,
)
from keras_bert_layers.layers.base import BertLayer, Shape

SCATTER = 0x9E3779B1  # odd, so that distinct numbers stay distinct; large, so that seeds do too
MURMUR_ROUNDS = (16, 0x85EBCA6B), (13, 0xC2B2AE35)
MOST_SITES = 1 << 14  # in one step


@dataclass
class _Keys:
    """A step's key, and how many sites of dropout have drawn from it."""

    key: Tensor
    rate: float | None = None  # for all of them, in place of their own
    sites: int = 0

    def draw(self) -> Tensor:
        self.sites += 1
        return _offset(self.key, self.sites - 1)


_keys: ContextVar[_Keys | None] = ContextVar("dropout_keys", default=None)


@contextmanager
def _drawing_from(keys: _Keys) -> Iterator[None]:
    token = _keys.set(keys)
    try:
        yield
    finally:
        _keys.reset(token)


def dropout_key(
    seed: Tensor, draw: Tensor, rate: float | None = None
) -> AbstractContextManager[None]:
    """Make the masks in this block a pure function of two int64 scalars and the replica."""
    return _drawing_from(_Keys(tf.stack([seed, draw]), rate))


def rate_in_use(own: float) -> float:
    keys = _keys.get()
    return own if keys is None or keys.rate is None else keys.rate


def with_same_masks(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The function, drawing on each later call the masks that it drew on its first.

    Calls with another `part`, an integer tensor, draw other masks.
    """
    keys = _current_keys()
    first = keys.sites

    def replay(*args: Any, part: Tensor | None = None) -> Tensor:
        key = keys.key if part is None else _offset(keys.key[::-1], part)[::-1]
        with _drawing_from(again := replace(keys, key=key, sites=first)):
            result = function(*args)
        keys.sites = max(keys.sites, again.sites)
        return result

    return replay


def _current_keys() -> _Keys:
    return _keys.get() or _Keys(tf.random.uniform([2], maxval=1 << 31, dtype=tf.int64))


def _offset(key: Tensor, number: Any) -> Tensor:
    """Another key for each number. The hash reads only the low 32 bits of a key's two words."""
    return (key + tf.cast(number, tf.int64) * SCATTER * tf.constant([1, 0], tf.int64)) % (1 << 32)


def _drop_by_generator(x: Tensor, key: Tensor, rate: float) -> Tensor:
    """Sixteen random bits for each value are plenty, and twice as quick to draw as a float."""
    size, dropped = tf.size(x), min(round(rate * 65536), 65535)
    bits = tf.random.stateless_uniform([(size + 1) // 2], key, None, None, tf.int32)
    draws = tf.reshape(tf.reshape(tf.bitcast(bits, tf.int16), [-1])[:size], tf.shape(x))
    return x * (tf.cast(draws >= dropped - 32768, x.dtype) * (65536 / (65536 - dropped)))


def _drop_by_hash(x: Tensor, key: Tensor, rate: float) -> Tensor:
    """A hash of each value's index. XLA fuses it, and compiles it far sooner than a generator."""
    first, second = tf.unstack(tf.cast(key, tf.uint32))
    start = _scramble(_scramble(first) + second)
    index = tf.reshape(tf.cast(tf.range(tf.size(x)), tf.uint32), tf.shape(x))
    draws = _scramble(index * tf.constant(SCATTER, tf.uint32) + start)
    kept = draws >= tf.constant(min(int(rate * 2**32), 2**32 - 1), tf.uint32)
    return tf.where(kept, x * (1 / (1 - rate) if rate < 1 else 0), tf.zeros((), x.dtype))


def _scramble(bits: Tensor) -> Tensor:
    """The rounds of MurmurHash3's finalizer, after which each high bit depends on every bit."""
    for shift, factor in MURMUR_ROUNDS:
        shifted = tf.bitwise.right_shift(bits, tf.constant(shift, tf.uint32))
        bits = tf.bitwise.bitwise_xor(bits, shifted) * tf.constant(factor, tf.uint32)
    return bits


@register
class Dropout(BertLayer):
    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate = rate
        if not ON_TENSORFLOW:
            self.seeds = keras.random.SeedGenerator()
        self.built = True

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        if not training or (rate := rate_in_use(self.rate)) == 0:
            return x
        if not ON_TENSORFLOW:
            return keras.random.dropout(x, rate, seed=self.seeds)
        key = _current_keys().draw()
        if context := tf.distribute.get_replica_context():
            key = _offset(key, context.replica_id_in_sync_group * MOST_SITES)
        drop = _drop_by_hash if static_shapes_required() else _drop_by_generator
        return tf.ensure_shape(drop(x, key, rate), x.shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
