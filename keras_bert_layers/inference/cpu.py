"""Whether this CPU can run an export. The test also runs whenever a server loads one."""

from __future__ import annotations

import platform
from collections.abc import Callable, Collection
from functools import cache

import numpy as np

from keras_bert_layers.backend import tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.inference import onednn

X86 = "x86-64"
VNNI = "VNNI"
BFLOAT16 = "bfloat16"
NO_VNNI = (
    "This CPU has no fast and exact int8 kernel, so the answers would be wrong, or take a thousand "
    "times as long. Use a CPU with VNNI or AMX, or a float32 export."
)
NO_BFLOAT16 = (
    "This CPU has no fast bfloat16 kernel. Use a CPU with AVX512-BF16 or AMX, or export without "
    "bfloat16."
)
# The size of the trial matmul.
ROWS = 16
WIDTH = 256


def require(needs: list[str], where: object) -> None:
    """Refuse an export whose needs this machine does not meet."""
    fault = fault_of(tuple(needs))
    if fault:
        raise InputError(f"{where} cannot run here. {fault}")


@cache
def fault_of(needs: tuple[str, ...]) -> str | None:
    """Say why this machine does not meet some needs, or return None if it does."""
    if X86 in needs and (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "It uses kernels that TensorFlow has only on Linux for x86-64."
    if VNNI not in needs and BFLOAT16 not in needs:
        return None
    trial = tf.function(lambda: kernel_fault(needs), autograph=False).get_concrete_function()
    try:
        return trial().numpy().decode() or None
    except tf.errors.AbortedError:
        return NO_BFLOAT16


def kernel_fault(needs: Collection[str]) -> tf.Tensor:
    """Build a graph that tries the kernels themselves. It gives a message, or "" if all is well.

    A CPU's flags would not do: they do not say which kernel this TensorFlow picks for them. Every
    CPU with bfloat16 has VNNI, which is safe to try anywhere, so that comes first.
    """
    fast = _is_packed_and_exact(_int8_product)
    if BFLOAT16 not in needs:
        return tf.where(fast, "", NO_VNNI)
    has_bfloat16 = tf.cond(fast, _has_bfloat16, lambda: tf.constant(False))
    return tf.where(has_bfloat16, "", NO_BFLOAT16)


def _has_bfloat16() -> tf.Tensor:
    # Where oneDNN has no bfloat16 at all, a matmul would end the process, but a norm only raises.
    # The server's log then shows this name.
    with tf.name_scope("this_export_needs_a_CPU_with_bfloat16"):
        ones = tf.ones((1, WIDTH), tf.bfloat16)
        normed = onednn.layer_norm(tf.cumsum(ones, 1), ones[0], ones[0], 1.0)
    with tf.control_dependencies([tf.Assert(normed[0, 0] < 1, [NO_BFLOAT16])]):
        return _is_packed_and_exact(_bfloat16_product)


def _is_packed_and_exact(product: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]) -> tf.Tensor:
    """Run one op on the largest bytes, and then again with weights of zero.

    A fast kernel packs the first weights and keeps them, while the slow fallback reads the new
    ones. This tells them apart with no clock, which a busy machine would mislead.
    """

    def step(weight: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        sums = product(tf.fill((ROWS, WIDTH), onednn.BYTE), tf.fill((WIDTH, WIDTH), weight))
        return weight - 127, tf.reduce_max(tf.abs(sums / (onednn.BYTE * 127 * WIDTH) - 1))

    first = tf.identity(127.0), tf.constant(1.0)
    _, error = tf.while_loop(lambda weight, _: weight >= 0, step, first, parallel_iterations=1)
    return error < 0.01


def _int8_product(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    ones = np.ones(WIDTH, "float32")
    return onednn.byte_product(onednn.to_bytes(x), tf.cast(kernel, tf.int8), ones, 0 * ones)


def _bfloat16_product(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    operands = (tf.cast(a, tf.bfloat16) for a in (x, kernel, tf.zeros(WIDTH)))
    return tf.cast(onednn.product(*operands), tf.float32)
