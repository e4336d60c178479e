"""Errors that are no fault of this package, and how a message names an argument."""

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

# A password may hold a slash, which then does not follow a port.
_LOGIN = re.compile(r"(?<=://)(?:[^\s/?]*|[^\s/:@\[]*:(?!\d+/|:)[^\s?@]*)@")
# Outside HTTP a question mark is a wildcard, unless a parameter follows it.
_BEFORE_QUERY = r"(?i:https?)://[^\s?]*(?=\?)|://[^\n?]{0,1024}(?=\?[\w.%-]+=)"
_QUERY = re.compile(rf"({_BEFORE_QUERY})\S*?(?=[.,:;)'\"]*(?:\s|$))")


def without_secrets(text: str) -> str:
    """A text whose URLs have no user, password or query, any of which may be a credential."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", text))


def split_query(url: str) -> tuple[str, str]:
    """A URL up to its query, and the query with its question mark, which may be empty."""
    found = re.search(_BEFORE_QUERY, url.replace(" ", "+"))
    end = found.end() if found else len(url)
    return url[:end], url[end:]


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

    def __init__(self, message: object = "") -> None:
        super().__init__(without_secrets(str(message)))


class TrainingError(RuntimeError):
    """A run cannot go on. Its checkpoints are intact."""

    def __init__(self, message: object = "") -> None:
        super().__init__(without_secrets(str(message)))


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


def require_switches(**switches: object) -> None:
    """Each is True, False or None. A text such as "false" would count as true."""
    for name, value in switches.items():
        if value not in (True, False, None):
            raise InputError(f"{argument(name)} is True or False, not {value!r}.")


def quote(value: object) -> str:
    """A value, short enough for a message."""
    whole = repr(value)
    text = without_secrets(
        whole[:4096]
    )  # before it is cut, which would hide what a URL's parts are
    return text if len(text) <= 60 else f"{text[:56]}...{whole[-1]}"


def first_few(items: Sequence[object], count: int = 5) -> str:
    more = f" and {len(items) - count:,} more" if len(items) > count else ""
    return ", ".join(map(str, items[:count])) + more
