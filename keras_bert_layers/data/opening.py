"""Which kind of source a user has given, and its `Table`."""

import logging
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TypeGuard

from keras_bert_layers.data import memory, names
from keras_bert_layers.data.cells import as_label
from keras_bert_layers.data.formats import conll, folders, shards
from keras_bert_layers.data.formats.delimited import (
    find_delimiter,
    is_spaced,
    likeliest_delimiter,
    read_delimited,
)
from keras_bert_layers.data.formats.fasttext import from_fasttext, is_fasttext
from keras_bert_layers.data.formats.grids import GridRow, from_grid
from keras_bert_layers.data.formats.json_records import is_json, read_json
from keras_bert_layers.data.formats.records import from_records
from keras_bert_layers.data.formats.sheets import (
    is_parquet,
    is_workbook,
    read_parquet,
    read_workbook,
)
from keras_bert_layers.data.formats.tfrecords import from_tfrecord, is_tfrecord
from keras_bert_layers.data.memory import GivenColumn
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.source import InputFile
from keras_bert_layers.data.table import WHOLE_LINE, Reading, Table
from keras_bert_layers.errors import InputError, argument, quote
from keras_bert_layers.io.places import PathLike, Place, place_of
from keras_bert_layers.io.remote import Url

logger = logging.getLogger(__name__)

SETTINGS = ("encoding", "offsets", "split")  # the keywords that never hold a column
MARKUP = re.compile(r"\s*(<\?xml|<[\w:-]+( [^<>\n]*)?>\s*<)")
TABLES = "CSV, TSV, JSON, JSON Lines, xlsx or Parquet"


@dataclass(frozen=True)
class DatasetReader:
    """A reader for a dataset that lies in several files, and may have several splits.

    Attributes:
        description: what messages call such a dataset, as in "a folder of ...".
        find: returns the file of the split that a path means, or None for any other data.
        open: opens the file that `find` returned.
        files: lists the files of all splits in or beside a path, or none for any other data.
    """

    description: str
    find: Callable[[PathLike | Url, Reading], Place | None]
    open: Callable[[Place, Schema, Reading], Table]
    files: Callable[[PathLike | Url], list[Place]]


DATASET_READERS: list[DatasetReader] = []  # a workflow adds its own


def as_table(
    data: object,
    schema: Schema,
    reading: Reading | None = None,
    *,
    keywords: Mapping[str, object] | None = None,
    or_texts: bool = False,
) -> Table:
    """Start reading the argument of a public function. Everything below takes the `Table`.

    Args:
        data: a file, a folder, "-" for standard input, or a table in memory; or a glob or a list
            of TFRecord files. None if the `keywords` hold all the columns.
        schema: what the model needs, which decides among the readings of a text file.
        reading: what the user has declared about the data.
        keywords: the function's own. Each holds a column, or a dict of columns by the model's
            output. Beside `data`, a string or a number names one of its columns instead.
        or_texts: whether `data` may be the texts themselves, as Keras's `x` may. A string is then
            a text, and a file is a `Path`.
    """
    reading = reading or Reading()
    if or_texts and not holds_table(data):
        keywords = {**memory.by_role(data, schema.all_inputs), **(keywords or {})}
        data = None
    given: dict[str, GivenColumn] = {}
    if keywords:
        declared, given = _sort_keywords(keywords, schema, beside_data=data is not None)
        if declared:
            reading = replace(Reading.of(**declared), purpose=reading.purpose)
    if is_file(data) or isinstance(data, InputFile):
        _refuse_columns(given, "a file")
        table = _from_path(data, schema, reading)
    elif shards.is_list_of_files(data):
        _refuse_columns(given, "files")
        _refuse_split(reading)
        table = shards.from_list(data, reading)
    elif memory.is_dataset(data):
        from keras_bert_layers.data.formats.tf_data import from_dataset

        _refuse_columns(given, "a tf.data dataset")
        _refuse_split(reading)
        table = from_dataset(data, schema, reading)
    else:
        table = _from_memory(data, reading, given)
    table.reading = reading
    return table


def is_file(data: object) -> TypeGuard[PathLike | Url]:
    """Whether an argument names a file or a folder, where a string cannot be a text."""
    return isinstance(data, str | os.PathLike | Url)


def holds_table(data: object) -> bool:
    """Whether an argument is a table or a file, where a string would be a text."""
    if isinstance(data, list | tuple) and data and isinstance(data[0], os.PathLike):
        return True
    return isinstance(data, os.PathLike) or memory.is_table(data)


def is_source(data: object) -> bool:
    """Whether an argument is a table, a file or several, where a string cannot be a text."""
    return is_file(data) or memory.is_table(data) or shards.is_list_of_files(data)


def is_in_dataset(path: PathLike | Url, reading: Reading) -> bool:
    """Whether a path is one table in several files, and so must not be taken apart."""
    has_reader = any(reader.find(path, reading) for reader in DATASET_READERS)
    return has_reader or bool(shards.shards_at(path))


def files_read_at(path: PathLike | Url) -> list[Place]:
    """Return what a job reads at a path. A dataset's folder may also hold files of other kinds."""
    for reader in DATASET_READERS:
        files = reader.files(path)
        if files:
            return files
    return [place_of(path)]


def is_table_file(file: InputFile, schema: Schema) -> bool:
    """Whether a file shows itself to be a table, and not plain text."""
    if is_binary_table(file) or is_json(file) or is_fasttext(file):
        return True
    if schema.label and schema.label.recognises(file):
        return True
    return find_delimiter(file, names.KNOWN) is not None


def is_binary_table(file: InputFile) -> bool:
    return is_tfrecord(file) or is_workbook(file) or is_parquet(file)


def _sort_keywords(
    keywords: Mapping[str, object], schema: Schema, beside_data: bool
) -> tuple[dict[str, object], dict[str, GivenColumn]]:
    """Return, each by role, the keywords that declare something and those that hold a column."""
    columns: dict[str, GivenColumn] = {}
    for keyword, value in keywords.items():
        role = _role_of(keyword, schema)
        if isinstance(value, Mapping):
            for output, column in value.items():
                columns[f"{role}/{output}"] = GivenColumn(f"{keyword}[{output!r}]", column)
        elif value is not None:
            if role in columns:
                first = argument(columns[role].name)
                raise InputError(f"Give {first} or {argument(keyword)}, not both.")
            columns[role] = GivenColumn(keyword, value)
    declared = {}
    for role, column in list(columns.items()):
        is_setting = role in SETTINGS and role not in schema.raw
        names_a_column = beside_data and type(column.values) in (str, int)
        if is_setting or names_a_column:
            declared[role] = columns.pop(role).values
    return declared, columns


def _role_of(keyword: str, schema: Schema) -> str:
    if keyword in schema.raw:
        return keyword
    if keyword == "words":
        return "text"
    if schema.label and keyword in schema.label.keywords:
        return "label"
    return keyword


def _from_memory(data: object, reading: Reading, given: Mapping[str, GivenColumn]) -> Table:
    table = memory.in_memory(data, reading, given)
    _refuse_split(reading)
    if reading.encoding:
        raise InputError(f"{argument('encoding')} is for files, and this is a table in memory.")
    return table


def _refuse_columns(given: Mapping[str, GivenColumn], source: str) -> None:
    if given:
        keyword = list(given.values())[-1].name
        raise InputError(f"Beside {source}, {argument(keyword)} names one of its columns.")


def _from_path(path: PathLike | Url | InputFile, schema: Schema, reading: Reading) -> Table:
    if isinstance(path, InputFile):
        _refuse_split(reading)
        return open_file(path, schema, reading)
    for reader in DATASET_READERS:
        split = reader.find(path, reading)
        if split:
            return reader.open(split, schema, reading)
    _refuse_split(reading)
    table = _from_several_files(path, schema, reading)
    if table:
        return table
    file = InputFile(path, reading.encoding)
    table = open_file(file, schema, reading)
    if file.rereadable:
        table.files = [place_of(path)]
    return table


def _refuse_split(reading: Reading) -> None:
    if reading.split is not None:
        datasets = " or ".join(reader.description for reader in DATASET_READERS)
        raise InputError(f"{argument('split')} is for {datasets or 'a dataset that has splits'}.")


def _from_several_files(path: PathLike | Url, schema: Schema, reading: Reading) -> Table | None:
    """Open a folder, shards, or the table that a file is one column of. Else return None."""
    files = shards.shards_at(path)
    if files:
        return shards.from_shards(path, files, reading)
    if schema.label:
        table = schema.label.open_path(path, reading)
        if table:
            return table
    is_folder = place_of(path).is_dir()
    if is_folder or schema.label:
        table = folders.from_parallel_lines(path, "label", reading.encoding)
        if table:
            return table
    if not is_folder:
        return None
    others = [reader.description for reader in DATASET_READERS]
    return folders.from_folder(path, reading.encoding, others)


def open_file(
    file: InputFile, schema: Schema, reading: Reading, usual: set[str] = names.KNOWN
) -> Table:
    """Tell one file's format, and start reading it. A header is found by the `usual` names."""
    if is_tfrecord(file):
        return from_tfrecord(file, reading)
    if file.suffix in (".yml", ".yaml"):
        raise InputError(
            f"{file.name} is YAML, which is not read. Save its rows as {TABLES}. "
            "Rasa's JSON form is read as it is."
        )
    flags = reading.columns.values()
    known = usual | {name for name in reading.asked_for() if name and not name.isdecimal()}
    gaps = False
    if schema.label:
        known.update(schema.label.header_names)
        gaps = schema.label.blank_rows_separate
    # Rows to answer are all kept, even empty ones, so that the answers stay in step with them.
    every_row = schema.label is None
    if is_workbook(file):
        rows = read_workbook(file, known)
        return from_grid(file, rows, known, flags, ragged=True, gaps=gaps, every_row=every_row)
    if is_parquet(file):
        arrow_schema, records = read_parquet(file)
        table = from_records(file, records, reading)
        table.classes = memory.classes_in(arrow_schema)
        return table
    if WHOLE_LINE not in flags and is_json(file):
        return _from_json(file, known, reading, every_row)
    if WHOLE_LINE not in flags and is_fasttext(file):
        return from_fasttext(file)
    return _from_text(file, schema, reading, known, every_row)


def _from_text(
    file: InputFile, schema: Schema, reading: Reading, known: Collection[str], every_row: bool
) -> Table:
    """Open CSV or TSV, a format that only the labels have, or a text on each line."""
    flags = reading.columns.values()
    needs_label = schema.label and schema.needs_label
    may_be_lines = len(schema.inputs) == 1 and not flags and not needs_label
    if not may_be_lines and WHOLE_LINE not in flags and _is_markup(file):
        raise InputError(
            f"{file.name} is XML or SGML, which is not read. Save its rows as {TABLES}."
        )
    if schema.label:
        table = schema.label.open_text(file, schema, reading, known)
        if table:
            return table
    elif schema.words and not flags and _is_conll(file, known):
        sentences = conll.from_columns(file, None, None)
        return Table(file, sentences.names, sentences.rows, {"text": 0})
    delimiter = find_delimiter(file, known)
    if WHOLE_LINE in flags or (delimiter is None and may_be_lines):
        logger.info("%s: one text on each line.", file.name)
        lines = ([line.removesuffix("\n")] for line in file.lines())
        return Table(file, ["text"], enumerate(lines, 1))
    delimiter = delimiter or likeliest_delimiter(file)
    rows = read_delimited(file, delimiter)
    maybe_prose = may_be_lines and is_spaced(file.preview, delimiter)
    return from_grid(file, rows, known, flags, maybe_prose=maybe_prose, every_row=every_row)


def _is_conll(file: InputFile, known: Collection[str]) -> bool:
    return conll.has_entities(file) and not conll.delimiter_of_table(file, known)


def _is_markup(file: InputFile) -> bool:
    """Whether the first line starts and ends with tags. A table's texts may start with them too."""
    return bool(MARKUP.match(file.preview)) and file.first_line.rstrip().endswith(">")


def _from_json(file: InputFile, known: Collection[str], reading: Reading, every_row: bool) -> Table:
    """Read lists of plain values as rows of cells, and anything else as records."""
    values = read_json(file, every_row)
    first = list(islice(values, 1))
    values = chain(first, values)
    if any(isinstance(row, list) and as_label(row) is not None for _, row in first):
        rows = _as_grid(file, values)
        return from_grid(file, rows, known, reading.columns.values(), every_row=every_row)
    return from_records(file, values, reading)


def _as_grid(file: InputFile, values: Iterator[tuple[int, object]]) -> Iterator[GridRow]:
    for line, row in values:
        cells = as_label(row)
        if not (isinstance(row, list) and isinstance(cells, tuple)):
            raise file.error(line, f"expected a list of plain values, found {quote(row)}.")
        yield line, list(cells) or [""]
