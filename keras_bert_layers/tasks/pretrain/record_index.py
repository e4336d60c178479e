"""Reading TFRecords from any point of a shuffled, endless order, without what comes before it.

`records.json` has the format's version, a fingerprint of the files, and their `blocks`: for each
run of records its file's number, first byte, last byte, count and CRC-32.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import numpy as np

from keras_bert_layers.errors import InputError
from keras_bert_layers.io.digests import ends_digest
from keras_bert_layers.io.places import Place, local_copy, read_range
from keras_bert_layers.io.progress import progress
from keras_bert_layers.io.remote import READERS
from keras_bert_layers.io.storage import check_version, new_file, optional_json, write_json
from keras_bert_layers.tf_io.records import FOOTER, HEADER, batches_in

FORMAT_VERSION = 1
BLOCK = 512  # records
WINDOW = 32  # blocks, whose records are shuffled together
COUNT = 3  # the column of `blocks` that has their numbers of records


class RecordIndex:
    """Each epoch shuffles the blocks, and then the records within each window of blocks."""

    def __init__(self, files: Sequence[Place], folder: Place) -> None:
        # They are opened again for each block, by when the working directory may have changed.
        self.files = [file.absolute() if isinstance(file, Path) else file for file in files]
        self.path = folder / "records.json"
        self.blocks = np.array(self._stored_blocks(), np.int64)
        self.size = int(self.blocks[:, COUNT].sum())
        self._order = lru_cache(2)(self._shuffled)
        self._window = lru_cache(2)(self._read_window)

    def _stored_blocks(self) -> list[list[int]]:
        """Read the index, first making it if it is missing or is that of other files."""
        stored = optional_json(self.path)
        fingerprint = ends_digest(self.files)
        check_version(stored, FORMAT_VERSION, self.path)
        if stored.get("fingerprint") == fingerprint:
            return stored["blocks"]
        blocks = []
        numbered = enumerate(self.files)
        for number, file in progress("Indexing", numbered, unit="files", total=len(self.files)):
            blocks += [[number, *block] for block in _blocks_of(file)]
        index = {"format_version": FORMAT_VERSION, "fingerprint": fingerprint, "blocks": blocks}
        with new_file(self.path) as path:
            write_json(path, index)
        return blocks

    def read(self, seed: int | None, start: int, stop: int) -> list[bytes]:
        """Return some records of the endless order. With no seed, that repeats the files' own."""
        records: list[bytes] = []
        while start + len(records) < stop:
            position = start + len(records)
            epoch, row = divmod(position, self.size)
            _, window_starts = self._order(seed, epoch)
            window = int(window_starts.searchsorted(row, "right")) - 1
            skipped = row - window_starts[window]
            records += self._window(seed, epoch, window)[skipped : skipped + stop - position]
        return records

    def _shuffled(self, seed: int | None, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Return an epoch's blocks, and the number of the first record in each window."""
        blocks = self.blocks
        if seed is not None:
            blocks = np.random.default_rng([seed, epoch]).permutation(blocks)
        starts = np.cumsum(blocks[:, COUNT]) - blocks[:, COUNT]
        return blocks, starts[::WINDOW]

    def _read_window(self, seed: int | None, epoch: int, window: int) -> list[bytes]:
        every, _ = self._order(seed, epoch)
        blocks = every[window * WINDOW : (window + 1) * WINDOW].tolist()
        with ThreadPoolExecutor(READERS) as pool:
            records = [record for block in pool.map(self._read_block, blocks) for record in block]
        if seed is None:
            return records
        order = np.random.default_rng([seed, epoch, window + 1]).permutation(len(records))
        return [records[index] for index in order.tolist()]

    def _read_block(self, block: list[int]) -> list[bytes]:
        number, start, end, count, checksum = block
        data = read_range(self.files[number], start, end)
        if zlib.crc32(data) != checksum:
            raise InputError(
                f"{self.files[number]} has changed since it was indexed. "
                f"Put it back, or delete {self.path} to go on with what it holds now."
            )
        records = []
        at = HEADER
        for _ in range(count):
            (size,) = struct.unpack_from("<Q", data, at - HEADER)
            records.append(data[at : at + size])
            at += size + FOOTER + HEADER
        return records


def _blocks_of(file: Place) -> Iterator[list[int]]:
    """Yield each block's bounds, count and CRC-32. Each record is verified on the way."""
    with local_copy(file.parent, [file.name]) as folder:
        path = Path(folder, file.name)
        start = 0
        for records in batches_in(path, str(file), BLOCK):
            end = start + sum(HEADER + len(record) + FOOTER for record in records)
            yield [start, end, len(records), zlib.crc32(read_range(path, start, end))]
            start = end
