"""A file of names for numbered labels or tags."""

import re
from collections.abc import Mapping

from keras_bert_layers.data.source import Source
from keras_bert_layers.errors import InputError, quote
from keras_bert_layers.io.places import PathLike


def read_names(path: PathLike) -> dict[str, str]:
    """Names by number: one on each line, counted from 0 unless each follows its number."""
    lines = "".join(Source(path).lines()).strip().split("\n")
    found = [match for x in lines if (match := re.fullmatch(r"(\d+)[\t,] *(.+)", x.strip()))]
    pairs = [m.groups() for m in found] if len(found) == len(lines) else [*enumerate(lines)]
    names = {str(int(number)): name.strip() for number, name in pairs}
    if len({*names.values()} - {""}) < len(lines):
        raise InputError(f"{path} must have one name on each line, and none of them twice.")
    return names


def name_of(number: str, names: Mapping[str, str], place: str) -> str:
    if (name := names.get(number.strip().removesuffix(".0"), number.strip())) not in names.values():
        raise InputError(
            f"{place}: {quote(number)} is not among the {len(names)} named labels. They count from "
            "0, unless each of their lines starts with its number and a tab."
        )
    return name
