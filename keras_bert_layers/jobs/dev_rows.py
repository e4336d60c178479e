"""A fine-tuning run's dev rows: they score each epoch, and then may calibrate the model."""

from dataclasses import dataclass

from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows, read_rows
from keras_bert_layers.data.table import Reading
from keras_bert_layers.errors import InputError, argument, first_few
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.jobs import origins
from keras_bert_layers.jobs.heads import Start
from keras_bert_layers.jobs.overlap import Overlap, without_training_rows
from keras_bert_layers.jobs.recipes import FinetuneOptions
from keras_bert_layers.metrics.classes import abridged
from keras_bert_layers.models.task_model import TaskModel
from keras_bert_layers.tasks.classify.abstaining import abstaining, ready_to_abstain
from keras_bert_layers.tasks.classify.calibration import calibrated
from keras_bert_layers.tasks.classify.labels import REGRESSION
from keras_bert_layers.tasks.classify.task import Classify
from keras_bert_layers.tasks.lost_text import require_readable
from keras_bert_layers.tasks.task import Scored


@dataclass(frozen=True)
class Dev:
    """The rows `as_read`, and the `rows` that are left without the training rows among them."""

    model: TaskModel
    as_read: Rows
    rows: Rows
    overlap: Overlap
    trained_the_start: bool  # whether they are the data that the checkpoint was trained on
    calibrate_scores: bool
    min_precision: float | None

    @property
    def fingerprint(self) -> str | None:
        """Earlier releases also scored the training rows, and those scores do not compare."""
        return "without training rows" if len(self.rows) < len(self.as_read) else None

    def score(self) -> Row:
        return abridged(self._scored(self._with_own_labels()).report)

    def finish(self, step: object) -> Row:
        """Fit what was asked for to the weights that were kept. Returns the run's results."""
        model = self.model
        fitted: Row = {}
        if self.calibrate_scores:
            assert isinstance(model.task, Classify)
            fitted["calibration_error_before"] = self.score()["calibration_error"]
            model.task = calibrated(model.task, self._with_own_labels(), Predictor.of(model))
            fitted["temperature"] = model.temperature
        if self.min_precision:
            rows = _distinct(self.rows)
            model.task = ready_to_abstain(model.task, rows, self.min_precision)
            model.task = abstaining(model.task, rows, Predictor.of(model), self.min_precision)
            fitted |= {"min_precision": self.min_precision, "abstain_below": model.abstain_below}
        scored = self._scored(self.rows)
        scored.warn_of_collapse()
        return {"step": step} | abridged(scored.report) | fitted

    def _scored(self, rows: Rows) -> Scored:
        return self.model.task.score(rows, Predictor.of(self.model))

    def _with_own_labels(self) -> Rows:
        """Without the rows that are only there to be declined."""
        if self.min_precision is None:
            return self.rows
        targets = enumerate(self.rows["target"])
        return self.rows.take([row for row, target in targets if target != IGNORED])


def read_dev(
    start: Start,
    source: object,
    reading: Reading,
    train: Rows,
    options: FinetuneOptions,
) -> Dev:
    calibrate_scores = options.calibrate_scores
    min_precision = options.min_precision
    model = start.model
    task = model.task
    if calibrate_scores and getattr(task, "kind", REGRESSION) == REGRESSION:
        raise InputError(f"{argument('calibrate_scores', True)} is for a model with classes.")
    as_read = read_rows(source, task.schema(labelled=True), reading.for_dev())
    if min_precision is not None:
        task = ready_to_abstain(task, as_read, min_precision)
    as_read = task.for_scoring(as_read)
    require_readable(model.tokenizer, as_read)
    unscored = start.unscored_labels(as_read)
    if unscored:
        raise InputError(
            f"{as_read.origin.name} has no rows for these new labels, so it would choose an epoch "
            f"that may not have learned them: {first_few(unscored, 30)}. Add some, or leave out "
            f"{argument('dev')}."
        )
    trained_the_start = origins.was_trained_on(start.checkpoint, source, as_read)
    rows, overlap = without_training_rows(as_read, as_read if trained_the_start else train)
    if overlap.is_whole and (calibrate_scores or min_precision):
        raise InputError(
            f"Every row of {rows.origin.name} is also a training row, and a threshold or a "
            f"temperature from those would not hold on new texts. Give {argument('dev')} rows that "
            "are held out."
        )
    if min_precision is not None:
        ready_to_abstain(task, _distinct(rows), min_precision)  # enough of them must be left
    return Dev(model, as_read, rows, overlap, trained_the_start, calibrate_scores, min_precision)


def _distinct(rows: Rows) -> Rows:
    """A row that is repeated is no more evidence of a precision."""
    records = rows.records("text", "text_pair", "target")
    numbers = {tuple(record.values()): number for number, record in enumerate(records)}
    return rows.take(sorted(numbers.values()))
