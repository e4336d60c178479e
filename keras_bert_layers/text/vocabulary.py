"""Reading and writing `vocab.txt`: one token on each line, whose number is its id."""

from collections.abc import Sequence
from pathlib import Path

from keras_bert_layers.errors import InputError


def read_vocabulary(path: Path) -> list[str]:
    try:
        data = path.read_bytes()
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: a vocabulary must be UTF-8.") from error
    # Not splitlines(): bert-base-chinese has U+2028 as a token, and no id may shift.
    lines = text.rstrip(" \t\r\n").split("\n" if "\n" in text else "\r")
    return [line.removesuffix("\r") for line in lines]


def write_vocabulary(path: Path, tokens: Sequence[str]) -> None:
    path.write_bytes("".join(f"{token}\n" for token in tokens).encode())
