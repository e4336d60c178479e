"""From TensorFlow's features, in which a value and a list of one value look alike, to a table."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain

from keras_bert_layers.data import names
from keras_bert_layers.data.formats.records import NumberedValue, from_objects
from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.source import Origin, check_encoding
from keras_bert_layers.data.table import Reading, Table, take_sample
from keras_bert_layers.errors import InputError, argument, first_few
from keras_bert_layers.tf_io.unusable import Unusable

Features = dict[str, object]  # one row, by name. A name such as `answers/text` is in a group
NumberedFeatures = tuple[int, Features]

TOKEN_IDS = {"inputids", "tokenids", "inputwordids"}


def from_features(origin: Origin, rows: Iterator[NumberedFeatures], reading: Reading) -> Table:
    """A feature is a list if any of the first rows has several values for it."""
    first = take_sample(origin, rows)
    sample = [features for _, features in first]
    _refuse_tokens(origin, sample)
    lists = _names_of_lists(sample)
    groups = _groups_in(sample)
    of_records = {group for group in groups if _holds_records(group, groups[group], sample)}
    for group in of_records:
        lists.update(groups[group])

    def records() -> Iterator[NumberedValue]:
        for number, features in chain(first, rows):
            for name, value in features.items():
                if type(value) is list and len(value) == 1 and name not in lists:
                    features[name] = value[0]
            for group, members in groups.items():
                _gather(features, group, members, group in of_records)
            yield number, features

    table = from_objects(origin, records(), reading)
    table.may_be_unusable = True
    return table


def decoding(reading: Reading) -> tuple[str, Unusable]:
    """Return the encoding of bytes, and the cell for those that are not text, as an image's."""
    encoding = reading.encoding or "utf-8"
    check_encoding(encoding)
    return encoding, Unusable(
        f"holds bytes that are not {encoding}. If they are text, give their "
        f"{argument('encoding')}, such as gb18030"
    )


def _refuse_tokens(origin: Origin, sample: Sequence[Features]) -> None:
    found = sorted(set(chain.from_iterable(sample)))
    keys = {name_key(name) for name in found}
    if keys & TOKEN_IDS and not any(map(_has_prose, sample)) and not keys & names.INPUTS:
        raise InputError(
            f"{origin.name} is tokenized already, and here the texts are needed. It has "
            f"{first_few(found, 20)}. Batches of token_ids go straight to `model.fit`, and "
            "Google's pretraining records, uncompressed, to `kbl pretrain`."
        )


def _has_prose(features: Features) -> bool:
    values = chain.from_iterable(x if isinstance(x, list) else [x] for x in features.values())
    return any(isinstance(x, str) and (" " in x or not x.isascii()) for x in values)


def _names_of_lists(sample: Sequence[Features]) -> set[str]:
    lists = set()
    for features in sample:
        for name, value in features.items():
            if isinstance(value, list) and len(value) > 1:
                lists.add(name)
    return lists


def _groups_in(sample: Sequence[Features]) -> dict[str, list[str]]:
    """Return the features under each prefix, which is how TensorFlow Datasets stores nesting."""
    found = dict.fromkeys(chain.from_iterable(sample))
    groups = defaultdict[str, list[str]](list)
    for name in found:
        group, slash, _ = name.partition("/")
        if slash and group not in found and group != "sample_weight":
            groups[group].append(name)
    return groups


def _holds_records(group: str, members: Collection[str], sample: Sequence[Features]) -> bool:
    """Whether a group's features are the fields of a list of records, as those of spans are."""
    counts = set()
    for features in sample:
        count = _shared_length([features[name] for name in members if name in features])
        if count is None:
            return False
        counts.add(count)
    are_spans = name_key(group) in names.SPANS and any("start" in name for name in members)
    return are_spans or (len(members) > 1 and max(counts) > 1)


def _shared_length(values: Collection[object]) -> int | None:
    lengths = {len(value) if isinstance(value, list) else None for value in values}
    if len(lengths) > 1:
        return None
    return next(iter(lengths), 0)


def _gather(features: Features, group: str, members: Collection[str], of_records: bool) -> None:
    """Replace a group's features with one: an object, or a list of them."""
    start = len(group) + 1
    fields = {name[start:]: features.pop(name) for name in members if name in features}
    if not fields:
        return
    features[group] = fields
    if of_records and _shared_length(fields.values()) is not None:
        features[group] = _transposed(fields)


def _transposed(fields: Mapping[str, object]) -> list[Features]:
    columns = [values for values in fields.values() if isinstance(values, list)]
    return [dict(zip(fields, row, strict=True)) for row in zip(*columns, strict=True)]
