"""A cell's value as a text, as a label, and as it was stored."""

import ast
import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from keras_bert_layers.data.table import MISSING
from keras_bert_layers.errors import quote

Label = str | tuple[str, ...]

ITEM = r"""'(?:[^'\\]|\\.)*'|"[^"]*"|\d+\b"""
NUMPY = re.compile(rf"\[(?:\s*(?:{ITEM}))+\s*\]")  # which prints an array with no commas


class Number(str):
    """A number in JSON, as the text that spells it, which is what a CSV file would give."""


class Typed(str):
    """A workbook's cell as text, with the number or date that it holds."""

    value: Any

    @classmethod
    def of(cls, value: Any) -> str:
        if isinstance(value, str | None):
            return value or ""
        cell = cls(as_text(value))
        cell.value = value
        return cell


def is_null(value: Any) -> bool:
    """None, NaN, or one of pandas's marks for a missing value."""
    if isinstance(value, str):
        return False
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, float) and value != value


def is_absent(cell: Any) -> bool:
    """Missing, null or blank."""
    return cell is MISSING or is_null(cell) or (isinstance(cell, str) and not cell.strip())


def as_text(value: Any) -> str:
    """A value as a CSV file would spell it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if is_null(value) else str(value)


_spelled = lru_cache(4096, typed=True)(as_text)  # so that rows of 0 and 1 share their strings


def as_label(value: Any) -> Label | None:
    """A text or several. An object gives the names that it marks. None if it is anything else."""
    if isinstance(value, list | tuple | set):
        with suppress(TypeError):  # an item is a list or an object
            return tuple(map(_spelled, value))
        return None
    if not isinstance(value, dict):
        return as_text(value)
    marks = {name: as_text(mark).removesuffix(".0") for name, mark in value.items()}
    if marks and {*marks.values()} <= {"0", "1", "false", "true", ""}:
        return tuple(name for name, mark in marks.items() if mark in ("1", "true"))
    return None


def as_stored(value: Any) -> Any:
    """A value with the type that its file gave it."""
    if isinstance(value, dict):
        return None if value is MISSING else {key: as_stored(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return [as_stored(item) for item in value]
    if isinstance(value, Typed | Number):
        return value.value if isinstance(value, Typed) else json.loads(value)
    return None if is_null(value) else value


def parsed(cell: Any) -> Any:
    """The list or object in a cell, as JSON, Python or NumPy print it. Any other stays as it is."""
    if not (isinstance(cell, str) and re.match(r"\s*(\[\s*['\"\d\[({\]]|\{)", cell)):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with suppress(ValueError, SyntaxError, RecursionError, TypeError):
        if NUMPY.fullmatch(cell):
            return [ast.literal_eval(item) for item in re.findall(ITEM, cell)]
        return ast.literal_eval(cell.strip())
    return cell


def texts_in(cell: Any) -> list[str]:
    """The plain values in a cell, at any depth, as texts that are not blank."""
    found = []
    level = [parsed(cell)]
    while level:
        below: list[Any] = []
        for value in level:
            if isinstance(value, dict):
                below += value.values()
            elif isinstance(value, list | tuple):
                below += value
            else:
                found.append(as_text(value).strip())
        level = below
    return [text for text in found if text]


def not_a_text(cell: Any) -> str:
    found = "missing" if cell is MISSING else "null" if is_null(cell) else quote(cell)
    return f"is {found}, not a text."
