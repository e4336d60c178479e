"""Turning a flag's text into its value, as argparse's `type` does."""

import argparse
import math
from collections.abc import Callable
from typing import Any


def _number(kind: type, low: float, high: float, wanted: str) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            if low <= (value := kind(text)) < high:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")

    return convert


count = _number(int, 1, math.inf, "a positive whole number")
seed = _number(int, 0, 2**31, "a whole number from 0 to 2147483647")
rate = _number(float, 1e-30, math.inf, "a positive number")
fraction = _number(float, 0, 1, "at least 0 and below 1")


def counts(text: str) -> list[int]:
    return [count(part) for part in text.split(",")]


def prompt(text: str) -> tuple[str, str]:
    name, sign, prefix = text.partition("=")
    if not sign:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=TEXT")
    return name, prefix


def class_weights(text: str) -> str | dict[str, float]:
    if text.lower() == "balanced":
        return "balanced"
    pairs = (item.rpartition("=") for item in text.split(","))
    return {name.strip(): rate(weight) for name, _, weight in pairs}
