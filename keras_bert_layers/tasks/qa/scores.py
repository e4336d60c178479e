"""SQuAD's exact match and F1 (Rajpurkar et al. 2016), by character for Chinese."""

import re

from keras_bert_layers.data.squad import Question
from keras_bert_layers.metrics.squad import answer_scores
from keras_bert_layers.tasks.qa.model import QuestionAnswerer
from keras_bert_layers.tasks.spec import Predict, Scored
from keras_bert_layers.text.sentences import CHINESE

_CHINESE = re.compile(f"[{CHINESE}]")


def score(model: QuestionAnswerer, data: list[Question], predict: Predict) -> Scored:
    rows = predict(question=[row.question for row in data], context=[row.context for row in data])
    pairs, errors = [], []
    for row, asked in zip(rows, data, strict=True):
        chinese = bool(_CHINESE.search(asked.question))
        pairs.append(answer_scores(row["answer"], [a.text for a in asked.answers], chinese))
        if not pairs[-1][0]:
            given = {"id": asked.id, "question": asked.question, "context": asked.context}
            given_answers = {"answers": [*dict.fromkeys(a.text for a in asked.answers)]}
            found = {"predicted": row["answer"], "f1": pairs[-1][1], "confidence": row["score"]}
            errors.append(given | given_answers | found)
    exact, f1 = (sum(column) / len(pairs) for column in zip(*pairs, strict=True))
    truncated = sum("truncated" in row for row in rows)
    report = {"exact_match": exact, "f1": f1, "rows": len(pairs), "truncated": truncated}
    columns = "id", "question", "context", "answers", "predicted", "f1", "confidence"
    return Scored(report, errors, columns)
