"""Leaving out of the dev data whatever is also training data, whose scores would flatter."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.types import Report
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.places import Place, size_of

log = logging.getLogger(__name__)

INPUTS = ("text", "text_pair", "question", "context")


class Overlap(NamedTuple):
    """How many of the dev `unit`s are `shared` with training, and how many there are in all."""

    shared: int
    total: int
    unit: str = "rows"

    @property
    def is_whole(self) -> bool:
        """Whether all are shared. Nothing would then be left, so all are scored."""
        return 0 < self.shared == self.total

    def report(self) -> Report:
        counts: Report = {f"dev_{self.unit}_in_train": self.shared}
        if self.is_whole:
            counts["scored_on_training_rows"] = True
        return counts

    def announce(self) -> None:
        if self.is_whole:
            log.warning(
                "All %d dev %s are also trained on, so their scores are those of training data.",
                self.total,
                self.unit,
            )
        elif self.shared:
            log.info(
                "%d of the %d dev %s are also trained on, and are left out of the scores.",
                self.shared,
                self.total,
                self.unit,
            )


def without_training_rows(dev: Rows, train: Rows) -> tuple[Rows, Overlap]:
    """Return the dev rows that are not trained on; or if that would leave none, all of them."""
    left = dev.without(are_trained_on(dev, train))
    overlap = Overlap(len(dev) - len(left), len(dev))
    overlap.announce()
    if overlap.is_whole:
        return dev, overlap
    return left, overlap


def are_trained_on(dev: Rows, train: Rows) -> list[bool]:
    """Return whether each dev row has a training row's texts, but for case and spaces."""
    held_out = _texts(dev)
    shared = set(held_out).intersection(_texts(train))
    return [row in shared for row in held_out]


def without_training_files(
    dev: Sequence[Place], train: Sequence[Place]
) -> tuple[list[Place], Overlap]:
    """As `without_training_rows`, for a corpus, whose folder may hold a dev file or its copy."""
    sizes = {file: size_of(file) for file in (*dev, *train) if not file.is_dir()}

    def are_same(first: Place, second: Place) -> bool:
        if first.resolve() == second.resolve():
            return True
        same_size = first in sizes and sizes[first] == sizes.get(second)
        return same_size and digest([first]) == digest([second])

    def is_trained_on(file: Place) -> bool:
        return any(are_same(file, other) for other in train)

    left = [file for file in dev if not is_trained_on(file)]
    overlap = Overlap(len(dev) - len(left), len(dev), "files")
    overlap.announce()
    return left or list(dev), overlap


def plain_text(text: str) -> str:
    """Return a text without case and spaces. Texts that then match count as equal."""
    return "".join(text.casefold().split())


def _texts(rows: Rows) -> list[tuple[str, ...]]:
    """Return each row's texts, without case and spaces."""
    found = []
    for row in rows.records(*INPUTS):
        texts = [text for text in row.values() if isinstance(text, str)]
        found.append(tuple(map(plain_text, texts)))
    return found
