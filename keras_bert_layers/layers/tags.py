"""Tagging schemes: IO, IOB1, IOB2, BIOES, BILOU, BMES, and plain tags such as parts of speech."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

OUTSIDE = "O"
# What some published models list among their tags, for tokens that are not words.
FILLER = re.compile(r"(?i)[\[<]?(pad|unk|cls|sep|mask|start|stop|end|[bse]os)[\]>]?|x|-100")
_PREFIXED = re.compile(r"O|[BIMESLU]([-_].+)?")
_SUFFIXED = re.compile(r"(.+)[-_]([BIMESLU])")
_OPENS = set("BSU")
_CLOSES = set("ESLU")
_PREFIXES = set("BIMESLU")


class Parsed(NamedTuple):
    """A tag as its entity's type and its place there."""

    type: str = ""  # outside every entity
    prefix: str = "S"

    @property
    def opens(self) -> bool:
        return self.prefix in _OPENS

    @property
    def closes(self) -> bool:
        return self.prefix in _CLOSES


def marks_spans(tags: Collection[str]) -> bool:
    """Whether tags mark entities of several words, as opposed to naming each word."""
    given = set(tags) - {OUTSIDE}
    names = {name for name in given if not FILLER.fullmatch(name)}
    if names <= _PREFIXES:  # untyped, as in word segmentation
        return not given or "B" in names
    if OUTSIDE in tags and not any(map(has_prefix, names)):
        return True  # IO: beside O, a run of one tag is an entity
    suffixed = all(map(has_prefix, names)) and any(name[-1] in "BI" for name in names)
    return suffixed or all(map(_PREFIXED.fullmatch, names))


def has_prefix(tag: str) -> bool:
    """Whether a tag has a prefix, as in `B-LOC`, or a suffix, as in `LOC-B`."""
    return bool(_PREFIXED.fullmatch(tag) or _SUFFIXED.fullmatch(tag))


def parse_tag(tag: str, spans: bool) -> Parsed:
    if tag == OUTSIDE or (spans and FILLER.fullmatch(tag)):
        return Parsed()
    if not spans:
        return Parsed(tag, "S")
    if not has_prefix(tag):
        return Parsed(tag, "I")
    if _PREFIXED.fullmatch(tag):
        return Parsed(tag[2:] or "WORD", tag[0])
    return Parsed(tag[:-2], tag[-1])


def tag_types(labels: Sequence[str]) -> list[str]:
    """List the entity types that some tags name, in the order of the tags."""
    spans = marks_spans(labels)
    types = dict.fromkeys(parse_tag(label, spans).type for label in labels)
    return [kind for kind in types if kind]


@lru_cache(maxsize=4)
def allowed(labels: tuple[str, ...]) -> list[list[bool]]:
    """Whether each tag may be followed by each. The first row and column are the text's edges."""
    spans = marks_spans(labels)
    tags = [Parsed(), *(parse_tag(label, spans) for label in labels)]
    opened = {tag.type for tag in tags if tag.prefix == "B"}  # else `I` starts an entity too
    closed = {tag.type for tag in tags if tag.prefix in "EL"}  # else any tag ends one
    closed &= {tag.type for tag in tags if tag.prefix in "SU"}

    def may_follow(before: Parsed, after: Parsed) -> bool:
        if before.type == after.type and not (before.closes or after.opens):
            return True
        may_end = before.closes or before.type not in closed
        return may_end and (after.opens or after.type not in opened)

    return [[may_follow(before, after) for after in tags] for before in tags]
