"""SQuAD's exact match and F1 (Rajpurkar et al. 2016), by character for Chinese."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

from keras_bert_layers.files.squad import Question
from keras_bert_layers.tasks.qa.model import QuestionAnswerer
from keras_bert_layers.tasks.scoring import f1_report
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


def answer_scores(predicted: str, answers: Sequence[str], chinese: bool) -> tuple[float, float]:
    """Exact match and F1, each against the reference answer that suits it best."""
    guess = _units(predicted, chinese)
    references = [units for answer in answers if (units := _units(answer, chinese))] or [[]]
    if guess in references:
        return 1.0, 1.0
    shared = [((Counter(guess) & Counter(units)).total(), len(units)) for units in references]
    return 0.0, max(f1_report(common, len(guess), size)["f1"] for common, size in shared)


def _units(text: str, chinese: bool) -> list[str]:
    text = text.lower().translate(dict.fromkeys(map(ord, string.punctuation)))
    if chinese:
        text = "".join(c for c in text if not unicodedata.category(c).startswith("P"))
        return _CHINESE.sub(r" \g<0> ", text).split()
    return re.sub(r"\b(a|an|the)\b", " ", text).split()
