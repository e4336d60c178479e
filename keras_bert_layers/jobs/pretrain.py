"""Pretraining on a corpus, from scratch or from a checkpoint."""

import logging
import math
import tempfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from keras_bert_layers.checkpoints import load
from keras_bert_layers.data.names import Row
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.run_folder import RunFolder
from keras_bert_layers.fitting.supervisor import Validation
from keras_bert_layers.io.digests import digest, ends_digest
from keras_bert_layers.io.places import PathLike, place_of
from keras_bert_layers.jobs import origins
from keras_bert_layers.jobs.plans import Plan
from keras_bert_layers.jobs.recipes import RECIPES, Recipe, pretraining_rate
from keras_bert_layers.jobs.training import Training
from keras_bert_layers.models.compiling import rate_for_lora
from keras_bert_layers.models.config import BertConfig
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.models.fingerprint import settings_of, weights_digest
from keras_bert_layers.models.task_models import Pretrainer
from keras_bert_layers.tasks.pretrain import can_have_nsp
from keras_bert_layers.tasks.pretrain.examples import MASK_RATE, examples
from keras_bert_layers.tasks.pretrain.pairs import TooFewDocuments
from keras_bert_layers.tasks.pretrain.records import is_record_file
from keras_bert_layers.tasks.pretrain.scores import BATCH_SIZE, Scorer
from keras_bert_layers.tasks.pretrain.store import Store, find_corpus
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

CLEAR_RISE = 0.05  # in the held-out loss, which also wavers by a little from one score to the next


def pretrain(
    corpus: Sequence[str],
    out: PathLike,
    recipe: Recipe,
    *,
    defaults: str | None = None,
    source: str | None = None,
    vocabulary: str | None = None,
    size: str | None = None,
    family: str | None = None,
    dev: Sequence[str] | None = None,
    nsp: bool = True,
    frequency_bias: bool | None = None,
    neighbour_start: bool | None = None,
    mask_rate: float | None = None,
    whole_words: bool = False,
    encoding: str | None = None,
    column: str | None = None,
) -> Row:
    """Returns the scores on `dev`, or the last training metrics.

    `defaults` names the one of `RECIPES` that supplies whatever is None here or in `recipe`.
    """
    if bool(source) == bool(vocabulary) or bool(vocabulary) != bool(size):
        afresh = f"{argument('vocabulary')} and {argument('size')} to start afresh"
        raise InputError(f"Give either {argument('source')} to continue, or {afresh}.")
    if source and family:
        raise InputError(f"{argument('family')} is for a new model, and {source} has its own.")
    if neighbour_start and (source or family == "modernbert"):
        raise InputError(f"{argument('neighbour_start', True)} is for a new BERT, so leave it out.")
    if recipe.lora and not source:
        raise InputError(
            f"{argument('lora')} adapts a trained model: name one with {argument('source')}."
        )
    folder = place_of(out)
    files, dev_files = find_corpus(corpus, folder), find_corpus(dev, folder) if dev else []
    tokenized = files[0].is_dir()
    raw_dev = bool(dev_files) and not dev_files[0].is_dir()
    records = not tokenized and is_record_file(files[0])
    if not recipe.steps and (not recipe.epochs or records):
        for_text = f"for text, {argument('epochs')} will also do"
        raise InputError(f"Say how long to train with {argument('steps')}; {for_text}.")
    defaults = defaults or _usual_recipe(RunFolder(folder), bool(source))
    usual, family = RECIPES[defaults], None if family == "bert" else family
    recipe = recipe.with_defaults(usual)
    if frequency_bias is None:
        frequency_bias = usual["frequency_bias"] and not source
    if neighbour_start is None:  # ModernBERT's positions are relative from the start
        neighbour_start = usual["neighbour_start"] and not (source or family)
    if mask_rate is None:
        mask_rate = MASK_RATE if records else usual["mask_rate"]
    masking: Row = {"mask_rate": mask_rate, "whole_words": whole_words}
    reading: Row = {"encoding": encoding, "column": column}
    with Training(out, recipe, lasting=True) as training:
        with training.scope():
            stored: Any = source and load(
                source, revision=recipe.revision, lowercase=recipe.lowercase
            )
            model = (
                _continued(stored, nsp) if stored else _new(vocabulary, size, family, nsp, recipe)
            )
        if neighbour_start:
            model.encoder.start_at_neighbours()
        # TFRecords are too large to read on each restart, but an earlier release knew them only so.
        whole = not records or training.folder.record.get("settings", {}).get("corpus")
        contents: Row = {
            "corpus": Store(files).fingerprint if tokenized else digest(files) if whole else None,
            "records": ends_digest(files) if records else None,
            "vocabulary": digest([], model.tokenizer.get_config()),
            "model": source and weights_digest(model.encoder),
        }
        contents |= settings_of(model, "model")
        contents["heads"] = source and weights_digest(stored)
        choices = {"recipe": defaults, "size": size, "family": family, "nsp": nsp}
        choices |= {"frequency_bias": frequency_bias, "neighbour_start": neighbour_start}
        choices |= masking | reading
        finished = training.begin("pretrain", contents, choices)
        if finished and not dev_files:
            return finished

        base = origins.of_model(stored) if source else None
        make = partial(examples, model, max_length=recipe.max_length)
        for_training = partial(make, **masking)
        if tokenized:  # then the settings for reading are the held-out text's, or are refused
            batches = for_training(corpus=files, **({} if raw_dev else reading))
        else:
            prepared = cache(
                partial(for_training, corpus=files, store=folder / "corpus", **reading)
            )
            training.workers.on_chief(lambda: prepared().max_length)
            own = records or training.workers.is_chief
            batches = prepared() if own else for_training(corpus=[folder / "corpus"])
        steps = recipe.steps or math.ceil((recipe.epochs or 1) * batches.size / recipe.batch_size)
        width = model.encoder.config.hidden_size
        usual_rate = pretraining_rate(defaults, width, bool(source))
        if recipe.lora:
            model.encoder.enable_lora(recipe.lora)
            usual_rate = rate_for_lora(usual_rate)
        plan = Plan(steps, recipe.learning_rate or usual_rate, batches.max_length)

        with tempfile.TemporaryDirectory() as scratch:
            as_text: Row = reading | {"store": scratch} if raw_dev else {}
            held_out = _held_out(partial(make, corpus=dev_files, **as_text)) if dev else None
            if finished and held_out:
                return {"step": finished["step"]} | Scorer(load(out), held_out).final(batches)
            _announce(training, model, plan, steps * recipe.batch_size / batches.size, records)
            if frequency_bias:
                model.start_from_frequencies(batches.stream(BATCH_SIZE, recipe.seed, 0))
            scorer, every = Scorer(model, held_out) if held_out else None, _scored_every(steps)
            mark = contents["corpus"] or contents["records"]
            data, watching = {"train": origins.of_data(corpus, batches.size, mark)}, None
            if scorer and held_out:
                by_bytes = ends_digest if raw_dev and is_record_file(dev_files[0]) else digest
                mark = by_bytes(dev_files) if raw_dev else Store(dev_files).fingerprint
                data["dev"] = origins.of_data(dev, held_out.size, mark)
                watching = Validation(scorer.quick, None, every, data=mark)
            results = training.fit(model, batches, plan, watching)
            if scorer and training.workers.is_chief:
                results = {"step": steps} | scorer.final(batches)
                _warn_of_overfitting(training.history["dev"])
        return training.save_model(model, results, {"job": "pretrain", "base": base, "data": data})


def _usual_recipe(folder: RunFolder, continued: bool) -> str:
    """A run that has begun keeps its recipe, which was the paper's before there was a choice."""
    if folder.has_begun():
        return folder.record["settings"].get("recipe", "paper")
    return "paper" if continued else "fast"


def _held_out(make: Callable[[], Any]) -> Any:
    log.info("Reading %s.", argument("dev"))
    try:
        return make()
    except TooFewDocuments as error:
        raise InputError(f"In {argument('dev')}: {error}") from error


def _scored_every(steps: int) -> int:
    """Ten times in a run, but often enough in a long one, and at little cost in a short one."""
    return min(max(steps // 10, 50), 1000)


def _announce(
    training: Training, model: Pretrainer, plan: Plan, passes: float, records: bool
) -> None:
    """Show each of the recipe's choices as the argument that would change it."""
    settings: Row = training.settings | {"learning_rate": plan.learning_rate}
    if training.folder.steps():
        settings["learning_rate"] = training.folder.record["plan"]["learning_rate"]
    if settings["dropout"] is None:
        settings["dropout"] = model.encoder.config.dropout
    names = ["learning_rate", *RECIPES[settings["recipe"]]]
    shown = (argument(x, settings[x]) for x in names if not (records and x == "mask_rate"))
    log.info("The %s recipe: %s", settings["recipe"], " ".join(shown))
    log.info("The run sees its corpus about %s times.", f"{float(f'{passes:.2g}'):,g}")


def _warn_of_overfitting(dev: Sequence[Row]) -> None:
    lowest = min(dev, key=lambda scores: scores["mlm_loss"], default=None)
    if lowest and dev[-1]["mlm_loss"] > lowest["mlm_loss"] + CLEAR_RISE:
        log.warning(
            "The held-out loss rose from %.3f at step %d to %.3f, so the model has begun to learn "
            "its corpus by heart. Give it more text, fewer steps, or some %s.",
            *(lowest["mlm_loss"], lowest["step"], dev[-1]["mlm_loss"], argument("dropout")),
        )


def _new(vocabulary: Any, size: Any, family: str | None, nsp: bool, recipe: Recipe) -> Pretrainer:
    changes: dict[str, Any] = {} if recipe.lowercase is None else {"lowercase": recipe.lowercase}
    tokenizer = Tokenizer.load(vocabulary, revision=recipe.revision, **changes)
    config = BertConfig.named(size, vocab_size=len(tokenizer.vocabulary), family=family or "bert")
    nsp = nsp and config.design.nsp and not tokenizer.template.two_separators
    return Pretrainer(Encoder(config, tokenizer, pooler=nsp), nsp=nsp)


def _continued(stored: Any, nsp: bool) -> Pretrainer:
    """The checkpoint's own heads where it has them. Pretrainer warns of any that are new."""
    source = stored.encoder.source
    if nsp and not can_have_nsp(stored.encoder):
        log.info("%s has no next sentence prediction, so the masked LM trains alone.", source)
        nsp = False
    if not isinstance(stored, Pretrainer):
        return Pretrainer(stored.encoder, nsp=nsp)
    return stored if stored.nsp == nsp else stored.with_nsp(nsp)
