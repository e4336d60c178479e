"""What a column looks like, judged by a table's first rows."""

import re
from collections.abc import Collection
from functools import cached_property

from keras_bert_layers.data import names
from keras_bert_layers.data.cells import as_label, parsed, texts_in
from keras_bert_layers.data.names import is_number
from keras_bert_layers.data.table import Table

LETTER = re.compile(r"[^\W\d]")
SEVERAL_WORDS = re.compile(r" |[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2}")
NAME_OF_AN_ID = re.compile(r"(^|[\W_])ids?$|(?-i:[a-z]I[dD]s?)$", re.IGNORECASE)
# A URL, one code with a digit in it, or numbers with only spaces and punctuation between them.
ID = re.compile(r"https?://\S+|(?=.*\d)([!-~]+|[\s!-@\[\]]+)", re.ASCII)
UNSPACED_CLAUSE = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{7}|[\u0e00-\u0eff]{20}")
NOT_IN_A_WORD = re.compile(r"[\d/@_=]")


def is_prose(text: str) -> bool:
    """Whether a text reads as a sentence or a headline, and not as a name, a date or a code."""
    if UNSPACED_CLAUSE.search(text):
        return True
    tokens = [token for token in text.split(maxsplit=40)[:40] if any(map(str.isalnum, token))]
    words = [token for token in tokens if not NOT_IN_A_WORD.search(token)]
    if 3 * len(words) <= 2 * len(tokens):
        return False
    if len(words) > 4:
        return True
    return len(words) > 2 and not all(word[0].isupper() for word in words)


def are_ids(texts: Collection[str]) -> bool:
    """Whether all but a few texts are numbers, codes or URLs."""
    return sum(bool(ID.fullmatch(text)) for text in texts) > 0.9 * len(texts)


class Contents:
    """The first cells of one column, and what can be told from them."""

    def __init__(self, table: Table, column: int) -> None:
        self._table = table
        self._column = column
        self._key = table.keys[column]

    @cached_property
    def cells(self) -> list[object]:
        return [row[self._column] for row in self._table.sample]

    @cached_property
    def lengths(self) -> list[int]:
        """The length of each row's list. It is empty unless every row has a list."""
        lengths = []
        for cell in map(parsed, self.cells):
            if not isinstance(cell, list | tuple):
                return []
            lengths.append(len(cell))
        return lengths

    def of_items(self) -> "Contents":
        """View a column of lists as if each item had a row of its own."""
        items = Contents(self._table, self._column)
        items.cells = []
        for cell in map(parsed, self.cells):
            if isinstance(cell, list | tuple):
                items.cells.extend(cell)
            else:
                items.cells.append(cell)
        items.lengths = self.lengths
        return items

    @cached_property
    def texts(self) -> list[str]:
        """Every plain value, also from inside lists and records."""
        return [text for cell in self.cells for text in texts_in(cell)]

    @cached_property
    def values(self) -> list[str]:
        """The cells that hold anything plain, as texts."""
        values = []
        for label in map(as_label, self.cells):
            text = ",".join(label) if isinstance(label, tuple) else label
            if text and text.strip():
                values.append(text.strip())
        return values

    @property
    def is_informative(self) -> bool:
        """Whether it is neither empty, nor an identifier, nor the index that pandas writes."""
        if self._key in names.IDENTIFIERS or NAME_OF_AN_ID.search(self._table.names[self._column]):
            return False
        is_nameless_index = self._column == 0 and not self._key and any(self._table.keys)
        return not is_nameless_index and bool(self.values)

    @property
    def is_lettered(self) -> bool:
        """Whether most values have a letter, and its name is not that of a label."""
        return self._key not in names.LABELS and self._mostly(LETTER)

    @property
    def holds_words(self) -> bool:
        """Whether it holds anything but numbers, or marks such as true and false."""
        return not all(is_number(text) or text.casefold() in names.MARKS for text in self.texts)

    @property
    def holds_prose(self) -> bool:
        return 2 * sum(map(is_prose, self.texts)) > len(self.texts)

    @property
    def is_spaced(self) -> bool:
        """Whether most values have several words."""
        return self._mostly(SEVERAL_WORDS)

    @property
    def is_varied(self) -> bool:
        return 2 * len(set(self.values)) > len(self.values)

    @property
    def holds_sentences(self) -> bool:
        is_long = sum(map(len, self.values)) > 30 * len(self.values)
        return self.is_lettered and self.is_spaced and (is_long or self.is_varied)

    @property
    def has_fractions(self) -> bool:
        return all(map(is_number, self.values)) and not all(map(str.isdecimal, self.values))

    @property
    def may_be_labels(self) -> bool:
        """Whether values recur or are scores, or are too few to tell."""
        count = len(self.values)
        return count < 10 or len(set(self.values)) <= 0.9 * count or self.has_fractions

    @property
    def repeats(self) -> bool:
        """Whether some value recurs or is a number."""
        return len(set(self.values)) < len(self.values) or any(map(is_number, self.values))

    @property
    def holds_lists(self) -> bool:
        """Whether it holds lists of plain values, such as words."""
        cells = map(parsed, self.cells)
        return any(isinstance(cell, list | tuple) and as_label(cell) for cell in cells)

    @property
    def is_nested(self) -> bool:
        """Whether it holds objects, or lists of lists or of objects, as a column of spans does."""
        for cell in map(parsed, self.cells):
            if cell and isinstance(cell, dict):
                return True
            if cell and isinstance(cell, list | tuple) and isinstance(cell[0], list | tuple | dict):
                return True
        return False

    def _mostly(self, pattern: re.Pattern[str]) -> bool:
        return sum(bool(pattern.search(value)) for value in self.values) > len(self.values) / 2
