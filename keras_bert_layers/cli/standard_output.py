"""Writing to a standard output that may be closed or full."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from keras_bert_layers.errors import InputError


@contextmanager
def writing_results() -> Iterator[None]:
    """Explain a failed write, and drop the rest, which Python would else try again as it exits."""
    try:
        yield
    except OSError as error:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise InputError(f"Cannot write to standard output: {error.strerror}.") from error
