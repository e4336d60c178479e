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
from keras_bert_layers.fitting.losses import IGNORED
from keras_bert_layers.fitting.supervisor import Validation
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.places import PathLike, place_of
from keras_bert_layers.jobs import few_labels, origins
from keras_bert_layers.jobs.plans import Plan
from keras_bert_layers.jobs.recipes import Recipe
from keras_bert_layers.jobs.training import Training
from keras_bert_layers.metrics.classes import abridged
from keras_bert_layers.models.compiling import usual_rate
from keras_bert_layers.models.datasets import examples_of, labelled
from keras_bert_layers.models.feeding import Arrays
from keras_bert_layers.models.fingerprint import settings_of, weights_digest
from keras_bert_layers.models.kinds import MODELS
from keras_bert_layers.models.rebuilding_heads import copy_head, with_task
from keras_bert_layers.models.task_models import Classifier, Embedder
from keras_bert_layers.tasks.classify import Classify
from keras_bert_layers.tasks.classify.abstaining import abstaining, ready_to_abstain
from keras_bert_layers.tasks.classify.calibration import calibrated

log = logging.getLogger(__name__)

COLUMNS = ("text", "text_pair", "negative", "label", "question", "context")
READING = (*COLUMNS, "labels", "encoding", "offsets", "split")
START_ROWS = 64  # in a batch, as a new head looks at its examples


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
    min_precision: float | None = None,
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
    if min_precision is not None and dev is None:
        raise InputError(f"{argument('min_precision')} needs {argument('dev')}.")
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
        head = choices.pop("head", None) if kind is Classifier else None
        suited = before.suited_to(rows, encoder.tokenizer, **choices)
        cosine = isinstance(suited, Classify) and training.workers.on_chief(
            partial(few_labels.wants_cosine, head, start, suited, rows, training.folder)
        )
        modest = suited.max_length and encoder.config.modest(suited.max_length)
        suited = replace(suited, max_length=recipe.max_length or modest)
        with training.scope():
            if keep_head:
                model = with_task(start, suited, keep=())
            elif cosine and isinstance(suited, Classify):
                model = few_labels.classifier(start, suited, rows)
            else:
                model = kind(encoder, **suited.options())
        if calibrate_scores and getattr(model, "kind", "regression") == "regression":
            raise InputError(f"{argument('calibrate_scores', True)} is for a model with classes.")
        rows = labelled(model, rows)
        held_out = read_rows(dev, suited.wanted(True), reading.for_dev()) if dev else None
        if held_out and min_precision is not None:
            held_out = ready_to_abstain(model.task, held_out, min_precision).for_scoring(held_out)
        elif held_out:
            held_out = labelled(model, held_out)

        contents: Row = {"model": weights_digest(start if keep_head or cosine else encoder)}
        contents |= settings_of(model, "model")
        contents |= {"descriptions": digest([], rows.descriptions)} if cosine else {}
        contents |= {} if dev else {"dev": None}
        data = {}
        for role, path, own in [("train", train, rows), ("dev", dev, held_out)]:
            if path and own:
                key, mark = _fingerprint(role, path, own)
                contents[key], data[role] = mark, origins.of_data(path, len(own), mark)
        chosen = {"freeze": freeze, "patience": patience, "keep_head": keep_head}
        chosen |= {"calibrate_scores": calibrate_scores, "class_weights": class_weights}
        # The precision is not among the settings, so that one that fails can be lowered.
        if finished := training.begin(task, contents, chosen | options):
            if (had := finished.get("min_precision")) != min_precision:
                flag = f"{'with' if had else 'without'} {argument('min_precision', had)}"
                raise InputError(f"The run in {out} has finished, {flag}. Name another folder.")
            return finished
        origin = {"job": f"finetune {task}", "base": origins.of_model(start), "data": data}
        each = (x.records(*origins.INPUTS) for x in (rows, held_out) if x)
        overlap = origins.overlap(*each) if held_out else {}
        if freeze is not None:
            encoder.freeze(freeze)
        if recipe.lora is not None:
            encoder.enable_lora(recipe.lora)
        examples = examples_of(model, rows, class_weights)
        training.settle_length(model, examples, start if keep_head else None)
        batches = Arrays({"x": examples.epoch(START_ROWS, None)})
        if keep_head and getattr(model, "vectors", None):
            few_labels.go_on(start, model, rows, batches)
        else:
            model.start(batches)
            if keep_head:
                copy_head(start, model)
        if keep_head:
            log.info("Going on from the trained head of %s.", source)
        per_epoch = math.ceil(len(examples) / recipe.batch_size)

        def score(rows: Rows) -> Row:
            return abridged(model.task.score(rows, Predictor.of(model)).report)

        def abstain(rows: Rows, precision: float) -> Row:
            assert isinstance(model.task, Classify)
            model.task = abstaining(model.task, rows, Predictor.of(model), precision)
            chosen = {"min_precision": precision, "abstain_below": model.abstain_below}
            return results | score(rows) | chosen

        def calibrate(rows: Rows) -> Row:
            assert isinstance(model.task, Classify)
            model.task = calibrated(model.task, rows, Predictor.of(model))
            before = {"calibration_error_before": results["calibration_error"]}
            return results | score(rows) | {"temperature": model.temperature} | before

        validation, known = None, held_out and _with_own_labels(held_out, min_precision)
        if known:
            scoring = partial(score, known), model.task.main_score
            validation = Validation(*scoring, per_epoch, patience)
        width = encoder.config.hidden_size
        epochs = usual_epochs(width, per_epoch)
        if cosine:
            epochs = min(epochs, few_labels.most_epochs(len(rows), len(model.labels)))
        steps = recipe.steps or per_epoch * (recipe.epochs or epochs)
        share = few_labels.share_of_rate(len(rows)) if cosine else 1
        rate = recipe.learning_rate or share * usual_rate(model)
        plan = Plan(steps, rate, model.max_length)
        results = training.fit(model, examples, plan, validation, save_last=bool(min_precision))
        if calibrate_scores and known:
            results = training.workers.on_chief(partial(calibrate, known))
        if min_precision and held_out:
            results = training.workers.on_chief(partial(abstain, held_out, min_precision))
        return training.save_model(model, results | overlap, origin)


def _with_own_labels(rows: Rows, min_precision: float | None) -> Rows:
    """Without the rows that are only there to be declined."""
    if min_precision is None:
        return rows
    return rows.take([row for row, target in enumerate(rows["target"]) if target != IGNORED])


def _fingerprint(role: str, path: PathLike, rows: Rows) -> tuple[str, str]:
    """Its name among the settings, and its value.

    A file is known by its bytes. A pipe, a folder or a pair of files is known by its rows.
    """
    if rows.collection:
        return role, digest(rows.collection.files)
    if place_of(path).is_file() and isinstance(rows.origin, Source):
        return role, digest([place_of(path)])
    columns = [rows[name] for name in sorted(rows.columns) if name != "label"]
    return f"{role}_rows", digest([], columns)


def usual_epochs(width: int, per_epoch: int) -> int:
    """Three, or for a small file as many as give the model enough steps to learn anything."""
    return min(max(math.ceil((400 if width <= 512 else 100) / per_epoch), 3), 40)
