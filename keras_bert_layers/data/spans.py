"""Entities as spans of a text, as annotation tools and `kbl predict` write them."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from keras_bert_layers.data.names import REJECTED, name_key
from keras_bert_layers.data.source import Origin
from keras_bert_layers.errors import InputError, argument, quote
from keras_bert_layers.text.sentences import CHINESE

# Names for the parts of one entity. Earlier ones win.
STARTS = ("start", "startoffset", "startidx", "startindex", "startchar", "startpos", "begin")
ENDS = ("end", "endoffset", "endidx", "endindex", "endchar", "endpos")
TYPES = ("type", "label", "labels", "tag", "entitytype", "entitygroup", "labeltype", "entity")
MENTIONS = ("text", "mention", "span", "entitytext", "entity")
BOTH_ENDS = ("span", "offsets", "offset", "position", "pos")
INSIDE_A_WORD = re.compile(rf"[^\W_{CHINESE}\u0e00-\u0eff\u3040-\u30ff]{{2}}")
ASTRAL_OR_BREAK = re.compile("[\n\U00010000-\U0010ffff]")


class Entity(NamedTuple):
    type: str
    start: int
    end: int  # one past its last


class Span(NamedTuple):
    """An entity as its file has it, perhaps with its own text."""

    type: str
    start: int
    end: int
    text: str | None


class Counting(NamedTuple):
    """How a file counts: the units in a character beyond U+FFFF, and those in a line break."""

    astral: int = 1
    line_break: int | None = None  # None: as many as the text has

    def offsets(self, text: str, spans: Sequence[Span]) -> list[Span]:
        """The same spans, in code points."""
        if self == Counting() or not ASTRAL_OR_BREAK.search(text):
            return list(spans)
        sizes = [self.astral if ord(character) > 0xFFFF else 1 for character in text]
        for found in re.finditer("\r?\n", text) if self.line_break else ():
            sizes[found.end() - 1] = (self.line_break or 1) - (len(found[0]) - 1)
        units = [*accumulate(sizes, initial=0), *[sum(sizes) + 1]]
        return [
            x._replace(start=bisect_left(units, x.start), end=bisect_left(units, x.end))
            for x in spans
        ]


Text = tuple[str, Sequence[Span]]


def parse(given: Any) -> Iterator[Span]:
    """Raises TypeError or ValueError for anything that is no list of entities."""
    if isinstance(given, Mapping) and isinstance(given.get("entities"), list):  # a whole answer
        given = given["entities"]
    if isinstance(given, Mapping):  # CLUENER: by type and then by text, with inclusive ends
        for kind, mentions in given.items():
            for text, places in dict(mentions).items():
                yield from (Span(kind, _offset(a), _offset(b) + 1, text) for a, b in places)
        return
    for item in given:
        text = None
        if isinstance(item, Mapping):
            fields = {name_key(name): value for name, value in item.items()}
            if fields.get("answer") in REJECTED:
                continue
            keys = [next((k for k in keys if k in fields), "") for keys in (STARTS, ENDS, TYPES)]
            mentions = (fields[key] for key in MENTIONS if key in fields and key != keys[2])
            text = next((x for x in mentions if isinstance(x, str)), None)
            both = (fields[key] for key in BOTH_ENDS if isinstance(fields.get(key), list | tuple))
            start, end = next(both, None) or map(fields.get, keys[:2])
            item = [start, end, fields.get(keys[2])]
        start, end, kinds, text = [*item, text][:4]
        for kind in kinds if isinstance(kinds, list) else [kinds]:
            if kind is None or not str(kind).strip():
                raise ValueError(kind)
            yield Span(str(kind).strip(), _offset(start), _offset(end), text)


def entity_of(text: str, span: Span) -> Entity | None:
    """The entity without spaces at its ends; or None if it does not fit the text."""
    # Where an entity has its own text, that shows an inclusive end.
    for end in (span.end,) if span.text is None else (span.end, span.end + 1):
        part = text[span.start : end]
        said = (span.text or "").replace("\\n", " ")  # as Label Studio writes a line break
        same = span.text is None or part.split() in (span.text.split(), said.split())
        if 0 <= span.start < end <= len(text) and part.strip() and same:
            first = end - len(part.lstrip())
            return Entity(span.type, first, first + len(part.strip()))
    return None


def counting_of(
    origin: Origin, texts: Sequence[Text], declared: str | None, doccano: bool
) -> Counting:
    """The one way of counting that puts a whole file's spans on the edges of its words."""
    sizes = (1, 2) if declared is None else (1 + (declared == "utf-16"),)
    # Of those that fit equally the first wins, and doccano in a browser counts CRLF as one.
    line_breaks = (1, None, 2) if doccano and declared == "utf-16" else (None, 1, 2)
    readings: dict[tuple[Span, ...], Counting] = {}
    for counting in (Counting(size, breaks) for size in sizes for breaks in line_breaks):
        spans = tuple(x for text, own in texts for x in counting.offsets(text, own))
        readings.setdefault(spans, counting)
    faults = {
        counting: sum(
            not _fits(text, x) for text, own in texts for x in counting.offsets(text, own)
        )
        for counting in readings.values()
    }
    best = [counting for counting, count in faults.items() if count == min(faults.values())]
    if declared is None and 2 * faults[best[0]] > sum(len(spans) for _, spans in texts):
        _refuse_other_counting(origin, texts)
    # doccano counts in UTF-16 or in code points, by its version. Others keep to code points.
    if doccano and declared is None and any(x.astral == 2 or x.line_break == 1 for x in best[1:]):
        raise InputError(
            f"{origin.name} has emoji or CRLF, and its offsets fit more than one way of counting "
            f"them. Give {argument('offsets', 'utf-16')} if a browser made them, as in doccano, "
            f"or else {argument('offsets', 'code-points')}."
        )
    return best[0]


def _fits(text: str, span: Span) -> bool:
    if (entity := entity_of(text, span)) is None or span.text is not None:
        return entity is not None
    cuts_a_word = any(at and INSIDE_A_WORD.match(text, at - 1) for at in entity[1:])
    return entity[1:] == span[1:3] and not cuts_a_word


def _refuse_other_counting(origin: Origin, texts: Sequence[Text]) -> None:
    """Most spans do not fit. Stop, unless they are only parts of words and nothing else fits."""
    every = [(text, span) for text, spans in texts for span in spans]

    def in_bytes(text: str, at: int) -> int:
        return len(text.encode(errors="replace")[: max(at, 0)].decode(errors="ignore"))

    causes = {
        "each end is that of the last character: add 1 to it": lambda _, a, b: (a, b + 1),
        "they count from 1: take 1 from each": lambda _, a, b: (a - 1, b - 1),
        "only the starts count from 1: take 1 from those": lambda _, a, b: (a - 1, b),
        "they count bytes": lambda text, a, b: (in_bytes(text, a), in_bytes(text, b)),
    }
    fitting = {
        cause: sum(
            _fits(text, Span(x.type, *move(text, x.start, x.end), x.text)) for text, x in every
        )
        for cause, move in causes.items()
    }
    cause = max(fitting, key=fitting.__getitem__)
    if 2 * fitting[cause] <= len(every):
        if 2 * sum(entity_of(*pair) is None for pair in every) <= len(every):
            return
        cause = "they count words, or the texts were changed after they were annotated"
    text, span = next(pair for pair in every if not _fits(*pair))
    raise InputError(
        f"{origin.name}: most offsets do not fit their texts: {span.start} to {span.end} is "
        f"{quote(text[span.start : span.end])}. Probably {cause}. If they are right as they are, "
        f"give {argument('offsets', 'code-points')}."
    )


def _offset(value: Any) -> int:
    return int(str(value).removesuffix(".0"))
