"""One shard of a tokenized corpus, as a safetensors file.

- `tokens`: `2 * id + 1` for a token that continues a word, else `2 * id`; in 16 bits when the
  vocabulary allows it, else in 32.
- `sentences`, `documents`: int64, the token at which each one ends. A last document that has no
  end goes on in the next shard.
- The metadata `facts`, as JSON: a `checksum` of those three, and the `COUNTS`.
"""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import safetensors.numpy

from keras_bert_layers.errors import InputError
from keras_bert_layers.io.places import Place, read_range
from keras_bert_layers.io.storage import new_file, reading

ARRAYS = ("tokens", "sentences", "documents")
COUNTS = (*ARRAYS, "unknown", "chinese", "chinese_runs")
HEADER = 4096  # bytes, at most


@dataclass(frozen=True)
class Tokenized:
    """Some text's arrays: a shard, or several joined."""

    tokens: np.ndarray
    sentence_ends: np.ndarray
    document_ends: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Self], apart: bool = False) -> Self:
        """Join some parts. With `apart`, no document runs on from one into the next."""
        starts = np.cumsum([0, *(len(part.tokens) for part in parts)])
        sentence_ends = []
        document_ends = []
        for part, start in zip(parts, starts, strict=False):
            sentence_ends.append(part.sentence_ends + start)
            document_ends.append(part.document_ends + start)
        if apart:
            document_ends.append(starts)
        tokens = np.concatenate([part.tokens for part in parts])
        return cls(tokens, _distinct(sentence_ends), _distinct(document_ends))

    def closed(self) -> Self:
        """Drop any end before the first token, which is that of the text before this one."""
        sentence_ends = self.sentence_ends[self.sentence_ends > 0]
        document_ends = self.document_ends[self.document_ends > 0]
        return type(self)(self.tokens, sentence_ends, document_ends)

    @cached_property
    def divisible(self) -> np.ndarray:
        """A running count over documents, of the tokens in those that have more than one."""
        sizes = np.diff(self.document_ends, prepend=0)
        return np.cumsum(sizes * (sizes > 1))

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(zip(ARRAYS, (self.tokens, self.sentence_ends, self.document_ends), strict=True))

    def checksum(self) -> list[int]:
        return [zlib.crc32(array.tobytes()) for array in self.arrays().values()]


def _distinct(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Join and sort some ends, less those of sentences or documents that have no token."""
    ends = np.sort(np.concatenate(parts))
    return ends[np.diff(ends, prepend=-1) > 0]


def write_shard(file: Place, text: Tokenized, counts: dict[str, int]) -> None:
    facts = {name: len(array) for name, array in text.closed().arrays().items()} | counts
    metadata = {"facts": json.dumps(facts | {"checksum": text.checksum()})}
    with new_file(file, tidy=False) as path:
        safetensors.numpy.save_file(text.arrays(), path, metadata)


def read_shard(file: Place) -> Tokenized:
    try:
        data = file.read_bytes()
        arrays = safetensors.numpy.load(data)
        text = Tokenized(*(arrays[name] for name in ARRAYS))
        if text.checksum() != _facts(data)["checksum"]:
            raise ValueError("its checksum differs")
    except InputError:
        raise
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{file} is missing or damaged ({error}). Repeat the command that made it."
        ) from error
    return text


def counts_of(file: Place) -> dict[str, int]:
    """Read a shard's `COUNTS`, from its header alone."""
    with reading(file):
        facts = _facts(read_range(file, 0, HEADER))
        return {name: facts[name] for name in COUNTS}


def _facts(data: bytes) -> dict[str, Any]:
    header_size = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + header_size])
    return json.loads(header["__metadata__"]["facts"])
