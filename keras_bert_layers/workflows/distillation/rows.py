"""The rows that a distillation learns from and reports on: with labels, without, or both.

Each is a dict of its texts, and if it has a label its `target`.
"""

import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from keras_bert_layers.data import memory
from keras_bert_layers.data.corpus import are_documents, find_files, read_corpus
from keras_bert_layers.data.opening import as_table, is_file, is_in_dataset, is_table_file
from keras_bert_layers.data.reading import read_rows
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.source import InputFile
from keras_bert_layers.data.table import Reading, Table
from keras_bert_layers.data.types import Row, with_roles
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.places import PathLike, Place, place_of
from keras_bert_layers.jobs.holding_out import held_out
from keras_bert_layers.jobs.shares import share_in
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.lost_text import TEXT_ROLES
from keras_bert_layers.tasks.scoring import ready_to_score
from keras_bert_layers.tasks.tag.words import join_words
from keras_bert_layers.workflows.distillation.teaching import Teaching

HELD_OUT = 0.05  # the share of the training rows, where there is no dev data
MOST_HELD_OUT = 1000  # of those with labels, and again of those without


class Data(NamedTuple):
    """The rows to train on and those to report on. `whole` has these as read, if `scored_whole`."""

    train: list[Row]
    held_out: list[Row]
    whole: Rows | None = None


def read(
    teacher: TaskModel,
    teaching: Teaching,
    train: object,
    dev: object,
    reading: Reading,
    out: Place,
    seed: int,
) -> Data:
    """Read the data of a run in the folder `out`. With no `dev` data, some rows are held out."""
    share = share_in(dev)
    if share:
        dev = None
    schema = teaching.schema()
    train_sources = _sources(teacher, train, schema, reading, out)
    dev_sources = []
    if dev is not None:
        dev_sources = _sources(teacher, dev, schema, reading.for_dev(), out)
    plain = _plain_text_files([*train_sources, *dev_sources], schema, reading)

    train_parts = (_read(source, plain, schema, reading) for source in train_sources)
    train_rows = _joined(teacher, teaching, train_parts, train_sources)
    if dev is None:
        _check_together(teacher, train_rows, reading)
        if share:
            return _split(train_rows, held_out(teacher.task, Rows.of(train_rows), share, seed))
        return _split(train_rows, _usually_held_out(teacher, train_rows))

    dev_parts = [_read(source, plain, schema, reading.for_dev()) for source in dev_sources]
    whole = [rows for rows in dev_parts if rows.scored_whole]
    if whole and len(dev_parts) > 1:
        raise InputError(f"{whole[0].origin.name} is scored alone, so give one {argument('dev')}.")
    dev_rows = _joined(teacher, teaching, dev_parts, dev_sources)
    _check_together(teacher, train_rows + dev_rows, reading)
    if whole:
        return Data(train_rows, dev_rows, ready_to_score(teacher.task, whole[0]))
    return Data(train_rows, dev_rows)


def inputs_of(teacher: TaskModel, row: Row) -> Row:
    """Return the texts that the model reads in one pass. All else in a row is its label."""
    return with_roles(row, teacher.task.schema(labelled=False).all_inputs)


def is_labelled(teacher: TaskModel, row: Row) -> bool:
    return len(row) > len(inputs_of(teacher, row))


def fingerprint(teaching: Teaching, rows: Sequence[Row]) -> str:
    recorded = []
    for row in rows:
        fields = dict(with_roles(row, TEXT_ROLES))
        if "target" in row:
            fields |= teaching.for_fingerprint(row["target"])
        recorded.append(fields)
    return digest([], recorded)


def is_in_memory(given: object) -> bool:
    """Return whether an argument holds the texts themselves, and does not name their files."""
    if is_file(given):
        return False
    if memory.is_table(given):
        return True
    entries = memory.as_list(given)
    return bool(entries) and are_documents(entries)


def files_digest(given: object, out: Place) -> str | None:
    """Return the fingerprint that other jobs give the same files. A pipe or a table has none."""
    if is_in_memory(given):
        return None
    entries = _entries(given)
    if not all(place_of(entry).is_file() for entry in entries):
        return None
    return digest(find_files(entries, out))


def _entries(given: object) -> list[PathLike]:
    return memory.as_list([given] if is_file(given) else given)


def _sources(
    teacher: TaskModel, given: object, schema: Schema, reading: Reading, out: Place
) -> list[object]:
    """Split an argument into what is read apart: tables, datasets and files."""
    if memory.is_table(given):
        return [given]
    entries = _entries(given)
    if is_in_memory(given):
        table = as_table(entries, schema, reading, or_texts=True)
        if len(table.names) > len(schema.inputs) and not teacher.task.pair_optional:
            raise InputError(
                f"Each row has {len(table.names)} texts, and this teacher reads one. To give "
                "labels, pass a DataFrame or a dict."
            )
        return [table]
    datasets = [entry for entry in entries if is_in_dataset(entry, reading)]
    rest = [entry for entry in entries if entry not in datasets]
    if datasets and not rest:
        return list(datasets)
    return [*datasets, *(InputFile(file, reading.encoding) for file in find_files(rest, out))]


def _plain_text_files(sources: list[object], schema: Schema, reading: Reading) -> list[InputFile]:
    """Return the files to read as a text on each line."""
    files = [source for source in sources if isinstance(source, InputFile)]
    plain = [file for file in files if not is_table_file(file, schema)]
    if reading.columns and len(plain) == len(sources):
        return []  # the columns that are named must be some file's
    return plain


def _read(source: object, plain: list[InputFile], schema: Schema, reading: Reading) -> Rows:
    if isinstance(source, InputFile) and source in plain:
        return _lines(source, schema)
    if isinstance(source, Table):
        return read_rows(source, schema)
    return read_rows(as_table(source, schema, reading), schema)


def _lines(source: InputFile, schema: Schema) -> Rows:
    if len(schema.inputs) > 1:
        raise InputError(
            f"{source.name} is plain text, and this teacher reads a "
            f"{' and a '.join(schema.inputs)}. Give a table with a column for each."
        )
    lines = read_corpus(source.path, encoding=source.encoding)
    return Rows.of([{"text": line} for line in lines if line])


def _joined(
    teacher: TaskModel, teaching: Teaching, parts: Iterable[Rows], sources: list[object]
) -> list[Row]:
    """Return the rows that were read from some sources, as one list. Raises if there are none."""
    found = []
    for rows in parts:
        if "label" in rows:
            found += teacher.task.with_targets(rows).records(*TEXT_ROLES, "target")
        else:
            found += _unlabelled(teaching, rows)
    if not found:
        names = ", ".join(source.name for source in sources if isinstance(source, InputFile))
        raise InputError(f"There is no text in {names or 'the data'}.")
    return found


def _unlabelled(teaching: Teaching, rows: Rows) -> list[Row]:
    """Return rows that have no labels, in the task's pieces and without the blank ones."""
    if "words" in rows:
        rows = rows.adding(text=[join_words(words)[0] for words in rows["words"]])
    found = []
    for row in rows.records(*TEXT_ROLES):
        if "text" in row:
            found += [row | {"text": piece} for piece in teaching.pieces(row["text"])]
        else:
            found.append(row)
    return [row for row in found if _has_text(row)]


def _has_text(row: Row) -> bool:
    return any(isinstance(text, str) and text.strip() for text in row.values())


def _check_together(teacher: TaskModel, rows: list[Row], reading: Reading) -> None:
    if len({frozenset(inputs_of(teacher, row)) for row in rows}) > 1:
        raise InputError("The files must all have single texts, or all pairs.")
    if reading.labels and not any("target" in row for row in rows):
        raise InputError(f"No file has labels, so {argument('labels')} has no use.")


def _split(rows: list[Row], are_held_out: Sequence[bool]) -> Data:
    data = Data([], [])
    for row, is_held_out in zip(rows, are_held_out, strict=True):
        side = data.held_out if is_held_out else data.train
        side.append(row)
    return data


def _usually_held_out(teacher: TaskModel, rows: list[Row]) -> list[bool]:
    """Mark always the same rows: the same share of those with labels as of those without."""
    chosen: set[int] = set()
    for labelled in (False, True):
        numbers = [n for n, row in enumerate(rows) if is_labelled(teacher, row) == labelled]
        count = min(int(HELD_OUT * len(numbers)), MOST_HELD_OUT)
        chosen.update(random.Random(0).sample(numbers, count))
    if not chosen:
        raise InputError(
            f"Too few rows to hold a twentieth out: {len(rows)}. Give {argument('dev')}."
        )
    return [number in chosen for number in range(len(rows))]
