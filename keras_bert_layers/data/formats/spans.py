"""Entities as spans of a text, as annotation tools and `kbl predict` write them."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, product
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
        """Return the same spans, in code points."""
        if self == Counting() or not ASTRAL_OR_BREAK.search(text):
            return list(spans)
        sizes = [self.astral if ord(character) > 0xFFFF else 1 for character in text]
        if self.line_break:
            for found in re.finditer("\r?\n", text):  # a line feed makes up the break's size
                sizes[found.end() - 1] = self.line_break - (len(found[0]) - 1)
        units = list(accumulate(sizes, initial=0))
        units.append(units[-1] + 1)  # so that an offset past the end stays past it
        return [
            span._replace(start=bisect_left(units, span.start), end=bisect_left(units, span.end))
            for span in spans
        ]


AnnotatedText = tuple[str, Sequence[Span]]


def parse(given: Any) -> Iterator[Span]:
    """Yield a cell's spans. Raise TypeError or ValueError if it is not a list of entities."""
    if isinstance(given, Mapping) and isinstance(given.get("entities"), list):  # a whole answer
        given = given["entities"]
    if isinstance(given, Mapping):
        yield from _from_cluener(given)
        return
    for item in given:
        if isinstance(item, Mapping):
            yield from _from_object(item)
        else:
            start, end, types, text = [*item, None][:4]
            yield from _for_each_type(types, start, end, text)


def _from_cluener(by_type: Mapping[str, Mapping[str, Iterable[Sequence[int]]]]) -> Iterator[Span]:
    """CLUENER keeps entities by type and then by text, with inclusive ends."""
    for entity_type, mentions in by_type.items():
        for text, places in dict(mentions).items():
            for start, last in places:
                yield Span(entity_type, _offset(start), _offset(last) + 1, text)


def _from_object(item: Mapping[str, object]) -> Iterator[Span]:
    fields = {name_key(name): value for name, value in item.items()}
    if fields.get("answer") in REJECTED:
        return

    def values_of(keys: Iterable[str]) -> list[object]:
        return [fields[key] for key in keys if key in fields]

    type_key = next((key for key in TYPES if key in fields), "")
    mentions = values_of(key for key in MENTIONS if key != type_key)
    text = next((mention for mention in mentions if isinstance(mention, str)), None)
    pairs = [value for value in values_of(BOTH_ENDS) if isinstance(value, list | tuple)]
    if pairs and pairs[0]:
        start, end = pairs[0]
    else:
        start = next(iter(values_of(STARTS)), None)
        end = next(iter(values_of(ENDS)), None)
    yield from _for_each_type(fields.get(type_key), start, end, text)


def _for_each_type(types: object, start: object, end: object, text: str | None) -> Iterator[Span]:
    for entity_type in types if isinstance(types, list) else [types]:
        if entity_type is None or not str(entity_type).strip():
            raise ValueError(entity_type)
        yield Span(str(entity_type).strip(), _offset(start), _offset(end), text)


def entity_of(text: str, span: Span) -> Entity | None:
    """Return a span's entity without spaces at its ends, or None if it does not fit the text."""
    ends = [span.end]
    if span.text is not None:  # which can show that the end is inclusive
        ends.append(span.end + 1)
    for end in ends:
        part = text[span.start : end]
        if 0 <= span.start < end <= len(text) and part.strip() and _is_own_text(span, part):
            start = end - len(part.lstrip())
            return Entity(span.type, start, start + len(part.strip()))
    return None


def _is_own_text(span: Span, part: str) -> bool:
    if span.text is None:
        return True
    unescaped = span.text.replace("\\n", " ")  # as Label Studio writes a line break
    return part.split() in (span.text.split(), unescaped.split())


def counting_of(
    origin: Origin, texts: Sequence[AnnotatedText], declared: str | None, doccano: bool
) -> Counting:
    """Return the one way of counting that puts a whole file's spans on the edges of its words."""
    faults = _faults_by_counting(texts, declared, doccano)
    fewest = min(faults.values())
    best, *tied = (counting for counting, count in faults.items() if count == fewest)
    if declared is not None:
        return best
    if 2 * fewest > sum(len(spans) for _, spans in texts):
        _refuse_other_counting(origin, texts)
    # doccano counts in UTF-16 or in code points, by its version. Others keep to code points.
    if doccano and any(counting.astral == 2 or counting.line_break == 1 for counting in tied):
        raise InputError(
            f"{origin.name} has emoji or CRLF, and its offsets fit more than one way of counting "
            f"them. Give {argument('offsets', 'utf-16')} if a browser made them, as in doccano, "
            f"or else {argument('offsets', 'code-points')}."
        )
    return best


def _faults_by_counting(
    texts: Sequence[AnnotatedText], declared: str | None, doccano: bool
) -> dict[Counting, int]:
    """Count the spans that do not fit, for each way of counting that gives different offsets."""
    astral_sizes = {None: (1, 2), "code-points": (1,), "utf-16": (2,)}[declared]
    # Of those that fit equally the first wins, and doccano in a browser counts CRLF as one.
    line_breaks = (1, None, 2) if doccano and declared == "utf-16" else (None, 1, 2)
    faults = {}
    seen = []
    for astral, line_break in product(astral_sizes, line_breaks):
        counting = Counting(astral, line_break)
        placed = [(text, span) for text, own in texts for span in counting.offsets(text, own)]
        if placed not in seen:
            seen.append(placed)
            faults[counting] = sum(not _fits(text, span) for text, span in placed)
    return faults


def _fits(text: str, span: Span) -> bool:
    """Whether a span has its own text there; or with none, lies exactly on the edges of words."""
    entity = entity_of(text, span)
    if entity is None:
        return False
    if span.text is not None:
        return True
    edges = entity.start, entity.end
    cuts_a_word = any(edge and INSIDE_A_WORD.match(text, edge - 1) for edge in edges)
    return edges == (span.start, span.end) and not cuts_a_word


def _refuse_other_counting(origin: Origin, texts: Sequence[AnnotatedText]) -> None:
    """Most spans do not fit. Raise, unless they are only parts of words and nothing else fits."""
    every = [(text, span) for text, spans in texts for span in spans]
    fitting = Counter[str]()
    for text, span in every:
        for cause, (start, end) in _corrections(text, span.start, span.end).items():
            fitting[cause] += _fits(text, span._replace(start=start, end=end))
    cause = max(fitting, key=fitting.__getitem__)
    if 2 * fitting[cause] <= len(every):
        if 2 * sum(entity_of(text, span) is None for text, span in every) <= len(every):
            return
        cause = "they count words, or the texts were changed after they were annotated"
    text, span = next((text, span) for text, span in every if not _fits(text, span))
    raise InputError(
        f"{origin.name}: most offsets do not fit their texts: {span.start} to {span.end} is "
        f"{quote(text[span.start : span.end])}. Probably {cause}. If they are right as they are, "
        f"give {argument('offsets', 'code-points')}."
    )


def _corrections(text: str, start: int, end: int) -> dict[str, tuple[int, int]]:
    """Return the offsets that were meant, by each common mistake in counting."""

    def from_bytes(offset: int) -> int:
        return len(text.encode(errors="replace")[: max(offset, 0)].decode(errors="ignore"))

    return {
        "each end is that of the last character: add 1 to it": (start, end + 1),
        "they count from 1: take 1 from each": (start - 1, end - 1),
        "only the starts count from 1: take 1 from those": (start - 1, end),
        "they count bytes": (from_bytes(start), from_bytes(end)),
    }


def _offset(value: object) -> int:
    return int(str(value).removesuffix(".0"))
