"""Extractive question answering."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.types import Answer, Report, Row
from keras_bert_layers.errors import argument, quote
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.fitting.losses import CrossEntropy
from keras_bert_layers.fitting.objectives import Objective, OutputLosses
from keras_bert_layers.layers.pooling import PADDING_LOGIT, SpanLogits
from keras_bert_layers.metrics.agreement import Agreement, same
from keras_bert_layers.metrics.intervals import share_interval
from keras_bert_layers.metrics.outcomes import Outcome, Outcomes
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
    TensorRow,
    Tensors,
    answers_to,
)
from keras_bert_layers.text.sentences import HAS_CHINESE
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

MISTAKE_COLUMNS = ("id", "question", "context", "answers", "predicted", "f1", "confidence")


@dataclass(frozen=True, kw_only=True)
class AnswerQuestions(QuestionOptions, Task):
    """A target is a question's answers, perhaps none."""

    outputs: ClassVar = dict.fromkeys(OUTPUTS, Output((Axis.ROW, Axis.TOKEN), PADDING_LOGIT))
    label = AnswerLabels()
    stored = STORED
    pipeline_tag = "question-answering"
    default_length = 384
    grouped_by = "context"

    def build(self, body: Body) -> Tensors:
        states = body.for_tokens(body.states())
        both = body.logits(2, "span")(states)
        logits = SpanLogits(dtype="float32")(both, body.inputs["padding_mask"])
        return dict(zip(OUTPUTS, logits, strict=True))

    def suited_to(self, rows: Rows, flags: Options) -> Self:
        unanswered = sum(not gold for gold in rows["label"])
        log.info("%d questions, of which %d have no answer.", len(rows), unanswered)
        first = rows.first()
        for question, context, gold in zip(
            first["question"], first["context"], first["label"], strict=True
        ):
            answer = quote(gold[0].text) if gold else "none"
            log.info("  %s + %s -> %s", quote(question), quote(context), answer)
        return self

    def needs(self, rows: Rows, tokenizer: Tokenizer, new: bool) -> list[Need]:
        texts = [gold[0].text for gold in rows["label"] if gold]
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
        context = texts["context"]
        windows = answers.make_windows(
            setup.tokenizer, texts["question"], context, setup.max_length
        )
        return Prepared(windows.inputs, windows.truncated, (windows, context))

    def finish(self, setup: Setup, outputs: Tensors, prepared: Prepared) -> Tensors:
        windows, context = prepared.kept
        may_abstain = bool(self.allow_no_answer)
        return answers.best_answer(outputs, windows, context, self.max_answer_length, may_abstain)

    def decode(self, answer: TensorRow, asked: Row) -> Answer:
        return Answer(
            answer=answer["answer"], start=answer["start"], end=answer["end"], score=answer["score"]
        )

    def score(self, rows: Rows, predict: Predict) -> Scored:
        """Report SQuAD's exact match and F1. A mistake is an answer that does not match exactly."""
        if self.allow_no_answer is None and not all(rows["target"]):
            log.warning(
                "Some questions have no answer, and this model always gives one. If it was trained "
                "on such questions elsewhere, give %s.",
                argument("allow_no_answer", True),
            )
        ids = rows.get("id") or rows.lines
        exact_matches = []
        f1_scores = []
        mistakes = {}
        outcomes = []
        truncated = 0
        for row, answer in enumerate(answers_to(rows.records("question", "context"), predict)):
            question = rows["question"][row]
            gold = list(dict.fromkeys(found.text for found in rows["target"][row]))
            exact, f1 = answer_scores(answer["answer"], gold, bool(HAS_CHINESE(question)))
            exact_matches.append(exact)
            f1_scores.append(f1)
            truncated += "truncated" in answer
            asked = {"id": ids[row], "question": question, "context": rows["context"][row]}
            outcomes.append(Outcome(row, asked, gold, answer["answer"], bool(exact), f1, (f1, 1)))
            if not exact:
                cells = *asked.values(), gold, answer["answer"], f1, answer["score"]
                mistakes[row] = dict(zip(MISTAKE_COLUMNS, cells, strict=True))
        report: Report = {
            "exact_match": sum(exact_matches) / len(rows),
            "f1": sum(f1_scores) / len(rows),
            "f1_interval": share_interval(f1_scores),
            "rows": len(rows),
            "truncated": truncated,
        }
        return Scored(report, mistakes, MISTAKE_COLUMNS, {}, {"": lambda: Outcomes("f1", outcomes)})

    def main_score(self, report: Report) -> str:
        return "f1"

    def agreement(self) -> Agreement:
        return same("same answer", lambda row: row["answer"], 0.9)
