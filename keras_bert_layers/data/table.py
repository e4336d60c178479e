"""One view of every source of rows, and what a user may declare about it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any, NamedTuple, Self

from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.source import Origin
from keras_bert_layers.errors import InputError, argument, first_few, quote
from keras_bert_layers.io.places import PathLike

Record = tuple[int, Any]  # a line's or a record's number, and what starts there

MISSING: dict[str, Any] = {}  # the cell of a record that lacks the field
WHOLE_LINE = "0"  # as a column's number
MAX_COLUMNS = 20_000
SAMPLE_ROWS, SAMPLE_CHARACTERS = 1000, 4_000_000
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
        split: which of a folder's judgements to read.
        use: what the data is for, which decides the usual split: "train", "dev" or "test".
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    labels: PathLike | Listed | None = None
    offsets: str | None = None
    keep: Sequence[str] = ()
    split: str | None = None
    use: str = "train"

    @classmethod
    def of(cls, **given: Any) -> Self:
        """From keywords, of which None is not given. Any that is not a field is a role."""
        given = {name: value for name, value in given.items() if value is not None}
        if given.get("offsets", OFFSETS[0]) not in OFFSETS:
            raise InputError(f"{argument('offsets')} is one of {', '.join(OFFSETS)}.")
        keep = given.pop("keep", ())
        own = {name: given.pop(name, None) for name in ("encoding", "labels", "offsets", "split")}
        columns = {role: str(x) for role, x in given.items() if not isinstance(x, Mapping)}
        for role in given.keys() - columns.keys():  # a column for each of a model's heads
            columns |= {f"{role}/{head}": str(column) for head, column in given[role].items()}
        keep = keep.split(",") if isinstance(keep, str) else [*map(str, keep)]
        return cls(columns, **own, keep=keep)

    def asked_for(self) -> set[str]:
        """The names or numbers of the columns that a user named, as `name_key` spells them."""
        values = (*self.columns.values(), *self.keep)
        return {name_key(name) for value in values for name in (value, *value.split(","))}

    def for_dev(self) -> Self:
        return replace(self, split=None, use="dev")


class Schema(NamedTuple):
    """The roles that a model needs of a table.

    Attributes:
        inputs: those that every row must have.
        optional: those that are used if the table has them.
        label: what the label holds: "classes", "scores" of pairs, "entities", "answers" or
            "numbers"; or "heads", for a column for each. None if no label is read.
        needs_label: False takes the label only if the table plainly has one.
        raw: the inputs whose cells are passed on as they are. Any other holds a text.
        words: whether a text may also be a list of words.
        heads: for each head that learns from labels, what they hold.
        documents: whether a single text is a document to search for, which its title goes before.
    """

    inputs: tuple[str, ...] = ("text",)
    optional: tuple[str, ...] = ()
    label: str | None = None
    needs_label: bool = True
    raw: tuple[str, ...] = ()
    words: bool = False
    heads: Mapping[str, str] = {}
    documents: bool = False

    @property
    def all_inputs(self) -> tuple[str, ...]:
        return *self.inputs, *self.optional


class Table:
    """Named columns, and rows of equal width as a stream, each with the number of its line.

    Attributes:
        names: all empty if there is no header. A path into nested records has dots.
        sample: the first rows, by which columns are judged.
        roles: the columns whose roles the source itself settles.
        classes: for a column of numbered labels, their names, if the source has them.
        collection: the `Collection` that the rows are the judged pairs of, if any.
        awaited: the usual names of columns that it lacks, and that would have been used.
    """

    collection: Any = None
    awaited: frozenset[str] = frozenset()

    def __init__(
        self,
        origin: Origin,
        names: Sequence[str],
        rows: Iterator[Record],
        roles: Mapping[str, int] | None = None,
    ) -> None:
        first = take_sample(origin, rows)
        self.origin, self.names, self.rows = origin, names, chain(first, rows)
        self.keys = [name_key(name) for name in names]
        self.sample = [cells for _, cells in first]
        self.roles, self.classes = roles or {}, dict[str, Sequence[str]]()

    def find(self, *keys: str) -> int | None:
        """The first column with one of these names, spelled as `name_key` does."""
        return next((self.keys.index(key) for key in keys if key in self.keys), None)

    def describe(self, *columns: int) -> str:
        names = (quote(self.names[c]) if self.names[c] else f"column {c + 1}" for c in columns)
        return first_few(list(names), 20)

    def listing(self) -> str:
        """The columns with their numbers, by name or else by their first value."""
        first = self.sample[0] if self.sample else self.names
        columns = [
            f"{index} {quote(name)}" if name else f"{index} ({quote(value)}, ...)"
            for index, (name, value) in enumerate(zip(self.names, first, strict=True), 1)
        ]
        return first_few(columns, 40)


def take_sample(origin: Origin, rows: Iterator[Record]) -> list[Record]:
    sample, size = [], 0
    for line, row in islice(rows, SAMPLE_ROWS):
        if isinstance(row, list | dict) and len(row) > MAX_COLUMNS:
            raise origin.error(line, f"this row is over the limit of {MAX_COLUMNS:,} columns.")
        sample.append((line, row))
        size += len(str(row))
        if size > SAMPLE_CHARACTERS and len(sample) > 2:
            break
    return sample
