"""Fine-tuning a checkpoint on a labelled file."""

import logging
import math
from dataclasses import replace
from functools import partial
from typing import Any

from keras_bert_layers.checkpoints import load
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.rows import Rows, read_rows
from keras_bert_layers.data.source import Source
from keras_bert_layers.data.table import Reading
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.supervisor import Validation
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.places import PathLike, place_of
from keras_bert_layers.jobs.plans import Plan
from keras_bert_layers.jobs.recipes import Recipe
from keras_bert_layers.jobs.training import Training
from keras_bert_layers.metrics.classes import abridged
from keras_bert_layers.models.compiling import usual_rate
from keras_bert_layers.models.datasets import examples_of, labelled
from keras_bert_layers.models.fingerprint import settings_of, weights_digest
from keras_bert_layers.models.task_model import copy_head, with_task
from keras_bert_layers.models.task_models import MODELS, Embedder
from keras_bert_layers.tasks.classify import Classify
from keras_bert_layers.tasks.classify.calibration import calibrated

log = logging.getLogger(__name__)

COLUMNS = ("text", "text_pair", "negative", "label", "question", "context")
READING = (*COLUMNS, "labels", "encoding", "offsets")


def finetune(
    task: str,
    source: str,
    train: PathLike,
    dev: PathLike | None,
    out: PathLike,
    recipe: Recipe,
    *,
    freeze: int | None = None,
    patience: int | None = None,
    keep_head: bool = False,
    calibrate_scores: bool = False,
    class_weights: Any = None,
    **options: Any,
) -> Row:
    """Train a head and the encoder. Returns the best dev scores, or the last training metrics.

    `options` say how to read the files, or are those of the task's `suited_to`.
    """
    if patience and dev is None:
        raise InputError(f"Early stopping needs {argument('dev')}.")
    if calibrate_scores and dev is None:
        raise InputError(f"{argument('calibrate_scores', True)} needs {argument('dev')}.")
    kind, reading = MODELS[task], Reading.of(**{name: options.get(name) for name in READING})
    choices = {name: x for name, x in options.items() if name not in READING and x is not None}
    with Training(out, recipe) as training:
        with training.scope():
            start = load(source, revision=recipe.revision, lowercase=recipe.lowercase)
        if (encoder := start.encoder).tokenizer is None:
            raise InputError(f"{source} has no vocabulary.")
        keep_head |= isinstance(start, Embedder) and kind is Embedder
        if keep_head and not isinstance(start, kind):
            raise InputError(f"{source} is no {kind.__name__}, so it has no such head to keep.")
        before = start.task if keep_head else kind.TASK()
        rows = read_rows(train, before.wanted(labelled=True), reading)
        suited = before.suited_to(rows, encoder.tokenizer, **choices)
        modest = suited.max_length and encoder.config.modest(suited.max_length)
        suited = replace(suited, max_length=recipe.max_length or modest)
        with training.scope():
            if keep_head:
                model = with_task(start, suited, keep=())
            else:
                model = kind(encoder, **suited.options())
        if calibrate_scores and getattr(model, "kind", "regression") == "regression":
            raise InputError(f"{argument('calibrate_scores', True)} is for a model with classes.")
        rows = labelled(model, rows)
        held_out = labelled(model, read_rows(dev, suited.wanted(True), reading)) if dev else None

        contents = {"model": weights_digest(start if keep_head else encoder)}
        contents |= settings_of(model, "model")
        contents |= _fingerprint("train", train, rows) | _fingerprint("dev", dev, held_out)
        chosen = {"freeze": freeze, "patience": patience, "keep_head": keep_head}
        chosen |= {"calibrate_scores": calibrate_scores, "class_weights": class_weights}
        if finished := training.begin(task, **contents, **chosen, **options):
            return finished
        if freeze is not None:
            encoder.freeze(freeze)
        examples = examples_of(model, rows, class_weights)
        training.settle_length(model, examples, start if keep_head else None)
        model.task.start(model.head, examples.batches_of_targets())
        if keep_head:
            copy_head(start, model)
            log.info("Going on from the trained head of %s.", source)
        per_epoch = math.ceil(len(examples) / recipe.batch_size)

        def score(rows: Rows) -> Row:
            return abridged(model.task.score(rows, Predictor.of(model)).report)

        def calibrate(rows: Rows) -> Row:
            assert isinstance(model.task, Classify)
            model.task = calibrated(model.task, rows, Predictor.of(model))
            before = {"calibration_error_before": results["calibration_error"]}
            return results | score(rows) | {"temperature": model.temperature} | before

        validation = None
        if held_out:
            scoring = partial(score, held_out), model.task.main_score
            validation = Validation(*scoring, per_epoch, patience)
        width = encoder.config.hidden_size
        steps = recipe.steps or per_epoch * (recipe.epochs or usual_epochs(width, per_epoch))
        rate = recipe.learning_rate or usual_rate(model)
        results = training.fit(model, examples, Plan(steps, rate, model.max_length), validation)
        if calibrate_scores and held_out:
            results = training.workers.on_chief(partial(calibrate, held_out))
        return training.save_model(model, results)


def _fingerprint(role: str, path: PathLike | None, rows: Rows | None) -> Row:
    """A file is known by its bytes. A pipe, a folder or a pair of files is known by its rows."""
    if path is None or rows is None:
        return {role: None}
    if place_of(path).is_file() and isinstance(rows.origin, Source):
        return {role: digest([place_of(path)])}
    columns = [rows[name] for name in sorted(rows.columns) if name != "label"]
    return {f"{role}_rows": digest([], columns)}


def usual_epochs(width: int, per_epoch: int) -> int:
    """Three, or for a small file as many as give the model enough steps to learn anything."""
    return min(max(math.ceil((400 if width <= 512 else 100) / per_epoch), 3), 40)
