"""The error for a user's mistake, as opposed to a fault in this package."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """A file, model or argument cannot be used. The message says why, and what to do."""


def require(module: str, extra: str) -> ModuleType:
    """Import a module that an optional extra provides, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which cannot be imported ({error}). "
            f'In your clone of keras-bert-layers, run: pip install ".[{extra}]"'
        ) from error
