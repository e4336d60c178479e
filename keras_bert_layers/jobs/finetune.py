"""Fine-tuning a checkpoint on labelled rows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from keras_bert_layers.backend import keras
from keras_bert_layers.checkpoints import GivenHead, load_as_stored
from keras_bert_layers.data.memory import as_list
from keras_bert_layers.data.opening import as_table, is_file
from keras_bert_layers.data.reading import read_rows
from keras_bert_layers.data.rows import Rows
from keras_bert_layers.data.table import Reading
from keras_bert_layers.data.types import Report
from keras_bert_layers.errors import InputError, argument, refuse_unknown
from keras_bert_layers.fitting.batching import Examples
from keras_bert_layers.fitting.supervisor import Validation
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.jobs import origins
from keras_bert_layers.jobs.dev_rows import Dev, read_dev, split_off_dev
from keras_bert_layers.jobs.heads import Start, model_to_finetune, start_from
from keras_bert_layers.jobs.plans import Plan
from keras_bert_layers.jobs.recipes import RECIPE_KEYWORDS, FinetuneOptions, Recipe, Settings
from keras_bert_layers.jobs.scorers import READING
from keras_bert_layers.jobs.shares import share_in
from keras_bert_layers.jobs.skeleton import Identity, Job, Setup, usual_epochs
from keras_bert_layers.models.compiling import usual_rate
from keras_bert_layers.models.datasets import examples_of
from keras_bert_layers.models.feeds import Feed
from keras_bert_layers.models.task_model import OurModel, TaskModel
from keras_bert_layers.models.training_batches import TrainingBatches


def finetune(
    task: str,
    model: keras.Model | PathLike,
    train: object,
    out: PathLike,
    *,
    dev: object = None,
    freeze: int | None = None,
    patience: int | None = None,
    keep_head: bool | None = None,
    calibrate_scores: bool = False,
    min_precision: float | None = None,
    class_weights: str | Mapping[str | int, float] | None = None,
    **settings: Any,
) -> Report:
    """Fine-tune a model, as `kbl finetune` does. The same call again resumes.

    Args:
        task: "classify", "tag", "qa" or "embed".
        model: a checkpoint's name or path; or an Encoder or a task model, which is copied.
        train: a file, or a table as `kbl.dataset` takes it.
        out: the run's folder, which becomes the model's. Open it with `kbl.load`.
        dev: rows in the same forms, which choose the best epoch. A share such as 0.1 holds them
            out of `train`, by class and by the `seed`.
        freeze: leave the embeddings and so many blocks unchanged.
        patience: stop after so many epochs with no better score on `dev`.
        keep_head: whether to go on from the model's own head; by default, if it fits the data.
        calibrate_scores: fit a classifier's temperature to `dev`, and any thresholds.
        min_precision: make a classifier abstain, so that its other answers have this precision.
        class_weights: "balanced", or a weight by label.
        **settings: the command's other flags as keywords, such as `epochs`, `text` and `head`.

    Returns:
        The `step` whose weights were kept, with their scores on `dev`; or without that, the last
        metrics of training.

    Example:
        >>> rows = {"text": ["Fine tea.", "Cold tea."], "label": ["good", "bad"]}
        >>> kbl.finetune("classify", encoder, rows, out="tea", steps=2)["step"]
        2
        >>> kbl.load("tea").labels
        ['bad', 'good']
    """
    kind = model_to_finetune(task)
    known = [*READING, *RECIPE_KEYWORDS, *kind.TASK.flags()]
    refuse_unknown(settings, known, f"kbl.finetune({task!r})")
    if isinstance(class_weights, Mapping):  # whose keys and values may be NumPy's
        labels = as_list(list(class_weights))
        class_weights = dict(zip(labels, map(float, class_weights.values()), strict=True))
    options = FinetuneOptions(
        freeze=freeze,
        patience=patience,
        keep_head=keep_head,
        calibrate_scores=calibrate_scores,
        min_precision=min_precision,
        class_weights=class_weights,
    )
    if dev is None:
        options.refuse_what_needs_dev()
    recipe = Recipe.among(settings)
    return Finetuning(kind, model, train, dev, options, settings).run(out, recipe)


class Finetuning(Job):
    """The steps of `finetune`. `keywords` are its further ones."""

    checkpoint: OurModel
    whole: Rows  # as read, with any rows that are held out
    rows: Rows
    start: Start
    dev: Dev | None = None
    data: dict[str, origins.DataOrigin]

    def __init__(
        self,
        kind: type[TaskModel],
        source: object,
        train: object,
        dev: object,
        options: FinetuneOptions,
        keywords: Settings,
    ) -> None:
        self.kind = kind
        self.source = source
        self.train_source = train
        self.dev_source = dev
        self.dev_share = share_in(dev)
        self.options = options
        self.keywords = {name: keywords.get(name) for name in (*READING, *kind.TASK.flags())}
        self.reading = Reading.of(**{name: keywords.get(name) for name in READING})
        given = [name for name in kind.TASK.flags() if keywords.get(name) is not None]
        self.task_flags = {name: keywords[name] for name in given}

    def load(self) -> None:
        # An adapter's files may not say what its head means, which matters if that may be kept.
        kept_heads = [] if self.options.keep_head is False else [self.kind.TASK.name]
        head = GivenHead(self.reading.labels, self.task_flags.get("kind"), kept_heads)
        opener = partial(load_as_stored, given=head)
        self.checkpoint = self.training.open(self.source, self.recipe.revision, opener)
        name = self.checkpoint.encoder.source or "This model"
        if self.checkpoint.encoder.tokenizer is None:
            raise InputError(f"{name} has no vocabulary.")
        if self.options.keep_head and not isinstance(self.checkpoint, self.kind):
            raise InputError(f"{name} is no {self.kind.__name__}, so it has no such head to keep.")

    def read(self) -> None:
        task = self.checkpoint.task if self.options.keep_head else self.kind.TASK()
        schema = task.schema(labelled=True)
        self.whole = read_rows(as_table(self.train_source, schema, self.reading), schema)

    def build(self) -> TaskModel:
        """Settle the task on the training rows. Only then can any rows' labels become targets."""
        begun = self.training.begun_with()
        with self.training.scope():
            self.start = start_from(
                self.checkpoint,
                self.kind,
                self.whole,
                self.options.keep_head,
                self.task_flags,
                self.recipe.max_length,
                begun,
            )
        model = self.start.model
        self.whole = model.task.with_targets(self.whole)
        self.rows = self.whole
        if self.dev_share:
            self.rows, self.dev = split_off_dev(
                self.start, self.whole, self.dev_share, self.recipe.seed, self.options
            )
        elif self.dev_source is not None:
            self.dev = read_dev(self.start, self.dev_source, self.reading, self.rows, self.options)
        if self.options.freeze is not None:
            model.encoder.freeze(self.options.freeze)
        return model

    def identify(self) -> Identity:
        fingerprints = self.start.identity(self.rows)
        key, fingerprint = origins.fingerprint("train", self.whole)
        fingerprints[key] = fingerprint
        self.data = {"train": origins.of_data(self.train_source, len(self.rows), fingerprint)}
        if self.dev:
            key, fingerprint = origins.fingerprint("dev", self.dev.as_read)
            fingerprints[key] = fingerprint
            source = self.train_source if self.dev_share else self.dev_source
            self.data["dev"] = origins.of_data(source, len(self.dev.as_read), fingerprint)
        else:
            fingerprints["dev"] = None

        # `min_precision` is left out, so that one that cannot be reached can be lowered.
        choices: Settings = {
            "freeze": self.options.freeze,
            "patience": self.options.patience,
            "keep_head": self.start.keeps_head,
            "calibrate_scores": self.options.calibrate_scores,
            "class_weights": self.options.class_weights,
        }
        if self.dev_share:
            choices["dev_share"] = self.dev_share
        choices |= {name: _as_flag_gives(value) for name, value in self.keywords.items()}
        return Identity(
            task=self.kind.TASK.name,
            fingerprints=fingerprints,
            choices=choices,
            command=f"finetune {self.kind.TASK.name}",
            sources={"base": self.checkpoint},
        )

    def set_up(self) -> Setup:
        start = self.start
        examples = examples_of(start.model, self.rows, self.options.class_weights)
        continued = self.checkpoint if start.keeps_head else None
        self.training.settle_length(start.model, examples, continued)
        start.set_first_weights(self.rows, TrainingBatches({"x": Feed(examples, 1, None)}))
        setup = Setup(examples=examples, plan=self._plan(examples), data=self.data)
        if self.dev is None:
            return setup
        validation = Validation(
            self.dev.score,
            start.model.task.main_score,
            every=self.steps_in_epoch(examples),
            patience=self.options.patience,
            data=self.dev.fingerprint,
            scores_start=start.can_answer and not self.dev.trained_the_start,
        )
        save_last = bool(self.options.min_precision)
        return replace(setup, validation=validation, overlap=self.dev.overlap, save_last=save_last)

    def report(self, best: Report) -> Report:
        model = self.start.model
        fits_anew = self.options.calibrate_scores or self.options.min_precision
        if best["step"] == 0 and not fits_anew:  # the weights that these were fitted to are back
            model.task = replace(model.task, **self.start.fitted)
        results = best
        if self.dev:
            results = self.training.workers.on_chief(partial(self.dev.finish, best["step"]))
        if self.start.added_labels:
            results = results | {"added_labels": self.start.added_labels}
        return results

    def report_again(self, results: Report) -> Report:
        had = results.get("min_precision")
        if had != self.options.min_precision:
            preposition = "with" if had else "without"
            flag = f"{preposition} {argument('min_precision', had)}"
            out = self.training.folder.path
            raise InputError(f"The run in {out} has finished, {flag}. Name another folder.")
        return results

    def _plan(self, examples: Examples) -> Plan:
        start = self.start
        steps = self.steps_in_epoch(examples)
        epochs = start.epochs(usual_epochs(start.model, steps), len(self.rows))
        rate = start.learning_rate(usual_rate(start.model), len(self.rows))
        if start.keeps_head:
            rate = min(rate, _earlier_rate(start.model, self.recipe))
        return self.plan(steps * self.recipe.batch_size, epochs, rate, start.model.max_length)


def _as_flag_gives(value: object) -> object:
    """Return a keyword's value as the command's flag gives it, so that the two share a run."""
    if isinstance(value, Mapping):
        return [list(item) for item in value.items()]
    if is_file(value) or isinstance(value, int):
        return str(value)
    return value


def _earlier_rate(model: TaskModel, recipe: Recipe) -> float:
    """Return the learning rate of the run that trained a kept head, if it was a run like this."""
    if not model.encoder.provenance:
        return math.inf
    record = model.encoder.provenance.record
    settings = record.get("settings", {})
    if not str(record.get("job")).startswith("finetune"):
        return math.inf
    if bool(settings.get("lora")) != bool(recipe.lora):
        return math.inf
    return settings.get("learning_rate", math.inf)
