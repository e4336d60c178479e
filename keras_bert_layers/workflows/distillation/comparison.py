"""A student beside its teacher on held-out rows: after each epoch, and for the run's report."""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import argument
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.jobs.cards import plain_scores
from keras_bert_layers.jobs.overlap import Overlap, without_training_rows
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.abilities import Calibrates
from keras_bert_layers.tasks.lost_text import require_readable
from keras_bert_layers.tasks.scoring import score_rows
from keras_bert_layers.workflows.distillation.rows import inputs_of, is_labelled

log = logging.getLogger(__name__)

MOST_COMPARED = 1000
FEWEST_SCORED = 50


@dataclass(frozen=True)
class Comparison:
    """The `texts` on which the two should agree, and the rows with labels that are `scored`."""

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
        return cls(teacher, student, [inputs_of(teacher, row) for row in sample], scored, overlap)

    def score(self) -> Row:
        """By labels, if enough rows have them. Else by the teacher's answers."""
        predictor = Predictor.of(self.student)
        if len(self.scored) >= FEWEST_SCORED:
            return plain_scores(score_rows(self.student.task, self.scored, predictor).report)
        answers = list(predictor.stream(self.texts))
        return {"agreement": self.teacher.task.agreement().score(self._teachers[0], answers)}

    def main_score(self, report: Row) -> str:
        return "agreement" if "agreement" in report else self.student.task.main_score(report)

    def finish(self) -> Row:
        """Calibrate the student if its teacher is calibrated. Returns the report."""
        if 0 < len(self.scored) < FEWEST_SCORED:
            few = "The scores say little, as few held-out rows have labels: %d. Give a larger %s."
            log.warning(few, len(self.scored), argument("dev"))
        self._calibrate()
        timed = {"teacher": self._teachers, "student": self._timed_answers(self.student)}
        agreement = self.teacher.task.agreement()
        value = agreement.score(timed["teacher"][0], timed["student"][0])
        measured = {"measure": agreement.measure, "value": value, "rows": len(self.texts)}
        report: Row = {"agreement": measured}
        for name, model in {"teacher": self.teacher, "student": self.student}.items():
            side: Row = {"parameters": int(model.count_params()), "rows_per_second": timed[name][1]}
            if self.scored:
                scored = score_rows(model.task, self.scored, Predictor.of(model))
                scored.warn_of_collapse()
                side |= plain_scores(scored.report)
            report[name] = side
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
    def _teachers(self) -> tuple[list[Row], float]:
        return self._timed_answers(self.teacher)

    def _timed_answers(self, model: TaskModel) -> tuple[list[Row], float]:
        """With how many rows it answers in a second."""
        predictor = Predictor.of(model)
        list(predictor.stream(self.texts[:8]))  # which traces its graph
        began = time.perf_counter()
        answers = list(predictor.stream(self.texts))
        return answers, round(len(self.texts) / (time.perf_counter() - began), 1)
