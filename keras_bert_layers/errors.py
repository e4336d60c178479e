"""Errors that a user can cause or meet, and helpers for wording their messages."""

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
    """Remove each URL's user, password and query from a text, as any may be a credential."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", text))


def split_query(url: str) -> tuple[str, str]:
    """Split a URL into its address and its query. The query keeps its "?", and may be empty."""
    found = re.search(_BEFORE_QUERY, url.replace(" ", "+"))
    if not found:
        return url, ""
    return url[: found.end()], url[found.end() :]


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
    if value is None:
        return f"`{name}=`"
    return f"`{name}={value!r}`"


spelling: ContextVar[Callable[[str, object], str]] = ContextVar("spelling", default=_keyword)


def argument(name: str, value: object = None) -> str:
    """Spell an argument as the caller would type it: a keyword, or a flag in the command."""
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
    """A keyword argument is not one that the function or class takes."""


def refuse_unknown(given: Iterable[str], known: Collection[str], owner: str) -> None:
    """Raise for the first unknown keyword, and suggest the one that was probably meant."""
    synonyms = {"num_labels": "labels", "num_classes": "labels", "sequence_length": "max_length"}
    for name in given:
        if name in known:
            continue
        nearest = difflib.get_close_matches(synonyms.get(name, name), known, n=1)
        if nearest:
            advice = f"Did you mean `{nearest[0]}=`?"
        else:
            advice = f"It takes {', '.join(known)}."
        raise UnknownArgument(f"{owner} has no argument `{name}=`. {advice}")


def require_switches(**switches: object) -> None:
    """Check that each value is True, False or None. A text such as "false" would count as true."""
    for name, value in switches.items():
        if value not in (True, False, None):
            raise InputError(f"{argument(name)} is True or False, not {value!r}.")


def quote(value: object) -> str:
    """Return a value's repr, shortened for a message."""
    whole = repr(value)
    # Secrets are removed first, because a shortened URL might not be recognised.
    text = without_secrets(whole[:4096])
    if len(text) <= 60:
        return text
    return f"{text[:56]}...{whole[-1]}"


def first_few(items: Sequence[object], count: int = 5) -> str:
    """List the first `count` items for a message, and say how many more there are."""
    listed = ", ".join(map(str, items[:count]))
    if len(items) <= count:
        return listed
    return f"{listed} and {len(items) - count:,} more"
