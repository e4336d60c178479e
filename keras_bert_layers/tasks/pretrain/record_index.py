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

from keras_bert_layers.backend import tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.io.digests import ends_digest
from keras_bert_layers.io.places import Place, local_copy, read_range
from keras_bert_layers.io.progress import progress
from keras_bert_layers.io.remote import READERS
from keras_bert_layers.io.storage import check_version, new_file, optional_json, write_json

FORMAT_VERSION = 1
BLOCK, WINDOW = 512, 32  # records in a block, and blocks whose records are shuffled together
HEADER, FOOTER = 12, 4  # bytes around a record: its length and two checksums


class RecordIndex:
    """Each epoch shuffles the blocks, and then the records within each window of blocks."""

    def __init__(self, files: Sequence[Place], folder: Place) -> None:
        self.files, self.path = files, folder / "records.json"
        stored, mark = optional_json(self.path), ends_digest(files)
        check_version(stored, FORMAT_VERSION, self.path)
        if stored.get("fingerprint") != mark:
            each = progress("Indexing", enumerate(files), unit="files", total=len(files))
            blocks = [[number, *block] for number, file in each for block in _blocks_of(file)]
            stored = {"format_version": FORMAT_VERSION, "fingerprint": mark, "blocks": blocks}
            with new_file(self.path) as path:
                write_json(path, stored)
        self.blocks = np.array(stored["blocks"], np.int64)
        self.size = int(self.blocks[:, 3].sum())
        self._order, self._window = lru_cache(2)(self._shuffled), lru_cache(2)(self._read_window)

    def read(self, seed: int | None, start: int, stop: int) -> list[bytes]:
        """Some records of the endless order. With no seed, that repeats the files' own."""
        records: list[bytes] = []
        while (at := start + len(records)) < stop:
            epoch, row = divmod(at, self.size)
            firsts = self._order(seed, epoch)[1]
            window = int(firsts.searchsorted(row, "right")) - 1
            skipped = row - firsts[window]
            records += self._window(seed, epoch, window)[skipped : skipped + stop - at]
        return records

    def _shuffled(self, seed: int | None, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """An epoch's blocks, and the number of the first record in each window."""
        blocks = self.blocks
        if seed is not None:
            blocks = np.random.default_rng([seed, epoch]).permutation(blocks)
        return blocks, (np.cumsum(blocks[:, 3]) - blocks[:, 3])[::WINDOW]

    def _read_window(self, seed: int | None, epoch: int, window: int) -> list[bytes]:
        blocks = self._order(seed, epoch)[0][window * WINDOW : (window + 1) * WINDOW].tolist()
        with ThreadPoolExecutor(READERS) as pool:
            records = [record for block in pool.map(self._read_block, blocks) for record in block]
        if seed is None:
            return records
        order = np.random.default_rng([seed, epoch, window + 1]).permutation(len(records))
        return [records[index] for index in order.tolist()]

    def _read_block(self, block: list[int]) -> list[bytes]:
        number, start, end, count, checksum = block
        data, records, at = read_range(self.files[number], start, end), [], HEADER
        if zlib.crc32(data) != checksum:
            raise InputError(
                f"{self.files[number]} has changed since it was indexed. "
                f"Put it back, or delete {self.path} to go on with what it holds now."
            )
        for _ in range(count):
            (size,) = struct.unpack_from("<Q", data, at - HEADER)
            records.append(data[at : at + size])
            at += size + FOOTER + HEADER
        return records


def _blocks_of(file: Place) -> Iterator[list[int]]:
    """TensorFlow's reader verifies each record's own checksums on the way."""
    with local_copy(file.parent, [file.name]) as folder:
        path, start = Path(folder, file.name), 0
        try:
            for records in tf.data.TFRecordDataset(str(path)).batch(BLOCK):
                end = start + int(np.sum(tf.strings.length(records) + HEADER + FOOTER))
                yield [start, end, len(records), zlib.crc32(read_range(path, start, end))]
                start = end
        except tf.errors.DataLossError as error:
            raise InputError(
                f"{file} is cut off or corrupt after byte {start:,}, or is no TFRecord file."
            ) from error
