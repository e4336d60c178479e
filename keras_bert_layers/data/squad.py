"""Questions and their answers, from SQuAD files, nested or flat."""

import logging
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from keras_bert_layers.data.records import fields_of, flatten_squad, has_records, read_records
from keras_bert_layers.data.sheets import as_text
from keras_bert_layers.data.source import Source
from keras_bert_layers.errors import InputError, first_few, quote
from keras_bert_layers.io.places import PathLike

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answer:
    """An answer, and its offset in the context; None when the context does not hold it."""

    text: str
    start: int | None


@dataclass(frozen=True)
class Question:
    """A question, with no answers when it is unanswerable. `where` places it, for messages."""

    id: str
    question: str
    context: str
    answers: tuple[Answer, ...]
    where: str


def read_squad(path: PathLike, *, encoding: str | None = None) -> list[Question]:
    """Read SQuAD 1.1 or 2.0 from JSON, JSON Lines or Parquet, repairing wrong offsets."""
    source = Source(path, encoding)
    if not has_records(source):
        raise InputError(f"{source.name} is not SQuAD data: expected JSON, JSON Lines or Parquet.")
    questions: list[Question] = []
    moved, lost = [], []
    for line, record in flatten_squad(source, read_records(source)):
        fields = fields_of(source, line, record)
        name = as_text(fields.get("id", fields.get("qid"))) or str(len(questions) + 1)
        where = f"{source.at(line)}, question {name}"
        question, context = (_text(fields, key, where) for key in ("question", "context"))
        answers = []
        for stored in _stored_answers(source, line, fields, where):
            answers.append(Answer(stored.text, _locate(stored, context)))
            if answers[-1].start is None:
                lost.append(name)
            elif answers[-1] != stored:
                moved.append(name)
        questions.append(Question(name, question, context, tuple(answers), where))
    if not questions:
        raise InputError(f"{source.name} has no questions.")
    repeated = [name for name, count in Counter(q.id for q in questions).items() if count > 1]
    for names, fault in (
        (moved, "answers with a wrong or missing offset, moved to where their text is"),
        (lost, "answers that are not in their context"),
        (repeated, "ids shared by several questions"),
    ):
        if names:
            examples = first_few(list(dict.fromkeys(names)))
            logger.warning("%s: %s: %d (question %s).", source.name, fault, len(names), examples)
    return questions


def _text(fields: dict[str, Any], key: str, where: str) -> str:
    if not isinstance(value := fields.get(key), str):
        found = quote(value) if key in fields else f"only the keys {first_few(list(fields), 20)}"
        raise InputError(f"{where}: expected a text named {key!r}, found {found}.")
    return value


def _stored_answers(source: Source, line: int, fields: dict[str, Any], where: str) -> list[Answer]:
    if as_text(fields.get("isimpossible")).strip().casefold() in ("true", "1"):
        return []
    if "answers" not in fields and "answer" not in fields:
        raise InputError(f"{where}: 'answers' is missing. An unanswerable question has [].")
    stored = fields.get("answers", fields.get("answer")) or []
    answers = []
    for item in stored if isinstance(stored, list) else [stored]:
        if not isinstance(item, dict):
            item = {"text": item, "answer_start": fields.get("answerstart")}
        parts = fields_of(source, line, item)
        texts, starts = parts.get("text"), parts.get("answerstart", parts.get("start"))
        # Hugging Face keeps one object of parallel lists where SQuAD has a list of objects.
        texts = texts if isinstance(texts, list) else [texts]
        starts = starts if isinstance(starts, list) else [starts] * len(texts)
        if len(texts) != len(starts) or not all(isinstance(text, str) for text in texts):
            raise InputError(
                f"{where}: expected a 'text' and an 'answer_start' for each answer, "
                f"found {quote(item)}."
            )
        answers += [Answer(text, _offset(start)) for text, start in zip(texts, starts, strict=True)]
    return answers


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
