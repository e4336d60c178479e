"""Comparing two models on the same rows: a paired interval, and the rows that changed."""

import logging
from collections.abc import Iterator, Mapping
from typing import NamedTuple, cast

import numpy as np

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.types import Report, figure
from keras_bert_layers.errors import InputError, argument, first_few
from keras_bert_layers.metrics.outcomes import Outcome, Outcomes
from keras_bert_layers.tasks.task import Scored, Task

log = logging.getLogger(__name__)

ROUNDING = 1e-5  # the most by which a model and its own export differ on a row
CHANGES = ("broken", "worse", "fixed", "better", "still wrong")  # in the order of a file
CHANGE_COLUMNS = ("label", "predicted", "against", "change", "gain")


class Change(NamedTuple):
    """A row on which two models differ. `kind` is one of `CHANGES`."""

    ours: Outcome
    theirs: Outcome
    kind: str

    @property
    def gain(self) -> float:
        return self.ours.merit - self.theirs.merit

    def cells(self) -> dict[str, object]:
        cells = self.ours.label, self.ours.predicted, self.theirs.predicted, self.kind, self.gain
        return dict(zip(CHANGE_COLUMNS, cells, strict=True))


class Comparison(NamedTuple):
    """What a report gains, and the rows that changed: by their numbers, the broken ones first."""

    report: Report
    rows: dict[int, dict[str, object]]
    columns: list[str]


def cannot_compare(cause: str) -> InputError:
    return InputError(f"The model cannot be compared with that of {argument('against')}: {cause}")


def require_same_task(ours: Task, theirs: Task) -> None:
    if ours.name != theirs.name:
        raise cannot_compare(f"its task is {ours.name}, and the other's is {theirs.name}.")
    if "against" in ours.nested:
        raise cannot_compare("the report's `against` would hide the head of that name.")
    if set(ours.nested) != set(theirs.nested):
        heads = first_few(ours.nested), first_few(theirs.nested)
        raise cannot_compare(f"its heads are {heads[0]}, and the other's are {heads[1]}.")


def require_same_rows(ours: Rows, theirs: Rows) -> None:
    if ours.lines != theirs.lines:
        raise cannot_compare(
            f"they read different rows of {ours.origin.name}, {len(ours):,} and {len(theirs):,}."
        )


def compare(rows: Rows, ours: Scored, theirs: Scored) -> Comparison:
    """Compare each main score. The report has the layout of the models' own reports."""
    if not ours.outcomes or ours.outcomes.keys() != theirs.outcomes.keys():
        raise cannot_compare("they have no score in common that is made up row by row.")
    report: Report = {}
    changes: dict[str, list[Change]] = {}
    inputs: list[str] = []
    for part in ours.outcomes:
        own = ours.outcomes[part]()
        other = theirs.outcomes[part]()
        _require_paired(rows, own, other)
        changes[part] = list(_changes(own, other))
        inputs = list(own.each[0].asked)
        scores = [figure(_part_of(scored.report, part), own.score) for scored in (ours, theirs)]
        difference = _difference(part, scores[0], scores[1], own, other)
        if not isinstance(own.each[0].predicted, float):
            for kind in ("fixed", "broken"):
                difference[kind] = sum(change.kind == kind for change in changes[part])
        report |= {part: difference} if part else difference
    columns = list(changes) if len(changes) > 1 else list(CHANGE_COLUMNS)
    return Comparison(report, _changed_rows(changes), [*inputs, *columns])


def _part_of(report: Report, part: str) -> Report:
    return cast(Report, report[part]) if part else report


def _require_paired(rows: Rows, ours: Outcomes, theirs: Outcomes) -> None:
    """Check that both have the same score, of the same rows, with the same true labels."""
    if ours.score != theirs.score:
        raise cannot_compare(f"its main score is {ours.score}, and the other's is {theirs.score}.")
    if [x.row for x in ours.each] != [x.row for x in theirs.each]:
        raise cannot_compare(
            f"its {ours.score} is on {len(ours.each):,} rows, and the other's on different ones. "
            "Leave out the rows whose label only one of them has."
        )
    their_names = {name for outcome in theirs.each for name in outcome.names}
    for own, other in zip(ours.each, theirs.each, strict=True):
        if own.row is not None and (set(own.names) - set(other.names)) & their_names:
            place = f"{rows.origin.unit} {rows.lines[own.row]}"
            raise cannot_compare(
                f"it takes the label of {place} for {first_few(sorted(own.names))}, and the other "
                f"for {first_few(sorted(other.names))}. Name the numbers with {argument('labels')}."
            )


def _difference(part: str, score: float, other: float, ours: Outcomes, theirs: Outcomes) -> Report:
    values = [np.array([x.values for x in side.each], float) for side in (ours, theirs)]
    low, high = ours.difference(values[0], values[1])
    verdict = "no clear difference"
    said = "is not clearly better or worse than"
    if low > 0 or high < 0:
        verdict = "better" if low > 0 else "worse"
        said = f"is {verdict} than"
    log.info(
        "The model %s the other: %s is %.4f against %.4f. The difference's 95%% interval is %+.4f "
        "to %+.4f.",
        *(said, f"{part} {ours.score}".strip(), score, other, low, high),
    )
    return {
        ours.score: other,
        "difference": score - other,
        "difference_interval": [low, high],
        "verdict": verdict,
    }


def _changes(ours: Outcomes, theirs: Outcomes) -> Iterator[Change]:
    pairs = list(zip(ours.each, theirs.each, strict=True))
    our_names = {}  # as when one model's labels are 0 and 1, and the other's are named
    for own, other in pairs:
        if own.names and isinstance(other.label, str):
            our_names[other.label] = own.label
    for own, other in pairs:
        kind = _kind_of_change(own, other, our_names)
        if kind:
            yield Change(own, other, kind)


def _kind_of_change(ours: Outcome, theirs: Outcome, our_names: Mapping[str, object]) -> str | None:
    if ours.right != theirs.right:
        return "fixed" if ours.right else "broken"
    if abs(ours.merit - theirs.merit) > ROUNDING:
        return "better" if ours.merit > theirs.merit else "worse"
    if ours.right or isinstance(ours.predicted, float):
        return None
    other = theirs.predicted
    if isinstance(other, str):
        other = our_names.get(other, other)
    return None if ours.predicted == other else "still wrong"


def _changed_rows(changes: Mapping[str, list[Change]]) -> dict[int, dict[str, object]]:
    """Lay the changes out for a file. Of several heads, each has its own under its name."""
    every = [(change, part) for part, own in changes.items() for change in own]
    every.sort(key=lambda item: (CHANGES.index(item[0].kind), -abs(item[0].gain)))
    rows: dict[int, dict[str, object]] = {}
    for change, part in every:
        if change.ours.row is None:
            continue
        row = rows.setdefault(change.ours.row, dict(change.ours.asked))
        if len(changes) == 1:
            row |= change.cells()
            continue
        for name in changes:
            row.setdefault(name, None)
        row[part] = change.cells()
    return rows
