"""A question's answers, as SQuAD and Hugging Face keep them, with wrong offsets repaired."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from keras_bert_layers.data.cells import as_text, is_null, parsed
from keras_bert_layers.data.names import name_key
from keras_bert_layers.data.table import MISSING, Table
from keras_bert_layers.errors import first_few, quote

logger = logging.getLogger(__name__)

Found = tuple[int, dict[str, Any], Sequence[Any]]  # a line, its row by role, and its cells


class Answer(NamedTuple):
    text: str
    start: int | None  # None if the context does not hold it


def with_answers(table: Table, rows: Iterable[Found]) -> Iterator[Found]:
    """Each `label` becomes a tuple of answers, empty if there is none. Each row gains its `id`."""
    columns = table.find("id", "qid"), table.find("answerstart"), table.find("isimpossible")
    contexts, names, moved, lost = dict[str, str](), Counter[str](), [], []
    for number, (line, row, cells) in enumerate(rows, 1):
        name, start, impossible = (
            None if c is None or cells[c] is MISSING else cells[c] for c in columns
        )
        names[name := as_text(name) or str(number)] += 1
        context = contexts.setdefault(row["context"], row["context"])  # held once for all
        try:
            none = as_text(impossible).strip().casefold() in ("true", "1")
            stored = [] if none else list(_stored(row["label"], start))
        except ValueError as error:
            raise table.origin.error(line, f"question {name}: {error}") from None
        answers = tuple(Answer(answer.text, _locate(answer, context)) for answer in stored)
        lost += [name for answer in answers if answer.start is None]
        moved += [
            name for a, b in zip(answers, stored, strict=True) if a.start not in (None, b.start)
        ]
        yield line, row | {"id": name, "context": context, "label": answers}, cells
    for found, fault in (
        (moved, "answers with a wrong or missing offset, moved to where their text is"),
        (lost, "answers that are not in their context"),
        ([name for name, count in names.items() if count > 1], "ids shared by several questions"),
    ):
        if found:
            shown = first_few(list(dict.fromkeys(found)))
            logger.warning("%s: %s: %d (question %s).", table.origin.name, fault, len(found), shown)


def _stored(cell: Any, start: Any) -> Iterator[Answer]:
    if cell is MISSING:
        raise ValueError("'answers' is missing. An unanswerable question has [].")
    value = parsed(cell)
    if isinstance(cell, str) and not any(isinstance(x, dict) for x in _items(value)):
        value = [] if value == [] else cell  # an answer may well look like a list
    match value:
        case [str(text), int(offset)]:
            value = {"text": text, "start": offset}
    for item in [] if is_null(value) or value == "" else _items(value):
        fields = item if isinstance(item, dict) else {"text": item, "start": start}
        fields = {name_key(name): x for name, x in fields.items()}
        # Hugging Face keeps one object of parallel lists where SQuAD has a list of objects.
        texts, starts = _items(fields.get("text")), fields.get("answerstart", fields.get("start"))
        starts = starts if isinstance(starts, list) else [starts] * len(texts)
        if len(texts) != len(starts) or not all(isinstance(text, str) for text in texts):
            raise ValueError(
                f"expected a 'text' and an 'answer_start' for each answer, found {quote(item)}."
            )
        yield from map(Answer, texts, map(_offset, starts))


def _items(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _offset(value: Any) -> int | None:
    match = re.fullmatch(r"(\d{1,12})(\.0*)?", as_text(value).strip())
    return int(match[1]) if match else None


def _locate(answer: Answer, context: str) -> int | None:
    """The occurrence of an answer's text that is nearest to its stored offset."""
    if not answer.text.strip():
        return None
    start = answer.start or 0
    before = context.rfind(answer.text, 0, start + len(answer.text))
    after = context.find(answer.text, start)
    found = [position for position in (before, after) if position >= 0]
    return min(found, key=lambda position: abs(position - start), default=None)
