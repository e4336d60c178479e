"""A TFRecord file of `tf.train.Example`s as a table."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from keras_bert_layers.data.formats.features import NumberedFeatures, decoding, from_features
from keras_bert_layers.data.source import InputFile, Origin
from keras_bert_layers.data.table import Reading, Table
from keras_bert_layers.io.places import Place
from keras_bert_layers.tf_io.records import (
    BadExample,
    batches_in,
    features_in,
    first_record,
    head_of,
)

NAME = re.compile(
    r"\.tfrec(ords?)?([-_.]\d+(-of-\d+)?)?(\.(gz|gzip|zlib|zz|deflate))?$", re.IGNORECASE
)


def is_tfrecord(file: InputFile) -> bool:
    return bool(NAME.search(file.path.name)) or first_record(file.head) is not None


def is_tfrecord_at(file: Place) -> bool:
    """As `is_tfrecord`, without downloading a file at a URL."""
    return bool(NAME.search(file.name)) or first_record(head_of(file)) is not None


def from_tfrecord(file: InputFile, reading: Reading) -> Table:
    origin = Origin(file.name, "record")
    return from_features(origin, examples_in(origin, records_in(file), reading), reading)


def records_in(file: InputFile) -> Iterator[bytes]:
    with _seekable(file) as path:
        for batch in batches_in(path, file.name):
            yield from batch


def examples_in(
    origin: Origin, records: Iterable[bytes], reading: Reading, first: int = 1
) -> Iterator[NumberedFeatures]:
    """Parse and number some records."""
    number = first
    try:
        for features in features_in(records, *decoding(reading)):
            yield number, features
            number += 1
    except BadExample as error:
        raise origin.error(number, str(error)) from error


@contextmanager
def _seekable(file: InputFile) -> Iterator[Path]:
    """Yield a file's path, or that of a pipe's copy, as TensorFlow cannot read a pipe."""
    if file.rereadable:
        yield file.path
        return
    with tempfile.NamedTemporaryFile(prefix="kbl-") as copy:
        with file.binary() as stream:
            shutil.copyfileobj(stream, copy)
        copy.flush()
        yield Path(copy.name)
