"""The records of JSON Lines, or of a JSON array. `ijson` streams an array too large to hold."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import ijson

from keras_bert_layers.data.cells import Number, as_label
from keras_bert_layers.data.names import INPUTS, name_key
from keras_bert_layers.data.source import HEAD, MAX_RECORD, InputFile
from keras_bert_layers.data.table import Record
from keras_bert_layers.errors import InputError, first_few

logger = logging.getLogger(__name__)


MAX_DEPTH = 100
TOO_DEEP = f"JSON is nested over the limit of {MAX_DEPTH} levels."
SPACE = re.compile(r"[\s\ufeff]*")
START = re.compile(r'\s*(\{\s*("[^"\n]*"\s*:|\})|\[\s*(\{\s*["}]|\[\s*"|"|\]\s*$))')
TWO_LINES = re.compile(r'\s*[{\["].*[^\s,\[{][ \t]*\n\s*[{\["]')  # of which neither runs on
HALF_A_CHARACTER = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)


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


def is_json(source: InputFile) -> bool:
    return source.suffix in (".json", ".jsonl", ".ndjson") or bool(START.match(source.preview))


def read_json(source: InputFile, every_row: bool = False) -> Iterator[Record]:
    """The empty items of an array are left out, unless `every_row` is to get an answer."""
    if TWO_LINES.match(source.preview):
        for number, line in enumerate(source.lines(), 1):
            yield from _values(source, line, number)
        return
    pieces, held, size = (piece for _, piece in source.pieces(HEAD)), [], 0
    while size <= MAX_RECORD and (piece := next(pieces, "")):
        held.append(piece)
        size += len(piece)
    if size > MAX_RECORD:
        yield from _streamed(source, chain(held, pieces), _path_to_records(source.preview))
        return
    values = _values(source, "".join(held), 1)
    first = list(islice(values, 2))
    tables = list(_tables_in(first[0][1])) if len(first) == 1 else []
    if len(tables) > 1:
        tables = [x for x in tables if any(map(_has_text, x[1][:1]))] or tables
    if len(tables) > 1:
        raise InputError(
            f"{source.name} has several lists of records: {first_few([*dict(tables)])}. "
            "Save the one to read as a file of its own."
        )
    source.unit = "record" if tables else source.unit
    if not tables:
        yield from chain(first, values)
        return
    for number, record in enumerate(tables[0][1], 1):
        if record or every_row:
            yield number, record


def _tables_in(value: Any, path: str = "") -> Iterator[tuple[str, list[Any]]]:
    """The lists of records in a file's only value, unless that value is itself a record."""
    if isinstance(value, list) and not (path and all(isinstance(x, str) for x in value[:1])):
        yield path, value
    elif isinstance(value, dict) and not _has_text(value):
        for name, inner in value.items():
            yield from _tables_in(inner, f"{path}.{name}".lstrip("."))


def _has_text(record: Any) -> bool:
    """Whether an object is a row: it has a text of a usual name, perhaps inside its `data`."""
    fields = record.items() if isinstance(record, dict) else ()
    return any(
        _has_text(x) if name == "data" else name_key(name) in INPUTS and as_label(x) is not None
        for name, x in fields
    )


def _path_to_records(preview: str) -> str:
    """For a file too large to hold: the path to the items of its first list of records."""
    with suppress(ijson.JSONError):  # the preview ends anywhere
        for path, event, _ in ijson.parse(preview.encode()):
            if path == "item" or (path.endswith(".item") and event.startswith("start")):
                return path
    return ""


def _values(source: InputFile, text: str, line: int) -> Iterator[Record]:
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


def _streamed(source: InputFile, pieces: Iterable[str], path: str) -> Iterator[Record]:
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
