"""Errors that are no fault of this package, and how a message names an argument."""

import difflib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar


class InputError(ValueError):
    """A file, model or argument cannot be used. The message says why, and what to do.

    Example:
        >>> try:
        ...     kbl.BertConfig(hidden_size=100, num_heads=12)
        ... except kbl.InputError as error:
        ...     print(error)
        12 heads do not divide a width of 100.
    """

    ag_pass_through = True  # or AutoGraph, which tf-keras's steps use, would change its type


class TrainingError(RuntimeError):
    """A run cannot go on. Its checkpoints are intact."""


class Interrupted(Exception):
    """A signal stopped a run, after it had saved."""

    def __init__(self, signal: int, message: str) -> None:
        super().__init__(message)
        self.signal = signal


def _keyword(name: str, value: object) -> str:
    return f"`{name}=`" if value is None else f"`{name}={value!r}`"


spelling: ContextVar[Callable[[str, object], str]] = ContextVar("spelling", default=_keyword)


def argument(name: str, value: object = None) -> str:
    """An argument as the caller would type it: a keyword, unless the command has set `spelling`."""
    return spelling.get()(name, value)


@contextmanager
def needing_extra(module: str, extra: str) -> Iterator[None]:
    """If the import in this block fails, say how to install the extra that provides it."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which cannot be imported ({error}). "
            f'In your clone of keras-bert-layers, run: pip install ".[{extra}]"'
        ) from error


class UnknownArgument(InputError, TypeError):
    """A keyword that nothing would read."""


def refuse_unknown(given: Iterable[str], known: Collection[str], owner: str) -> None:
    """Name the first keyword that is not known, and the one that was probably meant."""
    for name in (name for name in given if name not in known):
        usual = {"num_labels": "labels", "num_classes": "labels", "sequence_length": "max_length"}
        nearest = difflib.get_close_matches(usual.get(name, name), known, n=1)
        advice = f"Did you mean `{nearest[0]}=`?" if nearest else f"It takes {', '.join(known)}."
        raise UnknownArgument(f"{owner} has no argument `{name}=`. {advice}")


def quote(value: object) -> str:
    """A value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:56]}...{text[-1]}"


def first_few(items: Sequence[object], count: int = 5) -> str:
    more = f" and {len(items) - count:,} more" if len(items) > count else ""
    return ", ".join(map(str, items[:count])) + more
