"""The three kinds of dict that pass between the floors: a row, an answer and a report.

Code that looks a key up by a computed name takes a `Mapping[str, object]`, which all three are.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict, cast


class Row(TypedDict, total=False):
    """One row of data, by role. A user's own model adds a key for each of its further inputs."""

    text: str
    text_pair: str
    negative: str
    question: str
    context: str
    words: Sequence[str]
    label: object  # as the source has it
    target: object  # as the task learns it


class FoundEntity(TypedDict):
    """An entity in a tagger's answer. Its offsets count code points."""

    type: str
    text: str
    start: int
    end: int
    score: float


class FoundToken(TypedDict):
    """A candidate for a [MASK]."""

    token: str
    score: float


class Answer(TypedDict, total=False):
    """What `kbl.predict` gives for one row. Each task fills in its own keys, and may add others."""

    label: str
    labels: list[str]
    score: float
    scores: dict[str, float]
    logit: float
    confidence: float
    abstained: bool
    entities: list[FoundEntity]
    tags: list[str]
    answer: str
    start: int
    end: int
    embedding: Sequence[float]
    masks: list[list[FoundToken]]
    is_next: float
    truncated: bool
    unreadable: bool


# Scores and counts by name, as a command prints them. A value may be an interval or a report.
Report = dict[str, object]


def with_roles(row: Mapping[str, object], roles: Iterable[str]) -> Row:
    """Return the part of a row that has these roles. Those that it lacks are left out."""
    return cast(Row, {role: row[role] for role in roles if role in row})


def column_of(rows: Iterable[Mapping[str, object]], role: str) -> list[Any]:
    """Return each row's value for one role."""
    return [row[role] for row in rows]


def figure(report: Mapping[str, object], name: str) -> float:
    """Return an entry of a report that is a number."""
    return cast(float, report[name])
