"""A fine-tuning run's dev rows: they score each epoch, and then may calibrate the model."""

from dataclasses import dataclass, replace

from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.source import Origin
from keras_bert_layers.data.table import Reading
from keras_bert_layers.data.types import Report
from keras_bert_layers.errors import InputError, argument, first_few
from keras_bert_layers.jobs import origins
from keras_bert_layers.jobs.calibrating import (
    can_calibrate,
    distinct,
    fit_abstaining,
    fit_temperature,
    read_held_out,
    with_known_labels,
)
from keras_bert_layers.jobs.heads import Start
from keras_bert_layers.jobs.holding_out import held_out
from keras_bert_layers.jobs.overlap import Overlap, without_training_rows
from keras_bert_layers.jobs.recipes import FinetuneOptions
from keras_bert_layers.jobs.scorers import score_model
from keras_bert_layers.metrics.classes import abridged
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.abilities import ready_to_abstain
from keras_bert_layers.tasks.lost_text import require_readable
from keras_bert_layers.tasks.scoring import require_scorable


@dataclass(frozen=True)
class Dev:
    """A model's dev data.

    Attributes:
        as_read: all the rows.
        rows: those that are not also training rows.
        trained_the_start: whether they are the data that the checkpoint was trained on.
    """

    model: TaskModel
    as_read: Rows
    rows: Rows
    overlap: Overlap
    trained_the_start: bool
    options: FinetuneOptions

    @property
    def fingerprint(self) -> str | None:
        """Tells these scores from an earlier release's, which kept the training rows."""
        if len(self.rows) < len(self.as_read):
            return "without training rows"
        return None

    def score(self) -> Report:
        return abridged(score_model(self.model, self._rows_with_known_labels()).report)

    def finish(self, step: object) -> Report:
        """Fit what was asked for to the weights that were kept. Returns the run's results."""
        fitted: Report = {}
        if self.options.calibrate_scores:
            fitted |= fit_temperature(self.model, self._rows_with_known_labels())
        if self.options.min_precision:
            fitted |= fit_abstaining(self.model, self.rows, self.options.min_precision)
        scored = score_model(self.model, self.rows)
        scored.warn_of_collapse()
        return {"step": step} | abridged(scored.report) | fitted

    def _rows_with_known_labels(self) -> Rows:
        if self.options.min_precision is None:
            return self.rows
        return with_known_labels(self.rows)


def read_dev(
    start: Start, source: object, reading: Reading, train: Rows, options: FinetuneOptions
) -> Dev:
    """Read dev rows that have a source of their own."""
    as_read = read_held_out(start.model.task, source, reading, options.min_precision)
    trained_the_start = origins.had_as("train", start.checkpoint, as_read)
    return _checked(start, as_read, train, trained_the_start, options)


def split_off_dev(
    start: Start, whole: Rows, share: float, seed: int, options: FinetuneOptions
) -> tuple[Rows, Dev]:
    """Hold out a share of some rows that have their targets. Returns the rest, and that share."""
    marks = held_out(start.model.task, whole, share, seed)
    train = whole.without(marks)
    dev = whole.without([not is_held_out for is_held_out in marks])
    origin = Origin(f"the held-out share of {whole.origin.name}", whole.origin.unit)
    dev = replace(dev, origin=origin, files=())  # so it is known by its rows
    require_scorable(start.model.task, dev)
    held_out_before = origins.had_as("dev", start.checkpoint, dev)
    trained_the_start = origins.had_as("train", start.checkpoint, whole) and not held_out_before
    return train, _checked(start, dev, train, trained_the_start, options)


def _checked(
    start: Start, as_read: Rows, train: Rows, trained_the_start: bool, options: FinetuneOptions
) -> Dev:
    """Check before any training that the dev rows can do all that is asked."""
    model = start.model
    task = model.task
    if options.calibrate_scores and not can_calibrate(task):
        raise InputError(f"{argument('calibrate_scores', True)} is for a model with classes.")
    require_readable(model.tokenizer, as_read)
    _require_added_labels(start, as_read)

    if trained_the_start:
        train = as_read
    rows, overlap = without_training_rows(as_read, train)
    if overlap.is_whole and (options.calibrate_scores or options.min_precision):
        raise InputError(
            f"Every row of {rows.origin.name} is also a training row, and a threshold or a "
            f"temperature from those would not hold on new texts. Give {argument('dev')} rows that "
            "are held out."
        )
    if options.min_precision is not None:  # enough rows must be left
        ready_to_abstain(model.task, distinct(task, rows), options.min_precision)
    return Dev(model, as_read, rows, overlap, trained_the_start, options)


def _require_added_labels(start: Start, dev: Rows) -> None:
    unscored = start.unscored_labels(dev)
    if unscored:
        raise InputError(
            f"{dev.origin.name} has no rows for these new labels, so it would choose an epoch "
            f"that may not have learned them: {first_few(unscored, 30)}. Add some, or leave out "
            f"{argument('dev')}."
        )
