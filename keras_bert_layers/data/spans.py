"""Texts with entities as character spans, as annotation tools and `kbl predict` write them."""

import ast
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from keras_bert_layers.data.json_records import DECODER, Record
from keras_bert_layers.data.names import REJECTED, TEXT, name_key
from keras_bert_layers.data.source import Origin
from keras_bert_layers.errors import InputError, argument, first_few, quote

logger = logging.getLogger(__name__)

# Names for the list, and for the parts of one entity. Earlier ones win.
LISTS = ("entities", "ents", "spans", "annotations", "label", "labels", "entitylist")
STARTS = ("start", "startoffset", "startidx", "startindex", "startchar", "startpos", "begin")
ENDS = ("end", "endoffset", "endidx", "endindex", "endchar", "endpos")
TYPES = ("type", "label", "labels", "tag", "entitytype", "entitygroup", "labeltype", "entity")
MENTIONS = ("text", "mention", "span", "entitytext", "entity")
GUARDED = re.compile(r"'(\s*[-=+@＝＋－＠]|[\t\r])")  # as our CSV keeps a text from being a formula
SHAPES = "[start, end, type], or an object with those three"


class Entity(NamedTuple):
    type: str
    start: int
    end: int  # one past its last


@dataclass(frozen=True)
class Annotated:
    """A text and its entities, whose offsets count code points."""

    text: str
    entities: tuple[Entity, ...]
    line: int
    words: tuple[str, ...] | None = None  # if the text came as words


class _Attempts(NamedTuple):
    """What Label Studio keeps of each person's work on a text."""

    items: list[dict[str, Any]]


class Losses:
    """What had to be left out, for one warning about each cause."""

    def __init__(self, origin: Origin) -> None:
        self.origin, self.found = origin, defaultdict[str, list[str]](list)

    def add(self, cause: str, line: int, what: object) -> None:
        self.found[cause].append(f"{quote(what)} ({self.origin.unit} {line})")

    def warn(self) -> None:
        for cause, cases in self.found.items():
            shown = first_few(cases, 3)
            logger.warning(
                "%s: %d left out, as %s: %s.", self.origin.name, len(cases), cause, shown
            )


def annotated(
    origin: Origin, records: Iterable[Record], text: str | None = None, label: str | None = None
) -> list[Annotated]:
    """`text` and `label` are the keys of the text and of its entities, if they are unusual."""
    rows, losses = [*_unwrapped(origin, records)], Losses(origin)
    names = {name: None for _, row in rows for name in row}
    text_key = _key(origin, names, "text", text, [name for tier in TEXT for name in sorted(tier)])
    list_key = _key(origin, names, "label", label, LISTS)
    logger.info("%s: texts from %r, entities from %r.", origin.name, text_key, list_key)
    rivals = [name for name in names if name != list_key and name_key(name) in LISTS]
    if label is None and (
        rivals := [x for x in rivals if any(_has_spans(r.get(x)) for _, r in rows)]
    ):
        raise InputError(
            f"{origin.name}: the entities could be any of "
            f"{first_few([*map(quote, (list_key, *rivals))])}. Choose with {argument('label')}."
        )
    found = []
    for line, row in rows:
        if not isinstance(body := row.get(text_key), str):
            raise origin.error(line, f"{text_key!r} must be a text, not {quote(body)}.")
        given = _chosen(line, row.get(list_key) or [], losses)
        if isinstance(given, str) and GUARDED.match(body) and (given == "[]" or '"score"' in given):
            body = body[1:]
        if row.get("answer") in REJECTED:
            losses.add("the annotator did not accept them", line, body)
        elif given is None:
            losses.add("nobody has annotated them", line, body)
        else:
            found.append(Annotated(body, entities_in(body, given, line, losses), line))
    losses.warn()
    return found


def entities_in(text: str, given: Any, line: int, losses: Losses) -> tuple[Entity, ...]:
    """The entities that fit the text, in order, each once and without spaces at its ends."""
    found = set()
    try:
        for kind, start, end, quoted in _parsed(given):
            fitting = (pair for pair in _readings(text, start, end) if text[slice(*pair)] == quoted)
            start, end = (start, end) if quoted is None else next(fitting, (-1, -1))
            if 0 <= start < end <= len(text) and (part := text[start:end]).strip():
                first = end - len(part.lstrip())
                found.add(Entity(kind, first, first + len(part.strip())))
            else:
                losses.add("the offsets do not match the text", line, quoted or (start, end, kind))
    except (TypeError, ValueError, SyntaxError, RecursionError) as error:
        cause = f"each entity must be {SHAPES}. These are not: {quote(given)}."
        raise losses.origin.error(line, cause) from error
    return tuple(sorted(found, key=lambda e: (e.start, e.end, e.type)))


def _unwrapped(origin: Origin, records: Iterable[Record]) -> Iterator[tuple[int, dict[str, Any]]]:
    """One flat object for each text."""
    for line, record in records:
        match record:
            case [str(text), dict(rest)]:  # spaCy
                yield line, {"text": text} | rest
            case {"classes": _, "annotations": list(pairs)}:  # those, below a list of their types
                origin.unit = "record"
                yield from _unwrapped(origin, ((n, x) for n, x in enumerate(pairs, 1) if x))
            case {"data": dict(data)}:  # Label Studio
                attempts = [x for x in record.get("annotations") or () if isinstance(x, dict)]
                rest = {name: x for name, x in data.items() if name_key(name) not in LISTS}
                yield line, rest | {"annotations": _Attempts(attempts)}
            case dict():
                yield line, record
            case _:
                raise origin.error(line, f"expected a text with entities, found {quote(record)}.")


def _key(
    origin: Origin, names: Mapping[str, None], role: str, given: str | None, usual: Iterable[str]
) -> str:
    keys = {name_key(name): name for name in names}
    keys |= {str(number): name for number, name in enumerate(names, 1)}
    for key in usual if given is None else [name_key(given)]:
        if key in keys:
            return keys[key]
    what = "texts" if role == "text" else "entities or tags"
    kept = f" Answers have their texts if predicted with {argument('keep', 'text')}."
    raise InputError(
        f"{origin.name} has {first_few([*map(quote, names)], 20)}. Name the {what} with "
        f"{argument(role)}.{kept if role == 'text' and 'entities' in keys else ''}"
    )


def _has_spans(value: Any) -> bool:
    """Not so a `label` that is the whole text's class."""
    try:
        return isinstance(value, _Attempts) or bool(value and [*_parsed(value)])
    except (TypeError, ValueError, SyntaxError, RecursionError):
        return False


def _chosen(line: int, value: Any, losses: Losses) -> Any:
    """A row's entities, or None if nobody looked. Of several attempts, the last one counts."""
    if not isinstance(value, _Attempts):
        return value
    attempts = [item for item in value.items if not item.get("was_cancelled")]
    for item in attempts[:-1]:
        losses.add("the text was annotated again", line, f"annotation {item.get('id')}")
    results = (attempts[-1].get("result") or []) if attempts else None
    return results and [item["value"] for item in results if "start" in item.get("value", ())]


def _parsed(given: Any) -> Iterator[tuple[str, int, int, str | None]]:
    """Each entity's type, offsets and, if it is given, text."""
    if isinstance(given, str):  # a table's cell, as JSON or as Python prints it
        cell = given.strip() or "[]"
        try:
            given = DECODER.decode(cell)
        except ValueError:
            given = ast.literal_eval(cell)
    if isinstance(given, Mapping):  # CLUENER: by type and then by text, with inclusive ends
        for kind, mentions in given.items():
            for text, places in dict(mentions).items():
                yield from ((kind, _offset(a), _offset(b) + 1, text) for a, b in places)
        return
    for item in given:
        text = None
        if isinstance(item, Mapping):
            fields = {name_key(name): value for name, value in item.items()}
            keys = [next((k for k in keys if k in fields), "") for keys in (STARTS, ENDS, TYPES)]
            if fields.get("answer") in REJECTED:
                continue
            text = next((fields[k] for k in MENTIONS if k in fields and k != keys[2]), None)
            item = [fields.get(key) for key in keys]
        start, end, kinds, text = [*item, text][:4]
        for kind in kinds if isinstance(kinds, list) else [kinds]:
            if kind is None or not str(kind).strip():
                raise ValueError(kind)
            yield str(kind).strip(), _offset(start), _offset(end), text


def _offset(value: Any) -> int:
    return int(str(value).removesuffix(".0"))


def _readings(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """What offsets may mean, when the entity's own text can tell which."""
    yield start, end
    yield start, end + 1
    units = text.encode("utf-16-le", "surrogatepass")  # as a browser counts
    first, last = (len(units[: 2 * at].decode("utf-16-le", "ignore")) for at in (start, end))
    yield first, last
