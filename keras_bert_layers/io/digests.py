"""Fingerprints of files, which show whether data has changed."""

import hashlib
import json
from collections.abc import Sequence

from keras_bert_layers.errors import InputError
from keras_bert_layers.io.places import Place, briefly_on_disk, read_range, size_of

ENDS = 1 << 16  # bytes


def digest(files: Sequence[Place], settings: object = None) -> str:
    """Hash some files' contents, but not their paths, together with any JSON settings."""
    total = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for path in files:
        try:
            with briefly_on_disk(path) as local, local.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return total.hexdigest()[:16]


def ends_digest(files: Sequence[Place]) -> str:
    """Hash only the sizes, starts and ends of files that are too large to read again."""
    total = hashlib.sha256()
    for file in files:
        size = size_of(file)
        head = read_range(file, 0, min(size, ENDS))
        tail = read_range(file, max(size - ENDS, 0), size)
        total.update(b"%d:%b%b" % (size, head, tail))
    return total.hexdigest()[:16]
