"""A tagger's report, and its mistakes."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from keras_bert_layers.data.formats.spans import Entity
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.types import Answer, Report, Row, figure
from keras_bert_layers.layers.tags import OUTSIDE
from keras_bert_layers.metrics.classes import f1_interval
from keras_bert_layers.metrics.entities import entity_scores
from keras_bert_layers.metrics.intervals import share_interval
from keras_bert_layers.metrics.outcomes import Outcome, Outcomes, f1_share, merit_of
from keras_bert_layers.tasks.tag import schemes
from keras_bert_layers.tasks.tag.answers import entities_of, outermost
from keras_bert_layers.tasks.tag.tag_set import TagSet
from keras_bert_layers.tasks.tag.words import Annotated, in_words, join_words
from keras_bert_layers.tasks.task import Mistake, Predict, Scored, answers_to, collapse


class _Compared(NamedTuple):
    """The true and the predicted entities of some texts.

    Attributes:
        pairs: for each text, its true entities and its predicted ones.
        shares: for each text, how many of its words or entities are right, and how many it has.
        collapses: as in `Scored`.
    """

    pairs: list[tuple[set[Entity], set[Entity]]]
    shares: list[tuple[int, int]]
    collapses: Mapping[str, Hashable]


def score(task: TagSet, data: Rows, predict: Predict) -> Scored:
    """Where a file gives words, entities are compared in words, and `accuracy` is over those."""
    texts: list[Annotated] = data["target"]
    by_word = all(text.words for text in texts)
    if not by_word:
        texts = [text._replace(words=None) for text in texts]
    asked: list[Row] = [{"words": x.words} if x.words else {"text": x.text} for x in texts]
    for row, further in zip(asked, data.records(*task.further_inputs), strict=False):
        row.update(further)
    answers = list(answers_to(asked, predict))
    if by_word:
        compared = _compare_words(task, texts, answers)
    else:
        compared = _compare_characters(texts, answers)

    report: Report = dict(entity_scores(compared.pairs))
    right = [count for count, _ in compared.shares]
    sizes = [size for _, size in compared.shares]
    if by_word:
        report["accuracy"] = sum(right) / max(sum(sizes), 1)
    elif not task.marks_entities:
        report["accuracy"] = report["recall"]
    if task.marks_entities:
        report |= f1_interval(compared.pairs)
    else:
        report["accuracy_interval"] = share_interval(right, sizes)
    report["rows"] = len(texts)
    report["truncated"] = sum("truncated" in answer for answer in answers)

    errors = {}
    for number, (gold, guess) in enumerate(compared.pairs):
        if gold != guess:
            errors[number] = _mistake(texts[number], answers[number], gold, guess)
    columns = ("text", "missed", "spurious", "confidence")
    outcomes = {"": partial(_outcomes, texts, compared, task.marks_entities)}
    return Scored(report, errors, columns, compared.collapses, outcomes)


def _outcomes(texts: Sequence[Annotated], compared: _Compared, by_f1: bool) -> Outcomes:
    each = []
    for row, (text, (gold, guess)) in enumerate(zip(texts, compared.pairs, strict=True)):
        share = f1_share(gold, guess) if by_f1 else compared.shares[row]
        shown = {"text": text.text}, _shown(text, gold), _shown(text, guess)
        types = {entity.type for entity in gold}
        each.append(Outcome(row, *shown, gold == guess, merit_of(*share), share, types))
    return Outcomes("f1" if by_f1 else "accuracy", each)


def _compare_characters(texts: Sequence[Annotated], answers: Sequence[Answer]) -> _Compared:
    each = zip(texts, answers, strict=True)
    pairs = [(set(text.entities), set(entities_of(answer))) for text, answer in each]
    shares = [(len(gold & guess), len(gold)) for gold, guess in pairs]
    actual = [tuple(gold) or OUTSIDE for gold, _ in pairs]
    predicted = [tuple(guess) or OUTSIDE for _, guess in pairs]
    return _Compared(pairs, shares, collapse(predicted, actual))


def _compare_words(
    task: TagSet, texts: Sequence[Annotated], answers: Sequence[Answer]
) -> _Compared:
    pairs = []
    shares = []
    actual = []
    predicted = []
    for text, answer in zip(texts, answers, strict=True):
        words = text.words or ()
        gold = set(in_words(text.entities, words))
        found = in_words(entities_of(answer), words)
        if not task.marks_entities:  # in Chinese, one token may be several of the words
            found = _single_words(found)
        guess = set(found)
        pairs.append((gold, guess))

        gold_tags = schemes.spell(outermost(gold), len(words))
        guessed_tags = schemes.spell(outermost(guess), len(words))
        right = sum(a == b for a, b in zip(gold_tags, guessed_tags, strict=True))
        shares.append((right, len(words)))
        actual += gold_tags
        predicted += guessed_tags
    return _Compared(pairs, shares, collapse(predicted, actual))


def _single_words(entities: Iterable[Entity]) -> list[Entity]:
    """Split entities into one for each of their words."""
    single = []
    for kind, start, end in entities:
        single += [Entity(kind, at, at + 1) for at in range(start, end)]
    return single


def _mistake(text: Annotated, answer: Answer, gold: set[Entity], guess: set[Entity]) -> Mistake:
    """Describe a wrong answer. Its confidence is the best score of a wrong entity, or else 0."""
    wrong_scores = []
    for entity, found in zip(entities_of(answer), answer["entities"], strict=True):
        as_compared = in_words([entity], text.words) if text.words else [entity]
        if not gold.issuperset(as_compared):
            wrong_scores.append(found["score"])
    return {
        "text": text.text,
        "missed": _shown(text, gold - guess),
        "spurious": _shown(text, guess - gold),
        "confidence": max(wrong_scores, default=0.0),
    }


def _shown(text: Annotated, entities: Iterable[Entity]) -> list[dict[str, str]]:
    """Return the type and the text of each entity, from left to right."""
    shown = []
    for kind, start, end in sorted(entities, key=lambda x: (x.start, x.end, x.type)):
        if text.words:
            excerpt, _ = join_words(text.words[start:end])
        else:
            excerpt = text.text[start:end]
        shown.append({"type": kind, "text": excerpt})
    return shown


def shared_entities(first: Sequence[Answer], second: Sequence[Answer]) -> float:
    """Return the F1 of one model's entities against another's."""
    each = zip(first, second, strict=True)
    pairs = [(set(entities_of(a)), set(entities_of(b))) for a, b in each]
    if not any(a or b for a, b in pairs):
        return 1.0
    return figure(entity_scores(pairs), "f1")
