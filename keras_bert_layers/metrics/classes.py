"""Metrics for classification, multi-label classification and regression, and calibration."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from keras_bert_layers.metrics.correlations import correlations, pearson
from keras_bert_layers.metrics.intervals import (
    correlation_interval,
    paired_interval,
    share_interval,
    wilson,
)
from keras_bert_layers.metrics.outcomes import f1_share
from keras_bert_layers.metrics.positive import positive_of

Indices = Sequence[Sequence[int]]
MOST_IN_MATRIX = 50  # classes in a confusion matrix. With more, the commonest confusions are listed
CONFUSIONS = 20  # in that list
MOST_CLASSES = 200  # in an abridged report. With more, only the worst classes are shown
WORST = 20
BINS = 15  # of the expected calibration error
SKEWED = 0.75  # the share of rows in one class above which accuracy says little about the others
FEWEST = 5  # rows that a label needs for its threshold to be tuned


def f1_report(right: float, predicted: float, actual: float) -> dict[str, float]:
    """Compute precision, recall and F1 from counts of correct, predicted and true items."""
    return {
        "precision": _ratio(right, predicted),
        "recall": _ratio(right, actual),
        "f1": _ratio(2 * right, predicted + actual),
        "support": int(actual),
    }


def _ratio(part: float, whole: float) -> float:
    if not whole:
        return 0.0
    return float(part / whole)


def f1_interval(
    pairs: Iterable[tuple[Collection[Hashable], Collection[Hashable]]],
) -> dict[str, list[float]]:
    """Compute the confidence interval of micro F1, from each row's true and predicted items."""
    rows = np.array([f1_share(actual, predicted) for actual, predicted in pairs])
    return {"f1_interval": share_interval(*rows.T)}


def label_scores(names: list[str], actual: Indices, predicted: Indices) -> dict[str, Any]:
    """Score each row's set of labels. A row counts as accurate when the whole set is right."""

    def count_labels(rows: Iterable[Iterable[int]]) -> np.ndarray:
        return np.bincount(np.fromiter(chain.from_iterable(rows), int), minlength=len(names))

    pairs = [(set(first), set(second)) for first, second in zip(actual, predicted, strict=True)]
    right = count_labels(a & b for a, b in pairs)
    counts = np.stack([right, count_labels(predicted), count_labels(actual)], axis=1)
    classes = {name: f1_report(*row) for name, row in zip(names, counts, strict=True)}
    seen = [report["f1"] for report, row in zip(classes.values(), counts, strict=True) if row.any()]
    return {
        "accuracy": float(np.mean([a == b for a, b in pairs])),
        "f1": f1_report(*counts.sum(0))["f1"],
        "macro_f1": float(np.mean(seen or [0])),
        "classes": classes,
    }


def class_scores(names: list[str], actual: np.ndarray, predicted: np.ndarray) -> dict[str, object]:
    """Score a multi-class classifier.

    With two classes, `f1` is that of the positive class, which `f1_label` names. With more, it is
    macro F1. The main score comes first: `accuracy`, or `macro_f1` if one class has most rows.
    """
    report = label_scores(names, actual[:, None].tolist(), predicted[:, None].tolist())
    report["f1"] = report["macro_f1"]
    if len(names) == 2:
        positive = names[positive_of(names, actual)]
        report["f1"] = report["classes"][positive]["f1"]
        report["f1_label"] = positive
    low, high = wilson(np.sum(actual == predicted), len(actual))
    report["accuracy_interval"] = [float(low), float(high)]
    if SKEWED < np.bincount(actual).max() / len(actual) < 1:
        report = {"macro_f1": report["macro_f1"]} | report
        report["macro_f1_interval"] = _macro_f1_interval(actual, predicted, len(names))
    pairs = Counter(zip(actual.tolist(), predicted.tolist(), strict=True))
    if len(names) <= MOST_IN_MATRIX:
        report["confusion"] = _confusion_matrix(pairs, len(names))
    else:
        report["confusions"] = _commonest_confusions(pairs, names)
    return report


def _confusion_matrix(pairs: Counter[tuple[int, int]], classes: int) -> list[list[int]]:
    """Lay the counts out with a row for each true class, and a column for each predicted one."""
    matrix = []
    for actual in range(classes):
        matrix.append([pairs[actual, predicted] for predicted in range(classes)])
    return matrix


def _commonest_confusions(
    pairs: Counter[tuple[int, int]], names: list[str]
) -> list[dict[str, object]]:
    confusions: list[dict[str, object]] = []
    for (actual, predicted), rows in pairs.most_common():
        if actual != predicted:
            confusions.append({"label": names[actual], "predicted": names[predicted], "rows": rows})
    return confusions[:CONFUSIONS]


def _macro_f1_interval(actual: np.ndarray, predicted: np.ndarray, classes: int) -> list[float]:
    """Average the classes' intervals. A class's F1 is 2 J / (1 + J), for its Jaccard index J."""
    both = np.bincount(actual[actual == predicted], minlength=classes)
    either = np.bincount(np.r_[actual, predicted], minlength=classes) - both
    ends = wilson(both[either > 0], either[either > 0])
    return [float(np.mean(2 * end / (1 + end))) for end in ends]


def macro_f1_difference(ours: np.ndarray, theirs: np.ndarray) -> list[float]:
    """Compute the interval of a difference in macro F1, from true and predicted classes.

    The row that is added at each end is of the rarest class, which moves the score the most.
    """
    rows = np.c_[ours, theirs].astype(int)
    sizes = np.bincount(rows[:, 0])[rows[:, 0]]
    our_rare, _, their_rare, _ = rows[sizes.argmin()]
    our_common, _, their_common, _ = rows[sizes.argmax()]
    worst = [our_rare, our_common, their_rare, their_rare]
    best = [our_rare, our_rare, their_rare, their_common]
    return paired_interval(rows, _macro_f1, worst, best)


def _macro_f1(rows: np.ndarray, weights: np.ndarray) -> float:
    actual, predicted = rows.T
    either = np.bincount(np.r_[actual, predicted], np.r_[weights, weights])
    right = np.bincount(actual, weights * (actual == predicted), len(either))
    return float(np.mean(2 * right[either > 0] / either[either > 0]))


def regression_scores(actual: np.ndarray, predicted: np.ndarray) -> dict[str, object]:
    return {
        **correlations(actual, predicted),
        "mean_squared_error": float(np.mean((actual - predicted) ** 2)),
        "pearson_interval": correlation_interval(np.c_[actual, predicted], pearson),
    }


def abridged(report: dict[str, Any]) -> dict[str, object]:
    """Shorten a report for reading: of very many classes, keep those with the most missed rows."""
    if "classes" not in report:  # but the reports of its heads may have them
        shortened = dict(report)
        for key, value in report.items():
            if isinstance(value, dict):
                shortened[key] = abridged(value)
        return shortened
    classes = report["classes"]
    if len(classes) <= MOST_CLASSES:
        return report
    worst = sorted(classes.items(), key=lambda item: (item[1]["recall"] - 1) * item[1]["support"])
    return report | {"classes": dict(worst[:WORST]), "classes_left_out": len(classes) - WORST}


class Reliability:
    """Accumulates the expected calibration error (ECE): the gap between confidence and accuracy."""

    def __init__(self) -> None:
        self.gaps = np.zeros(BINS)
        self.count = 0

    def add(self, scores: Sequence[float], came_true: Sequence[bool] | np.ndarray) -> None:
        bins = np.minimum(np.multiply(scores, BINS).astype(int), BINS - 1)
        self.gaps += np.bincount(bins, np.subtract(scores, came_true), BINS)
        self.count += len(scores)

    @property
    def error(self) -> float:
        return float(np.abs(self.gaps).sum() / max(self.count, 1))


def best_threshold(scores: np.ndarray, present: np.ndarray) -> float:
    """Find the threshold with the best F1. It lies halfway between two neighbouring scores."""
    if present.sum() < FEWEST:
        return 0.5
    order = np.argsort(-scores)
    ranked = scores[order]
    below = np.append(ranked[1:], 0)
    f1 = np.cumsum(present[order]) / (np.arange(len(order)) + 1 + present.sum())
    best = np.argmax(np.where(ranked > below, f1, 0))
    return float(ranked[best] + below[best]) / 2
