"""A question's answers, as SQuAD and Hugging Face keep them, with wrong offsets repaired."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, cast

from keras_bert_layers.data import names
from keras_bert_layers.data.cells import MISSING, Cells, as_text, is_null, parsed
from keras_bert_layers.data.reading import parse_inputs
from keras_bert_layers.data.schema import LabelReader, ParsedRow, Roles
from keras_bert_layers.data.source import Origin, SkippedRows
from keras_bert_layers.data.table import Record
from keras_bert_layers.errors import first_few, quote

logger = logging.getLogger(__name__)


class GoldAnswer(NamedTuple):
    """A right answer to a question, and where it starts in the context."""

    text: str
    start: int | None  # None if the context does not hold it


class AnswerLabels(LabelReader):
    """A row's `label` is a tuple of answers, empty if there is none. Each row gains an `id`."""

    keywords = ("answers",)

    def choose_after_inputs(self, roles: Roles) -> None:
        if not roles.is_open("label") or roles.take_by_name("label", names.ANSWERS):
            return
        if roles.schema.needs_label:
            roles.take_only("label", [])

    def parse(
        self, roles: Roles, records: Iterable[Record], skipped: SkippedRows
    ) -> Iterator[ParsedRow]:
        rows = parse_inputs(roles, records)
        if not roles.labels:
            return rows
        return _with_answers(roles, rows)


def _with_answers(roles: Roles, rows: Iterable[ParsedRow]) -> Iterator[ParsedRow]:
    table = roles.table
    ids = table.find("id", "qid")
    starts = table.find("answerstart")
    impossible = table.find("isimpossible")
    contexts: dict[str, str] = {}  # so that a context's questions share one string
    uses_of_id = Counter[str]()
    moved = []
    lost = []
    for number, (line, row, cells) in enumerate(rows, 1):
        question_id = as_text(_cell(cells, ids)) or str(number)
        uses_of_id[question_id] += 1
        context = cast(str, row["context"])
        context = contexts.setdefault(context, context)
        stored = []
        if as_text(_cell(cells, impossible)).strip().casefold() not in ("true", "1"):
            try:
                stored = list(_stored_answers(cells[roles.labels[0]], _cell(cells, starts)))
            except ValueError as error:
                raise table.origin.error(line, f"question {question_id}: {error}") from None
        answers = []
        for answer in stored:
            start = _locate(answer, context)
            if start is None:
                lost.append(question_id)
            elif start != answer.start:
                moved.append(question_id)
            answers.append(GoldAnswer(answer.text, start))
        yield line, row | {"label": tuple(answers), "id": question_id, "context": context}, cells
    shared = [question_id for question_id, count in uses_of_id.items() if count > 1]
    _warn(
        table.origin, "answers with a wrong or missing offset, moved to where their text is", moved
    )
    _warn(table.origin, "answers that are not in their context", lost)
    _warn(table.origin, "ids shared by several questions", shared)


def _cell(cells: Cells, column: int | None) -> object:
    if column is None or cells[column] is MISSING:
        return None
    return cells[column]


def _warn(origin: Origin, fault: str, ids: Sequence[str]) -> None:
    if ids:
        shown = first_few(list(dict.fromkeys(ids)))
        logger.warning("%s: %s: %d (question %s).", origin.name, fault, len(ids), shown)


def _stored_answers(cell: object, start: object) -> Iterator[GoldAnswer]:
    """Yield a cell's answers with their stored offsets. `start` is that of a bare text."""
    if cell is MISSING:
        raise ValueError("'answers' is missing. An unanswerable question has [].")
    value = parsed(cell)
    has_objects = any(isinstance(item, dict) for item in _items(value))
    if isinstance(cell, str) and not has_objects and value != []:
        value = cell  # an answer may well look like a list
    if is_null(value) or value == "":
        return
    match value:
        case [str(text), int(offset)]:
            value = {"text": text, "start": offset}
    for item in _items(value):
        fields = item if isinstance(item, dict) else {"text": item, "start": start}
        fields = {names.name_key(name): field for name, field in fields.items()}
        # Hugging Face keeps one object of parallel lists where SQuAD has a list of objects.
        given = _items(fields.get("text"))
        offsets = fields.get("answerstart", fields.get("start"))
        if not isinstance(offsets, list):
            offsets = [offsets] * len(given)
        texts = [text for text in given if isinstance(text, str)]
        if not len(texts) == len(given) == len(offsets):
            raise ValueError(
                f"expected a 'text' and an 'answer_start' for each answer, found {quote(item)}."
            )
        yield from map(GoldAnswer, texts, map(_offset, offsets))


def _items(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


def _offset(value: object) -> int | None:
    match = re.fullmatch(r"(\d{1,12})(\.0*)?", as_text(value).strip())
    return int(match[1]) if match else None


def _locate(answer: GoldAnswer, context: str) -> int | None:
    """Return the occurrence of an answer's text that is nearest to its stored offset."""
    if not answer.text.strip():
        return None
    start = answer.start or 0
    before = context.rfind(answer.text, 0, start + len(answer.text))
    after = context.find(answer.text, start)
    found = [position for position in (before, after) if position >= 0]
    return min(found, key=lambda position: abs(position - start), default=None)
