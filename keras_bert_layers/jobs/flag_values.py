"""Turning a flag's text into its value, as argparse's `type` does."""

import argparse
from collections.abc import Callable
from typing import TypeVar

from keras_bert_layers.errors import InputError
from keras_bert_layers.options import COUNT, FRACTION, RATE, SEED

T = TypeVar("T")


def for_argparse(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Wrap a parser of a flag's text, so that argparse shows the message of its `InputError`."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return convert


count = for_argparse(COUNT.parse)
seed = for_argparse(SEED.parse)
rate = for_argparse(RATE.parse)
fraction = for_argparse(FRACTION.parse)


def class_weights(text: str) -> str | dict[str, float]:
    if text.lower() == "balanced":
        return "balanced"
    pairs = (item.rpartition("=") for item in text.split(","))
    return {name.strip(): rate(weight) for name, _, weight in pairs}
