"""A corpus, tokenized once into flat files that training reads in place.

- `tokens.bin`: `2 * id + 1` for a token that continues a word, else `2 * id`; little-endian, in
  16 bits when the vocabulary allows it, else in 32.
- `sentences.bin`, `documents.bin`: int64, the token at which each one ends.
- `store.json`: the format's version, a fingerprint of corpus and tokenizer, the `suffixes` by
  which the files were read, a `checksum` of the three arrays, and counts.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from keras_bert_layers.data.corpus import read_corpus
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.places import Place, entries, on_disk, size_of
from keras_bert_layers.io.progress import progress
from keras_bert_layers.io.storage import (
    check_version,
    new_folder,
    optional_json,
    read_json,
    write_json,
)
from keras_bert_layers.text.sentences import CHINESE, split_sentences
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

Reading = dict[str, str | None]

FORMAT_VERSION = 1
ARRAYS = ("tokens.bin", "sentences.bin", "documents.bin")
CHUNK_CHARACTERS = 200_000


class Store:
    def __init__(self, folder: Place) -> None:
        self.facts = read_json(folder / "store.json")
        self.tokens = self._map(folder, "tokens", self.facts["dtype"])
        self.sentence_ends = self._map(folder, "sentences", "<i8")
        self.document_ends = self._map(folder, "documents", "<i8")

    @classmethod
    def prepare(
        cls,
        files: Sequence[Place],
        tokenizer: Tokenizer,
        folder: Place,
        encoding: str | None = None,
        column: str | None = None,
    ) -> "Store":
        """Open the store in `folder`, first writing it unless it has this corpus and tokenizer."""
        settings = [tokenizer.replace(max_length=512).get_config(), encoding]
        fingerprint = digest(files, [*settings, column] if column else settings)
        known = optional_json(folder / "store.json")
        check_version(known, FORMAT_VERSION, folder)
        made_from = {"fingerprint": fingerprint, "suffixes": digest([], [x.suffix for x in files])}
        if not _is_intact(folder, known, made_from):
            ours = bool(known) or {entry.name for entry in entries(folder)} <= set(ARRAYS)
            with new_folder(folder, overwrite=ours, mark="store.json") as scratch:
                counts = _write(files, tokenizer, scratch, {"encoding": encoding, "text": column})
                made_from["checksum"] = digest([scratch / name for name in ARRAYS])
                facts = {"format_version": FORMAT_VERSION} | made_from | counts
                write_json(scratch / "store.json", facts)
        store = cls(folder)
        found = (f"{store.facts[name]:,} {name}" for name in ("documents", "sentences", "tokens"))
        log.info("The corpus has %s; %.2f%% are [UNK].", ", ".join(found), 100 * store.unknown_rate)
        return store

    @property
    def unknown_rate(self) -> float:
        return self.facts["unknown"] / self.facts["tokens"]

    @property
    def unsegmented(self) -> bool:
        """Whether its Chinese lacks spaces between words, which average under two characters."""
        return self.facts["chinese"] > 3 * self.facts["chinese_runs"]

    @cached_property
    def divisible(self) -> np.ndarray:
        """A running count over documents, of the tokens in those that have more than one."""
        sizes = np.diff(self.document_ends, prepend=0)
        return np.cumsum(sizes * (sizes > 1))

    def frequencies(self, size: int) -> np.ndarray:
        starts = range(0, len(self.tokens), 1 << 22)
        parts = (np.bincount(self.tokens[i : i + (1 << 22)] >> 1, minlength=size) for i in starts)
        return sum(parts, np.zeros(size, int))

    def _map(self, folder: Place, name: str, dtype: str) -> np.ndarray:
        path = folder / f"{name}.bin"
        if not path.exists() or size_of(path) != self.facts[name] * np.dtype(dtype).itemsize:
            raise InputError(f"{path} is missing or cut off. Delete {folder} to tokenize again.")
        return np.asarray(np.memmap(on_disk(path), dtype, "r"))


def _is_intact(folder: Place, facts: dict[str, Any], made_from: dict[str, str]) -> bool:
    """Whether a store was made from this corpus, and still holds the arrays that were written."""
    arrays = [folder / name for name in ARRAYS]
    if not facts or any(facts.get(key, value) != value for key, value in made_from.items()):
        return False
    if "checksum" not in facts:  # the first stores had none
        return True
    return all(file.exists() for file in arrays) and digest(arrays) == facts["checksum"]


def chinese_tokens(tokenizer: Tokenizer) -> np.ndarray:
    is_chinese = re.compile(f"[{CHINESE}]").fullmatch
    return np.array([bool(is_chinese(token)) for token in tokenizer.vocabulary])


def _write(
    files: Sequence[Place], tokenizer: Tokenizer, folder: Path, reading: Reading
) -> dict[str, Any]:
    dtype = "<u2" if len(tokenizer.vocabulary) <= 1 << 15 else "<u4"
    is_chinese = chinese_tokens(tokenizer)
    counts: Counter[str] = Counter()
    written = {"sentences": 0, "documents": 0}

    def append(name: str, values: np.ndarray, dtype: str) -> None:
        with (folder / f"{name}.bin").open("ab") as file:
            file.write(values.astype(dtype).tobytes())
        counts[name] += len(values)

    with progress("Tokenizing", unit="tokens") as bar:
        for sentences, closes_document in _chunks(files, reading):
            if tokenizer.pipeline:  # byte-level pieces know whether a space came before them
                sentences = [x if re.match(f"[{CHINESE}]", x) else f" {x}" for x in sentences]
            tokens = tokenizer.split(sentences, special_tokens=False)
            ids, starts, ends, begins = (column.values.numpy() for column in tokens)
            chinese = is_chinese[ids]
            attached = chinese & np.roll(chinese, 1) & (starts == np.roll(ends, 1))
            bounds = counts["tokens"] + tokens.ids.row_splits.numpy().astype(np.int64)
            for name, found in [("sentences", bounds), ("documents", bounds[closes_document])]:
                found = np.unique(found[found > written[name]])  # none is empty
                append(name, found, "<i8")
                written[name] = found.max(initial=written[name])
            append("tokens", 2 * ids + (~begins | attached), dtype)
            counts["unknown"] += int(np.sum(ids == tokenizer.special.unk))
            counts["chinese"] += int(chinese.sum())
            counts["chinese_runs"] += int(np.sum(chinese & ~attached))
            bar.update(len(ids))
    if not counts["tokens"]:
        raise InputError(
            f"The corpus is empty: there is no text in {', '.join(map(str, files[:5]))}."
        )
    return {"dtype": dtype, **counts}


def _chunks(files: Sequence[Place], reading: Reading) -> Iterator[tuple[list[str], list[int]]]:
    """Sentences, a bounded number at a time, and after how many of them a document ends."""
    sentences: list[str] = []
    ends: list[int] = []
    size = 0
    for path in files:
        for paragraph in read_corpus(path, **reading):
            if paragraph is None:
                ends.append(len(sentences))
                continue
            sentences += split_sentences(paragraph)
            size += len(paragraph)
            if size >= CHUNK_CHARACTERS:
                yield sentences, ends
                sentences, ends, size = [], [], 0
    yield sentences, ends
