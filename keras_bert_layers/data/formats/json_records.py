"""The records of JSON Lines, or of a JSON array. `ijson` streams an array too large to hold."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

import ijson

from keras_bert_layers.data.cells import Number, as_label
from keras_bert_layers.data.formats.records import NumberedValue
from keras_bert_layers.data.names import INPUTS, name_key
from keras_bert_layers.data.source import HEAD, MAX_RECORD, InputFile
from keras_bert_layers.errors import InputError, first_few

logger = logging.getLogger(__name__)

MAX_DEPTH = 100
TOO_DEEP = f"JSON is nested over the limit of {MAX_DEPTH} levels."
SPACE = re.compile(r"[\s\ufeff]*")
START = re.compile(r'\s*(\{\s*("[^"\n]*"\s*:|\})|\[\s*(\{\s*["}]|\[\s*"|"|\]\s*$))')
TWO_LINES = re.compile(r'\s*[{\["].*[^\s,\[{][ \t]*\n\s*[{\["]')  # of which neither runs on
# Half of a surrogate pair. The group takes what must stay: a backslash, or a whole pair.
HALF_A_CHARACTER = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)


class _Object(dict[str, object]):
    """A JSON object that refuses a key twice."""

    def __setitem__(self, key: str, value: object) -> None:
        if key in self:
            raise ValueError(f"an object has the key {key!r} twice")
        super().__setitem__(key, value)


def _object(pairs: list[tuple[str, object]]) -> _Object:
    record = _Object()
    for key, value in pairs:
        record[key] = value
    return record


DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, object_pairs_hook=_object)


def is_json(file: InputFile) -> bool:
    return file.suffix in (".json", ".jsonl", ".ndjson") or bool(START.match(file.preview))


def read_json(file: InputFile, every_row: bool = False) -> Iterator[NumberedValue]:
    """Yield a file's records. An array's empty items are left out, unless `every_row` counts."""
    if TWO_LINES.match(file.preview):
        for number, line in enumerate(file.lines(), 1):
            yield from _values(file, line, number)
        return
    pieces = (piece for _, piece in file.pieces(HEAD))
    held = []
    size = 0
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        if size > MAX_RECORD:
            yield from _streamed(file, chain(held, pieces), _path_to_records(file.preview))
            return
    values = _values(file, "".join(held), 1)
    first = list(islice(values, 2))
    records = _only_list(file, first[0][1]) if len(first) == 1 else None
    if records is None:
        yield from chain(first, values)
        return
    file.unit = "record"
    for number, record in enumerate(records, 1):
        if record or every_row:
            yield number, record


def _only_list(file: InputFile, value: object) -> list[object] | None:
    """Return the list of records in a file's only value, or None if that is itself a record."""
    lists = list(_lists_in(value))
    if len(lists) > 1:
        with_texts = [(path, items) for path, items in lists if items and _has_text(items[0])]
        lists = with_texts or lists
    if len(lists) > 1:
        raise InputError(
            f"{file.name} has several lists of records: {first_few([*dict(lists)])}. "
            "Save the one to read as a file of its own."
        )
    return lists[0][1] if lists else None


def _lists_in(value: object, path: str = "") -> Iterator[tuple[str, list[object]]]:
    """Yield each list that could hold the records, with its path. Below the top, texts cannot."""
    if isinstance(value, list):
        if not path or (value and not isinstance(value[0], str)):
            yield path, value
    elif isinstance(value, dict) and not _has_text(value):
        for name, inner in value.items():
            yield from _lists_in(inner, f"{path}.{name}".lstrip("."))


def _has_text(record: object) -> bool:
    """Whether an object is a row: it has a text of a usual name, perhaps inside its `data`."""
    if not isinstance(record, dict):
        return False
    if _has_text(record.get("data")):
        return True
    return any(name_key(name) in INPUTS and as_label(x) is not None for name, x in record.items())


def _path_to_records(preview: str) -> str:
    """For a file too large to hold, return the path to the items of its first list of records."""
    with suppress(ijson.JSONError):  # the preview ends anywhere
        for path, event, _ in ijson.parse(preview.encode()):
            if path == "item" or (path.endswith(".item") and event.startswith("start")):
                return path
    return ""


def _values(file: InputFile, text: str, line: int) -> Iterator[NumberedValue]:
    """Yield the values in a text that starts on `line`."""
    mended = HALF_A_CHARACTER.sub(lambda found: found[1] or r"\ufffd", text)
    if mended != text:
        logger.warning("%s: half of a surrogate pair is read as U+FFFD.", file.at(line))
    previous = 0
    start = _after_space(mended, 0)
    while start < len(mended):
        line += mended.count("\n", previous, start)
        value, end = _decoded(file, mended, start, line)
        yield line, value
        previous = start
        start = _after_space(mended, end)


def _after_space(text: str, position: int) -> int:
    space = SPACE.match(text, position)
    return space.end() if space else position


def _decoded(file: InputFile, text: str, start: int, line: int) -> tuple[object, int]:
    """Return the value at `start`, which is on `line`, and where it ends."""
    try:
        value, end = DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        line += text.count("\n", start, min(error.pos, len(text) - 1))
        cause = re.sub("( starting)? at$", "", error.msg)
        near = text[max(start, error.pos - 20) : error.pos + 20]
        raise file.error(line, f"not valid JSON: {cause}, near {near!r}.") from None
    except ValueError as error:
        raise file.error(line, f"{error}.") from None
    except RecursionError:
        raise file.error(line, TOO_DEEP) from None
    if _depth(value) > MAX_DEPTH:
        raise file.error(line, TOO_DEEP)
    return value, end


def _streamed(file: InputFile, pieces: Iterable[str], path: str) -> Iterator[NumberedValue]:
    """Yield the records at an `ijson` path, within the limits on size and depth."""
    file.unit = "record"
    number = 1  # of the record that is being read
    size = 0  # of that record so far

    def blocks() -> Iterator[bytes]:
        nonlocal size
        for piece in pieces:
            size += len(piece)
            if size > MAX_RECORD:
                raise file.too_long(number)
            yield piece.encode()

    def events() -> Iterator[tuple[str, object]]:
        depth = 0
        for event, value in ijson.basic_parse(ijson.from_iter(blocks()), multiple_values=True):
            if event == "number":
                value = Number(value)
            elif event.startswith("start"):
                depth += 1
            elif event.startswith("end"):
                depth -= 1
            if depth > MAX_DEPTH:
                raise file.error(number, TOO_DEEP)
            yield event, value

    try:
        for record in ijson.items(ijson.parse(events()), path, map_type=_Object):
            yield number, record
            number += 1
            size = 0
    except InputError:
        raise
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        raise file.error(number, f"not valid JSON: {' '.join(str(error).split())}") from None


def _depth(value: object) -> int:
    """Return how many levels of lists and objects a value has."""
    depth = 0
    level = [value]
    while True:
        containers = [item for item in level if isinstance(item, list | dict)]
        if not containers:
            return depth
        depth += 1
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
