"""Whether this CPU can run an export. The test for int8 also runs whenever a server loads one."""

from __future__ import annotations

import platform
from functools import cache

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.inference import onednn

X86, VNNI = "x86-64", "VNNI"
_CURE = "Use a CPU with VNNI or AMX, or a float32 export."
SATURATES = f"This CPU saturates int8 sums, so the answers would be wrong. {_CURE}"
CRAWLS = (
    f"This CPU has no fast int8 kernel, so answers would take a thousand times as long. {_CURE}"
)

# The test's product takes well under a millisecond with VNNI, and hundreds with the fallback.
ROWS, DEPTH, COLUMNS = 64, 256, 512
TRIES, SLOW_SECONDS = 4, 0.02


def require(needs: list[str], where: object) -> None:
    if fault := fault_of(tuple(needs)):
        raise InputError(f"{where} cannot run here. {fault}")


@cache
def fault_of(needs: tuple[str, ...]) -> str | None:
    """Why this machine does not meet some needs, if it does not."""
    if X86 in needs and (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "It uses kernels that TensorFlow has only on Linux for x86-64."
    if VNNI in needs:
        return tf.function(int8_fault, autograph=False)().numpy().decode() or None
    return None


def int8_fault() -> tf.Tensor:
    """A graph that tries the kernel itself on extreme values. It gives "" if all is well.

    A CPU's flags would not do: they do not say which kernel this TensorFlow picks for them. The
    quickest of a few tries counts, so that a busy machine is not taken for a slow one.
    """
    kernel, ones = tf.fill((DEPTH, COLUMNS), np.int8(127)), np.ones(COLUMNS, "float32")
    times, errors, now = [], [], tf.timestamp()
    for _ in range(TRIES):
        # Reading the clock keeps Grappler from computing the product ahead of time.
        highest = tf.cast(tf.minimum(now, onednn.BYTE), "float32")
        x = onednn.to_bytes(tf.fill((ROWS, DEPTH), highest))
        sums = onednn.byte_product(x, kernel, ones, 0 * ones)
        errors.append(tf.reduce_max(tf.abs(sums / (onednn.BYTE * 127 * DEPTH) - 1)))
        with tf.control_dependencies([errors[-1]]):
            began, now = now, tf.timestamp()
        times.append(now - began)
    slow = tf.where(tf.reduce_min(times) > SLOW_SECONDS, CRAWLS, "")
    return tf.where(tf.reduce_max(errors) > 1e-3, SATURATES, slow)
