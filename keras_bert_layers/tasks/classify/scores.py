"""A classifier's report, and its mistakes."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from keras_bert_layers.data.cells import as_text
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.types import Answer, Report, Row
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.metrics.classes import (
    Reliability,
    class_scores,
    f1_interval,
    label_scores,
    macro_f1_difference,
    regression_scores,
)
from keras_bert_layers.metrics.correlations import pearson
from keras_bert_layers.metrics.intervals import correlation_difference
from keras_bert_layers.metrics.outcomes import Outcome, Outcomes, f1_share, merit_of
from keras_bert_layers.tasks.classify.options import MULTI_CLASS, MULTI_LABEL, REGRESSION
from keras_bert_layers.tasks.task import Mistake, Scored, collapse


@dataclass
class _Tally:
    """Answers, as they are compared with their targets one by one. Only this much is kept.

    Attributes:
        predicted: each answer, in the form of a target.
        mistakes: for each wrong answer, by its row, its `label`, `predicted` and `confidence`.
    """

    names: list[str]
    predicted: list[Any] = field(default_factory=list)
    mistakes: dict[int, Mistake] = field(default_factory=dict)
    reliability: Reliability = field(default_factory=Reliability)

    def __post_init__(self) -> None:
        self.index = {name: position for position, name in enumerate(self.names)}

    def add_class(self, target: int, answer: Answer) -> None:
        label = self.names[target]
        self.reliability.add([answer["score"]], [answer["label"] == label])
        self._add(self.index[answer["label"]], label, answer["label"], answer["score"])

    def add_labels(self, target: list[int], answer: Answer) -> None:
        scores = answer["scores"]
        self.reliability.add(list(scores.values()), np.isin(np.arange(len(self.names)), target))
        labels = [self.names[index] for index in target]
        found = sorted(answer["labels"], key=self.names.index)
        wrong = set(labels) ^ set(found)
        confidence = max((abs(scores[name] - (name in labels)) for name in wrong), default=0)
        self._add([self.index[name] for name in answer["labels"]], labels, found, confidence)

    def add_score(self, target: float, answer: Answer) -> None:
        self._add_number(target, answer["score"], answer["score"])

    def add_logit(self, target: float, answer: Answer) -> None:
        """For a raw logit, whose target is a probability."""
        self._add_number(target, answer["score"], 0.5 + 0.5 * math.tanh(answer["score"] / 2))

    def _add_number(self, target: float, found: float, compared: float) -> None:
        self._add(compared, float(f"{target:.7g}"), found, abs(compared - target))

    def _add(self, predicted: object, label: object, found: object, confidence: float) -> None:
        if found != label:
            mistake = {"label": label, "predicted": found, "confidence": confidence}
            self.mistakes[len(self.predicted)] = mistake
        self.predicted.append(predicted)


def score(
    rows: Rows, answers: Iterable[Answer], kind: str, names: list[str], raw_logit: bool = False
) -> Scored:
    """`f1` is the positive label's for two classes, macro for more, and micro for multi-label."""
    actual = rows["target"]
    tally = _Tally(names)
    adders: dict[str, Callable[[Any, Answer], None]] = {
        MULTI_CLASS: tally.add_class,
        MULTI_LABEL: tally.add_labels,
        REGRESSION: tally.add_score,
    }
    if raw_logit and 0 <= min(actual) <= max(actual) <= 1:  # such labels are probabilities
        adders[REGRESSION] = tally.add_logit
    truncated = 0
    for target, answer in zip(actual, answers, strict=True):
        adders[kind](target, answer)
        truncated += "truncated" in answer

    report, collapses = _summary(kind, actual, tally)
    report |= {"rows": len(rows), "truncated": truncated}
    asked = rows.records("text", "text_pair")
    errors = {row: {**asked[row], **mistake} for row, mistake in tally.mistakes.items()}
    columns = (*asked[0], "label", "predicted", "confidence")
    if kind == MULTI_CLASS:
        outcomes = partial(_class_outcomes, asked, actual, tally, "macro_f1_interval" in report)
    elif kind == MULTI_LABEL:
        outcomes = partial(_label_outcomes, asked, actual, tally)
    else:
        outcomes = partial(_number_outcomes, asked, actual, tally)
    return Scored(report, errors, columns, collapses, {"": outcomes})


def _class_outcomes(
    asked: list[Row], actual: list[int], tally: _Tally, by_macro_f1: bool
) -> Outcomes:
    each = []
    for row, (target, found) in enumerate(zip(actual, tally.predicted, strict=True)):
        label = tally.names[target]
        right = bool(target == found)
        values = (target, found) if by_macro_f1 else (right, 1)
        shown = asked[row], label, tally.names[found]
        each.append(Outcome(row, *shown, right, float(right), values, [label]))
    if by_macro_f1:
        return Outcomes("macro_f1", each, macro_f1_difference)
    return Outcomes("accuracy", each)


def _label_outcomes(asked: list[Row], actual: list[list[int]], tally: _Tally) -> Outcomes:
    each = []
    for row, (target, found) in enumerate(zip(actual, tally.predicted, strict=True)):
        labels = sorted(tally.names[index] for index in target)
        predicted = sorted(tally.names[index] for index in found)
        share = f1_share(target, found)
        shown = asked[row], labels, predicted
        each.append(Outcome(row, *shown, labels == predicted, merit_of(*share), share, labels))
    return Outcomes("f1", each)


def _number_outcomes(asked: list[Row], actual: list[float], tally: _Tally) -> Outcomes:
    each = []
    for row, (target, found) in enumerate(zip(actual, tally.predicted, strict=True)):
        shown = asked[row], float(f"{target:.7g}"), float(found)
        each.append(Outcome(row, *shown, False, -abs(found - target), (target, found)))
    return Outcomes("pearson", each, partial(correlation_difference, correlation=pearson))


def _summary(kind: str, actual: list[Any], tally: _Tally) -> tuple[Report, dict[str, Hashable]]:
    """Return the scores, and `Scored.collapses`."""
    names = tally.names
    predicted = tally.predicted
    if kind == REGRESSION:
        return dict(regression_scores(np.array(actual), np.array(predicted))), {}
    report: Report
    if kind == MULTI_LABEL:
        given = (tuple(map(names.__getitem__, row)) for row in predicted)
        collapses = collapse(given, map(tuple, actual))
        report = dict(label_scores(names, actual, predicted))
        report |= f1_interval(zip(actual, predicted, strict=True))
    else:
        collapses = collapse((names[index] for index in predicted), actual)
        report = dict(class_scores(names, np.array(actual), np.array(predicted)))
    report["calibration_error"] = tally.reliability.error
    return report, collapses


def score_abstaining(rows: Rows, answers: Sequence[Answer], names: list[str]) -> Scored:
    """Give the usual scores on the rows with a label of the model's, and how well it abstains."""
    known = [row for row, target in enumerate(rows["target"]) if target != IGNORED]
    usual = score(rows.take(known), (answers[row] for row in known), MULTI_CLASS, names)
    answered = np.array([not answer["abstained"] for answer in answers])
    unknown = np.equal(rows["target"], IGNORED)
    right = are_right(rows, answers, names)[answered]
    report = usual.report | {
        "rows": len(rows),
        "truncated": sum("truncated" in answer for answer in answers),
        "coverage": float(answered.mean()),
        "precision": float(right.mean()) if len(right) else 0.0,
        "to_decline": int(unknown.sum()),
        "declined": int((unknown & ~answered).sum()),
    }

    errors = {known[index]: mistake for index, mistake in usual.errors.items()}
    asked = rows.records("text", "text_pair")
    for row in np.flatnonzero(unknown & answered).tolist():
        errors[row] = {
            **asked[row],
            "label": as_text(rows["label"][row]),
            "predicted": answers[row]["label"],
            "confidence": answers[row]["score"],
        }
    for row, mistake in errors.items():
        mistake["abstained"] = answers[row]["abstained"]
    outcomes = {"": lambda: usual.outcomes[""]().renumbered(known)}
    return Scored(report, errors, (*usual.columns, "abstained"), usual.collapses, outcomes)


def are_right(rows: Rows, answers: Sequence[Answer], names: list[str]) -> np.ndarray:
    """Return whether each answer of a multi-class model is its row's target."""
    index = {name: position for position, name in enumerate(names)}
    return np.equal(rows["target"], [index[answer["label"]] for answer in answers])
