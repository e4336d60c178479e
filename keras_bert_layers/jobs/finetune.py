"""Fine-tuning a checkpoint on labelled rows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from keras_bert_layers.backend import keras
from keras_bert_layers.checkpoints import GivenHead, load_as_stored
from keras_bert_layers.data.memory import as_list
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.opening import is_file
from keras_bert_layers.data.rows import Rows, read_rows
from keras_bert_layers.data.table import Reading
from keras_bert_layers.errors import InputError, argument, refuse_unknown, require_switches
from keras_bert_layers.fitting.supervisor import Validation
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.jobs import few_labels, origins
from keras_bert_layers.jobs.dev_rows import Dev, check_dev_flags, read_dev
from keras_bert_layers.jobs.heads import Start, start_from
from keras_bert_layers.jobs.plans import Plan
from keras_bert_layers.jobs.recipes import SETTINGS, Recipe
from keras_bert_layers.jobs.training import Training
from keras_bert_layers.models.compiling import usual_rate
from keras_bert_layers.models.datasets import examples_of
from keras_bert_layers.models.feeds import Feed
from keras_bert_layers.models.fingerprint import settings_of, weights_digest
from keras_bert_layers.models.kinds import MODELS
from keras_bert_layers.models.task_model import OurModel, TaskModel
from keras_bert_layers.models.task_models import Classifier
from keras_bert_layers.models.training_batches import TrainingBatches
from keras_bert_layers.tasks.entry import fine_tuned_tasks

COLUMNS = ("text", "text_pair", "negative", "label", "question", "context")
READING = (*COLUMNS, "labels", "encoding", "offsets", "split")


def finetune(
    task: str,
    model: keras.Model | PathLike,
    train: Any,
    out: PathLike,
    *,
    dev: Any = None,
    freeze: int | None = None,
    patience: int | None = None,
    keep_head: bool | None = None,
    calibrate_scores: bool = False,
    min_precision: float | None = None,
    class_weights: str | Mapping[str, float] | None = None,
    **settings: Any,
) -> Row:
    """Fine-tune a model, as `kbl finetune` does. The same call again resumes.

    Args:
        task: "classify", "tag", "qa" or "embed".
        model: a checkpoint's name or path; or an Encoder or a task model, which is copied.
        train: a file, or a table as `kbl.dataset` takes it.
        out: the run's folder, which becomes the model's. Open it with `kbl.load`.
        dev: rows in the same forms, which choose the best epoch.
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
    kind = _model_for(task)
    own_flags = _flags_of(kind)
    refuse_unknown(settings, [*READING, *SETTINGS, *own_flags], f"kbl.finetune({task!r})")
    require_switches(keep_head=keep_head, calibrate_scores=calibrate_scores)
    if isinstance(class_weights, Mapping):  # whose keys and values may be NumPy's
        class_weights = dict(
            zip(as_list([*class_weights]), map(float, class_weights.values()), strict=True)
        )
    check_dev_flags(dev, patience, calibrate_scores, min_precision)
    recipe = Recipe(**{name: settings[name] for name in SETTINGS if name in settings})
    reading = Reading.of(**{name: settings.get(name) for name in READING})
    flags = {name: settings[name] for name in own_flags if settings.get(name) is not None}
    with Training(out, recipe) as training:
        begun = training.begun_with()
        # An adapter's files may not say what its head means, which matters if that may be kept.
        head = GivenHead(reading.labels, flags.get("kind"), [] if keep_head is False else [task])
        checkpoint = training.open(model, partial(load_as_stored, given=head))
        encoder = checkpoint.encoder
        if encoder.tokenizer is None:
            raise InputError(f"{encoder.source or 'This model'} has no vocabulary.")
        if keep_head and not isinstance(checkpoint, kind):
            name = encoder.source or "This model"
            raise InputError(f"{name} is no {kind.__name__}, so it has no such head to keep.")
        reader = checkpoint.task if keep_head else kind.TASK()
        rows = read_rows(train, reader.schema(labelled=True), reading)
        with training.scope():
            start = start_from(checkpoint, kind, rows, keep_head, flags, recipe.max_length, begun)
        tuned = start.model
        rows = tuned.task.with_targets(rows)
        held_out = None
        if dev is not None:
            held_out = read_dev(start, dev, reading, rows, calibrate_scores, min_precision)

        contents, data = _identified(start, train, rows, dev, held_out)
        choices: Row = {"freeze": freeze, "patience": patience, "keep_head": start.keeps_head}
        choices |= {"calibrate_scores": calibrate_scores, "class_weights": class_weights}
        choices |= {name: _recorded(settings.get(name)) for name in (*READING, *own_flags)}
        # The precision is not among the settings, so that one that fails can be lowered.
        finished = training.begin(task, contents, choices)
        if finished:
            _refuse_other_precision(out, finished.get("min_precision"), min_precision)
            return finished
        origin = {"job": f"finetune {task}", "base": origins.of_model(checkpoint), "data": data}
        if freeze is not None:
            encoder.freeze(freeze)
        if recipe.lora is not None:
            encoder.enable_lora(recipe.lora)
        examples = examples_of(tuned, rows, class_weights)
        training.settle_length(tuned, examples, checkpoint if start.keeps_head else None)
        start.set_first_weights(rows, TrainingBatches({"x": Feed(examples, 1, None)}))

        per_epoch = math.ceil(len(examples) / recipe.batch_size)
        validation = None
        if held_out:
            validation = Validation(
                held_out.score,
                tuned.task.main_score,
                every=per_epoch,
                patience=patience,
                data=held_out.fingerprint,
                scores_start=start.can_answer and not held_out.trained_the_start,
            )
        plan = _plan(start, recipe, len(rows), per_epoch)
        results = training.fit(tuned, examples, plan, validation, save_last=bool(min_precision))
        if results["step"] == 0 and not (calibrate_scores or min_precision):
            tuned.task = replace(tuned.task, **start.fitted)  # their weights are back
        if held_out:
            results = training.workers.on_chief(partial(held_out.finish, results["step"]))
        if start.added_labels:
            results = results | {"added_labels": start.added_labels}
        return training.save_model(tuned, results, origin)


def _model_for(task: str) -> type[TaskModel]:
    tasks = fine_tuned_tasks()
    if task not in tasks:
        raise InputError(f"The task is one of {', '.join(tasks)}, not {task!r}.")
    return MODELS[task]


def _flags_of(kind: type[TaskModel]) -> list[str]:
    """The keywords that only this task has."""
    names = list(kind.TASK.flags())
    if kind is Classifier:
        names.append("head")
    return names


def _recorded(setting: Any) -> Any:
    """A keyword's value, as the command's flag gives it."""
    if isinstance(setting, Mapping):
        return [[name, value] for name, value in setting.items()]
    if is_file(setting) or isinstance(setting, int):
        return str(setting)
    return setting


def _identified(
    start: Start, train: Any, rows: Rows, dev: Any, held_out: Dev | None
) -> tuple[Row, Row]:
    """The fingerprints by which the run knows its model and data; and the data, for the card."""
    first: OurModel = start.checkpoint
    if not (start.keeps_head or start.is_cosine):
        first = first.encoder
    contents: Row = {"model": weights_digest(first)} | settings_of(start.model, "model")
    if start.is_cosine and not start.keeps_head:
        contents["descriptions"] = digest([], rows.descriptions)
    sources = {"train": (train, rows)}
    if held_out:
        sources["dev"] = dev, held_out.as_read
    else:
        contents["dev"] = None
    data = {}
    for role, (source, own) in sources.items():
        key, fingerprint = origins.fingerprint(role, source, own)
        contents[key] = fingerprint
        data[role] = origins.of_data(source, len(own), fingerprint)
    return contents, data


def _refuse_other_precision(out: PathLike, had: float | None, asked: float | None) -> None:
    if had != asked:
        flag = f"{'with' if had else 'without'} {argument('min_precision', had)}"
        raise InputError(f"The run in {out} has finished, {flag}. Name another folder.")


def _plan(start: Start, recipe: Recipe, rows: int, per_epoch: int) -> Plan:
    model = start.model
    epochs = usual_epochs(model.encoder.config.hidden_size, per_epoch)
    rate = usual_rate(model)
    if start.is_cosine:
        epochs = min(epochs, few_labels.most_epochs(rows, len(model.labels)))
        rate *= few_labels.share_of_rate(rows)
    if start.keeps_head:
        rate = min(rate, _first_rate(start, recipe))
    steps = recipe.steps or per_epoch * (recipe.epochs or epochs)
    return Plan(steps, recipe.learning_rate or rate, model.max_length)


def _first_rate(start: Start, recipe: Recipe) -> float:
    """The learning rate of the run that trained a kept head, if that was a run like this one."""
    provenance = start.model.encoder.provenance
    record = provenance.record if provenance else {}
    settings = record.get("settings", {})
    alike = bool(settings.get("lora")) == bool(recipe.lora)
    if not (alike and str(record.get("job")).startswith("finetune")):
        return math.inf
    return settings.get("learning_rate", math.inf)


def usual_epochs(width: int, per_epoch: int) -> int:
    """Three, or for a small file as many as give the model enough steps to learn anything."""
    return min(max(math.ceil((400 if width <= 512 else 100) / per_epoch), 3), 40)
