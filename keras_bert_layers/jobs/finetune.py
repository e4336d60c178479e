"""Fine-tuning a checkpoint on a labelled file."""

import math
from collections.abc import Callable
from typing import Any

from keras_bert_layers.checkpoints import load
from keras_bert_layers.data.names import Row
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.supervisor import Validation
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.places import PathLike, place_of
from keras_bert_layers.jobs.training import Plan, Recipe, Training
from keras_bert_layers.metrics.classes import abridged
from keras_bert_layers.models.fingerprint import settings_of, weights_digest
from keras_bert_layers.tasks import task_of
from keras_bert_layers.tasks.compiling import usual_rate
from keras_bert_layers.tasks.datasets import warn_of_lost_text
from keras_bert_layers.tasks.spec import TASKS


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
    **options: Any,
) -> Row:
    """Train a head and the encoder. Returns the best dev scores, or the last training metrics.

    `options` are the task's own: columns, encoding, the kind of labels and so on.
    """
    if patience and dev is None:
        raise InputError(f"Early stopping needs {argument('dev')}.")
    if calibrate_scores and dev is None:
        raise InputError(f"{argument('calibrate_scores', True)} needs {argument('dev')}.")
    if (files := TASKS[task].files) is None:
        raise InputError(f"The task {task} has no labelled files to learn from.")
    with Training(out, recipe) as training:
        data = files.read(train, None, options)
        with training.scope():
            start = load(source, revision=recipe.revision, lowercase=recipe.lowercase)
            if (encoder := start.encoder).tokenizer is None:
                raise InputError(f"{source} has no vocabulary.")
            keep_head |= files.keeps_head and task_of(start) is TASKS[task]
            if not keep_head:
                model = files.new_model(encoder, data, recipe.max_length, options)
            elif files.continued and task_of(start) is TASKS[task]:
                encoder.source, name = None, encoder.source  # so that no head is called new
                model = files.continued(start, data, recipe.max_length, options)
                encoder.source = name
            else:
                raise InputError(
                    f"{source} is no {TASKS[task].model.__name__}, so it has no such head to keep."
                )
        calibrate = files.calibrator(model) if calibrate_scores else None
        if calibrate_scores and not calibrate:
            raise InputError(f"{argument('calibrate_scores', True)} is for a model with classes.")
        held_out = dev and files.read(dev, model, options)
        contents = {
            "model": weights_digest(start if keep_head else encoder),
            "train": _data_digest(train, data),
            "dev": dev and _data_digest(dev, held_out),
        }
        contents |= settings_of(model, "model")
        chosen = {"freeze": freeze, "patience": patience, "keep_head": keep_head}
        chosen |= {"calibrate_scores": calibrate_scores}
        if finished := training.begin(task, **contents, **chosen, **options):
            return finished

        if freeze is not None:
            encoder.freeze(freeze)
        examples = files.examples(model, data, options)
        warn_of_lost_text(model.tokenizer, examples)
        per_epoch = math.ceil(len(examples) / recipe.batch_size)

        def score() -> Row:
            return abridged(files.score(model, held_out, Predictor.of(model)).report)

        def calibrated(fit: Callable[..., Row]) -> Row:
            chosen, before = fit(model, held_out, Predictor.of(model)), results["calibration_error"]
            fitted = {"temperature": chosen["temperature"], "calibration_error_before": before}
            return results | score() | fitted

        validation = (
            None
            if dev is None
            else Validation(score, files.main_score(model, held_out), per_epoch, patience)
        )
        width = encoder.config.hidden_size
        steps = recipe.steps or per_epoch * (recipe.epochs or usual_epochs(width, per_epoch))
        rate = recipe.learning_rate or usual_rate(model)
        results = training.fit(model, examples, Plan(steps, rate, model.max_length), validation)
        if calibrate:
            results = training.workers.on_chief(lambda: calibrated(calibrate))
        return training.save_model(model, results, keep_checkpoints=False)


def _data_digest(path: PathLike, rows: object) -> str:
    """A pipe can be read only once, so it is known by the rows that it gave."""
    return digest([file]) if (file := place_of(path)).is_file() else digest([], repr(rows))


def usual_epochs(width: int, per_epoch: int) -> int:
    """Three, or for a small file as many as give the model enough steps to learn anything."""
    return min(max(math.ceil((400 if width <= 512 else 100) / per_epoch), 3), 40)
