"""A document's title and text as one text, which is the same wherever the document is read."""

from collections.abc import Sequence
from typing import Any

from keras_bert_layers.data.cells import as_text, is_absent, not_a_text
from keras_bert_layers.data.names import TEXT_NAMES, name_key
from keras_bert_layers.data.table import Table


def joined(table: Table, line: int, cells: Sequence[Any], columns: Sequence[int]) -> str:
    """The text of several columns, of which the last is the body. One of them may be missing."""
    for column in columns:
        if isinstance(cells[column], list | tuple | dict) and not is_absent(cells[column]):
            raise table.origin.error(line, f"{table.describe(column)} {not_a_text(cells[column])}")
    text = _join([cells[column] for column in columns])
    body = cells[columns[-1]]
    if not (isinstance(body, str | bytes) or (text and is_absent(body))):
        raise table.origin.error(line, f"{table.describe(columns[-1])} {not_a_text(body)}")
    return text


def as_document(item: Any) -> Any:
    """The text of a record that has one, after its title. Anything else stays as it is."""
    if not isinstance(item, dict):
        return item
    fields = {name_key(str(name)): value for name, value in item.items()}
    for key in TEXT_NAMES:
        if isinstance(fields.get(key), str):
            return _join([fields.get("title"), fields[key]])
    return item


def _join(parts: Sequence[Any]) -> str:
    """With a space between, as in BEIR."""
    return " ".join(as_text(part).strip() for part in parts if not is_absent(part))
