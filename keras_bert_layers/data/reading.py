"""A table's rows by role: one at a time for answering, or all together for learning and scoring."""

import logging
from collections.abc import Collection, Iterable, Iterator
from typing import cast

from keras_bert_layers.data import names
from keras_bert_layers.data.cells import UNANNOTATED, Cells, as_stored, as_text
from keras_bert_layers.data.columns import TEXTS, choose_roles
from keras_bert_layers.data.contents import Contents
from keras_bert_layers.data.label_names import read_labels
from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.rows import Located, Rows
from keras_bert_layers.data.schema import LabelReader, ParsedRow, Roles, Schema
from keras_bert_layers.data.source import InputFile, Origin, SkippedRows
from keras_bert_layers.data.table import Listed, Reading, Record, Table
from keras_bert_layers.data.types import Row
from keras_bert_layers.errors import InputError, argument, first_few

logger = logging.getLogger(__name__)


def read_rows(table: Table, schema: Schema) -> Rows:
    """Read all the rows that can be learned from or scored. Those that are left out are counted."""
    if not table.sample:
        raise InputError(f"{table.origin.name} has no rows of data.")
    roles = choose_roles(table, schema)
    _refuse_unused_settings(table.reading, schema)
    skipped = SkippedRows(table.origin)
    records = table.rows
    if roles.labels:
        records = _accepted(roles, skipped)
    records = _with_joined_texts(roles, records)
    if schema.label:
        parsed = schema.label.parse(roles, records, skipped)
    else:
        parsed = parse_inputs(roles, records)
    lines, columns = _in_columns(roles, parsed)
    skipped.warn()
    if not lines:
        raise InputError(f"{table.origin.name} has no annotated texts.")
    listed = Listed({}, {})
    if table.reading.labels:
        listed = read_labels(table.reading.labels)
    rows = Rows(
        table.origin,
        lines,
        columns,
        guessed=roles.guessed,
        names=listed.names,
        classes=_own_label_names(roles),
        descriptions=listed.descriptions,
        files=table.files,
    )
    if schema.label:
        rows = schema.label.finish(roles, rows)
    return table.finish(rows)


def stream_rows(table: Table, schema: Schema) -> Iterator[Row]:
    """Yield each row's inputs, by role."""
    return (row.inputs for row in located_rows(table, schema))


def located_rows(table: Table, schema: Schema) -> Iterator[Located]:
    """Yield each row's inputs, with the columns that it keeps and where it came from."""
    if not table.sample:
        logger.warning("%s has no rows of data.", table.origin.name)
        return
    roles = choose_roles(table, schema)
    origin = table.origin
    if isinstance(origin, InputFile):  # which cannot be pickled
        origin = Origin(origin.name, origin.unit)
    refuse_unasked_pairs(origin, schema, roles.guessed)
    for line, cells in _with_joined_texts(roles, table.rows):
        inputs = cast(Row, _inputs(roles, line, cells))
        yield Located(inputs, _kept(roles, cells), origin, line)


def refuse_unasked_pairs(origin: Origin, schema: Schema, guessed: Collection[str]) -> None:
    """Raise if a second text was only guessed, for a model that may not be meant for pairs."""
    if "text_pair" in guessed and "text_pair" in schema.optional:
        raise InputError(
            f"{origin.name} holds pairs, and the model does not say that it was trained on pairs. "
            f"Name both columns with {argument('text')} and {argument('text_pair')}, or only one. "
            "Columns that are called text and text_pair need no naming."
        )


def parse_inputs(roles: Roles, records: Iterable[Record]) -> Iterator[ParsedRow]:
    """Yield each record with every role but its label. Empty texts are kept, with a warning."""
    origin = roles.table.origin
    required = [role for role in roles.schema.inputs if role not in roles.schema.raw]
    blank = []
    for line, cells in records:
        row = _inputs(roles, line, cells)
        if any(_is_blank(row.get(role)) for role in required):
            blank.append(line)
            if any(isinstance(cell, str) and name_key(cell) in names.TOTALS for cell in cells):
                raise origin.error(line, "this looks like a row of totals, not data. Delete it.")
        yield line, row, cells
    if blank:
        logger.warning("%s: kept, with an empty text.", origin.at(first_few(blank)))


class ValueLabels(LabelReader):
    """Labels that are one value in one column, which is found by its name or its content."""

    def choose_after_inputs(self, roles: Roles) -> None:
        if roles.is_open("label") and not roles.take_by_name("label", names.LABEL):
            self.choose_unnamed(roles)

    def choose_unnamed(self, roles: Roles) -> None:
        """Take the label from a table in which no column has one of its usual names."""
        has_spare_bare_column = roles.free() and not any(roles.keys)
        if _is_cola(roles):
            roles.columns["label"] = 1
        elif roles.schema.needs_label or has_spare_bare_column:
            roles.take_only("label", _likely_labels(roles))

    def check_choice(self, roles: Roles) -> None:
        if "label" not in roles.columns or "label" in roles.named:
            return
        chosen = roles.columns["label"]
        scores_pairs = "text_pair" in roles.columns and roles.contents[chosen].has_fractions
        is_doubtful = "label" in roles.guessed and not scores_pairs
        rivals = []
        for column in roles.informative():
            contents = roles.contents[column]
            if not contents.may_be_labels or len(set(contents.values)) < 2:
                continue
            if roles.keys[column] in names.LABELS or (is_doubtful and contents.repeats):
                rivals.append(column)
        roles.take_only("label", [chosen, *rivals])

    def parse(
        self, roles: Roles, records: Iterable[Record], skipped: SkippedRows
    ) -> Iterator[ParsedRow]:
        for line, row, cells in parse_inputs(roles, records):
            if roles.labels:
                row["label"] = self.label_of(roles, line, cells)
            yield line, row, cells

    def label_of(self, roles: Roles, line: int, cells: Cells) -> object:
        """Return one row's label."""
        return cells[roles.labels[0]]


def _likely_labels(roles: Roles) -> list[int]:
    found = [column for column in roles.informative() if roles.contents[column].may_be_labels]
    repeating = [column for column in found if roles.contents[column].repeats]
    if repeating:
        return repeating
    # A small file's labels need not repeat.
    sentences = roles.sentences()
    return [column for column in found if column not in sentences]


def _is_cola(roles: Roles) -> bool:
    """GLUE's CoLA has no header: a source, the label, a linguist's asterisk, the sentence."""
    if roles.free() != [0, 1, 2] or any(roles.keys):
        return False
    labels = set(roles.contents[1].values)
    marks = set("".join(roles.contents[2].values))
    return labels <= {"0", "1"} and marks <= {"*", "?"}


def _refuse_unused_settings(reading: Reading, schema: Schema) -> None:
    usable = schema.label.settings if schema.label else ()
    if reading.offsets and "offsets" not in usable:
        raise InputError(f"{argument('offsets')} is for a file of spans.")
    if reading.labels and "labels" not in usable:
        raise InputError(f"This model has no labels to name, so {argument('labels')} has no use.")


def _accepted(roles: Roles, skipped: SkippedRows) -> Iterator[Record]:
    """Leave out the rows that an annotation tool marks as rejected, not done, or done again."""
    table = roles.table
    text_column = roles.columns.get("text", 0)
    verdict = _prodigy_verdicts(roles)
    records: Iterable[Record] = table.rows
    task = None
    if table.find("annotationid") is not None:  # Label Studio has a row for each annotation
        task = table.find("id")
    last_lines = {}
    if task is not None:
        records = list(records)
        last_lines = {as_text(cells[task]): line for line, cells in records}
    for line, cells in records:
        text = cells[text_column]
        label = cells[roles.labels[0]]
        if verdict is not None and cells[verdict] in names.REJECTED:
            skipped.add("the annotator did not accept them", line, text)
        elif label is UNANNOTATED or (task is not None and not as_text(label)):
            skipped.add("nobody has annotated them", line, text)
        elif task is not None and last_lines[as_text(cells[task])] != line:
            skipped.add("the text was annotated again", line, text)
        else:
            yield line, cells


def _prodigy_verdicts(roles: Roles) -> int | None:
    """Return the column in which Prodigy says whether a row was accepted, if there is one."""
    table = roles.table
    column = table.find("answer")
    if column is None or column in roles.labels:
        return None
    if table.find("inputhash", "taskhash") is not None:
        return column
    values = set(Contents(table, column).values)
    if values <= names.VERDICTS and ("accept" in values or "spans" in table.keys):
        return column
    return None


def _with_joined_texts(roles: Roles, records: Iterator[Record]) -> Iterator[Record]:
    """Put each text that is made of several columns in the place of the last of them."""
    joined_roles = [role for role in TEXTS if role in roles.parts]
    if not joined_roles:
        return records

    def join(record: Record) -> Record:
        line, cells = record
        row = list(cells)
        for role in joined_roles:
            row[roles.columns[role]] = roles.table.joined_text(line, cells, roles.parts[role])
        return line, row

    return map(join, records)


def _inputs(roles: Roles, line: int, cells: Cells) -> dict[str, object]:
    schema = roles.schema
    row: dict[str, object] = {}
    for role, column in roles.columns.items():
        if role == "label" or column in roles.labels:
            continue
        cell = cells[column]
        if isinstance(cell, str) or role in schema.raw or role not in schema.all_inputs:
            row[role] = cell
        elif isinstance(cell, bytes):
            row[role] = as_text(cell)
        elif schema.words and _is_words(cell):
            row["words"] = cell
        else:
            raise roles.table.not_a_text(line, cells, column)
    return row


def _is_words(cell: object) -> bool:
    return isinstance(cell, list | tuple) and all(isinstance(word, str) for word in cell)


def _is_blank(value: object) -> bool:
    return isinstance(value, str) and not value.strip()


def _kept(roles: Roles, cells: Cells) -> dict[str, object]:
    return {name: as_stored(cells[column]) for name, column in roles.kept.items()}


def _in_columns(
    roles: Roles, parsed: Iterable[ParsedRow]
) -> tuple[list[int], dict[str, list[object]]]:
    """Collect rows into their lines, and a list for each role."""
    lines = []
    columns: dict[str, list[object]] = {}
    for line, row, cells in parsed:
        lines.append(line)
        for role, value in row.items():
            columns.setdefault(role, []).append(value)
        if roles.kept:
            columns.setdefault("kept", []).append(_kept(roles, cells))
    return lines, columns


def _own_label_names(roles: Roles) -> dict[str, str]:
    """Return the names that the source itself has for its numbered labels, by number."""
    if not roles.labels:
        return {}
    table = roles.table
    classes = table.classes.get(table.names[roles.labels[0]], ())
    return {str(number): name for number, name in enumerate(classes)}
