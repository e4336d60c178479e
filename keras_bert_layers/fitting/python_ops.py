"""Python functions inside a `tf.data` pipeline, without a hang when the program ends.

A pipeline works ahead in threads of its own. If one calls Python while the interpreter shuts down,
the call never returns, and the pipeline waits for it for ever. So first let its buffers fill.
"""

import atexit
import threading
import time
from collections.abc import Callable, Sequence

from keras_bert_layers.backend import Tensor, tf

QUIET_SECONDS = 0.1  # with no call, after which the pipelines count as idle
MAX_WAIT_SECONDS = 30.0

_running: list[None] = []  # an item for each call under way, as appending needs no lock
_called_lately = threading.Event()


def call_python(function: Callable[..., object], inputs: Sequence[Tensor], types: object) -> Tensor:
    """Call a pure function as `tf.numpy_function` does."""

    def noted(*arrays: object) -> object:
        _running.append(None)
        try:
            return function(*arrays)
        finally:
            _called_lately.set()
            _running.pop()

    return tf.numpy_function(noted, inputs, types, stateful=False)


@atexit.register
def _wait_until_quiet() -> None:
    deadline = time.monotonic() + MAX_WAIT_SECONDS
    while (_running or _called_lately.is_set()) and time.monotonic() < deadline:
        _called_lately.clear()
        time.sleep(QUIET_SECONDS)
