"""What one cell says: a label however it is spelled, several joined, or numbers for names."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from itertools import compress

from keras_bert_layers.data.cells import Label
from keras_bert_layers.data.label_names import name_of
from keras_bert_layers.data.rows import Rows

# Labels that are compared by value. A code such as 007 or 1e3 is a name.
PLAIN_NUMBER = re.compile(r"[+-]?(0|[1-9]\d{0,17})(\.\d{1,20})?([eE][+-]\d\d?)?", re.ASCII)
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
FASTTEXT = "__label__"  # marks a label, and is no part of it
SEPARATOR = rf"[,;|，；、]|\s+(?={FASTTEXT})"
RARER_SEPARATORS = (r"\b#\b", "/", r"\+", "&", r"\s+")
LIST_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([\d.]+(?=\s+\d)|[^,\s'"][^,]*)""")
BITS = dict.fromkeys(("0", "0.", "false"), False) | dict.fromkeys(("1", "1.", "true"), True)

Marks = dict[Label, list[bool | None]]  # of each cell. None stands for what is neither 0 nor 1


@lru_cache(maxsize=4096)
def spelling(label: str) -> str:
    """Return a label without stray spaces, and a number in its shortest form."""
    visible = re.sub(r"[\0\u200b\ufeff]", "", unicodedata.normalize("NFC", label))
    label = " ".join(visible.split())
    if label.count(FASTTEXT) == 1:
        label = label.removeprefix(FASTTEXT)
    plain = unicodedata.normalize("NFKC", label)
    if PLAIN_NUMBER.fullmatch(plain):
        return f"{Decimal(plain).normalize() + 0:f}"  # adding 0 drops the sign of -0
    return label


def key_of(label: str) -> str:
    """Return what the spellings of one label share."""
    return unicodedata.normalize("NFKC", spelling(label)).casefold()


def numeral(label: str) -> str:
    """Return a label as `is_number` and `number_of` read it."""
    return key_of(label).replace("\N{MINUS SIGN}", "-")


def number_of(text: str) -> float:
    """Read a number whose decimal point may be a comma."""
    return float(text.replace(",", "."))


def is_list(cell: Label) -> bool:
    """Whether a cell is a list, or one as Python or JSON print it. "[NAME]" is a label."""
    printed = r"""(?is)\[\s*((['"\d]|true,|false,).*)?\]"""
    return isinstance(cell, tuple) or bool(re.fullmatch(printed, cell.strip()))


def split(cell: Label, separator: str = SEPARATOR) -> Sequence[str]:
    """Return the labels that a cell lists or joins."""
    if isinstance(cell, tuple):
        return cell
    if is_list(cell):
        return ["".join(groups) for groups in LIST_ITEM.findall(cell.strip()[1:-1])]
    return [part for part in re.split(separator, cell) if part.strip()]


def separator_of(cells: Collection[Label], names: Collection[str] = ()) -> str:
    """Return the usual pattern; or, if no cell has it, one that splits a cell into known labels."""
    texts = {key_of(cell) for cell in cells if isinstance(cell, str)}
    if any(len(split(text)) > 1 for text in texts):
        return SEPARATOR
    known = texts | set(names)
    for pattern in RARER_SEPARATORS:
        enough = any if "#" in pattern else all  # the others are often part of a name
        for text in texts:
            parts = split(text, pattern)
            if len(parts) > 1 and enough(key_of(x) in known or x.isdecimal() for x in parts):
                return pattern
    return SEPARATOR


def distinct_cells(rows: Rows) -> dict[Label, int]:
    """Return each distinct label cell with its first row. Only these are parsed."""

    def find() -> dict[Label, int]:
        first_rows: dict[Label, int] = {}
        for row, cell in enumerate(rows["label"]):
            first_rows.setdefault(cell, row)
        return first_rows

    return rows.once("distinct labels", find)


def named(
    rows: Rows, known: Sequence[str] = (), several: bool = False, strict: bool = True
) -> Rows:
    """Replace multi-hot cells with the labels that they mark, and numbers with their names.

    `known` are a model's labels, and `several` says whether it is multi-label. Unless `strict`,
    a row may have a label that a file of names does not list.
    """
    names = rows.names_for(known)
    marks = _multi_hot_cells(rows, known, several)
    if marks:
        return _with_marked_labels(rows, marks, list(names.values()) or known)
    if not names:
        return rows
    distinct = distinct_cells(rows)
    separator = separator_of(distinct, names)
    renamed: dict[Label, Label] = {}
    for cell, row in distinct.items():
        parts = [str(cell)] if cell in names.values() else split(cell, separator)
        place = rows.origin.at(rows.lines[row]) if strict else None
        each = tuple(name_of(part, names, place) for part in parts)
        renamed[cell] = each if is_list(cell) or len(each) > 1 else "".join(each)
    return replace(rows.adding(label=[renamed[cell] for cell in rows["label"]]), names=names)


def _multi_hot_cells(rows: Rows, known: Sequence[str], several: bool) -> Marks | None:
    """Return the marks of each distinct cell, if all are rows of 0 and 1 with the same width."""
    marks = {}
    for cell in distinct_cells(rows):
        marks[cell] = [BITS.get(key_of(part)) for part in split(cell, r"[,;|\s]")]
    widths = {len(row) for row in marks.values()}
    if len(widths) != 1 or any(None in row for row in marks.values()):
        return None
    [width] = widths
    are_lists = all(map(is_list, marks))
    if several and are_lists and width == len(known):
        return marks
    if len(marks) == 1:
        return None
    # To a multi-label model, [0, 1] may be the indices of two of its labels.
    is_plain_pair = width == 2 and are_lists and not (several and known)
    return marks if width > 2 or is_plain_pair else None


def _with_marked_labels(rows: Rows, marks: Marks, names: Sequence[str]) -> Rows:
    """Replace each row's marks with the names at their places, or else with their numbers."""
    width = len(next(iter(marks.values())))
    names = names or [str(index) for index in range(width)]
    if len(names) != width:
        raise rows.error(0, f"there are {width} marks for {len(names)} labels.")
    marked = {cell: tuple(compress(names, row)) for cell, row in marks.items()}
    by_number = {str(index): name for index, name in enumerate(names)}
    return replace(rows.adding(label=[marked[cell] for cell in rows["label"]]), names=by_number)
