"""Telling a share of the training rows from held-out data. It needs no Keras."""

import re
from numbers import Real
from pathlib import Path

from keras_bert_layers.errors import InputError, argument

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)", re.ASCII)


def share_in(dev: object) -> float | None:
    """Return the share that a `dev` argument asks to hold out, or None if it is data or absent."""
    if isinstance(dev, list | tuple) and len(dev) == 1:  # as a flag that takes several gives it
        [dev] = dev
    if isinstance(dev, str) and NUMBER.fullmatch(dev):
        if Path(dev).exists():
            _refuse_two_meanings(dev)
            return None
    elif not isinstance(dev, Real):
        return None
    share = float(dev)
    if not 0 < share < 1:
        raise InputError(
            f"{argument('dev')} is held-out data, or a share above 0 and below 1, such as 0.1. "
            f"It is {dev}."
        )
    return share


def _refuse_two_meanings(file: str) -> None:
    if 0 < float(file) < 1:
        raise InputError(
            f"{argument('dev', file)} could be a share of the training rows, or the file of that "
            f"name. For the file, write ./{file}. For the share, write {file}0."
        )


def refuse_share_of_corpus(dev: object) -> None:
    if share_in(dev):
        raise InputError(
            f"A corpus is not split by a share. Give {argument('dev')} a file of documents that "
            "are not in the corpus. A few hundred are enough."
        )
