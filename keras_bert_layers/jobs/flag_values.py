"""Turning a flag's text into its value, as argparse's `type` does."""

import argparse
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from keras_bert_layers.errors import InputError
from keras_bert_layers.options import COUNT, FRACTION

T = TypeVar("T")


def for_argparse(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Wrap a parser of a flag's text, so that argparse shows the message of its `InputError`."""

    @wraps(parse)  # argparse names it in the message for any other error
    def convert(text: str) -> T:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return convert


count = for_argparse(COUNT.parse)
fraction = for_argparse(FRACTION.parse)
