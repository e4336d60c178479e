"""A student beside its teacher on held-out rows: after each epoch, and for the run's report."""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.types import Answer, Report, Row
from keras_bert_layers.errors import argument
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.jobs.overlap import Overlap, without_training_rows
from keras_bert_layers.jobs.scorers import plain_scores, score_model
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.abilities import Calibrates
from keras_bert_layers.tasks.lost_text import require_readable
from keras_bert_layers.workflows.distillation.rows import inputs_of, is_labelled

log = logging.getLogger(__name__)

MOST_COMPARED = 1000
FEWEST_SCORED = 50


class TimedAnswers(NamedTuple):
    answers: list[Answer]
    rows_per_second: float


@dataclass(frozen=True)
class Comparison:
    """A teacher and a student, with the held-out rows that are not also training rows.

    Attributes:
        texts: a sample of those rows' inputs, on which the two should agree.
        scored: the rows that have labels.
    """

    teacher: TaskModel
    student: TaskModel
    texts: Sequence[Row]
    scored: Rows
    overlap: Overlap

    @classmethod
    def of(
        cls,
        teacher: TaskModel,
        student: TaskModel,
        train: Sequence[Row],
        held_out: Sequence[Row],
        whole: Rows | None,
    ) -> Comparison:
        """`whole` are the held-out rows as they were read, if they are `scored_whole`."""
        dev = whole or Rows.of(held_out)
        require_readable(student.tokenizer, dev)
        fresh, overlap = without_training_rows(dev, Rows.of(train))
        if whole:
            held_out = fresh.records("text", "text_pair")
            scored = fresh
        else:
            held_out = [held_out[row] for row in fresh.lines]
            scored = Rows.of([row for row in held_out if is_labelled(teacher, row)])
        sample = random.Random(0).sample(held_out, min(len(held_out), MOST_COMPARED))
        texts = [inputs_of(teacher, row) for row in sample]
        return cls(teacher, student, texts, scored, overlap)

    def score(self) -> Report:
        """Score the student by labels if enough rows have them, or else by the teacher."""
        if len(self.scored) >= FEWEST_SCORED:
            return plain_scores(score_model(self.student, self.scored).report)
        answers = Predictor.of(self.student).stream(self.texts)
        return {"agreement": self._agreement(list(answers))}

    def main_score(self, report: Report) -> str:
        if "agreement" in report:
            return "agreement"
        return self.student.task.main_score(report)

    def finish(self) -> Report:
        """Calibrate the student if its teacher is calibrated. Returns the report."""
        if 0 < len(self.scored) < FEWEST_SCORED:
            few = "The scores say little, as few held-out rows have labels: %d. Give a larger %s."
            log.warning(few, len(self.scored), argument("dev"))
        self._calibrate()
        teachers = self._teachers_answers
        students = self._timed_answers(self.student)
        return {
            "agreement": {
                "measure": self.teacher.task.agreement().measure,
                "value": self._agreement(students.answers),
                "rows": len(self.texts),
            },
            "teacher": self._report_on(self.teacher, teachers.rows_per_second),
            "student": self._report_on(self.student, students.rows_per_second),
        }

    def _agreement(self, answers: list[Answer]) -> float:
        return self.teacher.task.agreement().score(self._teachers_answers.answers, answers)

    def _report_on(self, model: TaskModel, rows_per_second: float) -> Report:
        report: Report = {
            "parameters": int(model.count_params()),
            "rows_per_second": rows_per_second,
        }
        if self.scored:
            scored = score_model(model, self.scored)
            scored.warn_of_collapse()
            report |= plain_scores(scored.report)
        return report

    def _calibrate(self) -> None:
        task = self.teacher.task
        if not (isinstance(task, Calibrates) and task.is_calibrated()):
            return
        if len(self.scored) < FEWEST_SCORED or self.overlap.is_whole:
            return
        log.info("The teacher is calibrated, so the student is too, on the held-out labels.")
        student = self.student
        assert isinstance(student.task, Calibrates)
        student.task = student.task.calibrated(self.scored, Predictor.of(student))

    @cached_property
    def _teachers_answers(self) -> TimedAnswers:
        return self._timed_answers(self.teacher)

    def _timed_answers(self, model: TaskModel) -> TimedAnswers:
        predictor = Predictor.of(model)
        list(predictor.stream(self.texts[:8]))  # which traces its graph
        began = time.perf_counter()
        answers = list(predictor.stream(self.texts))
        seconds = time.perf_counter() - began
        return TimedAnswers(answers, round(len(self.texts) / seconds, 1))
