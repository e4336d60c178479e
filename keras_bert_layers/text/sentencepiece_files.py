"""The `tokenizer.json` that transformers makes for DeBERTa and ALBERT.

Their classes take only the pieces and the character map from a checkpoint's `tokenizer.json`, or
from SentencePiece's own file. The steps come from the settings in `tokenizer_config.json`.
"""

import base64
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from keras_bert_layers.errors import InputError
from keras_bert_layers.text.pipelines import (
    METASPACE,
    RUNS_OF_SPACES,
    RUNS_OF_WHITE,
    Step,
    steps_of,
)

NORMAL, UNKNOWN, CONTROL = 1, 2, 3  # SentencePiece's types of piece
UNIGRAM = 1  # and of model
FILES = {"DebertaV2": "spm.model", "Albert": "spiece.model"}  # by tokenizer class


class Pieces(NamedTuple):
    """What a class takes from a file."""

    scored: list[tuple[str, float]]
    character_map: str | None  # in base 64
    added: list[Mapping[str, Any]]


def in_json(content: Mapping[str, Any]) -> Pieces:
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
    added: list[Mapping[str, Any]] = [{"id": n, "content": scored[n][0]} for n in controls]
    return Pieces(scored, base64.b64encode(normalizer.get(2, b"")).decode() or None, added)


def stages(kind: str, settings: Mapping[str, Any], character_map: str | None) -> dict[str, Any]:
    """The normalizer, pre-tokenizer and decoder that a class builds."""
    for key, value in ("split_by_punct", False), ("add_prefix_space", True):
        if bool(settings.get(key, value)) != value:
            raise InputError(f"{key} is {settings[key]!r}, which is not supported.")
    steps: list[Step]
    lower = [{"type": "Lowercase"}] if settings.get("do_lower_case", kind == "Albert") else []
    mapped = [{"type": "Precompiled", "precompiled_charsmap": character_map}] * bool(character_map)
    strip = {"type": "Strip", "strip_left": False, "strip_right": True}
    if kind == "Albert":
        quotes = [_replace({"String": typed}, '"') for typed in ("``", "''")]
        plain = [] if settings.get("keep_accents") else [{"type": "NFKD"}, {"type": "StripAccents"}]
        steps = [*quotes, *plain, *lower, *mapped]
    elif mapped:
        steps = [*lower, *mapped, strip, _replace(RUNS_OF_SPACES, " ")]
    else:
        steps = [*lower, _replace(RUNS_OF_WHITE, " "), {"type": "NFC"}, strip]
    splits = [{"type": "WhitespaceSplit"}, METASPACE] if kind == "Albert" else [METASPACE]
    return {
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splits},
        "decoder": METASPACE,
    }


def _replace(pattern: Mapping[str, str], content: str) -> Step:
    return {"type": "Replace", "pattern": pattern, "content": content}


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """The number and value of each field of a protocol buffer: an integer, a float or bytes."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        value: Any
        if key & 7 == 0:
            value, at = _varint(message, at)
        elif key & 7 == 5:
            value, at = struct.unpack_from("<f", message, at)[0], at + 4
        else:
            size, at = _varint(message, at)
            value, at = message[at : at + size], at + size
            if key & 7 != 2 or at > len(message):
                raise ValueError("A field is cut off, or of an unknown type.")
        yield key >> 3, value


def _varint(message: bytes, at: int) -> tuple[int, int]:
    """The integer that starts at a place, and the place after it."""
    value = 0
    for shift in range(0, 70, 7):
        value, at = value | (message[at] & 127) << shift, at + 1
        if message[at - 1] < 128:
            break
    return value, at
