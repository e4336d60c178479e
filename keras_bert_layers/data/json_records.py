"""The records of JSON Lines, or of a JSON array. `ijson` streams an array too large to hold."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import ijson

from keras_bert_layers.data.source import HEAD, MAX_RECORD, Source
from keras_bert_layers.errors import InputError

logger = logging.getLogger(__name__)

Record = tuple[int, Any]  # a line's or a record's number, and what starts there

MAX_DEPTH = 100
TOO_DEEP = f"JSON is nested over the limit of {MAX_DEPTH} levels."
SPACE = re.compile(r"[\s\ufeff]*")
START = re.compile(r'\s*(\{\s*("[^"\n]*"\s*:|\})|\[\s*(\{\s*["}]|\[\s*"|"|\]\s*$))')
TWO_LINES = re.compile(r'\s*[{\["].*[^\s,\[{][ \t]*\n\s*[{\["]')  # of which neither runs on
# An object that only wraps the records, as SQuAD's {"version": "1.1", "data": [...]} does.
WRAPPER = re.compile(
    r'\s*\{\s*(?:"[^"]*"\s*:\s*(?:"[^"]*"|[\w.+-]+)\s*,\s*)*'
    r'"(data|rows|records|examples|items)"\s*:\s*\[\s*[{\]]',
    re.IGNORECASE,
)
HALF_A_CHARACTER = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)


class Number(str):
    """A number as the text that spells it, which is what a CSV file would give."""


class _Object(dict[str, Any]):
    def __setitem__(self, key: str, value: Any) -> None:
        if key in self:
            raise ValueError(f"an object has the key {key!r} twice")
        super().__setitem__(key, value)


def _object(pairs: list[tuple[str, Any]]) -> _Object:
    record = _Object()
    for key, value in pairs:
        record[key] = value
    return record


DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, object_pairs_hook=_object)


def is_json(source: Source) -> bool:
    return source.suffix in (".json", ".jsonl", ".ndjson") or bool(START.match(source.preview))


def read_json(source: Source) -> Iterator[Record]:
    if TWO_LINES.match(source.preview):
        for number, line in enumerate(source.lines(), 1):
            yield from _values(source, line, number)
        return
    wrapper, is_array = WRAPPER.match(source.preview), source.preview.lstrip()[:1] == "["
    pieces, held, size = (piece for _, piece in source.pieces(HEAD)), [], 0
    while size <= MAX_RECORD and (piece := next(pieces, "")):
        held.append(piece)
        size += len(piece)
    if size > MAX_RECORD:
        path = f"{wrapper[1]}.item" if wrapper else "item" if is_array else ""
        yield from _streamed(source, chain(held, pieces), path)
        return
    values = _values(source, "".join(held), 1)
    first = list(islice(values, 2))
    if len(first) == 1 and (wrapper or is_array):
        source.unit = "record"
        yield from enumerate(first[0][1][wrapper[1]] if wrapper else first[0][1], 1)
    else:
        yield from chain(first, values)


def _values(source: Source, text: str, line: int) -> Iterator[Record]:
    """The values in a text that starts on `line`."""
    if (whole := HALF_A_CHARACTER.sub(lambda found: found[1] or r"\ufffd", text)) != text:
        logger.warning("%s: half of a surrogate pair is read as U+FFFD.", source.at(line))
    start = end = 0
    while (space := SPACE.match(whole, end)) and space.end() < len(whole):
        line, start = line + whole.count("\n", start, space.end()), space.end()
        try:
            value, end = DECODER.raw_decode(whole, start)
        except json.JSONDecodeError as error:
            line += whole.count("\n", start, min(error.pos, len(whole) - 1))
            cause = re.sub("( starting)? at$", "", error.msg)
            near = whole[max(start, error.pos - 20) : error.pos + 20]
            raise source.error(line, f"not valid JSON: {cause}, near {near!r}.") from None
        except (RecursionError, ValueError) as error:
            raise source.error(
                line, f"{error}." if type(error) is ValueError else TOO_DEEP
            ) from None
        if _depth(value) > MAX_DEPTH:
            raise source.error(line, TOO_DEEP)
        yield line, value


def _streamed(source: Source, pieces: Iterable[str], path: str) -> Iterator[Record]:
    source.unit, done, size = "record", 0, 0

    def blocks() -> Iterator[bytes]:
        nonlocal size
        for piece in pieces:
            if (size := size + len(piece)) > MAX_RECORD:
                raise source.too_long(done + 1)
            yield piece.encode()

    def events() -> Iterator[tuple[str, Any]]:
        depth = 0
        for event, value in ijson.basic_parse(ijson.from_iter(blocks()), multiple_values=True):
            if (depth := depth + event.startswith("start") - event.startswith("end")) > MAX_DEPTH:
                raise source.error(done + 1, TOO_DEEP)
            yield event, Number(value) if event == "number" else value

    try:
        for record in ijson.items(ijson.parse(events()), path, map_type=_Object):
            done, size = done + 1, 0
            yield done, record
    except InputError:
        raise
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        raise source.error(done + 1, f"not valid JSON: {' '.join(str(error).split())}") from None


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, list | dict)]:
        depth += 1
        level = [x for item in level for x in (item.values() if isinstance(item, dict) else item)]
    return depth
