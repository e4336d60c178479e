"""Float32 as it is on a CPU. Recent GPUs would round its products to TensorFloat-32."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from keras_bert_layers.backend import ON_TENSORFLOW, tf

_lock, _before = threading.Lock(), list[bool]()


def follow_nvidias_override() -> None:
    """NVIDIA's libraries read NVIDIA_TF32_OVERRIDE. XLA's own kernels ask only TensorFlow."""
    if ON_TENSORFLOW and os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        tf.config.experimental.enable_tensor_float_32_execution(False)


@contextmanager
def exact_float32() -> Iterator[None]:
    """The setting is the whole process's, so the last thread to leave puts it back."""
    settings = tf.config.experimental
    with _lock:
        _before.append(settings.tensor_float_32_execution_enabled())
        settings.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        with _lock:
            settings.enable_tensor_float_32_execution(_before.pop())
