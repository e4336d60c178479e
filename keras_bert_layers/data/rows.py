"""Rows by role, once they have been read."""

import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

from keras_bert_layers.data.source import IN_MEMORY, Origin
from keras_bert_layers.data.types import Row
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.places import Place

T = TypeVar("T")


@dataclass(frozen=True)
class Rows:
    """Some data in memory, as a list for each role.

    Attributes:
        lines: where each row is in its origin.
        columns: the inputs, and the `label` as the source has it. A task adds the `target`.
            `kept` has the columns that the user asked to keep.
        guessed: the roles whose columns neither a flag nor the plainest name settled.
        names: the names of numbered labels, by number, from a file of names.
        classes: the same, as the source itself suggests them.
        descriptions: the labels' descriptions, by name, from that file.
        files: the files whose bytes identify these rows, if there are any.
    """

    # Whether a subclass holds more than its columns, so that its records alone cannot be scored.
    scored_whole: ClassVar[bool] = False

    origin: Origin
    lines: list[int]
    columns: Mapping[str, list[Any]]
    guessed: Collection[str] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    classes: Mapping[str, str] = field(default_factory=dict)
    descriptions: Mapping[str, str] = field(default_factory=dict)
    files: Sequence[Place] = ()

    @classmethod
    def of(cls, records: Sequence[Mapping[str, object]]) -> Self:
        """Make rows from a dict for each. A role that one of them lacks is None there."""
        roles = dict.fromkeys(role for record in records for role in record)
        columns = {}
        for role in roles:
            columns[role] = [record.get(role) for record in records]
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
        """Return the columns of a role that was given as a dict, by the model's output."""
        found = {}
        for name, cells in self.columns.items():
            start, _, output = name.partition("/")
            if start == role and output:
                found[output] = cells
        return found

    def adding(self, **columns: list[Any]) -> Self:
        """Return the same rows with some columns added or replaced."""
        return replace(self, columns={**self.columns, **columns})

    def take(self, indices: Sequence[int]) -> Self:
        columns = {}
        for role, cells in self.columns.items():
            columns[role] = [cells[index] for index in indices]
        return replace(self, lines=[self.lines[index] for index in indices], columns=columns)

    def without(self, marked: Sequence[bool]) -> Self:
        """Drop the marked rows. A subclass also drops the rows that are scored with them."""
        return self.take([index for index, is_marked in enumerate(marked) if not is_marked])

    def first(self, count: int = 3) -> Self:
        return self.take(range(min(len(self), count)))

    def records(self, *roles: str) -> list[Row]:
        """Return a dict for each row, with those of the roles that have a column."""
        present = {role: self[role] for role in roles if role in self}
        rows = zip(*present.values(), strict=True)
        return cast(list[Row], [dict(zip(present, row, strict=True)) for row in rows])

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return what `compute` makes of these rows, and keep it for later calls with this key.

        Several steps of a job ask about the same labels, which need then be parsed only once.
        """
        if key not in self._computed:
            self._computed[key] = compute()
        return cast(T, self._computed[key])

    @cached_property
    def _computed(self) -> dict[Hashable, object]:
        return {}

    def names_for(self, known: Collection[str]) -> Mapping[str, str]:
        """Return the names of numbered labels, for a model that has the `known` labels.

        The source's own names are of no use to a model whose labels are only numbered.
        """
        if self.names:
            return self.names
        if known and all(re.fullmatch(r"(LABEL_)?\d+", label) for label in known):
            return {}
        return self.classes

    def error(self, row: int, cause: str) -> InputError:
        return self.origin.error(self.lines[row], cause)


class Located(NamedTuple):
    """A row's inputs by role, the columns that it keeps, and where it came from."""

    inputs: Row
    kept: dict[str, object]
    origin: Origin
    line: int

    @property
    def place(self) -> str:
        return f"{self.origin.unit} {self.line}"
