"""Reading and writing `vocab.txt`: one token on each line, whose number is its id."""

from collections.abc import Sequence
from pathlib import Path

from keras_bert_layers.errors import InputError

SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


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
    line_end = "\n" if "\n" in text else "\r"
    lines = text.rstrip(" \t\r\n").split(line_end)
    return [line.removesuffix("\r") for line in lines]


def is_uncased(tokens: Sequence[str]) -> bool | None:
    """Whether a vocabulary is for lower-cased text, or None if it could be either."""
    initials = [t[0] for t in tokens if t[:1].lower() != t[:1].upper()]
    if sum(letter != letter.lower() for letter in initials) > len(initials) / 100:
        return False
    # An uncased one may have stray capitals, but only a cased one needs an alphabet of them.
    alphabet = [token for token in tokens if len(token) == 1 and token != token.lower()]
    if len(alphabet) < 13:
        return True
    return None


def write_vocabulary(path: Path, tokens: Sequence[str]) -> None:
    path.write_bytes("".join(f"{token}\n" for token in tokens).encode())
