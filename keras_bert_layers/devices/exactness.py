"""Exact float32 matmuls, which recent GPUs would otherwise round to TensorFloat-32."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from keras_bert_layers.backend import ON_TENSORFLOW, tf

_lock = threading.Lock()
_before: list[bool] = []  # the setting that each open `exact_float32` found


def follow_nvidias_override() -> None:
    """Make XLA's own kernels obey NVIDIA_TF32_OVERRIDE, as NVIDIA's libraries do."""
    if ON_TENSORFLOW and os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        tf.config.experimental.enable_tensor_float_32_execution(False)


@contextmanager
def exact_float32() -> Iterator[None]:
    """Switch TensorFloat-32 off for the whole process. The last thread to leave restores it."""
    settings = tf.config.experimental
    with _lock:
        _before.append(settings.tensor_float_32_execution_enabled())
        settings.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        with _lock:
            settings.enable_tensor_float_32_execution(_before.pop())
