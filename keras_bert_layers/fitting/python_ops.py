"""Python functions inside a `tf.data` pipeline, without a hang when the program ends.

A pipeline works ahead in threads of its own. If one calls Python while the interpreter shuts down,
the call never returns, and the pipeline waits for it for ever. So first let its buffers fill.
"""

import atexit
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from keras_bert_layers.backend import Tensor, tf

QUIET, LONGEST = 0.1, 30.0  # seconds

_running: list[None] = []
_called_lately = threading.Event()


def call_python(function: Callable[..., Any], inputs: Sequence[Tensor], types: Any) -> Any:
    """`tf.numpy_function`, for a pure function."""

    def noted(*arrays: Any) -> Any:
        _running.append(None)
        try:
            return function(*arrays)
        finally:
            _called_lately.set()
            _running.pop()

    return tf.numpy_function(noted, inputs, types, stateful=False)


@atexit.register
def _wait_until_quiet() -> None:
    deadline = time.monotonic() + LONGEST
    while (_running or _called_lately.is_set()) and time.monotonic() < deadline:
        _called_lately.clear()
        time.sleep(QUIET)
