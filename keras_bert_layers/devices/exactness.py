"""Exact float32 matmuls, which recent GPUs would otherwise round to TensorFloat-32."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from keras_bert_layers.backend import ON_TENSORFLOW, tf

_lock = threading.Lock()
_holders = 0  # the open `exact_float32` blocks that keep TensorFloat-32 switched off


def follow_nvidias_override() -> None:
    """Make XLA's own kernels obey NVIDIA_TF32_OVERRIDE, as NVIDIA's libraries do."""
    if ON_TENSORFLOW and os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        tf.config.experimental.enable_tensor_float_32_execution(False)


@contextmanager
def exact_float32() -> Iterator[None]:
    """Run a `with` block without TensorFloat-32.

    TensorFlow has one switch for the whole process, which a GPU's kernels read as they run. So
    other threads are exact too until the last such block ends. Where there is no GPU, or the switch
    is off already, it is left alone.
    """
    if not _hold_off():
        yield
        return
    try:
        yield
    finally:
        _release()


def _hold_off() -> bool:
    """Switch TensorFloat-32 off if that is needed, and say whether `_release` must follow."""
    global _holders
    if not tf.config.get_visible_devices("GPU"):
        return False
    with _lock:
        if not (_holders or tf.config.experimental.tensor_float_32_execution_enabled()):
            return False
        tf.config.experimental.enable_tensor_float_32_execution(False)
        _holders += 1
    return True


def _release() -> None:
    global _holders
    with _lock:
        _holders -= 1
        if not _holders:
            tf.config.experimental.enable_tensor_float_32_execution(True)
