"""Declaring an option once, as a dataclass field with its help and its range.

The checks, the command's flag and the stored form all follow from the declaration. Nothing heavy
is imported here, because `kbl --help` reads these declarations.

    @dataclass(frozen=True, kw_only=True)
    class Settings:
        batch_size: int = option(32, "over all replicas (32)", range=COUNT)
"""

import copy
import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import Enum
from numbers import Integral, Real
from typing import TYPE_CHECKING, TypeVar

from keras_bert_layers.errors import InputError, argument, require_switches

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T")


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to below `high`. `description` completes "It must be ..."."""

    kind: type[int] | type[float]
    low: float
    high: float
    description: str
    metavar: str

    def check(self, name: str, value: object) -> float:
        """Return an argument as a plain Python number, or raise if it is out of range."""
        family = Integral if self.kind is int else Real
        if not (isinstance(value, family) and self.low <= float(value) < self.high):
            raise InputError(f"{argument(name)} must be {self.description}, not {value!r}.")
        if isinstance(value, Integral):
            return self.kind(int(value))
        return float(value)

    def parse(self, text: str) -> float:
        """Return the number that a flag's text gives, or raise if it is out of range."""
        try:
            value = self.kind(text)
        except ValueError:
            value = math.nan
        if not self.low <= value < self.high:
            raise InputError(f"{text!r} is not {self.description}")
        return value


COUNT = Range(int, 1, math.inf, "a positive whole number", "N")
SEED = Range(int, 0, 2**31, "a whole number from 0 to 2147483647", "N")
RATE = Range(float, 1e-30, math.inf, "a positive number", "R")
FRACTION = Range(float, 0, 1, "at least 0 and below 1", "F")


@dataclass(frozen=True, kw_only=True)
class Option:
    """What is declared about a field, beside its type.

    Attributes:
        default: the field's default.
        help: the help of its flag. An option with None has no flag.
        range: the numbers that it may be.
        choices: the texts that it may be.
        switch: whether it is True or False. Its flag then takes no value, and has a `--no-` form
            unless the default is False.
        parse: turns a flag's text into the value, where there is no `range`. Raises `InputError`.
        repeated: whether the flag may be given several times, which makes a list.
        metavar: what the help calls the flag's value.
        traits: whatever else its owner needs to know of it.
    """

    default: object = None
    help: str | None = None
    range: Range | None = None
    choices: Sequence[str] | None = None
    switch: bool = False
    parse: Callable[[str], object] | None = None
    repeated: bool = False
    metavar: str | None = None
    traits: Collection[Enum] = ()

    def check(self, name: str, value: object) -> object:
        """Return the value as a plain Python one, or raise. None stands for "not given"."""
        if value is None:
            return None
        if self.switch:
            require_switches(**{name: value})
        if self.choices is not None and value not in self.choices:
            allowed = ", ".join(self.choices)
            raise InputError(f"{argument(name)} must be one of {allowed}, not {value!r}.")
        if self.range is not None:
            return self.range.check(name, value)
        return value


def option(
    default: T,
    help: str | None = None,
    *,
    range: Range | None = None,
    choices: Sequence[str] | None = None,
    switch: bool = False,
    parse: Callable[[str], object] | None = None,
    repeated: bool = False,
    metavar: str | None = None,
    traits: Collection[Enum] = (),
) -> T:
    """Declare a dataclass field. `Option` explains the arguments."""
    declaration = Option(
        default=default,
        help=help,
        range=range,
        choices=choices,
        switch=switch,
        parse=parse,
        repeated=repeated,
        metavar=metavar,
        traits=traits,
    )
    metadata = {"option": declaration}
    if isinstance(default, list | dict):  # of which each instance needs its own
        return dataclasses.field(default_factory=lambda: copy.copy(default), metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def declared_options(owner: "type[DataclassInstance]") -> dict[str, Option]:
    """Return the fields of a dataclass that were declared with `option`, by name."""
    fields = dataclasses.fields(owner)
    return {field.name: field.metadata["option"] for field in fields if "option" in field.metadata}


def check_options(instance: "DataclassInstance") -> None:
    """Check every declared option, and make NumPy's numbers plain. Call it in `__post_init__`."""
    for name, declaration in declared_options(type(instance)).items():
        checked = declaration.check(name, getattr(instance, name))
        object.__setattr__(instance, name, checked)
