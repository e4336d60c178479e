"""The random keys that dropout draws its masks from, so that the masks can be drawn again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from keras_bert_layers.backend import Size, Tensor, tf

SCATTER = 0x9E3779B1  # odd, so that distinct numbers stay distinct; large, so that seeds do too


@dataclass
class DropoutKeys:
    """A step's key, from which each site of dropout in turn draws a key of its own."""

    key: Tensor
    rate: float | None = None  # for every site, in place of its own
    sites: int = 0  # how many have drawn so far

    @classmethod
    def random(cls) -> DropoutKeys:
        """Keys for a training loop that supplies none."""
        return cls(tf.random.uniform([2], maxval=1 << 31, dtype=tf.int64))

    def draw(self) -> Tensor:
        self.sites += 1
        return offset_key(self.key, self.sites - 1)


def with_same_masks(
    function: Callable[..., Tensor], keys: DropoutKeys | None
) -> Callable[..., Tensor]:
    """Wrap `function(keys, *args)`, so that every call draws the masks that the first one drew.

    The wrapper takes `*args` alone. Calls with another `part`, an integer tensor, draw other masks.
    """
    source = keys or DropoutKeys.random()
    first_site = source.sites

    def replay(*args: Tensor, part: Tensor | None = None) -> Tensor:
        key = source.key
        if part is not None:
            key = offset_key(key[::-1], part)[::-1]
        rewound = replace(source, key=key, sites=first_site)
        result = function(rewound, *args)
        source.sites = max(source.sites, rewound.sites)
        return result

    return replay


def offset_key(key: Tensor, number: Size) -> Tensor:
    """Derive a key for each number. The hash reads only the low 32 bits of a key's two words."""
    return (key + tf.cast(number, tf.int64) * SCATTER * tf.constant([1, 0], tf.int64)) % (1 << 32)
