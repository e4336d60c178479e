"""Each head's own report, on the rows that have its labels."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self, cast

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.types import Answer, Report, Row, figure
from keras_bert_layers.metrics.agreement import Agreement
from keras_bert_layers.metrics.outcomes import Outcomes
from keras_bert_layers.tasks.task import Mistake, Predict, Scored, Task
from keras_bert_layers.workflows.multitask.learning import rows_of

POOR = 0.95  # the agreement below which two models are said to differ


class _OneHead(NamedTuple):
    """Gives one head's part of each answer."""

    whole: Predict
    name: str

    def stream(self, rows: Iterable[Row]) -> Iterator[Answer]:
        for answer in self.whole.stream(rows):
            own = _of_head(answer, self.name).copy()
            if "truncated" in answer:
                own["truncated"] = True
            yield own

    def with_prompt(self, name: str | None) -> Self:
        return self._replace(whole=self.whole.with_prompt(name))

    def with_arrays(self) -> Self:
        return self

    def including(self, *outputs: str) -> Self:
        """Only a classifier of pairs asks for more outputs, and no head is one."""
        return self


def _of_head(answer: Mapping[str, object], head: str) -> Answer:
    return cast(Answer, answer[head])


def score(rows: Rows, heads: Mapping[str, Task], predict: Predict) -> Scored:
    """Score each head. A row that is wrong has each head's mistake under its name, or None."""
    report: Report = {}
    errors: dict[int, Mistake] = {}
    collapses: dict[str, Hashable] = {}
    outcomes = {}
    for name, task in heads.items():
        numbers, own = rows_of(rows, name)
        if not numbers:
            continue
        scored = task.score(own, _OneHead(predict, name))
        report[name] = scored.report
        if scored.outcomes:
            outcomes[name] = partial(_among_all, scored.outcomes[""], numbers)
        collapses |= {f"head {name}": answer for answer in scored.collapses.values()}
        for index, mistake in scored.errors.items():
            row = numbers[index]
            blank = {"text": rows["text"][row], **dict.fromkeys(heads), "confidence": 0.0}
            error = errors.setdefault(row, blank)
            error[name] = {key: x for key, x in mistake.items() if key != "text"}
            error["confidence"] = max(figure(error, "confidence"), figure(mistake, "confidence"))
    report["rows"] = len(rows)
    return Scored(report, errors, ("text", *heads, "confidence"), collapses, outcomes)


def _among_all(outcomes: Callable[[], Outcomes], numbers: list[int]) -> Outcomes:
    return outcomes().renumbered(numbers)


def worst_of(heads: Mapping[str, Agreement]) -> Agreement:
    """Return the worst head's agreement. Each has its own limit, so all are scaled to `POOR`."""

    def worst(first: Sequence[Answer], second: Sequence[Answer]) -> float:
        shortfalls = []
        for name, agreement in heads.items():
            ours = [_of_head(answer, name) for answer in first]
            theirs = [_of_head(answer, name) for answer in second]
            shortfalls.append((1 - agreement.score(ours, theirs)) / (1 - agreement.poor))
        return 1 - (1 - POOR) * max(shortfalls)

    return Agreement(f"worst head's agreement, scaled to a limit of {POOR}", worst, POOR)
