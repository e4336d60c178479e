from typing import Any

import numpy as np

from keras_bert_layers.data.columns import Labelled
from keras_bert_layers.data.names import Row
from keras_bert_layers.metrics.agreement import Agreement, same
from keras_bert_layers.metrics.classes import (
    Reliability,
    class_scores,
    label_scores,
    regression_scores,
)
from keras_bert_layers.metrics.ranking import correlations, reranked
from keras_bert_layers.tasks.classify.calibration import answers_to, rows_of
from keras_bert_layers.tasks.classify.labels import encode_targets
from keras_bert_layers.tasks.classify.model import Classifier
from keras_bert_layers.tasks.scoring import warn_of_collapse
from keras_bert_layers.tasks.spec import Options, Predict, Scored


def main_score(model: Classifier, data: Labelled) -> str:
    return {"multi-class": "accuracy", "multi-label": "f1", "regression": "pearson"}[model.kind]


def agreement(options: Options) -> Agreement:
    def rank_correlation(*sides: list[Row]) -> float:
        scores = (np.array([row["score"] for row in rows]) for rows in sides)
        return correlations(*scores)["spearman"]

    if options["kind"] == "regression":
        return Agreement("rank correlation", rank_correlation, 0.99)
    return same("same labels", lambda row: set(row.get("labels", [row.get("label")])), 0.97)


def score(model: Classifier, data: Labelled, predict: Predict) -> Scored:
    """`f1` is the second label's for two classes, macro for more, and micro for multi-label."""
    answers, reliability = answers_to(rows := rows_of(data), predict), Reliability()
    actual, names = encode_targets(data, model.kind, model.labels), model.labels
    index = {name: position for position, name in enumerate(names)}
    predicted, errors, truncated, likeness = list[Any](), [], 0, []
    label: Any
    for line, row, right, answer in zip(data.lines, rows, actual, answers, strict=True):
        truncated += "truncated" in answer
        if model.kind == "regression":
            predicted.append(found := answer["score"])
            label, sure = float(f"{right:.7g}"), abs(found - float(right))
        elif model.kind == "multi-label":
            predicted.append([index[name] for name in answer["labels"]])
            label, found = [names[i] for i in right], sorted(answer["labels"], key=names.index)
            reliability.add([*answer["scores"].values()], np.isin(np.arange(len(names)), right))
            sure = max(
                (abs(answer["scores"][x] - (x in label)) for x in {*label} ^ {*found}), default=0
            )
        else:
            predicted.append(index[answer["label"]])
            label, found, sure = names[right], answer["label"], answer["score"]
            reliability.add([sure], [found == label])
        likeness.append(answer["scores"][names[-1]] if "scores" in answer else answer["score"])
        if found != label:
            mistake = {"label": label, "predicted": found, "confidence": sure}
            errors.append({data.unit: line} | row | mistake)

    if model.kind == "regression":
        scores = np.array(predicted)
        if model.logit and not model.sigmoid and 0 <= actual.min() <= actual.max() <= 1:
            scores = 0.5 + 0.5 * np.tanh(scores / 2)  # the sigmoid, which is what the labels mean
        report = regression_scores(actual, scores)
    elif model.kind == "multi-label":
        warn_of_collapse((tuple(names[i] for i in row) for row in predicted), map(tuple, actual))
        report = label_scores(names, actual, predicted)
    else:
        warn_of_collapse((names[i] for i in predicted), actual)
        report = class_scores(names, actual, np.array(predicted))
    if data.text_pair and len(names) <= 2 and model.kind != "multi-label":
        report |= reranked(data.text, actual, np.array(likeness))
    report |= {} if model.kind == "regression" else {"calibration_error": reliability.error}
    columns = data.unit, *rows[0], "label", "predicted", "confidence"
    return Scored(report | {"rows": len(rows), "truncated": truncated}, errors, columns)
