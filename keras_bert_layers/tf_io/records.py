"""TFRecord files, perhaps compressed, and the `tf.train.Example`s in them.

Every file is asked whether it is one, so TensorFlow is imported only where records are read.
"""

from __future__ import annotations

import gzip
import io
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_bert_layers.errors import InputError
from keras_bert_layers.io.places import Place, read_range, size_of
from keras_bert_layers.tf_io.unusable import Unusable

if TYPE_CHECKING:
    import tensorflow as tf

HEADER = 12  # bytes before a record: its length and that length's checksum
FOOTER = 4  # bytes after it: its checksum
HEAD = 4096  # bytes that hold the first header, however a file is compressed
WINDOW_BITS = {"GZIP": 31, "ZLIB": 15}  # by which zlib knows each of TensorFlow's compressions
BATCH_RECORDS = 1024
BATCH_BYTES = 1 << 22
NO_EXAMPLE = "this is no tf.train.Example."


class BadExample(ValueError):
    """A whole record holds something else than features. The caller knows which record it is."""


def batches_in(path: Path, name: str, size: int | None = None) -> Iterator[list[bytes]]:
    """Yield a file's records, so many at a time. TensorFlow verifies each one's checksum."""
    import tensorflow as tf

    compression, length = first_record(head_of(path)) or (_compression_of(path), 0)
    size = size or min(BATCH_RECORDS, 1 + BATCH_BYTES // (length + 1))
    records = tf.data.TFRecordDataset(os.fsencode(path.absolute()), compression)
    count = 0
    end = 0
    try:
        for batch in records.batch(size):
            found = batch.numpy().tolist()
            count += len(found)
            end += sum(map(len, found)) + len(found) * (HEADER + FOOTER)
            yield found
    except tf.errors.DataLossError as error:
        with suppress(tf.errors.DataLossError):  # the batch is lost, so find which record it was
            for record in records.skip(count):
                count += 1
                end += HEADER + len(record.numpy()) + FOOTER
        raise _damaged(name, count, end) from error
    # TensorFlow takes a cut in a header, or in compressed data, for the end of the file.
    if _unpacked_size(path, compression) != end:
        raise _damaged(name, count, end)


def _damaged(name: str, count: int, end: int) -> InputError:
    if not count:
        return InputError(f"{name} is cut off or corrupt in record 1, or is no TFRecord file.")
    return InputError(f"{name} is cut off or corrupt after byte {end:,}, in record {count + 1}.")


def features_in(
    records: Iterable[bytes], encoding: str, undecoded: Unusable
) -> Iterator[dict[str, object]]:
    """Parse Examples or SequenceExamples. Their features are in order of name."""
    import tensorflow as tf
    from google.protobuf.message import DecodeError

    parse = tf.train.SequenceExample.FromString  # an Example is stored as its context is
    for record in records:
        try:
            example = parse(record)
        except DecodeError as error:
            raise BadExample(NO_EXAMPLE) from error
        context = example.context.feature
        features = {}
        for name in sorted(context):  # protobuf's own order differs between processes
            features[name] = _values(context[name], encoding, undecoded)
        if example.HasField("feature_lists"):
            sequences = example.feature_lists.feature_list
            for name in sorted(sequences):
                if name in features:
                    raise BadExample(f"{name!r} is both a feature and a feature list.")
                features[name] = _steps(sequences[name], encoding, undecoded)
        elif not features and record and not example.HasField("context"):
            raise BadExample(NO_EXAMPLE)
        yield features


def first_example(file: Place) -> tf.train.Example | None:
    """Return the Example that an uncompressed file starts with, if it does."""
    compression, length = first_record(head_of(file)) or (None, 0)
    if compression != "":
        return None
    import tensorflow as tf

    record = read_range(file, HEADER, min(HEADER + length, size_of(file)))
    return tf.train.Example.FromString(record) if is_example(record) else None


def is_example(value: object) -> bool:
    """Whether a value is a serialized Example or SequenceExample, and not a text."""
    import tensorflow as tf
    from google.protobuf.message import DecodeError

    if not isinstance(value, bytes):
        return False
    try:
        example = tf.train.SequenceExample.FromString(value)
    except DecodeError:
        return False
    return bool(example.context.feature or example.feature_lists.feature_list)


def _values(feature: tf.train.Feature, encoding: str, undecoded: Unusable) -> object:
    """Return a feature's list. One that has no type is null, as TFX writes an empty cell."""
    kind = feature.WhichOneof("kind")
    if kind == "bytes_list":
        try:
            return [value.decode(encoding) for value in feature.bytes_list.value[:]]
        except UnicodeError:
            return undecoded
    if kind == "int64_list":
        return feature.int64_list.value[:]
    if kind is None:
        return None
    floats = feature.float_list.value[:]
    if len(floats) == 1:  # as it was typed: 0.1, and not 0.10000000149
        return [float(str(np.float32(floats[0])))]
    return floats


def _steps(sequence: tf.train.FeatureList, encoding: str, undecoded: Unusable) -> object:
    """Return a list with a value for each step, or else with a list for each."""
    steps = [_values(feature, encoding, undecoded) for feature in sequence.feature]
    if any(step is undecoded for step in steps):
        return undecoded
    lone = [step[0] for step in steps if isinstance(step, list) and len(step) == 1]
    return lone if len(lone) == len(steps) else steps


def head_of(file: Place) -> bytes:
    return read_range(file, 0, min(size_of(file), HEAD))


def first_record(head: bytes) -> tuple[str, int] | None:
    """Return a file's compression and its first record's length, or None if it has no record."""
    starts = {"": head}
    for compression, bits in WINDOW_BITS.items():
        with suppress(zlib.error):
            starts[compression] = zlib.decompressobj(bits).decompress(head, HEADER)
    for compression, start in starts.items():
        if len(start) >= HEADER:
            length, checksum = struct.unpack_from("<QI", start)
            if checksum == _masked_crc32c(start[:8]):
                return compression, length
    return None


def _compression_of(path: Path) -> str:
    """Tell the compression of a file that has no record, as an empty shard has none."""
    head = head_of(path)
    for compression, bits in WINDOW_BITS.items():
        with suppress(zlib.error):
            zlib.decompress(head, bits)
            return compression
    return ""


def _masked_crc32c(data: bytes) -> int:
    """The format's checksum. A bit at a time, it suits only the few bytes of a header."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    crc ^= 0xFFFFFFFF
    rotated = (crc >> 15) | (crc << 17)
    return (rotated + 0xA282EAD8) & 0xFFFFFFFF


def _unpacked_size(path: Path, compression: str) -> int | None:
    """Return the number of bytes that a file holds, or None if its compression is damaged."""
    if not compression:
        return path.stat().st_size
    try:
        if compression == "GZIP":
            with gzip.open(path) as unzipped:
                return unzipped.seek(0, io.SEEK_END)
        inflater = zlib.decompressobj()
        with path.open("rb") as stream:
            pieces = iter(partial(stream.read, 1 << 16), b"")
            size = sum(len(inflater.decompress(piece)) for piece in pieces)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        return None
    return size if inflater.eof and not inflater.unused_data else None
