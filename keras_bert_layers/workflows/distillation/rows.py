"""The rows that a distillation learns from and reports on: with labels, without, or both.

Each is a dict of its texts, and if it has a label its `target`.
"""

import random
from collections.abc import Sequence
from typing import Any

from keras_bert_layers.data import memory
from keras_bert_layers.data.corpus import are_documents, find_files, read_corpus
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.opening import as_table, is_file, is_in_dataset, is_table_file
from keras_bert_layers.data.reading import read_rows
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.source import InputFile
from keras_bert_layers.data.table import Reading, Table
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.places import Place, place_of
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.lost_text import TEXT_ROLES
from keras_bert_layers.tasks.scoring import ready_to_score
from keras_bert_layers.tasks.tag.words import join_words
from keras_bert_layers.workflows.distillation.teaching import Teaching

HELD_OUT, MOST_HELD_OUT = 0.05, 1000


def read(
    teacher: TaskModel, teaching: Teaching, train: Any, dev: Any, reading: Reading, out: Place
) -> tuple[list[Row], list[Row], Rows | None]:
    """Those to train on, those to report on, and these as read, if they are `scored_whole`.

    With no `dev`, some are held out.
    """
    schema = teaching.schema()
    uses = [(train, reading), *[(dev, reading.for_dev())] * (dev is not None)]
    parts = [_sources(teacher, given, schema, own, out) for given, own in uses]
    files = [source for part in parts for source in part if isinstance(source, InputFile)]
    plain = [file for file in files if not is_table_file(file, schema)]
    # Named columns are those of the tables. If no file shows itself to be one, they all are.
    plain = [] if reading.columns and len(plain) == sum(map(len, parts)) else plain
    found: list[list[Row]] = []
    for sources, (_, own) in zip(parts, uses, strict=True):
        found.append([])
        for source in sources:
            if source in plain:
                rows = _lines(source, schema)
            elif isinstance(source, Table):
                rows = read_rows(source, schema)
            else:
                rows = read_rows(as_table(source, schema, own), schema)
            found[-1] += _records(teacher, teaching, rows)
            if rows.scored_whole and own.purpose == "dev" and len(sources) > 1:
                raise InputError(
                    f"{rows.origin.name} is scored alone, so give one {argument('dev')}."
                )
        if not found[-1]:
            names = ", ".join(x.name for x in sources if isinstance(x, InputFile))
            raise InputError(f"There is no text in {names or 'the data'}.")
    every = [row for part in found for row in part]
    if len({frozenset(inputs_of(teacher, row)) for row in every}) > 1:
        raise InputError("The files must all have single texts, or all pairs.")
    if reading.labels and not any("target" in row for row in every):
        raise InputError(f"No file has labels, so {argument('labels')} has no use.")
    taught, held_out = found if dev is not None else _hold_out(teacher, every)
    if dev is not None and rows.scored_whole:
        return taught, held_out, ready_to_score(teacher.task, rows)
    return taught, held_out, None


def inputs_of(teacher: TaskModel, row: Row) -> Row:
    """The texts that the model reads in one pass. All else in a row is its label."""
    schema = teacher.task.schema(labelled=False)
    return {role: row[role] for role in schema.all_inputs if role in row}


def is_labelled(teacher: TaskModel, row: Row) -> bool:
    return len(row) > len(inputs_of(teacher, row))


def fingerprint(teaching: Teaching, rows: Sequence[Row]) -> str:
    def recorded(row: Row) -> Row:
        texts = {role: row[role] for role in TEXT_ROLES if role in row}
        return texts | (teaching.for_fingerprint(row["target"]) if "target" in row else {})

    return digest([], [*map(recorded, rows)])


def is_in_memory(given: Any) -> bool:
    """Whether it holds the texts themselves, and does not name their files."""
    if is_file(given) or memory.is_table(given):
        return not is_file(given)
    return bool(entries := memory.as_list(given)) and are_documents(entries)


def files_digest(given: Any, out: Place) -> str | None:
    """What other jobs know the same files by. A pipe, or a table in memory, has no such thing."""
    if is_in_memory(given):
        return None
    entries = [given] if is_file(given) else memory.as_list(given)
    return digest(find_files(entries, out)) if all(place_of(x).is_file() for x in entries) else None


def _sources(
    teacher: TaskModel, given: Any, schema: Schema, reading: Reading, out: Place
) -> list[Any]:
    if memory.is_table(given):
        return [given]
    entries = [given] if is_file(given) else memory.as_list(given)
    if not is_in_memory(given):
        datasets = [entry for entry in entries if is_in_dataset(entry, reading)]
        rest = [entry for entry in entries if entry not in datasets]
        files = find_files(rest, out) if rest or not datasets else []
        return [*datasets, *(InputFile(file, reading.encoding) for file in files)]
    table = as_table(entries, schema, reading, or_texts=True)
    if len(table.names) > len(schema.inputs) and not teacher.task.pair_optional:
        raise InputError(
            f"Each row has {len(table.names)} texts, and this teacher reads one. To give labels, "
            "pass a DataFrame or a dict."
        )
    return [table]


def _lines(source: InputFile, schema: Schema) -> Rows:
    if len(schema.inputs) > 1:
        raise InputError(
            f"{source.name} is plain text, and this teacher reads a "
            f"{' and a '.join(schema.inputs)}. Give a table with a column for each."
        )
    lines = read_corpus(source.path, encoding=source.encoding)
    return Rows.of([{"text": line} for line in lines if line])


def _records(teacher: TaskModel, teaching: Teaching, rows: Rows) -> list[Row]:
    if "label" in rows:
        return teacher.task.with_targets(rows).records(*TEXT_ROLES, "target")
    rows = rows.adding(text=[join_words(x)[0] for x in rows["words"]]) if "words" in rows else rows
    found = rows.records(*TEXT_ROLES)
    if "text" in rows:
        found = [row | {"text": piece} for row in found for piece in teaching.pieces(row["text"])]
    return [row for row in found if any(map(str.strip, row.values()))]


def _hold_out(teacher: TaskModel, rows: list[Row]) -> list[list[Row]]:
    """Always the same rows, and the same share of those with labels as of those without."""
    chosen: set[int] = set()
    for wanted in (False, True):
        kind = [n for n, row in enumerate(rows) if is_labelled(teacher, row) == wanted]
        count = min(int(HELD_OUT * len(kind)), MOST_HELD_OUT)
        chosen.update(random.Random(0).sample(kind, count))
    if not chosen:
        raise InputError(
            f"Too few rows to hold a twentieth out: {len(rows)}. Give {argument('dev')}."
        )
    return [[x for n, x in enumerate(rows) if (n in chosen) == out] for out in (False, True)]
