"""The rows that a distillation learns from and reports on: with labels, without, or both."""

import os
import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from keras_bert_layers.data import frames
from keras_bert_layers.data.columns import is_table_file, stream_rows
from keras_bert_layers.data.corpus import are_documents, find_files, read_corpus
from keras_bert_layers.data.names import Row
from keras_bert_layers.errors import InputError, argument, quote
from keras_bert_layers.io.places import PathLike, Place
from keras_bert_layers.tasks import task_of
from keras_bert_layers.tasks.base import TaskModel
from keras_bert_layers.tasks.spec import Options, Teaching
from keras_bert_layers.text.sentences import split_sentences

HELD_OUT, MOST_HELD_OUT = 0.05, 1000


def inputs_of(model: TaskModel) -> set[str]:
    """The keys of a row that the model reads. Any other is a label."""
    return set[str]().union(*task_of(model).signatures(model.options()).values())


class Reader:
    """Reads for one teacher. `options` have the encoding, and the columns that a user named."""

    def __init__(self, teacher: TaskModel, teaching: Teaching[Any], options: Options) -> None:
        self.teacher, self.teaching, self.options = teacher, teaching, options
        self.inputs = inputs_of(teacher)
        self.texts = task_of(teacher).signatures(teacher.options())["serving_default"]
        if "text_pair" in options and "text_pair" in self.inputs:
            self.texts = ("text", "text_pair")

    def files(self, given: Any, apart_from: Place, stack: ExitStack) -> list[PathLike]:
        """What is given in memory becomes a file, which lasts as long as the stack."""
        if not frames.is_table(given):
            entries = [given] if isinstance(given, str | os.PathLike) else frames.as_list(given)
            if isinstance(given, str) or not (entries and are_documents(entries)):
                return [str(file) for file in find_files(entries, apart_from)]
            given = self._as_table(entries)
        return [stack.enter_context(frames.as_file(given))]

    def rows(self, train: Sequence[PathLike], dev: Sequence[PathLike]) -> list[list[Row]]:
        """Those to train on and those to report on. With no `dev`, some are held out."""
        encoding = self.options.get("encoding")
        tables = {file for file in (*train, *dev) if is_table_file(file, encoding)}
        # Named columns are those of the tables. If no file shows itself to be one, they all are.
        if not tables and self.options.keys() - {"encoding", "labels"}:
            tables = {*train, *dev}
        parts = []
        for files in filter(None, (train, dev)):
            parts.append([row for file in files for row in self._read(file, file in tables)])
            if not parts[-1]:
                raise InputError(f"There is no text in {', '.join(map(str, files))}.")
        every = [row for part in parts for row in part]
        if len({frozenset(row.keys() & self.inputs) for row in every}) > 1:
            raise InputError("The files must all have single texts, or all pairs.")
        if "labels" in self.options and all(row.keys() <= self.inputs for row in every):
            raise InputError(f"No file has labels, so {argument('labels')} has no use.")
        return parts if dev else self._hold_out(every)

    def _as_table(self, entries: Sequence[Any]) -> Row:
        rows = [[*entry] if isinstance(entry, list | tuple) else [entry] for entry in entries]
        names = self.texts
        if self.teaching.linked:
            names = ("text", "text_pair", "negative")[: len(rows[0]) or 1]
        for number, row in enumerate(rows):
            if len(row) != len(names) or not all(isinstance(text, str) for text in row):
                raise InputError(
                    f"Row {number} is {quote(entries[number])}, but each must be a "
                    f"{' and a '.join(names)}. To give labels, pass a DataFrame or a dict."
                )
        return dict(zip(names, zip(*rows, strict=True), strict=True))

    def _read(self, path: PathLike, is_table: bool) -> Iterator[Row]:
        encoding = self.options.get("encoding")
        options = self.options if is_table else {"encoding": encoding}
        if (labelled := self.teaching.rows(path, self.teacher, options)) is not None:
            return iter(labelled)
        if is_table:
            columns = {name: options.get(name) for name in self.texts}
            rows = stream_rows(path, self.texts, columns=columns, encoding=encoding)
        elif len(self.texts) > 1:
            raise InputError(
                f"{path} is plain text, and this teacher reads a {' and a '.join(self.texts)}. "
                "Give a table with a column for each."
            )
        else:
            rows = ({"text": line} for line in read_corpus(path, encoding=encoding) if line)
        if self.teaching.by_sentence:
            rows = ({"text": x.strip()} for row in rows for x in split_sentences(row["text"]))
        return (row for row in rows if any(map(str.strip, row.values())))

    def _hold_out(self, rows: list[Row]) -> list[list[Row]]:
        """Always the same rows, and the same share of those with labels as of those without."""
        chosen: set[int] = set()
        for plain in (True, False):
            kind = [n for n, row in enumerate(rows) if (row.keys() <= self.inputs) == plain]
            count = min(int(HELD_OUT * len(kind)), MOST_HELD_OUT)
            chosen.update(random.Random(0).sample(kind, count))
        if not chosen:
            raise InputError(
                f"Too few rows to hold a twentieth out: {len(rows)}. Give {argument('dev')}."
            )
        return [[x for n, x in enumerate(rows) if (n in chosen) == out] for out in (False, True)]
