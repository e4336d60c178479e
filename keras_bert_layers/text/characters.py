"""BERT's normalisation as lookup tables over code points.

`unicode.json` records what the reference tokenizer does with each code point. Python's own
Unicode data would differ from it on 560 recent characters, and change with each Python release.
"""

import json
import unicodedata
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import numpy as np

CODE_POINTS = 0x110000
PAGE = 128

# What a normalised character does to the word around it.
JOINS = 0
STANDS_ALONE = 1
SEPARATES = 2


@dataclass(frozen=True)
class CharacterTable:
    """A two-level lookup table of what normalisation does to each code point.

    Code point `c` has the entry `entries[pages[c // PAGE] + c % PAGE]`. It becomes
    `sizes[entry]` characters. The i-th is `codes[starts[entry] + i]`, where -1 stands for `c`
    itself, and has the role `roles[starts[entry] + i]`.
    """

    pages: np.ndarray
    entries: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    codes: np.ndarray
    roles: np.ndarray

    def normalise(self, text: str) -> str:
        """Apply the table to one vocabulary entry. Texts go through the graph instead."""
        result = []
        for character in text:
            code = ord(character)
            entry = self.entries[self.pages[code // PAGE] + code % PAGE]
            form = self.codes[self.starts[entry] :][: self.sizes[entry]]
            for part in form:
                result.append(character if part < 0 else chr(part))
        return "".join(result)


@cache
def unicode_facts() -> dict[str, Any]:
    return json.loads(files(__package__).joinpath("unicode.json").read_text("ascii"))


def characters_of(kind: str) -> list[str]:
    """List the characters of one of the kinds in `unicode.json`."""
    characters: list[str] = []
    for first, last in unicode_facts()[kind]:
        characters += map(chr, range(first, last + 1))
    return characters


def decompositions(form: Literal["NFD", "NFKD"]) -> dict[str, str]:
    """Map each character that the reference tokenizer decomposes to its parts."""
    # Unicode never changes a decomposition, so Python's own data can be used.
    found = {c: unicodedata.normalize(form, c) for c in characters_of("decomposes")}
    return {c: parts for c, parts in found.items() if parts != c}


@cache
def character_table(lowercase: bool, strip_accents: bool, split_chinese: bool) -> CharacterTable:
    facts = unicode_facts()

    def among(name: str) -> np.ndarray:
        chosen = np.zeros(CODE_POINTS, bool)
        for first, last in facts[name]:
            chosen[first : last + 1] = True
        return chosen

    changed: dict[str, str] = {}
    if strip_accents:
        hangul = map(chr, range(0xAC00, 0xD7A4))
        changed = facts["unaccented"] | {c: unicodedata.normalize("NFD", c) for c in hangul}
    if lowercase:
        lower = str.maketrans(facts["lower"])
        changed = facts["lower"] | {c: form.translate(lower) for c, form in changed.items()}

    alone = among("punctuation") | (among("chinese") & split_chinese)
    space = among("space")
    deleted = among("deleted") | (among("accents") & strip_accents)

    # Four entries serve most characters: kept, kept apart, a space, deleted.
    entry_of = np.select([deleted, space, alone], [3, 2, 1], 0).astype(np.int32)
    changed = {c: form for c, form in changed.items() if entry_of[ord(c)] < 2}
    entry_of[[ord(c) for c in changed]] = 4 + np.arange(len(changed))
    sizes = np.array([1, 1, 1, 0, *map(len, changed.values())], np.int32)
    codes = np.array([ord(c) for form in changed.values() for c in form], np.int32)

    distinct: dict[bytes, int] = {}
    pages = [distinct.setdefault(x.tobytes(), len(distinct)) for x in entry_of.reshape(-1, PAGE)]
    return CharacterTable(
        pages=np.array(pages, np.int32) * PAGE,
        entries=np.frombuffer(b"".join(distinct), np.int32),
        starts=np.cumsum(sizes, dtype=np.int32) - sizes,
        sizes=sizes,
        codes=np.concatenate([[-1, -1, ord(" ")], codes]).astype(np.int32),
        roles=np.concatenate([[JOINS, STANDS_ALONE, SEPARATES], alone[codes]]).astype(np.int32),
    )
