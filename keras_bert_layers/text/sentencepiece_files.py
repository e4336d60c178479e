"""The `tokenizer.json` that transformers makes for DeBERTa and ALBERT.

Their classes take only the pieces and the character map from a checkpoint's `tokenizer.json`, or
from SentencePiece's own file. The steps come from the settings in `tokenizer_config.json`.
"""

import base64
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from keras_bert_layers.errors import InputError
from keras_bert_layers.text.pipelines import (
    METASPACE,
    RUNS_OF_SPACES,
    RUNS_OF_WHITE,
    Json,
    Step,
    steps_of,
)

# SentencePiece's types of piece.
NORMAL = 1
UNKNOWN = 2
CONTROL = 3
# Its types of model.
UNIGRAM = 1
BPE = 2
FILES = {"DebertaV2": "spm.model", "Albert": "spiece.model"}  # by tokenizer class


class Pieces(NamedTuple):
    """The parts of a tokenizer's file that transformers' class uses."""

    scored: list[tuple[str, float]]
    character_map: str | None  # in base 64
    added: list[Json]


def in_json(content: Json) -> Pieces:
    maps = (step.get("precompiled_charsmap") for step in steps_of(content["normalizer"]))
    added = content.get("added_tokens") or []
    return Pieces(content["model"]["vocab"], next(filter(None, maps), None), added)


def in_model(path: Path) -> Pieces:
    """Read a ModelProto. The numbers are those of its fields in `sentencepiece_model.proto`."""
    try:
        fields = list(_fields(path.read_bytes()))
        pieces = [dict(_fields(value)) for number, value in fields if number == 1]
        trainer, normalizer = (dict(_fields(dict(fields)[number])) for number in (2, 3))
        scored = [(piece[1].decode(), piece.get(2, 0.0)) for piece in pieces]
    except (AttributeError, LookupError, TypeError, ValueError, struct.error) as error:
        raise InputError("It is damaged, or is not a SentencePiece model.") from error
    if trainer.get(3, UNIGRAM) != UNIGRAM:
        raise InputError("Its model_type is not Unigram, and no other is supported.")
    controls = (index for index, piece in enumerate(pieces) if piece.get(3) == CONTROL)
    added: list[Json] = [{"id": n, "content": scored[n][0]} for n in controls]
    character_map = base64.b64encode(normalizer.get(2, b"")).decode()
    return Pieces(scored, character_map or None, added)


def stages(kind: str, settings: Json, character_map: str | None) -> dict[str, object]:
    """Build the normalizer, pre-tokenizer and decoder as transformers' class does."""
    for key, value in ("split_by_punct", False), ("add_prefix_space", True):
        if bool(settings.get(key, value)) != value:
            raise InputError(f"{key} is {settings[key]!r}, which is not supported.")
    if kind == "Albert":
        steps = _albert_normalizers(settings, character_map)
        splits = [{"type": "WhitespaceSplit"}, METASPACE]
    else:
        steps = _deberta_normalizers(settings, character_map)
        splits = [METASPACE]
    return {
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splits},
        "decoder": METASPACE,
    }


def _albert_normalizers(settings: Json, character_map: str | None) -> list[Step]:
    steps = [_replace({"String": typed}, '"') for typed in ("``", "''")]
    if not settings.get("keep_accents"):
        steps += [{"type": "NFKD"}, {"type": "StripAccents"}]
    if settings.get("do_lower_case", True):
        steps.append({"type": "Lowercase"})
    if character_map:
        steps.append(_precompiled(character_map))
    return steps


def _deberta_normalizers(settings: Json, character_map: str | None) -> list[Step]:
    steps: list[Step] = []
    if settings.get("do_lower_case"):
        steps.append({"type": "Lowercase"})
    strip = {"type": "Strip", "strip_left": False, "strip_right": True}
    if character_map:
        return [*steps, _precompiled(character_map), strip, _replace(RUNS_OF_SPACES, " ")]
    return [*steps, _replace(RUNS_OF_WHITE, " "), {"type": "NFC"}, strip]


def _precompiled(character_map: str) -> Step:
    return {"type": "Precompiled", "precompiled_charsmap": character_map}


def _replace(pattern: dict[str, str], content: str) -> Step:
    return {"type": "Replace", "pattern": pattern, "content": content}


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Yield the number and value of each protocol buffer field: an integer, a float or bytes."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        wire_type = key & 7
        value: int | float | bytes
        if wire_type == 0:
            value, at = _varint(message, at)
        elif wire_type == 5:
            (value,) = struct.unpack_from("<f", message, at)
            at += 4
        else:
            size, at = _varint(message, at)
            value = message[at : at + size]
            at += size
            if wire_type != 2 or at > len(message):
                raise ValueError("A field is cut off, or of an unknown type.")
        yield key >> 3, value


def _varint(message: bytes, at: int) -> tuple[int, int]:
    """Read the varint that starts at an offset. Also returns the offset after it."""
    value = 0
    for shift in range(0, 70, 7):
        byte = message[at]
        value |= (byte & 127) << shift
        at += 1
        if byte < 128:
            break
    return value, at
