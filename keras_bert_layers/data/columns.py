"""A table's columns while they are given to roles: which are taken, and how one is named."""

from collections.abc import Collection, Sequence

from keras_bert_layers.data.contents import Contents
from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.source import IN_MEMORY
from keras_bert_layers.data.table import WHOLE_LINE, Schema, Table
from keras_bert_layers.errors import InputError, argument

Tiers = Sequence[Collection[str]]


class Columns:
    """Each column has at most one role. Where two would do for one, it stops.

    Attributes:
        columns: by role.
        parts: all the columns of a role that has several. Those of a text are joined, those of a
            label hold 0 or 1, and each of the negatives counts by itself.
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
        self.named: set[str] = set()
        self.guessed: set[str] = set()
        self.kept: dict[str, int] = {}

    def all_of(self, role: str) -> list[int]:
        if role not in self.columns:
            return []
        return self.parts.get(role, [self.columns[role]])

    def key_of(self, role: str) -> str | None:
        """The name of a role's column, as `name_key` spells it."""
        if role not in self.columns:
            return None
        return self.keys[self.columns[role]]

    def free(self) -> list[int]:
        taken = set(self.columns.values()).union(*self.parts.values())
        return [column for column in range(len(self.keys)) if column not in taken]

    def informative(self) -> list[int]:
        return [column for column in self.free() if self.contents[column].is_informative]

    def called(self, keys: Collection[str]) -> list[int]:
        """The free columns that have one of these names."""
        return [column for column in self.free() if self.keys[column] in keys]

    def take(self, role: str, columns: Sequence[int]) -> None:
        self.columns[role] = columns[-1]
        if len(columns) > 1:
            self.parts[role] = list(columns)

    def take_only(self, role: str, candidates: Sequence[int]) -> None:
        said = role.replace("_", " ")
        if not candidates:
            raise self.refusal(role, f"no column looks like the {said}")
        if len(candidates) > 1:
            listed = self.table.describe(*candidates)
            raise self.refusal(role, f"the {said} could be any of {listed}")
        self.columns[role] = candidates[0]

    def by_name(self, role: str, tiers: Tiers) -> bool:
        """Give a role that is still open the column with one of its usual names, if any."""
        if role in self.columns:
            return False
        for tier in tiers:
            if found := self.called(tier):
                self.take_only(role, found)
                return True
        return False

    def find(self, role: str, value: str) -> int:
        if len(found := self.matches(value)) != 1:
            count = "several columns" if found else "no column"
            raise self.refusal(role, f"{argument(role, value)} matches {count}")
        return found[0]

    def matches(self, value: str) -> list[int]:
        """Columns by name, or else by number, or else by name without its punctuation."""
        wanted = value.strip().casefold()
        columns = [(column, name) for column, name in enumerate(self.table.names) if name]
        wanted = "1" if wanted == WHOLE_LINE and len(self.keys) == 1 else wanted
        numbered = wanted.isdecimal() and 1 <= int(wanted[:9]) <= len(self.keys)
        return (
            [column for column, name in columns if name.casefold() == wanted]
            or ([int(wanted) - 1] if numbered else [])
            or [column for column, _ in columns if self.keys[column] == name_key(value)]
        )

    def flag(self, role: str, *columns: int) -> str:
        """The argument that gives these columns to a role: by name, if that needs no quotes."""
        values = []
        for column in columns:
            name = self.table.names[column]
            if name.replace(".", "_").isidentifier() and self.matches(name) == [column]:
                values.append(name)
            else:
                values.append(str(column + 1))
        return argument(role, ",".join(values))

    def error(self, cause: str, cure: str) -> InputError:
        table = self.table
        return InputError(
            f"{table.origin.name}: {cause}. Its columns are: {table.listing()}. {cure}."
        )

    def refusal(self, role: str, cause: str) -> InputError:
        schema = self.schema
        if len(self.table.roles) == len(self.table.names) and role != "keep":  # given by keyword
            takes = " and ".join(schema.inputs)
            needed = "labels" if role == "label" else argument(role)
            return InputError(f"This model takes {takes}, and its data needs {needed}.")
        cure = f"Choose by name or number with {argument(role)}"
        second = [x for x in schema.all_inputs if x in ("text_pair", "negative")]
        if role == "label" and schema.label == "classes":
            cure += " (or several 0/1 columns: a,b)"
        elif role == "text" and second:
            cure += f" (and {' and '.join(map(argument, second))})"
        elif role == "text" and schema.label == "entities" and "entities" in self.keys:
            cure += f". Answers have their texts if they are made with {argument('keep', 'text')}"
        if self.table.origin.name == IN_MEMORY and role != "keep":
            cure += f". Where there is no such argument, as in fit, call that column {role!r}"
        return self.error(cause, cure)
