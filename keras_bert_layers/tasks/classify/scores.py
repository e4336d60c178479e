"""A classifier's report, and its mistakes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from keras_bert_layers.data.cells import as_text
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.metrics.classes import (
    Reliability,
    class_scores,
    f1_interval,
    label_scores,
    regression_scores,
)
from keras_bert_layers.tasks.classify.labels import MULTI_CLASS, MULTI_LABEL, REGRESSION
from keras_bert_layers.tasks.task import Scored, collapse


def score(
    rows: Rows, answers: Iterable[Row], kind: str, names: list[str], raw_logit: bool = False
) -> Scored:
    """`f1` is the positive label's for two classes, macro for more, and micro for multi-label."""
    asked, actual, reliability = rows.records("text", "text_pair"), rows["target"], Reliability()
    index = {name: position for position, name in enumerate(names)}
    predicted, errors, truncated = list[Any](), {}, 0
    odds = raw_logit and 0 <= min(actual) <= max(actual) <= 1  # such labels are probabilities
    label: Any
    for row, (right, answer) in enumerate(zip(actual, answers, strict=True)):
        truncated += "truncated" in answer
        if kind == REGRESSION:
            found = answer["score"]
            predicted.append(0.5 + 0.5 * math.tanh(found / 2) if odds else found)
            label, sure = float(f"{right:.7g}"), abs(predicted[-1] - right)
        elif kind == MULTI_LABEL:
            predicted.append([index[name] for name in answer["labels"]])
            label, found = [names[i] for i in right], sorted(answer["labels"], key=names.index)
            reliability.add([*answer["scores"].values()], np.isin(np.arange(len(names)), right))
            wrong = {*label} ^ {*found}
            sure = max((abs(answer["scores"][x] - (x in label)) for x in wrong), default=0)
        else:
            predicted.append(index[answer["label"]])
            label, found, sure = names[right], answer["label"], answer["score"]
            reliability.add([sure], [found == label])
        if found != label:
            errors[row] = asked[row] | {"label": label, "predicted": found, "confidence": sure}
    collapses = {}
    if kind == REGRESSION:
        report = regression_scores(np.array(actual), np.array(predicted))
    elif kind == MULTI_LABEL:
        given = (tuple(names[i] for i in row) for row in predicted)
        collapses = collapse(given, map(tuple, actual))
        report = label_scores(names, actual, predicted)
        report |= f1_interval(zip(actual, predicted, strict=True))
    else:
        collapses = collapse((names[i] for i in predicted), actual)
        report = class_scores(names, np.array(actual), np.array(predicted))
    report |= {} if kind == REGRESSION else {"calibration_error": reliability.error}
    columns = *asked[0], "label", "predicted", "confidence"
    report |= {"rows": len(rows), "truncated": truncated}
    return Scored(report, errors, columns, collapses)


def score_abstaining(rows: Rows, answers: Sequence[Row], names: list[str]) -> Scored:
    """The usual scores on the rows with a label of the model's, and then how well it abstains."""
    known = [row for row, target in enumerate(rows["target"]) if target != IGNORED]
    report, wrong, columns, collapses = score(
        rows.take(known), (answers[n] for n in known), MULTI_CLASS, names
    )
    answered = np.array([not answer["abstained"] for answer in answers])
    unknown = np.equal(rows["target"], IGNORED)
    report |= {"rows": len(rows), "truncated": sum("truncated" in answer for answer in answers)}
    right = are_right(rows, answers, names)[answered]
    report |= {"coverage": float(answered.mean())}
    report |= {"precision": float(right.mean()) if len(right) else 0.0}
    report |= {"to_decline": int(unknown.sum()), "declined": int((unknown & ~answered).sum())}

    errors, asked = (
        {known[n]: x for n, x in wrong.items()},
        rows.records("text", "text_pair", "label"),
    )
    for row in np.flatnonzero(unknown & answered).tolist():
        found = {"predicted": answers[row]["label"], "confidence": answers[row]["score"]}
        errors[row] = asked[row] | {"label": as_text(asked[row]["label"])} | found
    errors = {n: error | {"abstained": answers[n]["abstained"]} for n, error in errors.items()}
    return Scored(report, errors, (*columns, "abstained"), collapses)


def are_right(rows: Rows, answers: Sequence[Row], names: list[str]) -> np.ndarray:
    index = {name: position for position, name in enumerate(names)}
    return np.equal(rows["target"], [index[answer["label"]] for answer in answers])
