"""Records with named fields, from JSON, JSON Lines or Parquet."""

from collections.abc import Iterable, Iterator
from typing import Any

from keras_bert_layers.data.json_records import Record, is_json, read_json
from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.sheets import is_parquet, read_parquet
from keras_bert_layers.data.source import Source
from keras_bert_layers.errors import quote


def has_records(source: Source) -> bool:
    return is_parquet(source) or is_json(source)


def read_records(source: Source) -> Iterator[Record]:
    return read_parquet(source) if is_parquet(source) else read_json(source)


def fields_of(source: Source, line: int, record: Any) -> dict[str, Any]:
    """A record's fields, under names without case, spaces or punctuation."""
    if not isinstance(record, dict):
        raise source.error(line, f"expected an object with named fields, found {quote(record)}.")
    return {name_key(name): value for name, value in record.items()}


def flatten_squad(source: Source, records: Iterable[Record]) -> Iterator[Record]:
    """Turn SQuAD's articles and paragraphs into one record a question; let others pass."""
    for line, record in records:
        fields = fields_of(source, line, record) if isinstance(record, dict) else {}
        if _holds_records(fields.get("paragraphs")):
            yield from flatten_squad(source, ((line, item) for item in fields["paragraphs"]))
        elif _holds_records(fields.get("qas")):
            context = {"context": fields["context"]} if "context" in fields else {}
            yield from ((line, context | question) for question in fields["qas"])
        elif _holds_records(fields.get("data")) and any(
            "paragraphs" in article for article in fields["data"]
        ):
            yield from flatten_squad(source, ((line, item) for item in fields["data"]))
        else:
            yield line, record


def _holds_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
