"""Each head's own report, on the rows that have its labels."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple, Self

from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.metrics.agreement import Agreement
from keras_bert_layers.tasks.task import Predict, Scored, Task
from keras_bert_layers.workflows.multitask.learning import rows_of

POOR = 0.95


class _OneHead(NamedTuple):
    whole: Predict
    name: str

    def stream(self, rows: Iterable[Row]) -> Iterator[Row]:
        for answer in self.whole.stream(rows):
            yield answer[self.name] | ({"truncated": True} if "truncated" in answer else {})

    def with_prompt(self, name: str | None) -> Self:
        return self._replace(whole=self.whole.with_prompt(name))

    def with_arrays(self) -> "_OneHead":
        return self

    def including(self, *outputs: str) -> Self:
        """Only a classifier of pairs asks for more outputs, and no head is one."""
        return self


def score(rows: Rows, heads: Mapping[str, Task], predict: Predict) -> Scored:
    """A row that is wrong has each head's mistake under its name, or None."""
    report: Row = {}
    errors: dict[int, Row] = {}
    collapses: dict[str, Hashable] = {}
    for name, task in heads.items():
        numbers, own = rows_of(rows, name)
        if not numbers:
            continue
        report[name], wrong, _, collapsed = task.score(own, _OneHead(predict, name))
        collapses |= {f"head {name}": answer for answer in collapsed.values()}
        for at, mistake in wrong.items():
            blank = {"text": rows["text"][numbers[at]], **dict.fromkeys(heads), "confidence": 0.0}
            error = errors.setdefault(numbers[at], blank)
            error[name] = {key: x for key, x in mistake.items() if key != "text"}
            error["confidence"] = max(error["confidence"], mistake["confidence"])
    return Scored(report | {"rows": len(rows)}, errors, ("text", *heads, "confidence"), collapses)


def worst_of(heads: Mapping[str, Agreement]) -> Agreement:
    """Heads have limits of their own, so each one's shortfall is scaled to the same limit."""

    def worst(first: list[Row], second: list[Row]) -> float:
        shortfalls = (
            (1 - own.score([x[name] for x in first], [x[name] for x in second])) / (1 - own.poor)
            for name, own in heads.items()
        )
        return 1 - (1 - POOR) * max(shortfalls)

    return Agreement(f"worst head's agreement, scaled to a limit of {POOR}", worst, POOR)
