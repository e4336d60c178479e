"""A tokenized corpus, which training reads a window of shards at a time.

- `store.json`: the format's version, a fingerprint of the `tokenizer`, and the `shards` in order,
  each with its name and counts. Until the corpus is first finished, `shards` is null.
- `shards/`: see `shards.py`. Each is named by a fingerprint of its text and the tokenizer.
- `work/`: what the workers that write it share: the tokenizer, and each source's shards.

Version 1 has no shards. Its arrays are `tokens.bin`, `sentences.bin` and `documents.bin`, raw and
little-endian. Its `store.json` has their `dtype`, counts and `checksum`, a `fingerprint` of corpus
and tokenizer together, and one of the `suffixes` by which the files were read.
"""

import json
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np

from keras_bert_layers.data.corpus import find_files
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.places import PathLike, Place, on_disk, place_of, read_range, size_of
from keras_bert_layers.io.remote import READERS, Url
from keras_bert_layers.io.storage import check_version, reading
from keras_bert_layers.tasks.pretrain.shards import ARRAYS, COUNTS, Tokenized, read_shard
from keras_bert_layers.text.tokenizer import Tokenizer

FORMAT_VERSION = 2
INDEX = "store.json"
SHARD_NAME = re.compile(r"[0-9a-f]{16}\.safetensors")
WINDOW = 1 << 26  # tokens in memory to draw from, at most
COUNTED_AT_ONCE = 1 << 22  # tokens


class Store:
    """The corpus in some folders.

    One that fits a window is drawn from as a whole. Each epoch of a larger one deals its shards
    out afresh into windows of about equal size.

    Attributes:
        facts: the sum of each of the shards' counts.
        windows: how many an epoch has.
    """

    def __init__(self, folders: Sequence[Place]) -> None:
        self.folders = folders
        self.indexes = [read_index(folder) for folder in folders]
        self._shards: list[Place] = []
        counts = []
        for folder, index in zip(folders, self.indexes, strict=True):
            if "shards" not in index and len(folders) > 1:
                raise InputError(f"An earlier release made {folder}, and it must be used alone.")
            shards = index.get("shards", [])
            if shards is None:
                raise InputError(
                    f"{folder} is unfinished or damaged. Repeat the command that began it."
                )
            with reading(folder / INDEX):
                for entry in shards or [index]:  # version 1 has its counts at the top
                    counts.append({name: int(entry[name]) for name in COUNTS})
                if not all(SHARD_NAME.fullmatch(shard["name"]) for shard in shards):
                    raise ValueError("a shard has a name that is not one of ours")
                self._shards += [folder / "shards" / shard["name"] for shard in shards]
        self.facts = {name: sum(each[name] for each in counts) for name in COUNTS}
        self.size = self.facts["tokens"]
        self._sizes = np.array([each["tokens"] for each in counts])
        needed = -(-self.size // WINDOW)
        most = self.size // (3 * self._sizes.max())  # so that each has several shards
        self.windows = int(max(min(needed, most), 1))
        self._cached = lru_cache(2)(self._read)
        self._lock = threading.Lock()

    @property
    def fingerprint(self) -> str:
        """The fingerprint of its tokens, wherever they lie."""
        names = [shard.name for shard in self._shards]
        return digest([], names or self.indexes[0]["fingerprint"])

    @property
    def unknown_rate(self) -> float:
        return self.facts["unknown"] / self.size

    @property
    def unsegmented(self) -> bool:
        """Whether its Chinese lacks spaces between words, which average under two characters."""
        return self.facts["chinese"] > 3 * self.facts["chinese_runs"]

    def require(self, tokenizer: Tokenizer) -> None:
        """Refuse a corpus that this tokenizer did not make."""
        for folder, index in zip(self.folders, self.indexes, strict=True):
            if "tokenizer" not in index:
                raise InputError(
                    f"An earlier release made {folder}, and did not note its tokenizer. Run kbl "
                    "corpus on its text, into this same folder, which adds that."
                )
            if index["tokenizer"] != tokenizer_digest(tokenizer):
                raise InputError(
                    f"{folder} was tokenized with another vocabulary or casing than this model's. "
                    "Make the corpus with the vocabulary or model that is trained."
                )

    def window(self, seed: int, number: int) -> Tokenized:
        """Return one of a seed's endless order of windows."""
        with self._lock:
            if self.windows == 1:
                return self._cached(0, 0)
            return self._cached(seed, number)

    def frequencies(self, size: int) -> np.ndarray:
        """Count how often each of `size` ids occurs in the first window."""
        tokens = self.window(0, 0).tokens
        counts = np.zeros(size, int)
        for start in range(0, len(tokens), COUNTED_AT_ONCE):
            counts += np.bincount(tokens[start : start + COUNTED_AT_ONCE] >> 1, minlength=size)
        return counts

    def _read(self, seed: int, number: int) -> Tokenized:
        if not self._shards:
            return Tokenized(*(self._mapped(name) for name in ARRAYS))
        epoch, window = divmod(number, self.windows)
        order = np.random.default_rng([seed, epoch]).permutation(len(self._shards))
        starts = np.cumsum(self._sizes[order]) - self._sizes[order]
        window_of = np.minimum(starts * self.windows // self.size, self.windows - 1)
        files = [self._shards[index] for index in np.sort(order[window_of == window])]
        with ThreadPoolExecutor(READERS) as pool:
            parts = list(pool.map(read_shard, files))
        return Tokenized.joined(parts, apart=self.windows > 1).closed()

    def _mapped(self, name: str) -> np.ndarray:
        """Map an array of version 1 into memory."""
        [folder] = self.folders
        dtype = self.indexes[0]["dtype"] if name == "tokens" else "<i8"
        path = folder / f"{name}.bin"
        if not path.exists() or size_of(path) != self.facts[name] * np.dtype(dtype).itemsize:
            raise InputError(f"{path} is missing or cut off. Delete {folder} to tokenize again.")
        return np.asarray(np.memmap(on_disk(path), dtype, "r"))


def read_index(folder: Place) -> dict[str, Any]:
    """Read a folder's `store.json`. The result is empty if there is none, or it is not ours."""
    file = folder / INDEX
    if not (folder.is_dir() and file.is_file()):
        return {}
    ours = (folder / "work" / "tokenizer.json").is_file()
    if not (ours or re.match(rb'\s*\{\s*"format_version"', read_range(file, 0, 64))):
        return {}
    try:
        index = json.loads(file.read_bytes())
    except (json.JSONDecodeError, UnicodeError):
        return {"shards": None}  # as if unfinished: it can be made again from the shards
    check_version(index, FORMAT_VERSION, folder)
    return index


def splitting_of(tokenizer: Tokenizer) -> dict[str, object]:
    """Return the settings that decide a text's tokens, and not how they are cut or paired."""
    config = dict(tokenizer.get_config())
    if not tokenizer.pipeline:
        config["strip_accents"] = tokenizer.strips_accents
    unused = ("max_length", "segments", "two_separators")
    return {name: value for name, value in config.items() if name not in unused}


def tokenizer_digest(tokenizer: Tokenizer) -> str:
    return digest([], splitting_of(tokenizer))


def find_corpus(sources: Sequence[PathLike | Url], apart_from: Place | None = None) -> list[Place]:
    """Return the folders of tokenized corpora, if the sources are those, or else their files."""
    places = [*dict.fromkeys(map(place_of, sources))]
    if places and read_index(places[0]) and all(map(read_index, places)):
        return places
    files = find_files(sources, apart_from)
    folders = [file.parent for file in files if file.name == INDEX and read_index(file.parent)]
    if not folders:
        return files
    prefixes = tuple("" if str(folder) == "." else f"{folder}/" for folder in folders)
    for file in files:
        if not str(file).startswith(prefixes):
            raise InputError(
                f"{folders[0]} is a tokenized corpus, and {file} is not. Give tokenized corpora "
                "with no text beside them."
            )
    return folders
