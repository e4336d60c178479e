"""What a task asks of a table: its inputs, and a reader for its kind of label."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from keras_bert_layers.data.cells import Cells
from keras_bert_layers.data.contents import Contents
from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.source import IN_MEMORY, InputFile, SkippedRows
from keras_bert_layers.data.table import WHOLE_LINE, Reading, Record, Table
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.io.remote import Url

ParsedRow = tuple[int, dict[str, object], Cells]  # a line, its values by role, and its cells


class Schema(NamedTuple):
    """The roles that a model needs of a table.

    Attributes:
        inputs: the roles that every row must have.
        optional: the roles that are used if the table has them.
        label: what finds and parses the labels, or None if no label is read.
        needs_label: False takes the label only if the table plainly has one.
        raw: the inputs whose cells are passed on as they are. Any other holds a text.
        words: whether a text may also be a list of words.
        documents: whether a single text is a document, whose title goes before it.
    """

    inputs: tuple[str, ...] = ("text",)
    optional: tuple[str, ...] = ()
    label: LabelReader | None = None
    needs_label: bool = True
    raw: tuple[str, ...] = ()
    words: bool = False
    documents: bool = False

    @property
    def all_inputs(self) -> tuple[str, ...]:
        return *self.inputs, *self.optional


class LabelReader:
    """All that `data/` knows of a kind of label: how to choose its columns and parse its rows.

    Only `parse` is required. `reading.ValueLabels` suits a label that is one value in one column.
    The methods are called in the order in which they stand here.

    Attributes:
        keywords: the keywords that may hold these labels in `kbl.dataset`.
        settings: which of `Reading.offsets` and `Reading.labels` apply to them.
        header_names: further column names by which a header is recognised.
        blank_rows_separate: whether a blank row means something, and so is not worth a warning.
        points_into_text: whether a label fits only its own text, so that no other column could be
            the text.
    """

    keywords: tuple[str, ...] = ("labels",)
    settings: tuple[str, ...] = ()
    header_names: Collection[str] = ()
    blank_rows_separate: bool = False
    points_into_text: bool = False

    def open_path(self, path: PathLike | Url, reading: Reading) -> Table | None:
        """Open a folder or a file whose layout only these labels have. Else return None."""
        return None

    def recognises(self, file: InputFile) -> bool:
        """Whether a text file plainly holds these labels, in a format that only they have."""
        return False

    def open_text(
        self, file: InputFile, schema: Schema, reading: Reading, known: Collection[str]
    ) -> Table | None:
        """Open a text file in such a format, or return None. `known` are a header's names."""
        return None

    def may_be_left_out(self, schema: Schema) -> bool:
        """Whether a user may give "none" as the label's column."""
        return not schema.needs_label

    def choose_before_inputs(self, roles: Roles) -> None:
        """Take the columns that must not be mistaken for inputs, or that decide the inputs."""

    def choose_after_inputs(self, roles: Roles) -> None:
        """Take the label from the columns that the inputs have left."""

    def label_columns(self, roles: Roles) -> list[int]:
        """Return the columns that the labels are read from, once all are chosen."""
        return roles.all_of("label")

    def check_choice(self, roles: Roles) -> None:
        """Raise if a column that was passed over could as well be the label."""

    def advice(self, roles: Roles, role: str) -> str:
        """Return words to add to the message that no column could be chosen for a role."""
        return ""

    def parse(
        self, roles: Roles, records: Iterable[Record], skipped: SkippedRows
    ) -> Iterator[ParsedRow]:
        """Yield each row's inputs and its `label`. A record may give several rows, or none."""
        raise NotImplementedError

    def finish(self, roles: Roles, rows: Rows) -> Rows:
        """Check or amend what only shows in all the rows together."""
        return rows


class Roles:
    """A table's columns while they are given to roles. Each column has at most one role.

    Attributes:
        columns: each role's column.
        parts: all the columns of a role that has several. Those of a text are joined, those of a
            label hold 0 or 1, and each of the negatives counts by itself.
        labels: the columns that the labels are read from, once all are chosen.
        named: the roles whose columns the user or the source named.
        guessed: the roles that neither a flag nor the plainest name settled.
        kept: the columns to copy into the output, by name.
    """

    def __init__(self, table: Table, schema: Schema) -> None:
        self.table = table
        self.schema = schema
        self.keys = table.keys
        self.contents = [Contents(table, column) for column in range(len(table.names))]
        self.columns: dict[str, int] = {}
        self.parts: dict[str, list[int]] = {}
        self.labels: list[int] = []
        self.named: set[str] = set()
        self.guessed: set[str] = set()
        self.kept: dict[str, int] = {}

    def all_of(self, role: str) -> list[int]:
        """Return all the columns of a role."""
        if role not in self.columns:
            return []
        return self.parts.get(role, [self.columns[role]])

    def key_of(self, role: str) -> str | None:
        """Return the name of a role's column, as `name_key` spells it."""
        if role not in self.columns:
            return None
        return self.keys[self.columns[role]]

    def is_open(self, role: str) -> bool:
        """Whether a role has no column, and the user has said nothing about it."""
        return role not in self.named and role not in self.columns

    def free(self) -> list[int]:
        """Return the columns that have no role."""
        taken = set(self.columns.values()).union(*self.parts.values())
        return [column for column in range(len(self.keys)) if column not in taken]

    def informative(self) -> list[int]:
        """Return the free columns that are neither empty nor identifiers."""
        return [column for column in self.free() if self.contents[column].is_informative]

    def sentences(self) -> list[int]:
        """Return the free columns that read as sentences."""
        return [column for column in self.informative() if self.contents[column].holds_sentences]

    def called(self, keys: Collection[str]) -> list[int]:
        """Return the free columns that have one of these names."""
        return [column for column in self.free() if self.keys[column] in keys]

    def ranked(self, keys: Sequence[str]) -> list[int]:
        """As `called`, but in the order of the names."""
        return [column for key in keys for column in self.called({key})]

    def lists_first(self, keys: Sequence[str]) -> list[int]:
        """As `ranked`, but the columns that hold lists come first."""
        return sorted(self.ranked(keys), key=lambda column: not self.contents[column].holds_lists)

    def take(self, role: str, columns: Sequence[int]) -> None:
        """Give a role one column or several."""
        self.columns[role] = columns[-1]
        if len(columns) > 1:
            self.parts[role] = list(columns)

    def take_only(self, role: str, candidates: Sequence[int]) -> None:
        """Give a role its one candidate. Raise if it has none, or several."""
        spoken = role.replace("_", " ")
        if not candidates:
            raise self.refusal(role, f"no column looks like the {spoken}")
        if len(candidates) > 1:
            listed = self.table.describe(*candidates)
            raise self.refusal(role, f"the {spoken} could be any of {listed}")
        self.columns[role] = candidates[0]

    def take_by_name(self, role: str, tiers: Sequence[Collection[str]]) -> bool:
        """Give a role with no column the one that has a usual name. Return whether it did."""
        if role in self.columns:
            return False
        for tier in tiers:
            found = self.called(tier)
            if found:
                self.take_only(role, found)
                return True
        return False

    def find(self, role: str, value: str) -> int:
        """Return the one column that a user's name or number for a role matches."""
        found = self.matches(value)
        if len(found) != 1:
            count = "several columns" if found else "no column"
            raise self.refusal(role, f"{argument(role, value)} matches {count}")
        return found[0]

    def matches(self, value: str) -> list[int]:
        """Look columns up by name, or else by number, or else by name without its punctuation."""
        asked = value.strip().casefold()
        if asked == WHOLE_LINE and len(self.keys) == 1:
            asked = "1"
        names = {column: name for column, name in enumerate(self.table.names) if name}
        exact = [column for column, name in names.items() if name.casefold() == asked]
        if exact:
            return exact
        if asked.isdecimal() and 1 <= int(asked[:9]) <= len(self.keys):
            return [int(asked) - 1]
        return [column for column in names if self.keys[column] == name_key(value)]

    def flag(self, role: str, *columns: int) -> str:
        """Spell the argument that gives a role these columns: by name, if that needs no quotes."""
        values = []
        for column in columns:
            name = self.table.names[column]
            if name.replace(".", "_").isidentifier() and self.matches(name) == [column]:
                values.append(name)
            else:
                values.append(str(column + 1))
        return argument(role, ",".join(values))

    def error(self, cause: str, cure: str) -> InputError:
        """Return an error that lists the table's columns between its cause and its cure."""
        table = self.table
        return InputError(
            f"{table.origin.name}: {cause}. Its columns are: {table.listing()}. {cure}."
        )

    def refusal(self, role: str, cause: str) -> InputError:
        """Return the error that no column could be chosen for a role."""
        schema = self.schema
        all_by_keyword = len(self.table.roles) == len(self.table.names)
        if all_by_keyword and role != "keep":
            takes = " and ".join(schema.inputs)
            needed = "labels" if role == "label" else argument(role)
            return InputError(f"This model takes {takes}, and its data needs {needed}.")
        cure = f"Choose by name or number with {argument(role)}"
        further = [
            argument(name) for name in schema.all_inputs if name in ("text_pair", "negative")
        ]
        if role == "text" and further:
            cure += f" (and {' and '.join(further)})"
        if schema.label:
            cure += schema.label.advice(self, role)
        if self.table.origin.name == IN_MEMORY and role != "keep":
            cure += f". Where there is no such argument, as in fit, call that column {role!r}"
        return self.error(cause, cure)
