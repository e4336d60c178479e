"""Which column holds the text, its pair, and the label: by flag, then name, then content."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence

from keras_bert_layers.data import names
from keras_bert_layers.data.names import is_number, name_key
from keras_bert_layers.data.tables import WHOLE_LINE, Table
from keras_bert_layers.errors import InputError, argument

logger = logging.getLogger(__name__)

Tiers = Sequence[Collection[str]]

WORDS = re.compile(r" |[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2}")
IDENTIFIER = re.compile(r"(^|[\W_])id$|(?-i:[a-z]I[dD])$", re.IGNORECASE)


class Roles:
    """Hands out a table's columns, each to one role."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._keys = [name_key(name) for name in table.names]
        self._free = list(range(len(table.names)))

    def given(self, field: str, value: str | None) -> int | None:
        """The column that a flag names, if the flag was used."""
        if value is None:
            return None
        if (column := self.find(field, value)) not in self._free:
            raise self._refusal(field, f"{self._table.describe(column)} is named twice")
        return self._take(column)

    def find(self, field: str, value: str) -> int:
        if len(found := self._matches(value)) != 1:
            count = "several columns" if found else "no column"
            raise self._refusal(field, f"{argument(field, value)} matches {count}")
        return found[0]

    def given_labels(self, value: str | None) -> list[int]:
        """The column or columns that `label` names."""
        if value is None:
            return []
        parts = [value] if self._matches(value) else value.split(",")
        return [column for part in parts if (column := self.given("label", part)) is not None]

    def named(self, field: str, tiers: Tiers) -> int | None:
        """The column that has one of a role's usual names, if any."""
        for tier in tiers:
            if found := [column for column in self._free if self._keys[column] in tier]:
                return self._only(field, found)
        return None

    def required(self, field: str, tiers: Tiers) -> int:
        column = self.named(field, tiers)
        return self._only(field, []) if column is None else column

    def texts(
        self, first: int | None, second: int | None, pair: bool | None
    ) -> tuple[int, int | None]:
        """The text and its pair, completing what flags gave. `pair` is None when unknown."""
        if pair is False and second is not None:
            raise InputError(
                f"{argument('text_pair')} was given, but this model takes single texts."
            )
        if first is not None and (second is not None or not pair):
            return first, second
        if found := self._named_pair(first, second):
            if pair is False:
                raise self._refusal("text", "it holds pairs, but the model takes single texts")
            return self._take(found[0]), self._take(found[1])
        prose = self._prose()
        if first is None:
            first = self.named("text", names.TEXT)
            weak = first is not None and self._keys[first] not in names.TEXT[0]
            if first is not None and weak and not (self._spaced(first) or self._varied(first)):
                self._only("text", [first, *self._sentences()])  # such as COPA's `question`
        if first is None:
            in_order = pair or (pair is None and not any(self._keys))
            if len(prose) == 2 and second is None and in_order:
                return self._take(prose[0]), self._take(prose[1])
            first = self._only("text", prose)
        if pair and second is None:
            second = self._only("text_pair", self._prose())
        return first, second

    def label(self) -> int:
        """The column with a usual name, or else the only one whose values could be labels."""
        if (named := self.named("label", names.LABEL)) is not None:
            return named
        if self._is_cola():
            return self._take(1)
        found = [column for column in self._informative() if self._may_be_labels(column)]
        # A small file's labels need not repeat, but its identifiers never do.
        return self._only("label", list(filter(self._repeats, found)) or found)

    def announce(self, roles: Mapping[str, Sequence[int]], inferred: Collection[str]) -> set[str]:
        """Say what was chosen, or stop if a column that was passed over would do as well.

        Returns the roles that were guessed: neither a flag nor the plainest name settled them.
        """
        table, left = self._table, self._informative()
        keys = {role: [self._keys[c] for c in columns] for role, columns in roles.items()}
        plainest = {"text": names.TEXT[0], "text pair": {"textpair"}, "label": names.LABEL[0]}
        guessed = {
            role
            for role, usual in plainest.items()
            if role.replace(" ", "_") in inferred and not usual.issuperset(keys.get(role, ()))
        }
        pair = (*keys.get("text", ()), *keys.get("text pair", ()))
        guessed -= {"text"} if pair in names.PAIRS else set()
        scored = len(pair) == 2 and any(map(self._has_fractions, roles.get("label", ())))
        usual = set[str]().union(*names.LABEL)
        varied = (c for c in left if len({*self._values(c)}) > 1 and self._may_be_labels(c))
        doubtful = "label" in guessed and not scored
        labels = [c for c in varied if self._keys[c] in usual or (doubtful and self._repeats(c))]
        if "text" in guessed and self._sentences():
            self._only("text", [*roles["text"], *self._sentences()])
        if "label" in inferred and roles.get("label") and labels:
            self._only("label", [*roles["label"], *labels])
        parts = [f"{role} from {table.describe(*c)}" for role, c in roles.items() if c]
        parts += [f"not used: {table.describe(*left)}"] if left else []
        header = "" if any(table.names) else " (no header)"
        logger.info("%s%s: %s.", table.source.name, header, "; ".join(parts))
        return {role.replace(" ", "_") for role in guessed}

    def verdict(self) -> int | None:
        """For pairs with no label of a usual name: the column that says which of them match."""
        left = (c for c in self._informative() if self._keys[c] not in names.ABOUT_QUESTIONS)
        values = {column: {x.casefold() for x in self._values(column)} for column in left}
        marks = [
            c for c, found in values.items() if len(found) > 1 and found <= names.YES | names.NO
        ]
        others = [
            column
            for column, found in values.items()
            if column not in marks and len(found) > 1 and self._may_be_labels(column)
            if all(map(is_number, found)) or (len(found) <= 5 and self._repeats(column))
        ]
        if others or len(marks) > 1:
            raise InputError(
                f"{self._table.source.name}: {self._table.describe(*marks, *others)} could say how "
                f"well each pair matches. Name the scores with {argument('label')}; or if every "
                f"row is a match, give {argument('label', 'none')}."
            )
        return self._take(marks[0]) if marks else None

    def _matches(self, value: str) -> list[int]:
        """Columns by name, or else by number, or else by name without its punctuation."""
        wanted = value.strip().casefold()
        columns = [(column, name) for column, name in enumerate(self._table.names) if name]
        wanted = "1" if wanted == WHOLE_LINE and len(self._keys) == 1 else wanted
        numbered = wanted.isdecimal() and 1 <= int(wanted[:9]) <= len(self._keys)
        return (
            [column for column, name in columns if name.casefold() == wanted]
            or ([int(wanted) - 1] if numbered else [])
            or [column for column, _ in columns if self._keys[column] == name_key(value)]
        )

    def _named_pair(self, first: int | None, second: int | None) -> tuple[int, int] | None:
        def candidates(given: int | None, key: str) -> list[int]:
            return [c for c in (self._free if given is None else [given]) if self._keys[c] == key]

        found = [
            (left, right)
            for left_key, right_key in names.PAIRS
            for left in candidates(first, left_key)
            for right in candidates(second, right_key)
        ]
        if len(found) > 1:
            raise self._refusal("text", "several pairs of columns could be the texts")
        return found[0] if found else None

    def _values(self, column: int) -> list[str]:
        cells = (row[column] for row in self._table.sample)
        texts = (",".join(cell) if isinstance(cell, tuple) else cell or "" for cell in cells)
        return [text.strip() for text in texts if text.strip()]

    def _informative(self) -> list[int]:
        """The free columns that are neither empty nor named as identifiers."""
        return [
            column
            for column in self._free
            if self._keys[column] not in names.IDENTIFIERS
            and not IDENTIFIER.search(self._table.names[column])
            and (self._keys[column] or column or not any(self._keys))  # pandas' nameless index
            and self._values(column)
        ]

    def _prose(self) -> list[int]:
        """The free columns that read as sentences or, failing that, as varied words."""
        words = (c for c in self._lettered() if self._varied(c) or len(self._keys) == 1)
        return self._sentences() or list(words)

    def _sentences(self) -> list[int]:
        def fits(column: int) -> bool:
            values = self._values(column)
            long = sum(map(len, values)) > 30 * len(values)
            return self._spaced(column) and (long or self._varied(column))

        return list(filter(fits, self._lettered()))

    def _lettered(self) -> list[int]:
        def fits(values: list[str]) -> bool:
            return sum(bool(re.search(r"[^\W\d]", value)) for value in values) > len(values) / 2

        unnamed = (
            c for c in self._informative() if all(self._keys[c] not in t for t in names.LABEL)
        )
        return [column for column in unnamed if fits(self._values(column))]

    def _spaced(self, column: int) -> bool:
        values = self._values(column)
        return sum(bool(WORDS.search(value)) for value in values) > len(values) / 2

    def _varied(self, column: int) -> bool:
        return 2 * len({*self._values(column)}) > len(self._values(column))

    def _may_be_labels(self, column: int) -> bool:
        values = self._values(column)
        few = len(values) < 10 or len(set(values)) <= 0.9 * len(values)
        return few or self._has_fractions(column)

    def _has_fractions(self, column: int) -> bool:
        values = self._values(column)
        return all(map(is_number, values)) and not all(map(str.isdecimal, values))

    def _repeats(self, column: int) -> bool:
        values = self._values(column)
        return len(set(values)) < len(values) or any(map(is_number, values))

    def _is_cola(self) -> bool:
        """GLUE's CoLA has no header: a source, the label, a linguist's asterisk, the sentence."""
        if self._free != [0, 1, 2] or any(self._keys):
            return False
        marks = "".join(self._values(2))
        return set(self._values(1)) <= {"0", "1"} and set(marks) <= set("*?")

    def _only(self, field: str, candidates: Sequence[int]) -> int:
        if len(candidates) == 1:
            return self._take(candidates[0])
        role = field.replace("_", " ")
        if not candidates:
            raise self._refusal(field, f"no column looks like the {role}")
        raise self._refusal(
            field, f"the {role} could be any of {self._table.describe(*candidates)}"
        )

    def _take(self, column: int) -> int:
        self._free = [other for other in self._free if other != column]
        return column

    def _refusal(self, field: str, cause: str) -> InputError:
        return InputError(
            f"{self._table.source.name}: {cause}. Its columns are: {self._table.listing()}. "
            f"Choose by name or number with {_flags(field)}."
        )


def _flags(field: str) -> str:
    pairs = f" (and {argument('text_pair')} for pairs)"
    more = {"text": pairs, "label": " (or several 0/1 columns: a,b)"}
    return argument(field) + more.get(field, "")
