"""Which kind of source a user has given, and its `Table`."""

import logging
import os
import re
from collections.abc import Collection, Mapping
from itertools import chain, islice, starmap
from typing import Any

from keras_bert_layers.data import memory, names
from keras_bert_layers.data.cells import as_label
from keras_bert_layers.data.formats import conll, folders
from keras_bert_layers.data.formats.delimited import (
    find_delimiter,
    is_spaced,
    likeliest_delimiter,
    read_delimited,
)
from keras_bert_layers.data.formats.fasttext import from_fasttext, is_fasttext
from keras_bert_layers.data.formats.grids import from_grid
from keras_bert_layers.data.formats.json_records import is_json, read_json
from keras_bert_layers.data.formats.records import from_records
from keras_bert_layers.data.formats.sheets import (
    is_parquet,
    is_workbook,
    read_parquet,
    read_workbook,
)
from keras_bert_layers.data.header import Cells
from keras_bert_layers.data.source import InputFile
from keras_bert_layers.data.table import WHOLE_LINE, Reading, Schema, Table
from keras_bert_layers.errors import InputError, argument, quote
from keras_bert_layers.io.remote import Url
from keras_bert_layers.workflows.search import qrels as judgements

logger = logging.getLogger(__name__)


# Keywords that hold a column, and the role of each; and those that hold none.
ROLES = dict.fromkeys(("labels", "tags", "entities", "answers"), "label") | {"words": "text"}
SETTINGS = ("encoding", "offsets", "split")
MARKUP = re.compile(r"\s*(<\?xml|<[\w:-]+( [^<>\n]*)?>\s*<)")
TABLES = "CSV, TSV, JSON, JSON Lines, xlsx or Parquet"


def is_file(data: object) -> bool:
    return isinstance(data, str | os.PathLike | Url | InputFile)


def given_by_keyword(
    data: Any, schema: Schema, given: Mapping[str, Any]
) -> tuple[Any, Schema, Reading]:
    """The arguments of `open_table`, from the `data` and keywords of a public function.

    A keyword holds a column. Beside `data`, a string or a number names one of its columns instead.
    A dict has a column for each of a model's outputs.
    """
    flat: dict[str, tuple[str, Any]] = {}
    for keyword, value in given.items():
        role = keyword if keyword in schema.raw else ROLES.get(keyword, keyword)
        if isinstance(value, Mapping):
            flat |= {f"{role}/{k}": (f"{keyword}[{k!r}]", x) for k, x in value.items()}
        elif value is not None and flat.setdefault(role, (keyword, value))[0] != keyword:
            raise InputError(f"Give {argument(flat[role][0])} or {argument(keyword)}, not both.")
    declared = {
        role: flat.pop(role)[1]
        for role, (_, x) in [*flat.items()]
        if (role in SETTINGS and role not in schema.raw)
        or (data is not None and type(x) in (str, int))
    }
    reading = Reading.of(**declared)
    if flat and is_file(data):
        raise InputError(
            f"Beside a file, {argument(flat.popitem()[1][0])} names one of its columns."
        )
    return data if is_file(data) else memory.in_memory(data, reading, flat), schema, reading


def open_table(data: Any, schema: Schema, reading: Reading) -> Table:
    """Start reading a file, a folder or a table in memory. "-" is standard input."""
    is_path = is_file(data) and not isinstance(data, InputFile)
    if is_path and (qrels := judgements.find_judgements(data, reading)):
        return judgements.read_collection(qrels, reading, _with_ids).table(schema, reading.use)
    if reading.split is not None:
        raise InputError(f"{argument('split')} is for a folder that has judgements, in qrels.")
    if not is_file(data):
        if reading.encoding:
            raise InputError(f"{argument('encoding')} is for files, and this is a table in memory.")
        return data if isinstance(data, Table) else memory.in_memory(data, reading, {})
    if not isinstance(data, InputFile):
        if table := folders.open_files(data, reading.encoding, schema.label):
            return table
        data = InputFile(data, reading.encoding)
    if data.suffix in (".yml", ".yaml"):
        raise InputError(
            f"{data.name} is YAML, which is not read. Save its rows as {TABLES}. "
            "Rasa's JSON form is read as it is."
        )
    return _from_file(data, schema, reading, every_row=schema.label is None)


def is_table_file(source: InputFile, schema: Schema) -> bool:
    """Whether a file shows itself to be a table, and not plain text."""
    stored = any(is_kind(source) for is_kind in (is_workbook, is_parquet, is_json, is_fasttext))
    if stored or (schema.label == "entities" and conll.has_entities(source)):
        return True
    return find_delimiter(source, names.KNOWN) is not None


def _with_ids(source: InputFile) -> Table:
    """A corpus, its queries or their judgements. With no header, the first column is an id."""
    if not (is_workbook(source) or is_parquet(source)) and is_json(source):
        return from_records(source, read_json(source), Reading(), rare=["title"])
    return _from_file(source, Schema(("id", "text")), Reading({"id": "1"}), names.SEARCHED)


def _from_file(
    source: InputFile,
    schema: Schema,
    reading: Reading,
    usual: set[str] = names.KNOWN,
    every_row: bool = False,
) -> Table:
    """With `every_row`, empty rows are kept, so that answers stay in step with the file's rows."""
    flags, tagged = list(reading.columns.values()), schema.label == "entities"
    known = usual | {name for name in reading.asked_for() if name and not name.isdecimal()}
    known |= names.TAGGED if tagged else set()
    if is_workbook(source):
        rows = read_workbook(source, known)
        return from_grid(source, rows, known, flags, ragged=True, gaps=tagged, every_row=every_row)
    if is_parquet(source):
        arrow_schema, records = read_parquet(source)
        table = from_records(source, records, reading)
        table.classes = memory.classes_in(arrow_schema)
        return table
    if WHOLE_LINE not in flags and is_json(source):
        return _from_json(source, known, reading, every_row)
    if WHOLE_LINE not in flags and is_fasttext(source):
        return from_fasttext(source)
    may_be_lines = len(schema.inputs) == 1 and not (flags or (schema.label and schema.needs_label))
    if not (may_be_lines or WHOLE_LINE in flags) and _is_markup(source):
        raise InputError(
            f"{source.name} is XML or SGML, which is not read. Save its rows as {TABLES}."
        )
    if tagged and (delimiter := conll.delimiter_of_table(source, known)):
        rows = read_delimited(source, delimiter)
        return from_grid(source, rows, known, flags, ragged=True, gaps=True)
    if tagged and (schema.needs_label or "label" in reading.columns or conll.has_entities(source)):
        return conll.from_columns(source, *map(reading.columns.get, ("text", "label")))
    to_answer = schema.words and not (schema.label or flags)
    if to_answer and conll.has_entities(source) and not conll.delimiter_of_table(source, known):
        sentences = conll.from_columns(source, None, None)
        return Table(source, sentences.names, sentences.rows, {"text": 0})
    delimiter = find_delimiter(source, known)
    if WHOLE_LINE in flags or (delimiter is None and may_be_lines):
        logger.info("%s: one text on each line.", source.name)
        lines = ([line.removesuffix("\n")] for line in source.lines())
        return Table(source, ["text"], enumerate(lines, 1))
    rows = read_delimited(source, delimiter := delimiter or likeliest_delimiter(source))
    prose = may_be_lines and is_spaced(source.preview, delimiter)
    return from_grid(source, rows, known, flags, maybe_prose=prose, every_row=every_row)


def _is_markup(source: InputFile) -> bool:
    """The texts of a table with no header may start with tags too."""
    first = source.preview.lstrip().partition("\n")[0]
    return bool(MARKUP.match(source.preview)) and first.rstrip().endswith(">")


def _from_json(
    source: InputFile, known: Collection[str], reading: Reading, every_row: bool
) -> Table:
    """Lists of plain values are rows of cells. Anything else is a record."""

    def cells(line: int, row: Any) -> Cells:
        if not (isinstance(row, list) and isinstance(found := as_label(row), tuple)):
            raise source.error(line, f"expected a list of plain values, found {quote(row)}.")
        return line, list(found) or [""]

    records = read_json(source, every_row)
    records = chain(first := list(islice(records, 1)), records)
    if any(isinstance(row, list) and as_label(row) is not None for _, row in first):
        flags = reading.columns.values()
        return from_grid(source, starmap(cells, records), known, flags, every_row=every_row)
    return from_records(source, records, reading)
