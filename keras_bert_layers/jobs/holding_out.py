"""Holding out a share of the training rows as dev rows."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.jobs.overlap import plain_text
from keras_bert_layers.tasks.task import Task

log = logging.getLogger(__name__)

ROUNDING = 1e-9  # of floats, so that a tenth of 30 rows is not over 3
FEWEST = 2  # dev rows, as one gives no correlation and no interval


@dataclass
class _Group:
    """Rows that stay on one side, with the classes of each of them."""

    rows: list[int] = field(default_factory=list)
    classes: list[Hashable] = field(default_factory=list)


def held_out(task: Task, rows: Rows, share: float, seed: int) -> list[bool]:
    """Return whether each row is held out. A row whose `target` is None has no label."""
    targets = rows.get("target") or [None] * len(rows)
    classes = [_classes_of(task, target) for target in targets]
    groups = _shuffled_groups(rows[task.grouped_by], classes, seed)
    marks = [False] * len(rows)
    for group in _chosen(groups, share):
        for row in group.rows:
            marks[row] = True
    if sum(marks) < FEWEST:
        raise InputError(
            f"There are too few training rows for {argument('dev', share)}: {len(rows):,}, "
            f"with {len(groups):,} different values of {task.grouped_by!r}. Rows that share one "
            "are held out together, and each class stays in training. Give a larger share, more "
            "rows, or dev data of its own."
        )
    log.info("Holding out %d of the %d rows as dev rows.", sum(marks), len(rows))
    return marks


def _classes_of(task: Task, target: object) -> Collection[Hashable]:
    """Every row also counts among those with labels, or those without."""
    if target is None:
        return [("labelled", False)]
    return [*sorted(task.classes_in(target), key=str), ("labelled", True)]


def _shuffled_groups(
    texts: Sequence[str], classes: Sequence[Collection[Hashable]], seed: int
) -> list[_Group]:
    """Group the rows by their text. The order depends on the seed, and not on the rows' own."""
    groups = defaultdict[bytes, _Group](_Group)
    for row, text in enumerate(texts):
        seeded = f"{seed} {plain_text(text)}".encode("utf-8", "surrogatepass")
        group = groups[hashlib.sha256(seeded).digest()]
        group.rows.append(row)
        group.classes.extend(classes[row])
    return [groups[key] for key in sorted(groups)]


def _chosen(groups: Sequence[_Group], share: float) -> list[_Group]:
    """Take the share of each class. A group counts for the rarest class that it has.

    What rounding adds to one class is taken from the next, so that many small classes still give
    the share. A group with the last training rows of any class stays.
    """
    in_training = Counter(name for group in groups for name in group.classes)
    by_class = defaultdict[Hashable, list[_Group]](list)
    for group in groups:
        by_class[min(group.classes, key=in_training.__getitem__)].append(group)

    chosen = []
    owed = 0.0  # rows
    for name in sorted(by_class, key=in_training.__getitem__):
        owed_by_class = share * sum(len(group.rows) for group in by_class[name])
        owed += owed_by_class
        for group in by_class[name]:
            size = len(group.rows)
            if owed_by_class < ROUNDING or owed <= size / 2:
                continue
            if all(in_training[x] > count for x, count in Counter(group.classes).items()):
                chosen.append(group)
                in_training.subtract(group.classes)
                owed -= size
                owed_by_class -= size
    return chosen
