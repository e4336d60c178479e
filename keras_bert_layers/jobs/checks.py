"""Checks of a command's arguments that need no TensorFlow, and so come before its slow import.

The help imports this, so each check imports what it needs.
"""

from argparse import Namespace
from pathlib import Path

from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.jobs.parser import Check
from keras_bert_layers.jobs.shares import share_in


def data(given: str, args: Namespace) -> None:
    """Refuse a local path or glob that names nothing. A URL is looked up when it is read."""
    from keras_bert_layers.io.places import expanded, place_of

    place = place_of(given)
    if given == "-" or not isinstance(place, Path):
        return
    if not (place.exists() or expanded(place)):
        raise InputError(f"No file found at {given}.")


def data_or_share(given: str, args: Namespace) -> None:
    if not share_in(given):
        data(given, args)


def labels(given: str, args: Namespace) -> None:
    try:
        data(given, args)
    except InputError as error:
        typed = argument("labels", given)
        raise InputError(f"{error} {typed} should name a file with a label on each line.") from None


def model(given: str, args: Namespace) -> None:
    _require_model(given, vars(args).get("revision"))


def other_model(given: str, args: Namespace) -> None:
    """As `model`, for one that the command's revision is not about."""
    _require_model(given, None)


def _require_model(given: str, revision: str | None) -> None:
    """Refuse a path that names nothing. A URL or a Hub name is looked up when it is loaded."""
    from keras_bert_layers.io.places import place_of
    from keras_bert_layers.io.sources import local_path

    if isinstance(place_of(given), Path):
        local_path(given, revision)


def encoding(given: str, args: Namespace) -> None:
    from keras_bert_layers.data.source import check_encoding

    check_encoding(given)


def table_name(given: str, args: Namespace) -> None:
    """Refuse an output whose suffix is not that of a table."""
    from keras_bert_layers.jobs.results import check_suffix

    check_suffix(given)


def goes_with(name: str, *others: str) -> Check:
    """Return a check that one argument is given only beside one of some others."""

    def check(args: Namespace) -> None:
        given = vars(args)
        if given[name] and not any(given.get(other) for other in others):
            raise InputError(f"{argument(name)} goes with {argument(others[0])}.")

    return check
