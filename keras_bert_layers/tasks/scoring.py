"""Scoring rows: by the task itself, or by a scorer that a workflow has added for such rows."""

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.tasks.inputs import checked_tensors
from keras_bert_layers.tasks.task import Predict, Scored, Task


class Scorer:
    """Scores some kinds of rows in a task's place. It may build on the task's own `score`."""

    def takes(self, task: Task, rows: Rows) -> bool:
        """Whether it scores these rows, which have any targets already."""
        raise NotImplementedError

    def check(self, task: Task, rows: Rows) -> None:
        """Raise, before any work is done, if the scores would mean nothing."""

    def score(self, task: Task, rows: Rows, predict: Predict) -> Scored:
        raise NotImplementedError


SCORERS: list[Scorer] = []  # the first that takes the rows scores them


def ready_to_score(task: Task, rows: Rows) -> Rows:
    """Return the rows with their targets. Raise if they cannot score this task."""
    checked_tensors(task.columns(), rows)  # now, while an error can name its line
    rows = task.for_scoring(rows)
    require_scorable(task, rows)
    return rows


def require_scorable(task: Task, rows: Rows) -> None:
    """Raise if some rows, which have their targets, cannot score this task."""
    scorer = _scorer_for(task, rows)
    if scorer:
        scorer.check(task, rows)


def score_rows(task: Task, rows: Rows, predict: Predict) -> Scored:
    """Answer rows that are ready to score, and report how well."""
    scorer = _scorer_for(task, rows)
    if scorer:
        return scorer.score(task, rows, predict)
    return task.score(rows, predict)


def _scorer_for(task: Task, rows: Rows) -> Scorer | None:
    return next((scorer for scorer in SCORERS if scorer.takes(task, rows)), None)
