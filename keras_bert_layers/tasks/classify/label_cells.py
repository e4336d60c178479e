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
FASTTEXT = "__label__"  # marks a label, and is no part of it
SEPARATOR = rf"[,;|，；、]|\s+(?={FASTTEXT})"
RARER_SEPARATORS = (r"\b#\b", "/", r"\+", "&", r"\s+")
LIST_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([\d.]+(?=\s+\d)|[^,\s'"][^,]*)""")
BITS = dict.fromkeys(("0", "0.", "false"), False) | dict.fromkeys(("1", "1.", "true"), True)


@lru_cache(maxsize=4096)
def spelling(label: str) -> str:
    """A label without stray spaces, and a number in its shortest form."""
    label = " ".join(re.sub(r"[\0\u200b\ufeff]", "", unicodedata.normalize("NFC", label)).split())
    if label.count(FASTTEXT) == 1:
        label = label.removeprefix(FASTTEXT)
    plain = unicodedata.normalize("NFKC", label)
    return f"{Decimal(plain).normalize() + 0:f}" if PLAIN_NUMBER.fullmatch(plain) else label


def key_of(label: str) -> str:
    """What the spellings of one label share."""
    return unicodedata.normalize("NFKC", spelling(label)).casefold()


def is_list(cell: Label) -> bool:
    """Whether a cell is a list, or one as Python or JSON print it. "[NAME]" is a label."""
    printed = r"""(?is)\[\s*((['"\d]|true,|false,).*)?\]"""
    return isinstance(cell, tuple) or bool(re.fullmatch(printed, cell.strip()))


def split(cell: Label, separator: str = SEPARATOR) -> Sequence[str]:
    if isinstance(cell, tuple):
        return cell
    if is_list(cell):
        return ["".join(groups) for groups in LIST_ITEM.findall(cell.strip()[1:-1])]
    return [part for part in re.split(separator, cell) if part.strip()]


def separator_of(cells: Collection[Label], names: Collection[str] = ()) -> str:
    """The usual pattern; or, if no cell has it, one that parts a cell into known labels."""
    texts = {key_of(cell) for cell in cells if isinstance(cell, str)}
    alone = texts | {*names}
    for pattern in () if any(len(split(text)) > 1 for text in texts) else RARER_SEPARATORS:
        joined = (parts for text in texts if len(parts := split(text, pattern)) > 1)
        enough = any if "#" in pattern else all  # the others are often part of a name
        if any(enough(key_of(x) in alone or x.isdecimal() for x in parts) for parts in joined):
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
    """With rows of 0 and 1 as the labels that they mark, and numbers as their names.

    `known` are a model's labels, and `several` says whether it is multi-label. Unless `strict`,
    a row may have a label that a file of names does not list.
    """
    names, cells = rows.names_for(known), rows["label"]
    distinct = distinct_cells(rows)
    bits = {cell: [BITS.get(key_of(x)) for x in split(cell, r"[,;|\s]")] for cell in distinct}
    width, *other_widths = {len(row) for row in bits.values()}
    marks, lists = all(None not in row for row in bits.values()), all(map(is_list, distinct))
    plainly = len(bits) > 1 and (width > 2 or (width == 2 and lists and not (several and known)))
    if marks and not other_widths and (plainly or (several and lists and width == len(known))):
        order = tuple(names.values() or known or map(str, range(width)))
        if len(order) != width:
            raise rows.error(0, f"there are {width} marks for {len(order)} labels.")
        marked = {cell: tuple(compress(order, bits[cell])) for cell in distinct}
        found = [marked[cell] for cell in cells]
        return replace(rows.adding(label=found), names={str(n): x for n, x in enumerate(order)})
    if not names:
        return rows
    separator = separator_of(distinct, names)
    renamed: dict[Label, Label] = {}
    for cell, row in distinct.items():
        parts = [str(cell)] if cell in names.values() else split(cell, separator)
        place = rows.origin.at(rows.lines[row]) if strict else None
        each = tuple(name_of(part, names, place) for part in parts)
        renamed[cell] = each if is_list(cell) or len(each) > 1 else "".join(each)
    return replace(rows.adding(label=[renamed[cell] for cell in cells]), names=names)
