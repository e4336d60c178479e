"""A cell's value as a text, as a label, and as it was stored."""

import ast
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

from keras_bert_layers.errors import quote
from keras_bert_layers.tf_io.unusable import Unusable

Cells = Sequence[object]  # one row of a table
Label = str | tuple[str, ...]

MISSING: dict[str, object] = {}  # the cell of a record that lacks the field
UNANNOTATED: dict[str, object] = {}  # the label of a text that nobody has looked at

ITEM = r"""'(?:[^'\\]|\\.)*'|"[^"]*"|\d+\b"""
NUMPY_ARRAY = re.compile(rf"\[(?:\s*(?:{ITEM}))+\s*\]")  # NumPy prints no commas
START_OF_COLLECTION = re.compile(r"\s*(\[\s*['\"\d\[({\]]|\{)")


class Number(str):
    """A number in JSON, as the text that spells it, which is what a CSV file would give."""


class Typed(str):
    """A workbook's cell as text, with the number or date that it holds."""

    value: object

    @classmethod
    def of(cls, value: object) -> str:
        if value is None:
            return ""
        if isinstance(value, str):
            return value
        cell = cls(as_text(value))
        cell.value = value
        return cell


def is_null(value: object) -> bool:
    """Whether a value is None, NaN, or one of pandas's marks for a missing value."""
    if isinstance(value, str):
        return False
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, float) and value != value


def is_absent(cell: object) -> bool:
    """Whether a cell is missing, null or blank."""
    if isinstance(cell, str):
        return not cell.strip()
    return cell is MISSING or is_null(cell)


def unusable_in(cell: object) -> Unusable | None:
    """Return a cell if it is unusable, or else the first of its fields that is."""
    if isinstance(cell, Unusable):
        return cell
    if isinstance(cell, dict):
        return next((field for field in cell.values() if isinstance(field, Unusable)), None)
    return None


def as_text(value: object) -> str:
    """Spell a value as a CSV file would."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if is_null(value) else str(value)


_shared_text = lru_cache(4096, typed=True)(as_text)  # so that rows of 0 and 1 share their strings


def as_label(value: object) -> Label | None:
    """Return a cell as one text or several, or None if it is nested.

    An object of 0s and 1s gives the names that have a 1.
    """
    if isinstance(value, list | tuple | set):
        with suppress(TypeError):  # an item is a list or an object
            return tuple(map(_shared_text, value))
        return None
    if not isinstance(value, dict):
        return as_text(value)
    marks = {name: as_text(mark).removesuffix(".0") for name, mark in value.items()}
    if marks and set(marks.values()) <= {"0", "1", "false", "true", ""}:
        return tuple(name for name, mark in marks.items() if mark in ("1", "true"))
    return None


def as_stored(value: object) -> object:
    """Return a value with the type that its file gave it."""
    if value is MISSING:
        return None
    if isinstance(value, dict):
        return {key: as_stored(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_stored(item) for item in value]
    if isinstance(value, Typed):
        return value.value
    if isinstance(value, Number):
        return json.loads(value)
    return None if is_null(value) else value


def parsed(cell: object) -> object:
    """Parse a list or an object as JSON, Python or NumPy print it. Other cells stay as they are."""
    if not (isinstance(cell, str) and START_OF_COLLECTION.match(cell)):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with suppress(ValueError, SyntaxError, RecursionError, TypeError):
        if NUMPY_ARRAY.fullmatch(cell):
            return [ast.literal_eval(item) for item in re.findall(ITEM, cell)]
        return ast.literal_eval(cell.strip())
    return cell


def texts_in(cell: object) -> list[str]:
    """Return the plain values in a cell, at any depth, as texts. Blank ones are left out."""
    found = []
    level = [parsed(cell)]
    while level:
        below: list[object] = []
        for value in level:
            if isinstance(value, dict):
                below += value.values()
            elif isinstance(value, list | tuple):
                below += value
            else:
                found.append(as_text(value).strip())
        level = below
    return [text for text in found if text]


def join_texts(parts: Iterable[object]) -> str:
    """Join cells, such as a title and a body, with a space between, as BEIR does."""
    return " ".join(as_text(part).strip() for part in parts if not is_absent(part))


def not_a_text(cell: object) -> str:
    """Return the end of a message about a cell that should have held a text."""
    if cell is MISSING:
        found = "missing"
    elif is_null(cell):
        found = "null"
    else:
        found = quote(cell)
    return f"is {found}, not a text."
