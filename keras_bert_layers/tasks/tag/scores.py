"""A tagger's report, and its mistakes."""

from collections.abc import Iterable

from keras_bert_layers.data.formats.spans import Entity
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.layers.tags import OUTSIDE
from keras_bert_layers.metrics.classes import f1_interval
from keras_bert_layers.metrics.entities import entity_scores
from keras_bert_layers.metrics.intervals import share_interval
from keras_bert_layers.tasks.tag import schemes
from keras_bert_layers.tasks.tag.answers import entities_of, outermost
from keras_bert_layers.tasks.tag.tag_set import TagSet
from keras_bert_layers.tasks.tag.words import Annotated, in_words, join_words
from keras_bert_layers.tasks.task import Predict, Scored, answers_to, collapse


def score(task: TagSet, data: Rows, predict: Predict) -> Scored:
    """Where a file gives words, entities are compared in words, and `accuracy` is over those."""
    texts: list[Annotated] = data["target"]
    by_word = all(text.words for text in texts)
    asked: list[Row] = [{"words": x.words} if by_word else {"text": x.text} for x in texts]
    rows = list(answers_to(asked, predict))
    if not by_word:
        pairs = [({*a.entities}, {*entities_of(b)}) for a, b in zip(texts, rows, strict=True)]
        report = entity_scores(pairs)
        report |= {} if task.marks_entities else {"accuracy": report["recall"]}
        shares = [(len(gold & guess), len(gold)) for gold, guess in pairs]
        guesses = (tuple(guess) or OUTSIDE for _, guess in pairs)
        collapses = collapse(guesses, (tuple(gold) or OUTSIDE for gold, _ in pairs))
    else:
        pairs, shares = [], []
        tags: tuple[list[str], list[str]] = [], []
        for text, row in zip(texts, rows, strict=True):
            words = text.words or ()
            guess = in_words(entities_of(row), words)
            if not task.marks_entities:  # in Chinese, one token may be several of the words
                guess = [Entity(kind, at, at + 1) for kind, a, b in guess for at in range(a, b)]
            pairs.append(({*in_words(text.entities, words)}, {*guess}))
            spelled = [schemes.spell(outermost([*found]), len(words)) for found in pairs[-1]]
            shares.append((sum(a == b for a, b in zip(*spelled, strict=True)), len(words)))
            for side, own in zip(tags, spelled, strict=True):
                side += own
        same = sum(right for right, _ in shares)
        report = entity_scores(pairs) | {"accuracy": same / max(len(tags[0]), 1)}
        collapses = collapse(tags[1], tags[0])
    if task.marks_entities:
        report |= f1_interval(pairs)
    else:
        report["accuracy_interval"] = share_interval(*zip(*shares, strict=True))
    errors = {
        n: _mistake(text if by_word else text._replace(words=None), row, *pair)
        for n, (text, row, pair) in enumerate(zip(texts, rows, pairs, strict=True))
        if pair[0] != pair[1]
    }
    sizes = {"rows": len(texts), "truncated": sum("truncated" in row for row in rows)}
    return Scored(report | sizes, errors, ("text", "missed", "spurious", "confidence"), collapses)


def _mistake(text: Annotated, answer: Row, gold: set[Entity], guess: set[Entity]) -> Row:
    """Its confidence is the best score of a wrong entity; or 0, if entities were only missed."""

    def shown(found: Iterable[Entity]) -> list[Row]:
        return [
            {"type": kind, "text": join_words(text.words[a:b])[0] if text.words else text.text[a:b]}
            for kind, a, b in sorted(found, key=lambda entity: entity[1:])
        ]

    def is_wrong(entity: Entity) -> bool:
        return not gold.issuperset(in_words([entity], text.words) if text.words else [entity])

    pairs = zip(entities_of(answer), answer["entities"], strict=True)
    sure = max((row["score"] for entity, row in pairs if is_wrong(entity)), default=0.0)
    wrong = {"missed": shown(gold - guess), "spurious": shown(guess - gold)}
    return {"text": text.text} | wrong | {"confidence": sure}


def shared_entities(first: list[Row], second: list[Row]) -> float:
    """The F1 of one model's entities against another's."""
    pairs = [({*entities_of(a)}, {*entities_of(b)}) for a, b in zip(first, second, strict=True)]
    return entity_scores(pairs)["f1"] if any(a or b for a, b in pairs) else 1.0
