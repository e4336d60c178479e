"""A file that lists labels or tags: their names, and perhaps their numbers and descriptions."""

import csv
import re
from collections.abc import Mapping
from typing import NamedTuple

from keras_bert_layers.data.names import is_number, name_key
from keras_bert_layers.data.source import Source, UnclearEncoding
from keras_bert_layers.errors import InputError, first_few, quote
from keras_bert_layers.io.places import PathLike

NAMES = {"label", "labels", "labelname", "classname", "标签"}  # as the title of a column
DESCRIPTIONS = {"description", "descriptions", "desc", "描述", "说明"}


class Listed(NamedTuple):
    """Names by number, and a description for each name, which may be empty."""

    names: Mapping[str, str]
    descriptions: Mapping[str, str]


def read_labels(path: PathLike | Listed) -> Listed:
    """One on each line: perhaps a number, the name, and perhaps a tab and a description.

    Without numbers they count from 0. Under the titles `label,description`, the rows are CSV.
    """
    if isinstance(path, Listed):
        return path
    try:
        text = "".join(Source(path).lines()).strip()
    except UnclearEncoding as error:  # the user's `encoding` is that of the rows
        raise InputError(f"{path}: its encoding is unclear. Save it as UTF-8.") from error
    if re.match(r"""\{|\[\s*["']""", text):
        raise InputError(f"{path} must have one name on each line, and this looks like JSON.")
    lines = _under_titles(path, text.split("\n"))
    found = [match for x in lines if (match := re.fullmatch(r"(\d+)[\t,] *(.+)", x.strip()))]
    pairs = [m.groups() for m in found] if len(found) == len(lines) else [*enumerate(lines)]
    parts = {str(int(number)): line.strip().partition("\t") for number, line in pairs}
    descriptions = {name.strip(): rest.strip() for name, _, rest in parts.values()}
    if not lines or len(descriptions.keys() - {""}) < len(lines):
        raise InputError(f"{path} must have one name on each line, and none of them twice.")
    return Listed(dict(zip(parts, descriptions, strict=True)), descriptions)


def _under_titles(path: PathLike, lines: list[str]) -> list[str]:
    """The lines after any titles, with tabs between their cells."""
    titles = [name_key(cell) for cell in re.split("[\t,;]", lines[0])]
    if len(titles) > 1 and titles[-1] in DESCRIPTIONS:
        delimiter = re.findall("[\t,;]", lines[0])[0]
        rows = csv.reader((f"{line}\n" for line in lines[1:]), delimiter=delimiter)
        return ["\t".join(" ".join(cell.split()) for cell in row) for row in rows]
    if len(titles) == 1 and titles[0] in NAMES:
        raise InputError(f"{path}, line 1: {quote(lines[0])} looks like a title. Delete it.")
    return lines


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
