"""Pretraining on a corpus, from scratch or from a checkpoint."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from keras_bert_layers.backend import keras
from keras_bert_layers.checkpoints import load
from keras_bert_layers.data.corpus import are_documents, write_documents
from keras_bert_layers.data.memory import as_list
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.opening import is_file
from keras_bert_layers.errors import InputError, argument, refuse_unknown, require_switches
from keras_bert_layers.fitting.batching import Batches
from keras_bert_layers.fitting.run_folder import RunFolder
from keras_bert_layers.fitting.supervisor import Validation
from keras_bert_layers.io.digests import digest, ends_digest
from keras_bert_layers.io.model_files import PROVENANCE
from keras_bert_layers.io.places import PathLike, Place, lasting_folder, place_of
from keras_bert_layers.io.storage import optional_json, remove_folder
from keras_bert_layers.jobs import origins
from keras_bert_layers.jobs.overlap import without_training_files
from keras_bert_layers.jobs.plans import Plan
from keras_bert_layers.jobs.recipes import RECIPES, SETTINGS, Recipe, pretraining_rate
from keras_bert_layers.jobs.training import Training
from keras_bert_layers.models.compiling import rate_for_lora
from keras_bert_layers.models.config import BertConfig
from keras_bert_layers.models.encoder import Encoder
from keras_bert_layers.models.fingerprint import settings_of, weights_digest
from keras_bert_layers.models.task_models import Pretrainer
from keras_bert_layers.tasks.pretrain.examples import MASK_RATE, examples
from keras_bert_layers.tasks.pretrain.pairs import TooFewDocuments
from keras_bert_layers.tasks.pretrain.records import is_record_file
from keras_bert_layers.tasks.pretrain.scores import BATCH_SIZE, Scorer
from keras_bert_layers.tasks.pretrain.store import INDEX, Store, find_corpus
from keras_bert_layers.tasks.pretrain.task import can_have_nsp
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

CORPUS = "corpus"  # a folder in the run's, with the tokens of its text until it finishes
CLEAR_RISE = 0.05  # in the held-out loss, which also wavers by a little from one score to the next


def pretrain(
    corpus: Any,
    out: PathLike,
    *,
    model: keras.Model | PathLike | None = None,
    vocab: PathLike | None = None,
    size: str | None = None,
    family: str | None = None,
    recipe: str | None = None,
    dev: Any = None,
    nsp: bool = True,
    frequency_bias: bool | None = None,
    neighbour_start: bool | None = None,
    mask_rate: float | None = None,
    whole_words: bool = False,
    encoding: str | None = None,
    text: str | None = None,
    **settings: Any,
) -> Row:
    """Pretrain with masked LM and next sentence prediction, as `kbl pretrain` does.

    The same call again resumes.

    Args:
        corpus: files, folders or globs of text or TFRecords; what `kbl corpus` wrote; or a list
            of documents.
        out: the run's folder, which becomes the model's. Open it with `kbl.load`.
        model: to continue, a checkpoint's name or path; or a model, which is copied.
        vocab: to start afresh, the folder of a vocabulary.
        size: that of the new model, such as "tiny" or "base".
        family: that of the new model: "bert" or "modernbert".
        recipe: the defaults of other settings: "fast" for a new model, and "paper" to continue.
        dev: held-out text in the same forms, which chooses the best weights.
        nsp: False trains the masked LM alone.
        frequency_bias: start a new masked LM's bias at the log of each token's frequency.
        neighbour_start: start two heads of a new BERT's lower blocks at a token's neighbours.
        mask_rate: the share of the tokens that are masked.
        whole_words: mask all the pieces of a word together.
        encoding: the files'; by default detected.
        text: the name or number of the texts' column, in a table.
        **settings: the command's other flags as keywords, such as `steps` and `batch_size`.

    Returns:
        The `step` whose weights were kept, with their scores on `dev`; or without that, the last
        metrics of training.

    Example:
        >>> documents = ["Oolong is a tea. It is rolled and dried."]
        >>> kbl.pretrain(documents, out="oolong", model=encoder, nsp=False, steps=2)["step"]
        2
    """
    refuse_unknown(settings, SETTINGS, "kbl.pretrain")
    require_switches(nsp=nsp, whole_words=whole_words)
    require_switches(frequency_bias=frequency_bias, neighbour_start=neighbour_start)
    asked = Recipe(**settings)
    continued = model is not None
    if continued == bool(vocab) or bool(vocab) != bool(size):
        afresh = f"{argument('vocab')} and {argument('size')} to start afresh"
        raise InputError(f"Give either {argument('model')} to continue, or {afresh}.")
    if recipe not in (None, *RECIPES):
        raise InputError(f"{argument('recipe')} is one of {', '.join(RECIPES)}, not {recipe!r}.")
    if continued and family:
        raise InputError(f"{argument('family')} is for a new model, and this one has its own.")
    if neighbour_start and (continued or family == "modernbert"):
        raise InputError(f"{argument('neighbour_start', True)} is for a new BERT, so leave it out.")
    if asked.lora and not continued:
        raise InputError(
            f"{argument('lora')} adapts a trained model: name one with {argument('model')}."
        )
    folder = place_of(out)
    files = _files_of(corpus, folder)
    dev_files: list[Place] = []
    overlap = None
    if dev is not None:
        dev_files, overlap = without_training_files(_files_of(dev, folder), files)
    tokenized = files[0].is_dir()
    raw_dev = bool(dev_files) and not dev_files[0].is_dir()
    records = not tokenized and is_record_file(files[0])
    if not asked.steps and (not asked.epochs or records):
        for_text = f"for text, {argument('epochs')} will also do"
        raise InputError(f"Say how long to train with {argument('steps')}; {for_text}.")
    recipe = recipe or _usual_recipe(folder, continued)
    usual = RECIPES[recipe]
    family = None if family == "bert" else family
    asked = asked.with_defaults(usual)
    if frequency_bias is None:
        frequency_bias = usual["frequency_bias"] and not continued
    if neighbour_start is None:  # ModernBERT's positions are relative from the start
        neighbour_start = usual["neighbour_start"] and not (continued or family)
    if mask_rate is None:
        mask_rate = MASK_RATE if records else usual["mask_rate"]
    masking: Row = {"mask_rate": mask_rate, "whole_words": whole_words}
    reading: Row = {"encoding": encoding, "column": text}
    with Training(out, asked, lasting=True) as training, TemporaryDirectory() as scratch:
        stored = training.open(model) if continued else None
        with training.scope():
            if stored is None:
                pretrainer = _new(vocab, size, family, nsp, asked)
            else:
                pretrainer = _continued(stored, nsp)
        encoder = pretrainer.encoder
        if neighbour_start:
            encoder.start_at_neighbours()
        # TFRecords are too large to read on each restart, but an earlier release knew them only so.
        whole = not records or training.folder.record.get("settings", {}).get("corpus")
        contents: Row = {
            "corpus": Store(files).fingerprint if tokenized else digest(files) if whole else None,
            "records": ends_digest(files) if records else None,
            "vocabulary": digest([], pretrainer.tokenizer.get_config()),
            "model": stored and weights_digest(encoder),
        }
        contents |= settings_of(pretrainer, "model")
        contents["heads"] = stored and weights_digest(stored)
        choices = {"recipe": recipe, "size": size, "family": family, "nsp": nsp}
        choices |= {"frequency_bias": frequency_bias, "neighbour_start": neighbour_start}
        choices |= masking | reading
        finished = training.begin("pretrain", contents, choices)
        if finished and not dev_files:
            return finished

        base = stored and origins.of_model(stored)
        make = partial(examples, pretrainer, max_length=asked.max_length)
        for_training = partial(make, **masking)
        if tokenized:  # then the settings for reading are the held-out text's, or are refused
            batches = for_training(corpus=files, **({} if raw_dev else reading))
        elif finished:
            batches = for_training(corpus=files, store=Path(scratch, CORPUS), **reading)
        else:
            prepared = cache(partial(for_training, corpus=files, store=folder / CORPUS, **reading))
            training.workers.on_chief(lambda: prepared().max_length)
            own = records or training.workers.is_chief
            batches = prepared() if own else for_training(corpus=[folder / CORPUS])
        steps = asked.steps or math.ceil((asked.epochs or 1) * batches.size / asked.batch_size)
        usual_rate = pretraining_rate(recipe, encoder.config.hidden_size, continued)
        if asked.lora:
            encoder.enable_lora(asked.lora)
            usual_rate = rate_for_lora(usual_rate)
        plan = Plan(steps, asked.learning_rate or usual_rate, batches.max_length)

        as_text: Row = reading | {"store": Path(scratch, "dev")} if raw_dev else {}
        held_out = _held_out(partial(make, corpus=dev_files, **as_text)) if dev_files else None
        counts = overlap.report() if overlap and overlap.shared else {}
        if finished and held_out:
            return {"step": finished["step"]} | Scorer(load(out), held_out).final(batches) | counts
        _announce(training, pretrainer, plan, steps * asked.batch_size / batches.size, records)
        if frequency_bias:
            pretrainer.start_from_frequencies(batches.stream(BATCH_SIZE, asked.seed, 0))
        mark = contents["corpus"] or contents["records"]
        data = {"train": origins.of_data(_name_of(corpus), batches.size, mark)}
        if held_out is None:
            results = training.fit(pretrainer, batches, plan)
        else:
            by_bytes = ends_digest if raw_dev and is_record_file(dev_files[0]) else digest
            mark = by_bytes(dev_files) if raw_dev else Store(dev_files).fingerprint
            data["dev"] = origins.of_data(_name_of(dev), held_out.size, mark)
            scorer = Scorer(pretrainer, held_out)
            has_its_heads = isinstance(stored, Pretrainer) and stored.nsp >= pretrainer.nsp
            validation = Validation(
                scorer.quick,
                lambda scores: "mlm_loss",
                every=_scored_every(steps),
                data=mark,
                scores_start=has_its_heads,
                by_epoch=False,
            )
            results = training.fit(pretrainer, batches, plan, validation)
            if training.workers.is_chief:
                _warn_of_overfitting(training.history["dev"])
                step = _keep_better(pretrainer, results, folder, held_out)
                results = {"step": step} | scorer.final(batches) | counts
        if not tokenized:  # the finished folder is for sharing, and tokens show the text
            training.workers.on_chief(partial(remove_folder, folder / CORPUS, INDEX))
        origin = {"job": "pretrain", "base": base, "data": data}
        return training.save_model(pretrainer, results, origin)


def _files_of(corpus: Any, out: Place) -> list[Place]:
    sources = [corpus] if is_file(corpus) else as_list(corpus)
    if are_documents(sources):
        sources = [write_documents(sources, lasting_folder() / "documents.jsonl")]
    return find_corpus(sources, out)


def _name_of(corpus: Any) -> Any:
    """None for documents in memory, as a card must not quote them."""
    return None if not is_file(corpus) and are_documents(as_list(corpus)) else corpus


def _keep_better(model: Pretrainer, best: Row, folder: Place, held_out: Batches) -> int:
    """A run whose length was changed may already have a model. Returns the better one's step."""
    step = optional_json(folder / PROVENANCE).get("scores", {}).get("step")
    if step is None or model.encoder.has_lora:  # merged weights cannot go back under an adapter
        return best["step"]
    earlier = load(folder)
    if Scorer(earlier, held_out).quick()["mlm_loss"] >= best["mlm_loss"]:
        return best["step"]
    log.warning("The run's earlier model, of step %d, still scores best, so it stays.", step)
    sources = earlier.named_weights()
    for path, weight in model.named_weights().items():
        weight.assign(sources[path].numpy())
    return step


def _usual_recipe(out: Place, continued: bool) -> str:
    """A run that has begun keeps its recipe, which was the paper's before there was a choice."""
    # `Training` refuses a bad folder, once it has joined any other workers, which would else wait.
    with suppress(InputError):
        folder = RunFolder(out)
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
    source = stored.encoder.source or "This model"
    if nsp and not can_have_nsp(stored.encoder):
        log.info("%s has no next sentence prediction, so the masked LM trains alone.", source)
        nsp = False
    if not isinstance(stored, Pretrainer):
        return Pretrainer(stored.encoder, nsp=nsp)
    return stored if stored.nsp == nsp else stored.with_nsp(nsp)
