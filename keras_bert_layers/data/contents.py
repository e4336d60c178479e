"""What a column looks like, judged by a table's first rows."""

import re
from functools import cached_property
from typing import Any

from keras_bert_layers.data import names
from keras_bert_layers.data.cells import as_label, parsed, texts_in
from keras_bert_layers.data.names import is_number
from keras_bert_layers.data.table import Table

WORDS = re.compile(r" |[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2}")
IDENTIFIER = re.compile(r"(^|[\W_])ids?$|(?-i:[a-z]I[dD]s?)$", re.IGNORECASE)
UNSPACED_CLAUSE = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{7}|[\u0e00-\u0eff]{20}")
NO_WORD = re.compile(r"[\d/@_=]")


def is_prose(text: str) -> bool:
    """Whether a text reads as a sentence or a headline, and not as a name, a date or a code."""
    if UNSPACED_CLAUSE.search(text):
        return True
    tokens = [token for token in text.split(maxsplit=40)[:40] if any(map(str.isalnum, token))]
    words = [token for token in tokens if not NO_WORD.search(token)]
    if 3 * len(words) <= 2 * len(tokens):
        return False
    return len(words) > 4 or (len(words) > 2 and not all(word[0].isupper() for word in words))


class Contents:
    def __init__(self, table: Table, column: int) -> None:
        self._table, self._column, self._key = table, column, table.keys[column]

    @cached_property
    def cells(self) -> list[Any]:
        return [row[self._column] for row in self._table.sample]

    @cached_property
    def lengths(self) -> list[int]:
        """Of each row's list. Empty, unless every row has one."""
        lengths = []
        for cell in map(parsed, self.cells):
            if not isinstance(cell, list | tuple):
                return []
            lengths.append(len(cell))
        return lengths

    def of_items(self) -> "Contents":
        """A column of lists, as if each item had a row of its own."""
        items = Contents(self._table, self._column)
        items.cells = []
        for cell in map(parsed, self.cells):
            items.cells += cell if isinstance(cell, list | tuple) else [cell]
        items.lengths = self.lengths
        return items

    @cached_property
    def texts(self) -> list[str]:
        """Every plain value, also from inside lists and records."""
        return [text for cell in self.cells for text in texts_in(cell)]

    @cached_property
    def values(self) -> list[str]:
        """The cells that hold anything plain, as texts."""
        labels = map(as_label, self.cells)
        texts = (",".join(cell) if isinstance(cell, tuple) else cell or "" for cell in labels)
        return [text.strip() for text in texts if text.strip()]

    @property
    def is_informative(self) -> bool:
        """Neither empty, nor an identifier, nor the nameless index that pandas writes."""
        name, index = self._table.names[self._column], not self._column and any(self._table.keys)
        if self._key in names.IDENTIFIERS or IDENTIFIER.search(name) or (index and not self._key):
            return False
        return bool(self.values)

    @property
    def is_lettered(self) -> bool:
        label = any(self._key in tier for tier in names.LABEL)
        return not label and self._mostly(re.compile(r"[^\W\d]"))

    @property
    def holds_words(self) -> bool:
        """Anything but numbers, or marks such as true and false."""
        marks = names.YES | names.NO
        return not all(is_number(text) or text.casefold() in marks for text in self.texts)

    @property
    def holds_prose(self) -> bool:
        return 2 * sum(map(is_prose, self.texts)) > len(self.texts)

    @property
    def is_spaced(self) -> bool:
        return self._mostly(WORDS)

    @property
    def is_varied(self) -> bool:
        return 2 * len({*self.values}) > len(self.values)

    @property
    def holds_sentences(self) -> bool:
        long = sum(map(len, self.values)) > 30 * len(self.values)
        return self.is_lettered and self.is_spaced and (long or self.is_varied)

    @property
    def has_fractions(self) -> bool:
        return all(map(is_number, self.values)) and not all(map(str.isdecimal, self.values))

    @property
    def may_be_labels(self) -> bool:
        count = len(self.values)
        return count < 10 or len({*self.values}) <= 0.9 * count or self.has_fractions

    @property
    def repeats(self) -> bool:
        return len({*self.values}) < len(self.values) or any(map(is_number, self.values))

    @property
    def holds_marks(self) -> bool:
        """Only 0 and 1, or true and false."""
        return {value.casefold() for value in self.values} <= names.YES | names.NO

    @property
    def may_be_verdicts(self) -> bool:
        """Whether it could say how well each row's two texts match."""
        distinct = {value.casefold() for value in self.values}
        graded = all(map(is_number, distinct)) or (len(distinct) <= 5 and self.repeats)
        return len(distinct) > 1 and (self.holds_marks or (graded and self.may_be_labels))

    @property
    def holds_lists(self) -> bool:
        """Lists of plain values, such as words."""
        return any(isinstance(x, list | tuple) and as_label(x) for x in map(parsed, self.cells))

    @property
    def holds_spans(self) -> bool:
        """Lists of lists or of objects; or in CLUENER, objects."""
        cells = (x for x in map(parsed, self.cells) if x and isinstance(x, list | tuple | dict))
        return any(isinstance(x, dict) or isinstance(x[0], list | tuple | dict) for x in cells)

    @property
    def tags(self) -> set[str]:
        """Its distinct words, whether lists, spaces or commas part them."""
        return {tag for value in self.values for tag in re.findall(r"[^\s,'\"\[\]]+", value)}

    @property
    def holds_tags(self) -> bool:
        return self.holds_lists or all(map(names.ENTITY_TAG.fullmatch, self.tags))

    def _mostly(self, pattern: re.Pattern[str]) -> bool:
        return sum(bool(pattern.search(value)) for value in self.values) > len(self.values) / 2
