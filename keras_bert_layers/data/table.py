"""One view of every source of rows, and what a user may declare about it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any, Literal, NamedTuple, Self, TypeVar

from keras_bert_layers.data.cells import Cells, is_absent, join_texts, not_a_text, unusable_in
from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.source import Origin
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.io.places import PathLike, Place

T = TypeVar("T")
Record = tuple[int, Cells]  # a line's or a record's number, and the row that starts there
Purpose = Literal["train", "dev", "test"]

WHOLE_LINE = "0"  # as a column's number
MAX_COLUMNS = 20_000
SAMPLE_ROWS = 1000
SAMPLE_CHARACTERS = 4_000_000
OFFSETS = ("code-points", "utf-16")


class Listed(NamedTuple):
    """A file's labels: names by number, and for each name a description, which may be empty."""

    names: Mapping[str, str]
    descriptions: Mapping[str, str]


@dataclass(frozen=True)
class Reading:
    """What a user has declared about some data.

    Attributes:
        columns: for a role such as `text` or `label`, its column's name or number.
        labels: a file of names for numbered labels.
        offsets: what the offsets of spans count.
        keep: columns to copy into the output.
        split: which split to read, of a dataset that has several.
        purpose: what the rows are for, which decides the split if none is given.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    labels: PathLike | Listed | None = None
    offsets: str | None = None
    keep: Sequence[str] = ()
    split: str | None = None
    purpose: Purpose = "train"

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        """Read a public function's keywords. None means not given. Any but a field is a role."""
        given = {name: value for name, value in keywords.items() if value is not None}
        if given.get("offsets", OFFSETS[0]) not in OFFSETS:
            raise InputError(f"{argument('offsets')} is one of {', '.join(OFFSETS)}.")
        keep = given.pop("keep", ())
        if isinstance(keep, str):
            keep = keep.split(",")
        fields = {
            name: given.pop(name, None) for name in ("encoding", "labels", "offsets", "split")
        }
        columns = {}
        by_output: dict[str, str] = {}
        for role, value in given.items():
            if isinstance(value, Mapping):  # a column for each of a model's outputs
                by_output |= {f"{role}/{output}": str(column) for output, column in value.items()}
            else:
                columns[role] = str(value)
        return cls(columns | by_output, keep=[str(name) for name in keep], **fields)

    def asked_for(self) -> set[str]:
        """Return the names or numbers of the columns that a user named, spelled by `name_key`."""
        keys = set()
        for value in (*self.columns.values(), *self.keep):
            keys.add(name_key(value))
            keys.update(map(name_key, value.split(",")))
        return keys

    def for_dev(self) -> Self:
        """Return the reading of a run's dev data. A given split is that of its training data."""
        return replace(self, split=None, purpose="dev")

    def for_test(self) -> Self:
        return replace(self, purpose="test")


class Table:
    """Named columns, and rows of equal width as a stream, each with the number of its line.

    Attributes:
        names: all empty if there is no header. A path into nested records has dots.
        keys: the names, as `name_key` spells them.
        sample: the first rows, by which columns are judged.
        roles: the columns whose roles the source itself settles.
        classes: for a column of numbered labels, their names, if the source has them.
        awaited: the usual names of columns that it lacks, and that would have been used.
        reading: what the user has declared about it.
        files: the files whose bytes identify it. A pipe or a table in memory has none.
        may_be_unusable: whether any cell may be `Unusable`.
    """

    def __init__(
        self,
        origin: Origin,
        names: Sequence[str],
        rows: Iterator[Record],
        roles: Mapping[str, int] | None = None,
    ) -> None:
        first = take_sample(origin, rows)
        self.origin = origin
        self.names = names
        self.keys = [name_key(name) for name in names]
        self.rows: Iterator[Record] = chain(first, rows)
        self.sample = [cells for _, cells in first]
        self.roles = roles or {}
        self.classes: dict[str, Sequence[str]] = {}
        self.awaited: set[str] = set()
        self.reading = Reading()
        self.files: Sequence[Place] = ()
        self.may_be_unusable = False

    def use(self, columns: Collection[int]) -> None:
        """Say which columns are read, so that an unusable cell in one of them stops the rows."""
        if self.may_be_unusable:
            self.rows = self._usable(self.rows, columns)

    def _usable(self, rows: Iterator[Record], columns: Collection[int]) -> Iterator[Record]:
        for line, cells in rows:
            for column in columns:
                if isinstance(cells[column], dict):
                    cell = unusable_in(cells[column])
                    if cell is not None:
                        raise self.origin.error(line, f"{self.describe(column)} {cell.cause}.")
            yield line, cells

    def finish(self, rows: Rows) -> Rows:
        """Add to the rows that were read from this table. A dataset's own table overrides it."""
        return rows

    def find(self, *keys: str) -> int | None:
        """Return the column of the first of these names that it has, spelled by `name_key`."""
        for key in keys:
            if key in self.keys:
                return self.keys.index(key)
        return None

    def joined_text(self, line: int, cells: Cells, columns: Sequence[int]) -> str:
        """Join several columns, of which the last is the body. One of them may be missing."""
        for column in columns:
            if isinstance(cells[column], list | tuple | dict) and not is_absent(cells[column]):
                raise self.not_a_text(line, cells, column)
        text = join_texts([cells[column] for column in columns])
        body = cells[columns[-1]]
        if not (isinstance(body, str | bytes) or (text and is_absent(body))):
            raise self.not_a_text(line, cells, columns[-1])
        return text

    def not_a_text(self, line: int, cells: Cells, column: int) -> InputError:
        return self.origin.error(line, f"{self.describe(column)} {not_a_text(cells[column])}")

    def describe(self, *columns: int) -> str:
        """Name some columns in a message."""
        names = []
        for column in columns:
            if self.names[column]:
                names.append(quote(self.names[column]))
            else:
                names.append(f"column {column + 1}")
        return first_few(names, 20)

    def listing(self) -> str:
        """List the columns with their numbers, by name or else by their first value."""
        first = self.sample[0] if self.sample else self.names
        columns = []
        for number, (name, value) in enumerate(zip(self.names, first, strict=True), 1):
            if name:
                columns.append(f"{number} {quote(name)}")
            else:
                columns.append(f"{number} ({quote(value)}, ...)")
        return first_few(columns, 40)


def take_sample(origin: Origin, rows: Iterator[tuple[int, T]]) -> list[tuple[int, T]]:
    """Take the first rows from a stream, up to SAMPLE_ROWS or about SAMPLE_CHARACTERS."""
    sample = []
    size = 0
    for line, row in islice(rows, SAMPLE_ROWS):
        if isinstance(row, list | dict) and len(row) > MAX_COLUMNS:
            raise origin.error(line, f"this row is over the limit of {MAX_COLUMNS:,} columns.")
        sample.append((line, row))
        size += len(str(row))
        if size > SAMPLE_CHARACTERS and len(sample) > 2:
            break
    return sample
