"""Writing a tokenized corpus. Only the shards that are missing or changed are made."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from keras_bert_layers.data.corpus import read_corpus
from keras_bert_layers.errors import InputError, first_few
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.outputs import Guard
from keras_bert_layers.io.places import Place, briefly_on_disk, entries, size_of
from keras_bert_layers.io.remote import READERS
from keras_bert_layers.io.spreading import IN_THIS_PROCESS, Listings, Spreader, Tick
from keras_bert_layers.io.storage import new_file, read_json, remove_file, sweep, write_json
from keras_bert_layers.tasks.pretrain.encoding import Encoding
from keras_bert_layers.tasks.pretrain.shards import (
    ARRAYS,
    Tokenized,
    counts_of,
    read_shard,
    write_shard,
)
from keras_bert_layers.tasks.pretrain.store import (
    FORMAT_VERSION,
    INDEX,
    SHARD_NAME,
    Store,
    read_index,
    splitting_of,
    tokenizer_digest,
)
from keras_bert_layers.text.tokenizer import Tokenizer

SHARD_CHARACTERS = 4_000_000
BATCH_CHARACTERS = 250_000
SMALL_FILE = 1 << 18  # bytes. Smaller files share shards
THREADS = min(os.cpu_count() or 1, 4)  # more would wait for Python's lock
VERSION_1_FILES = [f"{name}.bin" for name in ARRAYS]

_encodings: dict[str, Encoding] = {}  # this process's latest, by the tokenizer's fingerprint


def check_folder(folder: Place) -> None:
    """Refuse a folder that holds anything but a corpus."""
    Guard().job_folder(folder, "corpus", lambda: bool(read_index(folder)), ignored=VERSION_1_FILES)


def prepare(
    files: Sequence[Place],
    tokenizer: Tokenizer,
    folder: Place,
    encoding: str | None = None,
    column: str | None = None,
    spreader: Spreader = IN_THIS_PROCESS,
    overwrite: bool = True,
) -> Store:
    """Open the corpus in `folder`, first making it that of these files and this tokenizer.

    Without `overwrite`, a finished corpus is only repaired. A folder that merely caches some
    text's tokens is always brought up to date.
    """
    check_folder(folder)
    index = read_index(folder)
    fingerprint = tokenizer_digest(tokenizer)
    is_version_1 = "fingerprint" in index
    if is_version_1 and _version_1_is_intact(folder, index, files, tokenizer, encoding, column):
        with suppress(InputError):  # it may be read-only
            _update(folder / INDEX, index | {"tokenizer": fingerprint}, index)
        return Store([folder])
    header = {"format_version": FORMAT_VERSION, "tokenizer": fingerprint}
    if not index:
        _update(folder / INDEX, {**header, "shards": None}, index)
    known = {shard["name"]: shard for shard in index.get("shards") or ()}
    required: list[str] = []  # the shards that it must end up with, if it may not change
    if not overwrite and (known or is_version_1):
        required = [shard["name"] for shard in index.get("shards", ())]
        if not required or index["tokenizer"] != fingerprint:
            _refuse_replacing(folder)

    _set_up_work(folder, tokenizer)
    *placed, out = spreader.for_workers([*files, folder])
    work = Tokenizing(out, fingerprint, encoding, column, SHARD_CHARACTERS, frozenset(required))
    sources = list(enumerate(_groups(placed)))
    spreader.run(work, sources, "Tokenizing", unit="tokens")

    present = {entry.name for entry in entries(folder / "shards")}
    names = work.listings.at_end(len(sources), present)
    if required and names != required:
        _refuse_replacing(folder)

    def entry_for(name: str) -> Mapping[str, object]:
        return known.get(name) or {"name": name, **counts_of(work.file(name))}

    with ThreadPoolExecutor(READERS) as pool:
        shards = list(pool.map(entry_for, names))
    if not any(shard["tokens"] for shard in shards):
        raise InputError(f"The corpus is empty: there is no text in {first_few(files)}.")
    _update(folder / INDEX, {**header, "shards": shards}, index)
    stale = [work.file(name) for name in present - set(names) if SHARD_NAME.fullmatch(name)]
    stale += [entry for entry in entries(folder) if entry.name in VERSION_1_FILES]
    for file in stale:
        remove_file(file)
    return Store([folder])


def _set_up_work(folder: Place, tokenizer: Tokenizer) -> None:
    """Leave the tokenizer for the workers, and clear away what an interrupted run left."""
    config = folder / "work" / "tokenizer.json"
    _update(config, splitting_of(tokenizer), config.exists() and read_json(config))
    for part in ("shards", "work"):
        sweep(folder / part)


@dataclass(frozen=True)
class Piece:
    """A shard's name, and its paragraphs, with None at the end of each document."""

    name: str
    paragraphs: list[str | None]


@dataclass(frozen=True)
class Tokenizing:
    """The `Work` of making shards. A source is a group of files, with its number.

    Attributes:
        tokenizer: the tokenizer's fingerprint.
        allowed: if there are any, the only shards that it may have.
    """

    folder: Place
    tokenizer: str
    encoding: str | None
    column: str | None
    shard_characters: int
    allowed: frozenset[str]

    @property
    def listings(self) -> Listings:
        return Listings(self.folder / "work")

    def file(self, name: str) -> Place:
        return self.folder / "shards" / name

    def split(self, source: tuple[int, list[Place]]) -> Iterator[Piece]:
        number, files = source
        names = []
        for paragraphs in _runs(self._paragraphs(files), self.shard_characters):
            name = f"{digest([], [self.tokenizer, paragraphs])}.safetensors"
            names.append(name)
            if self.allowed and name not in self.allowed:
                _refuse_replacing(self.folder)
            if not _is_whole(self.file(name)):
                yield Piece(name, paragraphs)
        self.listings.put(number, names)

    def finish(self, piece: Piece, tick: Tick) -> None:
        parts = []
        counts = Counter[str]()
        batches = _runs(piece.paragraphs, BATCH_CHARACTERS)
        with ThreadPoolExecutor(THREADS) as pool:
            for part, own_counts in pool.map(self._encoding(), batches):
                parts.append(part)
                counts.update(own_counts)
                tick(len(part.tokens))
        write_shard(self.file(piece.name), Tokenized.joined(parts), dict(counts))

    def _paragraphs(self, files: Sequence[Place]) -> Iterator[str | None]:
        for file in files:
            with briefly_on_disk(file):
                yield from read_corpus(file, encoding=self.encoding, text=self.column)

    def _encoding(self) -> Encoding:
        found = _encodings.get(self.tokenizer)
        if found is None:
            tokenizer = Tokenizer.from_config(read_json(self.folder / "work" / "tokenizer.json"))
            if tokenizer_digest(tokenizer) != self.tokenizer:
                raise InputError(f"Another command has begun a corpus in {self.folder}.")
            _encodings.clear()
            found = Encoding(tokenizer)
            _encodings[self.tokenizer] = found
        return found


def _refuse_replacing(folder: Place) -> None:
    finding = f"{folder} holds a finished corpus, of other text or by another tokenizer"
    Guard(overwrite=False).refuse_replacing(finding)


def _runs(paragraphs: Iterable[str | None], characters: int) -> Iterator[list[str | None]]:
    """Yield runs of about so many characters. Each ends with a document, unless that is far off."""
    run: list[str | None] = []
    size = 0
    for paragraph in paragraphs:
        if paragraph and size >= characters and (run[-1] is None or size >= 1.25 * characters):
            yield run
            run = []
            size = 0
        run.append(paragraph)
        size += len(paragraph or "")
    if run:
        yield run


def _groups(files: Sequence[Place]) -> Iterator[list[Place]]:
    """Yield each large file alone, and runs of small ones.

    A run ends by its last file's own name and size, so a change to one file moves no other run.
    """
    group: list[Place] = []
    with ThreadPoolExecutor(READERS) as pool:
        sizes = [*pool.map(size_of, files)]
    for file, size in zip(files, sizes, strict=True):
        if group and size >= SMALL_FILE:
            yield group
            group = []
        group.append(file)
        if int(digest([], [file.name, size]), 16) % SMALL_FILE < size:
            yield group
            group = []
    if group:
        yield group


def _is_whole(shard: Place) -> bool:
    if shard.exists():
        with suppress(InputError):
            return bool(read_shard(shard))
    return False


def _update(file: Place, new: Mapping[str, object], old: object) -> None:
    """Write only what has changed, so that a finished corpus may be read-only."""
    if digest([], new) != digest([], old):
        with new_file(file) as path:
            write_json(path, dict(new))


def _version_1_is_intact(
    folder: Place,
    index: Mapping[str, object],
    files: Sequence[Place],
    tokenizer: Tokenizer,
    encoding: str | None,
    column: str | None,
) -> bool:
    """Whether a corpus of version 1 was made from these files, and still holds what was written."""
    settings: list[object] = [tokenizer.replace(max_length=512).get_config(), encoding]
    if column:
        settings.append(column)
    made = {
        "fingerprint": digest(files, settings),
        "suffixes": digest([], [file.suffix for file in files]),
    }
    if any(index.get(key, value) != value for key, value in made.items()):
        return False
    if "checksum" not in index:  # the earliest had none
        return True
    arrays = [folder / name for name in VERSION_1_FILES]
    return all(file.exists() for file in arrays) and digest(arrays) == index["checksum"]
