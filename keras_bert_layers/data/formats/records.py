"""From records with named fields, however they are nested, to a table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from keras_bert_layers.data import names
from keras_bert_layers.data.cells import MISSING, UNANNOTATED
from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.source import Origin, SkippedRows
from keras_bert_layers.data.table import MAX_COLUMNS, Reading, Record, Table, take_sample
from keras_bert_layers.errors import quote

NumberedValue = tuple[int, object]  # a line's or a record's number, and the value that starts there
FieldPath = tuple[str, ...]  # the names that lead to a field of a nested record

DEEPEST_PATH = 4


def from_records(
    origin: Origin, records: Iterator[NumberedValue], reading: Reading, rare: Iterable[str] = ()
) -> Table:
    """Read objects, or any shape in which a well-known tool keeps a text and its labels."""
    return from_objects(origin, _one_for_each_row(origin, records), reading, rare)


def from_objects(
    origin: Origin, records: Iterator[NumberedValue], reading: Reading, rare: Iterable[str] = ()
) -> Table:
    """The columns are the first records' fields, any `rare` ones, and the paths that are of use."""
    sample = take_sample(origin, records)
    columns = _columns_of(origin, sample)
    if sample:
        columns |= {name: name for name in rare if name not in columns}
    paths = _useful_paths([record for _, record in sample], columns.values(), reading)

    def refuse_late_fields(line: int, fields: Mapping[str, tuple[str, object]]) -> None:
        for key in fields.keys() - columns.keys():
            usual = "negative" if names.is_negative(name_key(key)) else name_key(key)
            if usual in table.awaited:
                raise origin.error(
                    line,
                    f"{quote(fields[key][0])} first appears here, but the columns are chosen "
                    f"by the first {len(sample):,} records. Move this record to the top.",
                )

    def rows() -> Iterator[Record]:
        usual = list(columns.values())
        usual_names = set(usual)
        for index, (line, record) in enumerate(chain(sample, records)):
            if not paths and isinstance(record, dict) and record.keys() == usual_names:
                yield line, [record[name] for name in usual]
                continue
            fields = _fields(origin, line, record)
            if index >= len(sample):
                refuse_late_fields(line, fields)
            cells = [fields[key][1] if key in fields else MISSING for key in columns]
            yield line, cells + [_value_at(record, path) for path in paths]

    table = Table(origin, [*columns.values(), *map(".".join, paths)], rows())
    table.keys[len(columns) :] = [name_key(path[-1]) for path in paths]
    return table


def _columns_of(origin: Origin, sample: Iterable[NumberedValue]) -> dict[str, str]:
    """Return each field's first spelling, by its name in lower case, as records may differ."""
    columns: dict[str, str] = {}
    for line, record in sample:
        for key, (name, _) in _fields(origin, line, record).items():
            columns.setdefault(key, name)
        if len(columns) > MAX_COLUMNS:
            raise origin.error(line, f"the records have over {MAX_COLUMNS:,} different keys.")
    return columns


def _fields(origin: Origin, line: int, record: object) -> dict[str, tuple[str, object]]:
    """Return each field's name and value, by its name in lower case."""
    if not isinstance(record, dict):
        raise origin.error(line, f"expected an object or a text, found {quote(record)}.")
    found = {name.strip().casefold(): (name.strip(), value) for name, value in record.items()}
    if len(found) < len(record):
        raise origin.error(line, f"two of {quote([*record])} differ only in case or spaces.")
    return found


def _useful_paths(
    sample: Sequence[object], top_names: Iterable[str], reading: Reading
) -> list[FieldPath]:
    """Return the paths that the user names; and if no field is called a text, the usual ones."""
    taken = set(map(name_key, top_names))
    whole_paths = reading.asked_for() - taken
    last_names = set(whole_paths)
    if not taken & names.INPUTS:
        last_names |= names.KNOWN - names.IDENTIFIERS - taken
    useful = []
    for path in dict.fromkeys(chain.from_iterable(map(_paths, sample))):
        is_meant = name_key("".join(path)) in whole_paths or name_key(path[-1]) in last_names
        if is_meant and len(path) > 1:
            useful.append(path)
    return useful


def _paths(record: object, above: FieldPath = ()) -> Iterator[FieldPath]:
    if not isinstance(record, dict):
        return
    for name, value in record.items():
        path = (*above, str(name))
        yield path
        if len(path) < DEEPEST_PATH:
            yield from _paths(value, path)


def _value_at(value: object, path: FieldPath) -> object:
    for name in path:
        if not isinstance(value, dict):
            return MISSING
        value = value.get(name, MISSING)
    return value


def _one_for_each_row(origin: Origin, records: Iterator[NumberedValue]) -> Iterator[NumberedValue]:
    """Make objects of the other shapes in which well-known tools keep a text and its labels."""
    skipped = SkippedRows(origin)
    for line, record in records:
        match record:
            case str():
                yield line, {"text": record}
            case [str(text), dict(rest)]:  # spaCy
                yield line, {"text": text} | rest
            case dict({"data": dict(), "annotations": list(tries)}):
                yield line, _from_label_studio(record, tries, line, skipped)
            case dict({"data": dict(), "completions": list(tries)}):  # in its older versions
                yield line, _from_label_studio(record, tries, line, skipped)
            case dict():
                yield from ((line, question) for question in _questions(record))
            case _:
                yield line, record
    skipped.warn()


def _questions(record: dict[str, object]) -> Iterator[dict[str, object]]:
    """Yield a record for each question of a SQuAD article or paragraph. Any other stays whole."""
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
    task: Mapping[str, object], tries: list[object], line: int, skipped: SkippedRows
) -> dict[str, object]:
    """Return a task with its last annotation: spans as its `entities`, choices as its `label`.

    With several questions, the choices of each are a column of that question's name.
    """
    row = {name: x for name, x in task.items() if name not in ("annotations", "completions")}
    done = [item for item in tries if isinstance(item, dict) and not item.get("was_cancelled")]
    if not done:
        return row | {"label": UNANNOTATED, "entities": UNANNOTATED}
    for item in done[:-1]:
        skipped.add("the text was annotated again", line, f"annotation {item.get('id')}")
    spans = []
    choices: dict[str, object] = {}
    results: Sequence[Mapping[str, Any]] = done[-1].get("result") or ()
    for result in results:
        value = result.get("value", {})
        if "start" in value:
            spans.append(value)
        chosen = value.get("choices")
        if chosen:
            choices[result.get("from_name", "label")] = chosen[0] if len(chosen) == 1 else chosen
    if len(choices) < 2:
        choices = {"label": next(iter(choices.values()), UNANNOTATED)}
    return row | choices | {"entities": spans}
