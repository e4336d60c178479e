"""A file that lists labels or tags: their names, and perhaps their numbers and descriptions."""

import os
import re
from collections.abc import Mapping

from keras_bert_layers.data.cells import as_text
from keras_bert_layers.data.names import is_number, name_key
from keras_bert_layers.data.opening import open_table
from keras_bert_layers.data.source import InputFile, UnclearEncoding
from keras_bert_layers.data.table import Listed, Reading, Schema
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.io.remote import Url

TITLES = ("label", "labels", "labelname", "classname", "标签")  # which no class is called
NAMES = (*TITLES, "name", "class", "category", "intent", "类别", "名称")
DESCRIPTIONS = ("description", "descriptions", "desc", "描述", "说明")

Entry = tuple[object, str, str]  # a number, a name and a description


def read_labels(path: PathLike | Listed) -> Listed:
    """A list with one on each line, or a table that has a column of descriptions."""
    if isinstance(path, Listed):
        return path
    if not isinstance(path, str | os.PathLike | Url):
        raise InputError(
            f"{argument('labels')} is a file of names here, not a {type(path).__name__}."
        )
    try:
        start = (source := InputFile(path)).preview_lines[:10]
        cells = (re.split("[\t,;|]", line) for line in start)
        titled = any(name_key(x) in DESCRIPTIONS for row in cells if len(row) > 1 for x in row)
        entries = _from_table(source) if titled else _from_lines(source)
    except UnclearEncoding as error:  # the user's `encoding` is that of the rows
        raise InputError(f"{path}: its encoding is unclear. Save it as UTF-8.") from error
    names = {str(number): name.strip() for number, name, _ in entries}
    if not entries or len({*names.values()} - {""}) < len(entries):
        raise InputError(
            f"{path} must have one name on each line, and none of them twice or empty."
        )
    return Listed(names, {name.strip(): " ".join(text.split()) for _, name, text in entries})


def _from_lines(source: InputFile) -> list[Entry]:
    """Perhaps a number, the name, and perhaps a tab and a description. They count from 0."""
    lines = "".join(source.lines()).strip().split("\n")
    if re.match(r"""\{|\[\s*(["']|$)""", lines[0]):
        raise source.error(1, "this looks like JSON. Write one name on each line.")
    if name_key(lines[0]) in TITLES:
        raise source.error(1, f"{quote(lines[0])} looks like a title. Delete it.")
    found = [match for x in lines if (match := re.fullmatch(r"(\d+)[\t,] *(.+)", x.strip()))]
    pairs = [m.groups() for m in found] if len(found) == len(lines) else [*enumerate(lines)]
    parts = ((int(number), line.strip().partition("\t")) for number, line in pairs)
    return [(number, _unquoted(name), _unquoted(rest)) for number, (name, _, rest) in parts]


def _unquoted(cell: str) -> str:
    """As a spreadsheet quotes a cell."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell


def _from_table(source: InputFile) -> list[Entry]:
    table = open_table(source, Schema(label="classes"), Reading(keep=[*NAMES, *DESCRIPTIONS]))
    number, name, text = (table.find(*keys) for keys in (("id", "number"), NAMES, DESCRIPTIONS))
    if name is None or text is None:
        raise InputError(
            f"{source.name} needs the columns label and description. It has: {table.listing()}."
        )
    rows = enumerate([*map(as_text, cells)] for _, cells in table.rows)
    return [(n if number is None else row[number], row[name], row[text]) for n, row in rows]


def name_of(number: str, names: Mapping[str, str], place: str | None) -> str:
    """With no `place` to blame, a label that is not listed stays as it is."""
    name = names.get(number.strip().removesuffix(".0"), number.strip())
    if place and name not in names.values():
        counting = (
            " They count from 0, unless each of their lines starts with its number and a tab."
        )
        raise InputError(
            f"{place}: {quote(number)} is not among the {len(names)} named labels: "
            f"{first_few([*map(quote, names.values())], 10)}.{counting * is_number(number)}"
        )
    return name
