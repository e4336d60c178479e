"""A table's rows by role: one at a time for answering, or all together for learning and scoring."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from keras_bert_layers.data import names
from keras_bert_layers.data.cells import Label, as_label, as_stored, as_text, is_absent, not_a_text
from keras_bert_layers.data.contents import Contents
from keras_bert_layers.data.documents import joined
from keras_bert_layers.data.formats.records import UNANNOTATED
from keras_bert_layers.data.label_names import read_labels
from keras_bert_layers.data.names import Row, name_key
from keras_bert_layers.data.opening import open_table
from keras_bert_layers.data.roles import Roles
from keras_bert_layers.data.source import IN_MEMORY, Origin, SkippedRows
from keras_bert_layers.data.table import Listed, Reading, Record, Schema, Table
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.tasks.pairs import check_scores, one_pair_each
from keras_bert_layers.tasks.qa.reading import with_answers
from keras_bert_layers.tasks.tag.reading import with_entities
from keras_bert_layers.workflows.search.collection import Collection as Judged

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rows:
    """Some data in memory, as a list for each role.

    Attributes:
        columns: the inputs, and the `label` as the source has it. A task adds the `target`.
            `kept` has the columns that the user asked to keep. For a model with several heads,
            `label/NAME` has each row as that head reads it, or None.
        guessed: the roles whose columns nothing declared.
        names: of numbered labels, by number, from a file of them.
        classes: the same, as the source itself suggests them.
        descriptions: by name, from that file.
        collection: the corpus and queries, if the rows are the pairs that were judged there.
    """

    origin: Origin
    lines: list[int]
    columns: Mapping[str, list[Any]]
    guessed: Collection[str] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    classes: Mapping[str, str] = field(default_factory=dict)
    descriptions: Mapping[str, str] = field(default_factory=dict)
    collection: Judged | None = None

    @classmethod
    def of(cls, records: Sequence[Row]) -> Self:
        """From a dict for each row. What one of them lacks is None."""
        roles = dict.fromkeys(role for record in records for role in record)
        columns = {role: [record.get(role) for record in records] for role in roles}
        return cls(Origin(IN_MEMORY, "row"), list(range(len(records))), columns)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def __getitem__(self, role: str) -> list[Any]:
        return self.columns[role]

    def get(self, role: str) -> list[Any] | None:
        return self.columns.get(role)

    def by_output(self, role: str) -> dict[str, list[Any]]:
        """The columns of a role that was given as a dict, one for each of a model's outputs."""
        parts = ((name.partition("/"), cells) for name, cells in self.columns.items())
        return {output: cells for (start, _, output), cells in parts if start == role and output}

    def adding(self, **columns: list[Any]) -> Self:
        return replace(self, columns={**self.columns, **columns})

    def take(self, rows: Sequence[int]) -> Self:
        columns = {role: [cells[n] for n in rows] for role, cells in self.columns.items()}
        return replace(self, lines=[self.lines[n] for n in rows], columns=columns)

    def first(self, count: int = 3) -> Self:
        return self.take(range(min(len(self), count)))

    def records(self, *roles: str) -> list[Row]:
        """A dict for each row, with those of the roles that there are."""
        found = {role: self[role] for role in roles if role in self}
        return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]

    def names_for(self, known: Collection[str]) -> Mapping[str, str]:
        """A source's own names are of no use to a model whose labels are only numbered."""
        numbered = known and all(re.fullmatch(r"(LABEL_)?\d+", label) for label in known)
        return self.names or ({} if numbered else self.classes)

    def error(self, row: int, cause: str) -> InputError:
        return self.origin.error(self.lines[row], cause)


class Located(NamedTuple):
    """A row's inputs by role, the columns that it keeps, and where it came from."""

    inputs: Row
    kept: Row
    origin: Origin
    line: int

    @property
    def place(self) -> str:
        return f"{self.origin.unit} {self.line}"


def located_rows(data: Any, schema: Schema, reading: Reading) -> Iterator[Located]:
    table = open_table(data, schema, reading)
    if not table.sample:
        logger.warning("%s has no rows of data.", table.origin.name)
        return
    roles, origin = Roles(table, schema, reading), Origin(table.origin.name, table.origin.unit)
    refuse_unasked_pairs(origin, schema, roles.guessed)
    for line, cells in table.rows:
        inputs = _inputs(table, roles, schema, line, _with_joined_texts(roles, line, cells))
        yield Located(inputs, _kept(roles, cells), origin, line)


def stream_rows(data: Any, schema: Schema, reading: Reading) -> Iterator[tuple[Row, Row]]:
    """Each row's inputs by role, and the columns that it keeps."""
    return (row[:2] for row in located_rows(data, schema, reading))


def read_rows(data: Any, schema: Schema, reading: Reading) -> Rows:
    """All the rows that can be learned from or scored. Those that are left out are counted."""
    table = open_table(data, schema, reading)
    if not table.sample:
        raise InputError(f"{table.origin.name} has no rows of data.")
    roles, skipped = Roles(table, schema, reading), SkippedRows(table.origin)
    kind = schema.label if roles.labels else None
    if reading.offsets and "entities" not in (schema.label, *schema.heads.values()):
        raise InputError(f"{argument('offsets')} is for a file of spans.")
    if reading.labels and schema.label not in ("classes", "entities"):
        raise InputError(f"This model has no labels to name, so {argument('labels')} has no use.")
    records = _accepted(table, roles, skipped) if kind else table.rows
    records = ((line, _with_joined_texts(roles, line, cells)) for line, cells in records)
    if schema.label in ("scores", "classes"):
        records = one_pair_each(roles, records, skipped)
    if kind == "entities":
        found = with_entities(table, roles, records, reading.offsets, skipped)
    else:
        found = _labelled(table, roles, schema, records)
    if kind == "answers":
        found = with_answers(table, found)
    lines, columns = [], dict[str, list[Any]]()
    for line, row, cells in found:
        lines.append(line)
        for role, value in (row | ({"kept": _kept(roles, cells)} if roles.kept else {})).items():
            columns.setdefault(role, []).append(value)
    skipped.warn()
    if not lines:
        raise InputError(f"{table.origin.name} has no annotated texts.")
    marks = kind == "classes" and isinstance(table.sample[0][roles.labels[0]], dict)
    if marks and all(isinstance(x, tuple) and len(x) == 1 for x in columns["label"]):
        columns["label"] = [name for (name,) in columns["label"]]  # objects that each mark one
    if kind == "scores" and "text_pair" in columns:
        check_scores(table, roles, columns["label"])
    classes = table.classes.get(table.names[roles.labels[0]], ()) if kind else ()
    numbered = {str(number): name for number, name in enumerate(classes)}
    listed = read_labels(reading.labels) if reading.labels else Listed({}, {})
    rows = Rows(table.origin, lines, columns, roles.guessed, listed.names, numbered)
    each = {f"label/{x}": _for_head(table, rows, x, schema, reading) for x in schema.heads}
    return replace(
        rows.adding(**each), descriptions=listed.descriptions, collection=table.collection
    )


def _for_head(table: Table, rows: Rows, head: str, schema: Schema, reading: Reading) -> list[Any]:
    """Read the rows that have a label for one head, as a table of their own."""
    texts, cells = rows.get("words") or rows["text"], rows[f"label/{head}"]
    if len(texts) != len(rows):
        raise InputError(f"{table.origin.name} has texts in some rows, and words in others.")
    records = (
        (rows.lines[n], [texts[n], cell, n]) for n, cell in enumerate(cells) if not is_absent(cell)
    )
    own, kind = Table(table.origin, ["text", head, "index"], records), schema.heads[head]
    if not own.sample:
        return [None] * len(rows)
    offsets = reading.offsets if kind == "entities" else None
    columns = {"text": "1", "label": "2"}
    if f"label/{head}" in table.roles:
        own.roles, columns = {"text": 0, "label": 1}, {}
    declared = Reading(columns, offsets=offsets, keep=["3"])
    part = read_rows(own, Schema(label=kind, words=schema.words), declared)
    found = {row.pop("kept")["index"]: row for row in part.records(*part.columns)}
    return [found.get(n) for n in range(len(rows))]


def refuse_unasked_pairs(origin: Origin, schema: Schema, guessed: Collection[str]) -> None:
    if "text_pair" in guessed and "text_pair" in schema.optional:
        raise InputError(
            f"{origin.name} holds pairs, and the model does not say that it was trained on pairs. "
            f"Name both columns with {argument('text')} and {argument('text_pair')}, or only one. "
            "Columns that are called text and text_pair need no naming."
        )


def _accepted(table: Table, roles: Roles, skipped: SkippedRows) -> Iterator[Record]:
    """Without the rows that an annotation tool marks as rejected, not done, or done again."""
    verdict, annotation, task = (table.find(key) for key in ("answer", "annotationid", "id"))
    said = set() if verdict is None else {*Contents(table, verdict).values}
    verdicts = said <= names.VERDICTS and ("accept" in said or "spans" in table.keys)
    prodigy = verdicts or table.find("inputhash", "taskhash") is not None
    rows: Iterable[Record] = table.rows
    last = {}
    if annotation is not None and task is not None:  # Label Studio has a row for each annotation
        rows = list(rows)
        last = {as_text(cells[task]): line for line, cells in rows}
    for line, cells in rows:
        text, label = cells[roles.columns.get("text", 0)], cells[roles.labels[0]]
        if prodigy and verdict not in (None, *roles.labels) and cells[verdict] in names.REJECTED:
            skipped.add("the annotator did not accept them", line, text)
        elif label is UNANNOTATED or (last and not as_text(label)):
            skipped.add("nobody has annotated them", line, text)
        elif last and last[as_text(cells[task])] != line:
            skipped.add("the text was annotated again", line, text)
        else:
            yield line, cells


def _labelled(
    table: Table, roles: Roles, schema: Schema, records: Iterable[Record]
) -> Iterator[tuple[int, Row, Sequence[Any]]]:
    blank = []
    for line, cells in records:
        row = _inputs(table, roles, schema, line, cells)
        texts = (x for role, x in row.items() if role in schema.inputs and role not in schema.raw)
        if any(isinstance(text, str) and not text.strip() for text in texts):
            blank.append(line)
            if any(isinstance(cell, str) and name_key(cell) in names.TOTALS for cell in cells):
                raise table.origin.error(
                    line, "this looks like a row of totals, not data. Delete it."
                )
        if roles.labels and schema.label == "classes":
            row["label"] = _classes(table, roles.labels, line, cells)
        elif roles.labels:
            row["label"] = cells[roles.labels[0]]
        yield line, row, cells
    if blank:
        logger.warning("%s: kept, with an empty text.", table.origin.at(first_few(blank)))


def _with_joined_texts(roles: Roles, line: int, cells: Sequence[Any]) -> Sequence[Any]:
    """A text that is made of several columns takes the place of the last of them."""
    for role in roles.parts.keys() & {"text", "text_pair"}:
        text = joined(roles.table, line, cells, roles.parts[role])
        cells = list(cells)
        cells[roles.columns[role]] = text
    return cells


def _inputs(table: Table, roles: Roles, schema: Schema, line: int, cells: Sequence[Any]) -> Row:
    row = {}
    for role, column in roles.columns.items():
        cell = cells[column]
        if role == "label" or column in roles.labels:
            continue
        if isinstance(cell, str) or role in schema.raw or role not in schema.all_inputs:
            row[role] = cell
        elif isinstance(cell, bytes):
            row[role] = as_text(cell)
        elif schema.words and _is_words(cell):
            row["words"] = cell
        else:
            raise table.origin.error(line, f"{table.describe(column)} {not_a_text(cell)}")
    return row


def _is_words(cell: Any) -> bool:
    return isinstance(cell, list | tuple) and all(isinstance(word, str) for word in cell)


def _classes(table: Table, columns: Sequence[int], line: int, cells: Sequence[Any]) -> Label:
    """The cell of one label column, or the names of those among several that hold a 1."""
    if len(columns) == 1:
        cell = cells[columns[0]]
        if (label := as_label(cell)) is None:
            cause = "is missing, or holds an object instead of a value"
            raise table.origin.error(line, f"{table.describe(*columns)} {cause}.")
        return label
    values = {column: as_text(cells[column]).strip().casefold() for column in columns}
    for column in (column for column in columns if values[column] not in names.YES | names.NO):
        cause = f"{table.describe(column)} must be 0 or 1, but is {quote(cells[column])}."
        raise table.origin.error(line, cause)
    return tuple(table.names[c] or str(c + 1) for c in columns if values[c] in names.YES)


def _kept(roles: Roles, cells: Sequence[Any]) -> Row:
    return {name: as_stored(cells[column]) for name, column in roles.kept.items()}
