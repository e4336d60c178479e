"""Arithmetic that the tasks' scores share."""

import logging
from collections.abc import Hashable, Iterable

log = logging.getLogger(__name__)


def warn_of_collapse(predicted: Iterable[Hashable], actual: Iterable[Hashable]) -> None:
    answers = set(predicted)
    if len(answers) == 1 and len(set(actual)) > 1:
        log.warning(
            "The model gives one answer, %r, for every row. If it was trained here, the run "
            "collapsed: try another learning rate, more epochs or better balanced labels.",
            *answers,
        )
