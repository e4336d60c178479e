"""Texts and labels from tables: whole for training, or a row at a time for prediction."""

import json
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from keras_bert_layers.data import names
from keras_bert_layers.data.delimited import find_delimiter
from keras_bert_layers.data.json_records import Number
from keras_bert_layers.data.labelled_texts import is_fasttext
from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.records import has_records
from keras_bert_layers.data.roles import Roles, Tiers
from keras_bert_layers.data.sheets import Typed, is_workbook
from keras_bert_layers.data.source import Source
from keras_bert_layers.data.tables import MISSING, Table, as_cell, open_table
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.io.places import PathLike

logger = logging.getLogger(__name__)

Label = str | tuple[str, ...]


@dataclass(frozen=True)
class Labelled:
    """The rows of a labelled table. Cells are as stored; `lines` says where each row starts."""

    path: PathLike
    text: list[str]
    text_pair: list[str] | None
    label: list[Label]
    lines: list[int]
    # A run knows its piped data by this class's repr, so these stay out of it.
    unit: str = field(default="line", repr=False)
    names: tuple[str, ...] = field(default=(), repr=False)  # all labels, if they were declared
    guessed: Collection[str] = field(default=(), repr=False)  # the roles that nothing declared

    def place(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"


def read_labelled(
    path: PathLike,
    *,
    text: str | None = None,
    text_pair: str | None = None,
    label: str | None = None,
    pair: bool | None = None,
    encoding: str | None = None,
) -> Labelled:
    """Read a table of texts, or pairs of texts, and their labels.

    `text`, `text_pair` and `label` are column names or 1-based numbers, inferred when None.
    `label` may list several 0/1 columns with commas. `pair` says whether the model takes pairs.
    """
    table = open_table(path, encoding, [flag for flag in (text, text_pair, label) if flag])
    source, roles = table.source, Roles(table)
    if not table.sample:
        raise InputError(f"{source.name} has no rows of data.")
    given = roles.given("text", text), roles.given("text_pair", text_pair)
    labels = roles.given_labels(label)
    first, *second = (column for column in roles.texts(*given, pair) if column is not None)
    labels = labels or [roles.label()]
    flags = {"text": text, "text_pair": text_pair, "label": label}
    inferred = [role for role, flag in flags.items() if not flag]
    guessed = roles.announce({"text": [first], "text pair": second, "label": labels}, inferred)

    texts, pairs, targets, lines, blank = [], [], [], [], []
    verdicts = [c for c, name in enumerate(table.names) if name == "answer" and c not in labels]
    rejected = []
    for line, cells in table.rows:
        if any(cells[column] in names.REJECTED for column in verdicts):
            rejected.append(line)
            continue
        row = [text_of(table, line, cells, column) for column in (first, *second)]
        texts.append(row[0])
        pairs += row[1:]
        targets.append(_label(table, line, cells, labels))
        lines.append(line)
        if not all(map(str.strip, row)):
            blank.append(line)
            if any(isinstance(cell, str) and name_key(cell) in names.TOTALS for cell in cells):
                raise source.error(line, "this looks like a row of totals, not data. Delete it.")
    if rejected:
        logger.warning("%s: left out, as not accepted.", source.at(first_few(rejected)))
    if blank:
        logger.warning("%s: kept, with an empty text.", source.at(first_few(blank)))
    return Labelled(path, texts, pairs or None, targets, lines, source.unit, guessed=guessed)


def is_table_file(path: PathLike, encoding: str | None) -> bool:
    """Whether a file shows itself to be a table, and not plain text."""
    source = Source(path, encoding)
    stored = has_records(source) or is_workbook(source) or is_fasttext(source)
    return stored or find_delimiter(source, names.KNOWN) is not None


def has_labels(
    path: PathLike, options: Mapping[str, Any], texts: int, usual: Tiers = names.LABEL
) -> bool:
    """Whether a table has a column of one of those names; or no header, and more than its `texts`.

    `options` have the file's `encoding`, and the columns that a user named.
    """
    if not is_table_file(path, encoding := options.get("encoding")):
        return False
    flags = [options[name] for name in ("text", "text_pair") if options.get(name)]
    keys = [*map(name_key, open_table(path, encoding, flags).names)]
    if not any(keys):
        return len(keys) > texts and not flags
    return any({*keys}.intersection(tier) for tier in usual)


def stream_rows(
    path: PathLike | Source, fields: tuple[str, ...], **options: Any
) -> Iterator[dict[str, str]]:
    return (row for row, _ in stream_keeping(path, fields, **options))


def stream_keeping(
    path: PathLike | Source,
    fields: tuple[str, ...],
    *,
    optional: tuple[str, ...] = (),
    columns: Mapping[str, str | None] = MappingProxyType({}),
    keep: Sequence[str] = (),
    encoding: str | None = None,
) -> Iterator[tuple[dict[str, str], dict[str, Any]]]:
    """Yield each row's `fields`, and its columns in `keep` as stored. "-" is standard input.

    Those in `optional` are yielded when the file has them. `columns` gives the name or number of a
    field's column.
    """
    flags = {name: value for name, value in columns.items() if value}
    table = open_table(path, encoding, flags.values(), or_lines=len(fields) == 1, more_names=keep)
    if not table.sample:
        logger.warning("%s has no rows of data.", table.source.name)
        return
    roles = Roles(table)
    chosen = _choose(roles, fields, optional, flags)
    said = {name.replace("_", " "): [column] for name, column in chosen.items()}
    if "text_pair" in roles.announce(said, chosen.keys() - flags.keys()) & {*optional}:
        raise unasked_pairs(table.source.name)
    kept = {table.names[c] or f"column {c + 1}": c for c in (roles.find("keep", x) for x in keep)}
    for line, cells in table.rows:
        row = {name: text_of(table, line, cells, column) for name, column in chosen.items()}
        yield row, {name: _as_stored(cells[column]) for name, column in kept.items()}


def _choose(
    roles: Roles, fields: Sequence[str], optional: Sequence[str], flags: Mapping[str, str]
) -> dict[str, int]:
    given = {name: c for name, flag in flags.items() if (c := roles.given(name, flag)) is not None}
    if not {*fields} <= {"text", "text_pair"}:
        tiers = {name: ({name_key(name)}, *names.USUAL.get(name, ())) for name in fields}
        return {f: roles.required(f, tiers[f]) for f in fields if f not in given} | given
    pair = None if "text_pair" in optional else "text_pair" in fields
    first, second = roles.texts(given.get("text"), given.get("text_pair"), pair)
    return {"text": first} if second is None else {"text": first, "text_pair": second}


def unasked_pairs(path: object) -> InputError:
    return InputError(
        f"{path} holds pairs, and the model does not say that it was trained on pairs. Name both "
        f"columns with {argument('text')} and {argument('text_pair')}, or only the first."
    )


def _as_stored(value: Any) -> Any:
    if isinstance(value, dict):
        return None if value is MISSING else {key: _as_stored(x) for key, x in value.items()}
    if isinstance(value, list):
        return [_as_stored(item) for item in value]
    if isinstance(value, Typed | Number):
        return value.value if isinstance(value, Typed) else json.loads(value)
    return value if value == value else None  # NaN is a missing value


def _cell(table: Table, line: int, cells: Sequence[Any], column: int) -> Label:
    if (cell := as_cell(cells[column])) is None:
        raise table.source.error(
            line, f"{table.describe(column)} is missing, or holds an object instead of a value."
        )
    return cell


def text_of(table: Table, line: int, cells: Sequence[Any], column: int) -> str:
    if cells[column] is None or cells[column] != cells[column]:
        raise table.source.error(line, f"{table.describe(column)} is null, not a text.")
    if isinstance(cell := _cell(table, line, cells, column), tuple):
        raise table.source.error(line, f"{table.describe(column)} holds a list, not a text.")
    return cell


def _label(table: Table, line: int, cells: Sequence[Any], columns: Sequence[int]) -> Label:
    """The cell of one label column, or the names of those among several that hold a 1."""
    if len(columns) == 1:
        return _cell(table, line, cells, columns[0])
    values = {column: text_of(table, line, cells, column).strip().casefold() for column in columns}
    for column in (column for column in columns if values[column] not in names.YES | names.NO):
        cause = f"{table.describe(column)} must be 0 or 1, but is {quote(cells[column])}."
        raise table.source.error(line, cause)
    return tuple(table.names[c] or str(c + 1) for c in columns if values[c] in names.YES)
