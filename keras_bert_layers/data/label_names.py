"""A file that lists labels or tags: their names, and perhaps their numbers and descriptions."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from keras_bert_layers.data.cells import as_text
from keras_bert_layers.data.names import is_number, name_key
from keras_bert_layers.data.opening import open_file
from keras_bert_layers.data.schema import LabelReader, Schema
from keras_bert_layers.data.source import InputFile, UnclearEncoding
from keras_bert_layers.data.table import Listed, Reading
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.io.remote import Url

TITLES = ("label", "labels", "labelname", "classname", "标签")  # which no class is called
NAMES = (*TITLES, "name", "class", "category", "intent", "类别", "名称")
DESCRIPTIONS = ("description", "descriptions", "desc", "描述", "说明")
NUMBERED_LINE = re.compile(r"(\d+)[\t,] *(.+)")


class _Entry(NamedTuple):
    number: str
    name: str
    description: str


def read_labels(path: PathLike | Url | Listed) -> Listed:
    """Read a list with a name on each line, or a table that has a column of descriptions."""
    if isinstance(path, Listed):
        return path
    if not isinstance(path, str | os.PathLike | Url):
        raise InputError(
            f"{argument('labels')} is a file of names here, not a {type(path).__name__}."
        )
    try:
        file = InputFile(path)
        if _has_descriptions_column(file):
            entries = _from_table(file)
        else:
            entries = _from_lines(file)
    except UnclearEncoding as error:  # the user's `encoding` is that of the rows
        raise InputError(f"{path}: its encoding is unclear. Save it as UTF-8.") from error
    names = {entry.number: entry.name.strip() for entry in entries}
    if not entries or len(set(names.values()) - {""}) < len(entries):
        raise InputError(
            f"{path} must have one name on each line, and none of them twice or empty."
        )
    descriptions = {entry.name.strip(): " ".join(entry.description.split()) for entry in entries}
    return Listed(names, descriptions)


def _has_descriptions_column(file: InputFile) -> bool:
    for line in file.preview_lines[:10]:
        cells = re.split("[\t,;|]", line)
        if len(cells) > 1 and any(name_key(cell) in DESCRIPTIONS for cell in cells):
            return True
    return False


def _from_lines(file: InputFile) -> list[_Entry]:
    """Each line has perhaps a number, the name, and perhaps a tab and a description."""
    lines = "".join(file.lines()).strip().split("\n")
    if re.match(r"""\{|\[\s*(["']|$)""", lines[0]):
        raise file.error(1, "this looks like JSON. Write one name on each line.")
    if name_key(lines[0]) in TITLES:
        raise file.error(1, f"{quote(lines[0])} looks like a title. Delete it.")
    matches = [NUMBERED_LINE.fullmatch(line.strip()) for line in lines]
    numbered = [(int(match[1]), match[2]) for match in matches if match]
    if len(numbered) < len(lines):
        numbered = list(enumerate(lines))
    entries = []
    for number, line in numbered:
        name, _, description = line.strip().partition("\t")
        entries.append(_Entry(str(number), _unquoted(name), _unquoted(description)))
    return entries


def _unquoted(cell: str) -> str:
    """Take off the quotes that a spreadsheet puts around a cell."""
    if re.fullmatch(r'"([^"]|"")*"', cell):
        return cell[1:-1].replace('""', '"')
    return cell


def _from_table(file: InputFile) -> list[_Entry]:
    table = open_file(file, Schema(label=LabelReader()), Reading(keep=[*NAMES, *DESCRIPTIONS]))
    numbers = table.find("id", "number")
    names = table.find(*NAMES)
    descriptions = table.find(*DESCRIPTIONS)
    if names is None or descriptions is None:
        raise InputError(
            f"{file.name} needs the columns label and description. It has: {table.listing()}."
        )
    entries = []
    for index, (_, cells) in enumerate(table.rows):
        number = index if numbers is None else cells[numbers]
        entries.append(_Entry(as_text(number), as_text(cells[names]), as_text(cells[descriptions])))
    return entries


def name_of(number: str, names: Mapping[str, str], place: str | None) -> str:
    """Return a numbered label's name. An unlisted one is an error at `place`, if that is given."""
    name = names.get(number.strip().removesuffix(".0"), number.strip())
    if place and name not in names.values():
        message = (
            f"{place}: {quote(number)} is not among the {len(names)} named labels: "
            f"{first_few([*map(quote, names.values())], 10)}."
        )
        if is_number(number):
            message += (
                " They count from 0, unless each of their lines starts with its number and a tab."
            )
        raise InputError(message)
    return name
