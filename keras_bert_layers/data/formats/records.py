"""From records with named fields, however they are nested, to a table."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from keras_bert_layers.data import names
from keras_bert_layers.data.cells import MISSING, UNANNOTATED
from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.source import Origin, SkippedRows
from keras_bert_layers.data.table import MAX_COLUMNS, Reading, Record, Table, take_sample
from keras_bert_layers.errors import quote

DEEPEST_PATH = 4


def from_records(
    origin: Origin, records: Iterator[Record], reading: Reading, rare: Iterable[str] = ()
) -> Table:
    """The columns are the first records' fields, any `rare` ones, and the paths that are of use."""
    records = _one_for_each_row(origin, records)
    sample = take_sample(origin, records)
    columns: dict[str, str] = {}  # records may differ in the case of their keys
    for line, record in sample:
        fields = _fields(origin, line, record).items()
        columns |= {key: name for key, (name, _) in fields if key not in columns}
        if len(columns) > MAX_COLUMNS:
            raise origin.error(line, f"the records have over {MAX_COLUMNS:,} different keys.")
    columns |= {name: name for name in rare if sample and name not in columns}
    paths = _useful_paths([record for _, record in sample], [*columns.values()], reading)

    def rows() -> Iterator[Record]:
        for number, (line, record) in enumerate(chain(sample, records)):
            found = _fields(origin, line, record)
            for key in found.keys() - columns.keys() if number >= len(sample) else ():
                usual = "negative" if names.is_negative(name_key(key)) else name_key(key)
                if usual in table.awaited:
                    raise origin.error(
                        line,
                        f"{quote(found[key][0])} first appears here, but the columns are chosen "
                        f"by the first {len(sample):,} records. Move this record to the top.",
                    )
            cells = [found[key][1] if key in found else MISSING for key in columns]
            yield line, cells + [_at(record, path) for path in paths]

    table = Table(origin, [*columns.values(), *map(".".join, paths)], rows())
    table.keys[len(columns) :] = [name_key(path[-1]) for path in paths]
    return table


def _fields(origin: Origin, line: int, record: Any) -> dict[str, tuple[str, Any]]:
    if not isinstance(record, dict):
        raise origin.error(line, f"expected an object or a text, found {quote(record)}.")
    found = {name.strip().casefold(): (name.strip(), x) for name, x in record.items()}
    if len(found) < len(record):
        raise origin.error(line, f"two of {quote([*record])} differ only in case or spaces.")
    return found


def _useful_paths(sample: list[Any], top: list[str], reading: Reading) -> list[tuple[str, ...]]:
    """Those that the user names; and if no field has a text's name, those with usual names."""
    asked = reading.asked_for()
    taken = {*map(name_key, top)}
    usual = set() if taken & names.INPUTS else names.KNOWN - names.IDENTIFIERS
    found = dict.fromkeys(path for record in sample for path in _paths(record) if len(path) > 1)
    whole, last = asked - taken, (asked | usual) - taken
    return [x for x in found if name_key("".join(x)) in whole or name_key(x[-1]) in last]


def _paths(record: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for name, value in record.items() if isinstance(record, dict) else ():
        yield (path := (*above, str(name)))
        yield from _paths(value, path) if len(path) < DEEPEST_PATH else ()


def _at(value: Any, path: Iterable[str]) -> Any:
    for name in path:
        value = value.get(name, MISSING) if isinstance(value, dict) else MISSING
    return value


def _one_for_each_row(origin: Origin, records: Iterator[Record]) -> Iterator[Record]:
    """Objects, from the other shapes in which well-known tools keep a text and its labels."""
    skipped = SkippedRows(origin)
    for line, record in records:
        match record:
            case str():
                yield line, {"text": record}
            case [str(text), dict(rest)]:  # spaCy
                yield line, {"text": text} | rest
            case {"data": dict(), "annotations": list(tries)} | {
                "data": dict(),
                "completions": list(tries),
            }:
                yield line, _from_label_studio(record, tries, line, skipped)
            case dict():
                yield from ((line, question) for question in _questions(record))
            case _:
                yield line, record
    skipped.warn()


def _questions(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A record for each question of a SQuAD article or paragraph. Any other stays whole."""
    fields = {name_key(name): value for name, value in record.items()}
    for key in ("paragraphs", "qas", "data"):
        items = fields.get(key)
        if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
            continue
        if key == "qas":
            context = {"context": fields["context"]} if "context" in fields else {}
            return (context | question for question in items)
        if key == "paragraphs" or any("paragraphs" in article for article in items):
            return chain.from_iterable(map(_questions, items))
    return iter([record])


def _from_label_studio(
    task: Mapping[str, Any], tries: list[Any], line: int, skipped: SkippedRows
) -> dict[str, Any]:
    """A task with its last annotation: spans as its `entities`, and choices as its `label`.

    With several questions, the choices of each are a column of that name.
    """
    done = [item for item in tries if isinstance(item, dict) and not item.get("was_cancelled")]
    for item in done[:-1]:
        skipped.add("the text was annotated again", line, f"annotation {item.get('id')}")
    parts = [part for item in done[-1:] for part in item.get("result") or ()]
    values, asked = [part.get("value", {}) for part in parts], dict[str, Any]()
    for part, value in zip(parts, values, strict=True):
        if chosen := value.get("choices"):
            asked[part.get("from_name", "label")] = chosen[0] if len(chosen) == 1 else chosen
    labels = asked if len(asked) > 1 else {"label": next(iter(asked.values()), UNANNOTATED)}
    kept = {name: x for name, x in task.items() if name not in ("annotations", "completions")}
    spans = [value for value in values if "start" in value] if done else UNANNOTATED
    return kept | labels | {"entities": spans}
