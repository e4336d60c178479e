"""The records of a JSON array or of JSON Lines, one at a time.

Numbers come back as the text that spells them, as they would from a CSV file.
"""

import json
import logging
import re
from collections.abc import Iterator
from typing import Any

from keras_bert_layers.files.source import HEAD, MAX_RECORD, Source

logger = logging.getLogger(__name__)

MAX_DEPTH = 100
SPACE = re.compile(r"[\s\ufeff]*")
START = re.compile(r'\s*(\{\s*("[^"\n]*"\s*:|\})|\[\s*(\{\s*["}]|\[\s*"|"|\]\s*$))')
# An object that only wraps the records, as SQuAD's {"version": "1.1", "data": [...]} does.
WRAPPER = re.compile(
    r'\{\s*(?:"[^"]*"\s*:\s*(?:"[^"]*"|[\w.+-]+)\s*,\s*)*'
    r'"(?:data|rows|records|examples|items)"\s*:\s*(?=\[\s*[{\]])',
    re.IGNORECASE,
)
SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
SURROGATE = re.compile(r"[\ud800-\udfff]")


def is_json(source: Source) -> bool:
    named = source.suffix in (".json", ".jsonl", ".ndjson")
    return named or bool(START.match(source.preview))


def read_json(source: Source) -> Iterator[tuple[int, Any]]:
    """Yield (line, record)."""
    scanner = _Scanner(source)
    if scanner.peek() == "[":
        yield from scanner.array()
    elif not re.match(r"\s*\{.*\}\s*\n\{", source.preview) and scanner.take(WRAPPER):
        yield from scanner.array()
        while scanner.expect(",}") == ",":
            scanner.value()
            scanner.expect(":")
            scanner.value()
    else:
        while scanner.peek():
            yield scanner.value()
    if scanner.peek():
        raise source.error(scanner.line, "more text follows the end of the JSON.")


class _Scanner:
    """A window that moves over JSON text and grows to hold one value."""

    def __init__(self, source: Source) -> None:
        self.line = 1
        self._source, self._blocks = source, source.blocks()
        self._text, self._at = "", 0
        self._warned = False
        self._decoder = json.JSONDecoder(
            parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=self._object
        )

    def peek(self) -> str:
        """The next character that is not a space, or "" at the end."""
        while self.take(SPACE) and self._at == len(self._text) and self._read_more():
            pass
        return self._text[self._at : self._at + 1]

    def take(self, pattern: re.Pattern[str]) -> bool:
        if match := pattern.match(self._text, self._at):
            self._move(match.end())
        return bool(match)

    def expect(self, characters: str) -> str:
        found = self.peek()
        if not found or found not in characters:
            raise self._source.error(
                self.line,
                f"not valid JSON: expected {' or '.join(map(repr, characters))}, "
                f"found {repr(found) if found else 'the end of the file'}.",
            )
        self._at += 1
        return found

    def array(self) -> Iterator[tuple[int, Any]]:
        self.expect("[")
        while self.peek() != "]":
            yield self.value()
            if self.expect(",]") == "]":
                return
        self.expect("]")

    def value(self) -> tuple[int, Any]:
        self.peek()
        line = self.line
        try:
            value, end = self._decode()
            too_deep = self._brackets(end) > MAX_DEPTH and _depth(value) > MAX_DEPTH
        except RecursionError:
            too_deep = True
        if too_deep:
            raise self._source.error(line, f"JSON is nested over the limit of {MAX_DEPTH} levels.")
        if end - self._at > MAX_RECORD:
            raise self._source.too_long(line)
        if SURROGATE_ESCAPE.search(self._text, self._at, end):
            value = self._without_surrogates(value)
        self._move(end)
        return line, value

    def _decode(self) -> tuple[Any, int]:
        # What ends or fails near the edge of the window may only be cut short by it.
        while True:
            edge = len(self._text) - len(r"\ud83d\ude00")
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if (error.pos >= edge or "Unterminated" in error.msg) and self._read_more():
                    continue
                line = self.line + self._text.count("\n", self._at, error.pos)
                start = f", in the record from line {self.line}" if line > self.line else ""
                cause = error.msg.removesuffix(" at").removesuffix(" starting")
                near = self._text[max(self._at, error.pos - 20) : error.pos + 20]
                raise self._source.error(
                    line, f"not valid JSON{start}: {cause}, near {near!r}."
                ) from None
            if end < edge or not self._read_more():
                return value, end

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held > MAX_RECORD:
            raise self._source.too_long(self.line)
        more = "".join(next(self._blocks, "") for _ in range(1 + held // HEAD))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _move(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end

    def _brackets(self, end: int) -> int:
        return self._text.count("[", self._at, end) + self._text.count("{", self._at, end)

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record = dict(pairs)
        if len(record) < len(pairs):
            seen: set[str] = set()
            for key, _ in pairs:
                if key in seen:
                    raise self._source.error(self.line, f"an object has the key {key!r} twice.")
                seen.add(key)
        return record

    def _without_surrogates(self, value: Any) -> Any:
        """Replace halves of characters, left by cutting text at an emoji; UTF-8 has none."""
        text, count = SURROGATE.subn("\ufffd", json.dumps(value, ensure_ascii=False))
        if count and not self._warned:
            self._warned = True
            logger.warning(
                "%s, line %d: half of a surrogate pair is read as U+FFFD, here and below.",
                *(self._source.name, self.line),
            )
        return json.loads(text) if count else value


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, list | dict)]:
        depth += 1
        level = [x for item in level for x in (item.values() if isinstance(item, dict) else item)]
    return depth
