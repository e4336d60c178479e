"""Extractive question answering."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import argument, quote
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.fitting.losses import CrossEntropy
from keras_bert_layers.fitting.objectives import Objective, OutputLosses
from keras_bert_layers.layers.pooling import PADDING_LOGIT, SpanLogits
from keras_bert_layers.metrics.agreement import Agreement, same
from keras_bert_layers.metrics.intervals import share_interval
from keras_bert_layers.metrics.squad import answer_scores
from keras_bert_layers.tasks.body import Body
from keras_bert_layers.tasks.options import Need, Options
from keras_bert_layers.tasks.qa import answers, examples
from keras_bert_layers.tasks.qa.answers import OUTPUTS
from keras_bert_layers.tasks.qa.options import QuestionOptions
from keras_bert_layers.tasks.qa.reading import AnswerLabels
from keras_bert_layers.tasks.qa.stored import STORED
from keras_bert_layers.tasks.task import (
    DEFAULT,
    Axis,
    Output,
    Predict,
    Prepared,
    Scored,
    Setup,
    Task,
    Tensors,
    answers_to,
)
from keras_bert_layers.text.sentences import HAS_CHINESE
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class AnswerQuestions(QuestionOptions, Task):
    """A target is a question's answers, perhaps none."""

    outputs: ClassVar = dict.fromkeys(OUTPUTS, Output((Axis.ROW, Axis.TOKEN), PADDING_LOGIT))
    label = AnswerLabels()
    stored = STORED
    pipeline_tag = "question-answering"
    default_length = 384

    def build(self, body: Body) -> Tensors:
        states = body.for_tokens(body.states())
        both = body.logits(2, "span")(states)
        logits = SpanLogits(dtype="float32")(both, body.inputs["padding_mask"])
        return dict(zip(OUTPUTS, logits, strict=True))

    def suited_to(self, rows: Rows, flags: Options) -> Self:
        unanswered = sum(not found for found in rows["label"])
        log.info("%d questions, of which %d have no answer.", len(rows), unanswered)
        for row in rows.first().records("question", "context", "label"):
            answer = quote(row["label"][0].text) if row["label"] else "none"
            log.info("  %s + %s -> %s", quote(row["question"]), quote(row["context"]), answer)
        return self

    def needs(self, rows: Rows, tokenizer: Tokenizer, new: bool) -> list[Need]:
        texts = [found[0].text for found in rows["label"] if found]
        sizes = tokenizer.split(texts or [""], special_tokens=False).ids.row_lengths()
        longest = max(self.max_answer_length, int(np.percentile(sizes, 98)))
        found = [Need("max_answer_length", longest, "Some answers are long")]
        if len(texts) < len(rows):
            found.append(Need("allow_no_answer", True, "Some questions have no answer"))
        elif new:
            found.append(Need("allow_no_answer", False, "Every question has an answer"))
        return found

    def with_targets(self, rows: Rows) -> Rows:
        return rows.adding(target=rows["label"])

    def examples(self, rows: Rows, tokenizer: Tokenizer) -> Examples:
        return examples.in_windows(rows, tokenizer, self.max_length or tokenizer.max_length)

    def objective(self) -> Objective:
        return OutputLosses({name: CrossEntropy() for name in OUTPUTS}, dict.fromkeys(OUTPUTS, 0.5))

    def signatures(self) -> dict[str, tuple[str, ...]]:
        return {DEFAULT: ("question", "context")}

    def prepare(self, setup: Setup, texts: Tensors) -> Prepared:
        question, context = texts["question"], texts["context"]
        cut = answers.make_windows(setup.tokenizer, question, context, setup.max_length)
        return Prepared(cut.inputs, cut.truncated, (cut, context))

    def finish(self, setup: Setup, outputs: Tensors, prepared: Prepared) -> Tensors:
        (cut, context), may_abstain = prepared.kept, bool(self.allow_no_answer)
        return answers.best(outputs, cut, context, self.max_answer_length, may_abstain)

    def decode(self, answer: Row, asked: Row) -> Row:
        return {name: answer[name] for name in ("answer", "start", "end", "score")}

    def score(self, rows: Rows, predict: Predict) -> Scored:
        asked, pairs, errors, truncated = rows.records("question", "context"), [], {}, 0
        columns = ("id", "question", "context", "answers", "predicted", "f1", "confidence")
        if self.allow_no_answer is None and not all(rows["target"]):
            log.warning(
                "Some questions have no answer, and this model always gives one. If it was trained "
                "on such questions elsewhere, give %s.",
                argument("allow_no_answer", True),
            )
        ids = rows.get("id") or rows.lines
        for row, answer in enumerate(answers_to(asked, predict)):
            right = [*dict.fromkeys(found.text for found in rows["target"][row])]
            chinese = bool(HAS_CHINESE(rows["question"][row]))
            pairs.append(answer_scores(answer["answer"], right, chinese))
            truncated += "truncated" in answer
            if not pairs[-1][0]:
                found = right, answer["answer"], pairs[-1][1], answer["score"]
                errors[row] = dict(
                    zip(columns, (ids[row], *asked[row].values(), *found), strict=True)
                )
        exact, f1 = (sum(column) / len(pairs) for column in zip(*pairs, strict=True))
        report: Row = {"exact_match": exact, "f1": f1}
        report["f1_interval"] = share_interval([x for _, x in pairs])
        return Scored(report | {"rows": len(pairs), "truncated": truncated}, errors, columns)

    def main_score(self, report: Row) -> str:
        return "f1"

    def agreement(self) -> Agreement:
        return same("same answer", lambda row: row["answer"], 0.9)
