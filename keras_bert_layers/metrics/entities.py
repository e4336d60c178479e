"""Entity-level metrics for NER."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import groupby
from typing import Any

from keras_bert_layers.data.formats.spans import Entity
from keras_bert_layers.metrics.classes import f1_report

Entities = Collection[Entity]


def entity_scores(pairs: Iterable[tuple[Entities, Entities]]) -> dict[str, Any]:
    """Compute micro F1 from each text's true and predicted entities.

    An entity is right only if its type and both of its ends are.
    """
    right = Counter[str]()
    predicted = Counter[str]()
    actual = Counter[str]()
    nested_found: list[bool] = []
    for gold, guess in pairs:
        right.update(entity.type for entity in set(gold) & set(guess))
        predicted.update(entity.type for entity in guess)
        actual.update(entity.type for entity in gold)
        nested_found += [entity in guess for entity in _nested(gold)]

    report: dict[str, object] = dict(f1_report(right.total(), predicted.total(), actual.total()))
    if nested_found:
        report["nested_recall"] = sum(nested_found) / len(nested_found)
    types = sorted(predicted | actual)
    report["classes"] = {t: f1_report(right[t], predicted[t], actual[t]) for t in types}
    return report


def _nested(entities: Entities) -> list[Entity]:
    """Select the entities that lie within a longer entity."""
    nested: list[Entity] = []
    furthest_end = 0
    widest_first = sorted(entities, key=lambda e: (e.start, -e.end))
    for (_, end), same_span in groupby(widest_first, lambda e: (e.start, e.end)):
        if end <= furthest_end:
            nested += same_span
        furthest_end = max(furthest_end, end)
    return nested
