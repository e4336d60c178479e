"""Scores of entities."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import groupby
from typing import Any

from keras_bert_layers.data.spans import Entity
from keras_bert_layers.metrics.classes import f1_report

Entities = Collection[Entity]


def entity_scores(pairs: Iterable[tuple[Entities, Entities]]) -> dict[str, Any]:
    """Micro F1, from each text's true and found entities. Type and both ends must be right."""
    right, guessed, present = Counter[str](), Counter[str](), Counter[str]()
    nested: list[bool] = []
    for gold, guess in pairs:
        for counter, found in [(right, {*gold} & {*guess}), (guessed, guess), (present, gold)]:
            counter.update(entity.type for entity in found)
        reach = 0
        widest_first = sorted(gold, key=lambda e: (e.start, -e.end))
        for (_, end), alike in groupby(widest_first, lambda e: e[1:]):
            nested += [entity in guess for entity in alike if end <= reach]
            reach = max(reach, end)
    classes = {k: f1_report(right[k], guessed[k], present[k]) for k in sorted(guessed | present)}
    inner = {"nested_recall": sum(nested) / len(nested)} if nested else {}
    return f1_report(right.total(), guessed.total(), present.total()) | inner | {"classes": classes}
