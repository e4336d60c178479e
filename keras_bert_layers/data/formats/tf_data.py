"""A `tf.data.Dataset` as a table: of dicts, of tuples, of texts, or of serialized Examples.

This module imports TensorFlow, so it is itself imported only once there is a dataset.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import cast

from keras_bert_layers.data.contents import Contents
from keras_bert_layers.data.formats import tfrecords
from keras_bert_layers.data.formats.features import NumberedFeatures, decoding, from_features
from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.schema import Schema
from keras_bert_layers.data.source import IN_MEMORY, Origin
from keras_bert_layers.data.table import SAMPLE_ROWS, Reading, Table
from keras_bert_layers.errors import InputError
from keras_bert_layers.tf_io.datasets import Dataset, rows_of
from keras_bert_layers.tf_io.records import is_example
from keras_bert_layers.tf_io.unusable import Unusable

Values = Sequence[object]  # one row, with a value for each of an element's tensors

NAMES_OF_WORDS = {"tokens", "words", "chars"}


def from_dataset(dataset: Dataset, schema: Schema, reading: Reading) -> Table:
    """A dict's keys name its columns. A tuple holds inputs, then a label, then a weight."""
    origin = Origin(IN_MEMORY, "row")
    spec = dataset.element_spec
    rows: Iterator[Values] = rows_of(dataset, _may_be_words(spec, schema))
    first = list(islice(rows, 1))
    rows = chain(first, rows)
    if first and len(first[0]) == 1 and is_example(first[0][0]):
        records = (cast(bytes, record) for (record,) in rows)
        return from_features(origin, tfrecords.examples_in(origin, records, reading, 0), reading)

    encoding, undecoded = decoding(reading)
    rows = ([_decoded(value, encoding, undecoded) for value in row] for row in rows)
    sample = list(islice(rows, SAMPLE_ROWS))
    names = _names_of(spec, schema, sample)
    if len(set(names)) < len(names):
        raise InputError(f"Two of this dataset's parts have one name: {', '.join(names)}.")
    table = from_features(origin, _named(names, chain(sample, rows), spec, schema), reading)
    if schema.label:
        weights = [name for name in table.names if name.startswith("sample_weight/")]
        table.roles = {name: table.names.index(name) for name in weights}
    return table


def column_of(dataset: Dataset) -> list[object]:
    """Return the values of a dataset that is given as one column."""
    count = len(_paths(dataset.element_spec, "text"))
    if count > 1:
        raise InputError(f"This dataset has {count} parts, and here it must be one column.")
    encoding, undecoded = decoding(Reading())
    values = [_decoded(value, encoding, undecoded) for (value,) in rows_of(dataset, False)]
    for number, value in enumerate(values):
        if isinstance(value, Unusable):
            raise Origin(IN_MEMORY, "row").error(number, f"this {value.cause}.")
    return values


def _may_be_words(spec: object, schema: Schema) -> bool:
    """Whether lists of strings may be sentences. Else they are batches of texts."""
    if not schema.words:
        return False
    if schema.label and schema.needs_label:
        return True
    return any(name_key(name) in NAMES_OF_WORDS for name in _paths(spec, "text"))


def _decoded(value: object, encoding: str, undecoded: Unusable) -> object:
    if isinstance(value, bytes):
        try:
            return value.decode(encoding)
        except UnicodeError:
            return undecoded
    if not (isinstance(value, list) and value and isinstance(value[0], bytes | list)):
        return value
    items = [_decoded(item, encoding, undecoded) for item in value]
    return undecoded if any(item is undecoded for item in items) else items


def _named(
    names: Sequence[str], rows: Iterator[Values], spec: object, schema: Schema
) -> Iterator[NumberedFeatures]:
    """Name each row's values. As in `fit`, an `x` of two strings is a pair."""
    x = spec[0] if isinstance(spec, tuple) else spec
    may_be_pairs = "text_pair" in schema.all_inputs and "text_pair" not in names
    are_pairs = may_be_pairs and getattr(x, "shape", ())[-1:] == [2]
    for number, row in enumerate(rows):
        features = dict(zip(names, row, strict=True))
        texts = row[0]
        if are_pairs and isinstance(texts, list):
            texts += [""] * (2 - len(texts))  # empty ones were taken for padding
            features["text"], features["text_pair"] = texts
        yield number, features


def _names_of(spec: object, schema: Schema, sample: Sequence[Values]) -> list[str]:
    """Return a name for each of an element's tensors, in the order of `tf.nest.flatten`."""
    if not isinstance(spec, tuple) or hasattr(spec, "_fields"):
        return _paths(spec, schema.inputs[0])
    x = spec[0]
    if isinstance(x, tuple) and not hasattr(x, "_fields"):
        inputs = x
        rest = spec[1:]
    else:
        count = _count_inputs(spec, schema, sample)
        inputs = spec[:count]
        rest = spec[count:]
    roles = list(schema.all_inputs)
    if len(roles) == 1:  # so that a second text is refused, and not ignored
        roles.append("text_pair")
    if len(inputs) > len(roles) or len(rest) > 2:
        raise InputError(
            f"This model takes {' and '.join(schema.inputs)}, and a tuple has those, then perhaps "
            "a label and a weight. This dataset's tuples have more. Give dicts, with named columns."
        )
    names = []
    for part, role in (*zip(inputs, roles, strict=False), *zip(rest[:1], ["label"], strict=False)):
        names += _paths(part, role)
    for weights in rest[1:]:
        names += _paths(weights, "sample_weight", prefix="sample_weight/")
    return names


def _count_inputs(parts: Sequence[object], schema: Schema, sample: Sequence[Values]) -> int:
    """Count the inputs that start a flat tuple: those that are needed, and any further texts."""
    if isinstance(parts[0], tuple | Mapping) or schema.words:
        return 1
    if sample and isinstance(sample[0][0], list) and len(sample[0][0]) > 1:  # a pair in one tensor
        return 1
    count = len(schema.inputs)
    most = len(parts) - 1 if schema.label and schema.needs_label else len(parts)
    while count < most and sample and not isinstance(parts[count], tuple | Mapping):
        table = Table(Origin(IN_MEMORY), [""], enumerate([row[count]] for row in sample))
        contents = Contents(table, 0)
        is_followed = count < len(parts) - 1
        are_phrases = is_followed and contents.is_lettered and contents.is_varied
        if not (contents.holds_sentences or are_phrases):
            break
        count += 1
    return count


def _paths(part: object, name: str, prefix: str = "") -> list[str]:
    """Return the names of a dict's tensors, at any depth. A lone tensor is called `name`."""
    if isinstance(part, tuple):
        keys = getattr(part, "_fields", None) or [f"{name} {n}" for n in range(1, len(part) + 1)]
        items = list(zip(keys, part, strict=True))
    elif isinstance(part, Mapping):
        items = sorted(part.items())
    else:
        return [name]
    paths = []
    for key, item in items:
        paths += _paths(item, f"{prefix}{key}", f"{prefix}{key}/")
    return paths
