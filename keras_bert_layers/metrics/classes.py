"""Scores of classes, of sets of labels and of numbers; and how far scores can be trusted."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from keras_bert_layers.metrics.intervals import correlation_interval, share_interval, wilson
from keras_bert_layers.metrics.positive import positive_of
from keras_bert_layers.metrics.ranking import correlations, pearson

Indices = Sequence[Sequence[int]]
MOST_IN_MATRIX, CONFUSIONS = 50, 20
MOST_CLASSES, WORST = 200, 20
BINS = 15
SKEWED = 0.75  # of the rows in one class, from where accuracy tells little of the others
FEWEST = 5  # rows with a label, below which its threshold would be chance


def f1_report(right: float, predicted: float, actual: float) -> dict[str, float]:
    return {
        "precision": float(right / predicted) if predicted else 0.0,
        "recall": float(right / actual) if actual else 0.0,
        "f1": float(2 * right / (predicted + actual)) if right else 0.0,
        "support": int(actual),
    }


def f1_interval(pairs: Iterable[tuple[Collection[Any], Collection[Any]]]) -> dict[str, Any]:
    """Of the micro F1, from what each row has and what was found in it."""
    rows = np.array([(2 * len({*a} & {*b}), len(a) + len(b)) for a, b in pairs])
    return {"f1_interval": share_interval(*rows.T)}


def label_scores(names: list[str], actual: Indices, predicted: Indices) -> dict[str, Any]:
    """From each row's labels. A row is accurate when all of its labels are."""
    pairs = [({*first}, {*second}) for first, second in zip(actual, predicted, strict=True)]
    parts = (a & b for a, b in pairs), predicted, actual
    flat = (np.fromiter(chain.from_iterable(part), int) for part in parts)
    counts = np.stack([np.bincount(part, minlength=len(names)) for part in flat], axis=1)
    classes = {name: f1_report(*row) for name, row in zip(names, counts, strict=True)}
    seen = [report["f1"] for report, row in zip(classes.values(), counts, strict=True) if row.any()]
    return {
        "accuracy": float(np.mean([a == b for a, b in pairs])),
        "f1": f1_report(*counts.sum(0))["f1"],
        "macro_f1": float(np.mean(seen or [0])),
        "classes": classes,
    }


def class_scores(names: list[str], actual: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """`f1` is that of the positive one of two classes, which `f1_label` names, or else macro.

    The main score is first: `accuracy`, or `macro_f1` if one class has most of the rows.
    """
    report = label_scores(names, actual[:, None].tolist(), predicted[:, None].tolist())
    report["f1"] = report["macro_f1"]
    if len(names) == 2:
        positive = names[positive_of(names, actual)]
        report |= {"f1": report["classes"][positive]["f1"], "f1_label": positive}
    report["accuracy_interval"] = [*map(float, wilson(np.sum(actual == predicted), len(actual)))]
    if SKEWED < np.bincount(actual).max() / len(actual) < 1:
        report = {"macro_f1": report["macro_f1"]} | report
        report["macro_f1_interval"] = _macro_f1_interval(actual, predicted, len(names))
    pairs, index = Counter(zip(actual.tolist(), predicted.tolist(), strict=True)), range(len(names))
    if len(names) <= MOST_IN_MATRIX:  # with a row for each true class
        return report | {"confusion": [[pairs[a, b] for b in index] for a in index]}
    wrong = ((names[a], names[b], count) for (a, b), count in pairs.most_common() if a != b)
    keys = "label", "predicted", "rows"
    commonest = [dict(zip(keys, x, strict=True)) for x in islice(wrong, CONFUSIONS)]
    return report | {"confusions": commonest}


def _macro_f1_interval(actual: np.ndarray, predicted: np.ndarray, classes: int) -> list[float]:
    """The mean of the classes' own. A class's F1 is 2 J / (1 + J), where J is a proportion."""
    both = np.bincount(actual[actual == predicted], minlength=classes)
    either = np.bincount(np.r_[actual, predicted], minlength=classes) - both
    ends = wilson(both[either > 0], either[either > 0])
    return [float(np.mean(2 * end / (1 + end))) for end in ends]


def regression_scores(actual: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    error = float(np.mean((actual - predicted) ** 2))
    report = correlations(actual, predicted) | {"mean_squared_error": error}
    return report | {"pearson_interval": correlation_interval(np.c_[actual, predicted], pearson)}


def abridged(report: dict[str, Any]) -> dict[str, Any]:
    """For people to read: of very many classes, only those that lose the most rows."""
    if "classes" not in report:  # but its heads may have
        return {key: abridged(x) if isinstance(x, dict) else x for key, x in report.items()}
    if len(classes := report["classes"]) <= MOST_CLASSES:
        return report
    worst = sorted(classes.items(), key=lambda item: (item[1]["recall"] - 1) * item[1]["support"])
    return report | {"classes": dict(worst[:WORST]), "classes_left_out": len(classes) - WORST}


class Reliability:
    """The expected calibration error: how far scores are from how often they come true."""

    def __init__(self) -> None:
        self.gaps, self.count = np.zeros(BINS), 0

    def add(self, scores: Sequence[float], came_true: Sequence[bool] | np.ndarray) -> None:
        bins = np.minimum(np.multiply(scores, BINS).astype(int), BINS - 1)
        self.gaps += np.bincount(bins, np.subtract(scores, came_true), BINS)
        self.count += len(scores)

    @property
    def error(self) -> float:
        return float(np.abs(self.gaps).sum() / max(self.count, 1))


def best_threshold(scores: np.ndarray, present: np.ndarray) -> float:
    """The one with the best F1, halfway between the scores on its two sides."""
    if present.sum() < FEWEST:
        return 0.5
    order = np.argsort(-scores)
    ranked, below = scores[order], np.append(scores[order][1:], 0)
    f1 = np.cumsum(present[order]) / (np.arange(len(order)) + 1 + present.sum())
    best = np.argmax(np.where(ranked > below, f1, 0))
    return float(ranked[best] + below[best]) / 2
