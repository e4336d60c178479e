"""Errors that are no fault of this package, and so are reported without a traceback."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """A file, model or argument cannot be used. The message says why, and what to do."""


class TrainingError(RuntimeError):
    """A run cannot go on. Its checkpoints are intact."""


class Interrupted(Exception):
    """A signal stopped a run, after it had saved."""

    def __init__(self, signal: int, message: str) -> None:
        super().__init__(message)
        self.signal = signal


def require(module: str, extra: str) -> ModuleType:
    """Import a module that an optional extra provides, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which cannot be imported ({error}). "
            f'In your clone of keras-bert-layers, run: pip install ".[{extra}]"'
        ) from error
