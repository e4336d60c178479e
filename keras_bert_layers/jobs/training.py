"""What pretraining and fine-tuning share: settings, `model.fit`, and the finished folder."""

import logging
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any, Self

import tensorflow as tf

from keras_bert_layers.backend import keras
from keras_bert_layers.checkpoints import load, save
from keras_bert_layers.checkpoints.formats import peft
from keras_bert_layers.checkpoints.formats.huggingface import family_holding
from keras_bert_layers.data.names import Row
from keras_bert_layers.devices.hardware import describe, describe_precision
from keras_bert_layers.errors import InputError, TrainingError, argument
from keras_bert_layers.fitting.batching import Batches, check_batch_size
from keras_bert_layers.fitting.objectives import Objective
from keras_bert_layers.fitting.optimizers import build_slots, optimizer, state_of, turning_points
from keras_bert_layers.fitting.reporting import draw_curves
from keras_bert_layers.fitting.run_folder import RunFolder
from keras_bert_layers.fitting.strategies import strategy
from keras_bert_layers.fitting.supervisor import Saving, Supervisor, Validation
from keras_bert_layers.fitting.workers import Workers
from keras_bert_layers.io import provenance
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.model_files import CARD, PROVENANCE, model_files
from keras_bert_layers.io.places import PathLike, place_of
from keras_bert_layers.io.storage import new_folder, write_json
from keras_bert_layers.jobs import cards, computing, plans
from keras_bert_layers.jobs.plans import Plan
from keras_bert_layers.jobs.recipes import PAPER, UNRECORDED, Recipe
from keras_bert_layers.models.feeds import Feed
from keras_bert_layers.models.fingerprint import saved_digest
from keras_bert_layers.models.precision import computing_in
from keras_bert_layers.models.surgery import rebuild
from keras_bert_layers.models.task_model import OurModel, TaskModel
from keras_bert_layers.models.task_models import Embedder

log = logging.getLogger(__name__)

DRAWS = 3  # rises whenever a seed and a step come to give other rows or masks
ADAPTER = "adapter"  # a folder in the run's, beside the merged model


class Training:
    """One run, as a context. Enter it first, as a strategy must be; then build under `scope`.

    Args:
        lasting: whether the checkpoints outlast the run, which can then be made longer.
    """

    def __init__(self, out: PathLike, recipe: Recipe, lasting: bool = False) -> None:
        self.lasting, self._longer = lasting, False
        self.recipe = recipe.with_defaults(PAPER)
        self.settings: Row = {}  # as `begin` records them
        self._choices: Row = {}
        self.history: Row = {}  # as `fit` leaves it
        self.strategy = strategy(recipe.strategy)  # first, or other workers would wait for this one
        self.folder = RunFolder(place_of(out))
        self.scope = self.strategy.scope
        self.workers = Workers(self.strategy)
        self._lock = ExitStack()
        check_batch_size(recipe.batch_size, self.strategy)
        computing.check(recipe, self.strategy)
        self._policy = keras.mixed_precision.global_policy()
        keras.mixed_precision.set_global_policy("float32")  # half precision is for the step alone
        keras.utils.set_random_seed(recipe.seed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._lock.close()
        keras.mixed_precision.set_global_policy(self._policy)
        if isinstance(error, tf.errors.OpError | MemoryError):
            raise self._explained(error) from error

    def begun_with(self) -> Row:
        """The settings of a run that has begun, whose choices stand. Empty for a new run."""
        folder = self.folder
        return self.workers.on_chief(
            lambda: folder.record["settings"] if folder.has_begun() else {}
        )

    def open(self, model: Any, opener: Callable[..., OurModel] = load) -> OurModel:
        """The model to start from, where the strategy wants it. One in memory is copied."""
        recipe = self.recipe
        with self.scope():
            if not isinstance(model, OurModel):
                opened = opener(model, revision=recipe.revision, lowercase=recipe.lowercase)
            elif recipe.revision is None and recipe.lowercase is None:
                opened = rebuild(model, dtype="float32")
            else:
                stray = argument("revision" if recipe.revision else "lowercase")
                raise InputError(f"{stray} is for a checkpoint, and this model is loaded already.")
        if self.begun_with().get("the model's lowercase") is False:
            opened.encoder.open_casing = False
        return opened

    def begin(self, task: str, contents: Row, choices: Row) -> Row | None:
        """Take the folder for these settings. Returns the results, if the run has finished.

        Args:
            contents: fingerprints and descriptions of the data and of the first model.
            choices: the job's own arguments.
        """
        self._choices = choices
        settings = {"task": task} | contents | choices | asdict(self.recipe)
        del settings["strategy"], settings["revision"]
        self.workers.compare(settings)
        del settings["xla"], settings["remat"], settings["checkpoint_every"]
        self.settings = settings
        results = self.workers.on_chief(lambda: self._take_folder(settings))
        if results:
            log.info("The run in %s has already finished.", self.folder.path)
        return results

    def _take_folder(self, settings: Row) -> Row | None:
        folder = self.folder
        if "results" not in folder.record or self._asks_for_longer():
            self._lock.enter_context(folder.held())
        self._longer = longer = self._asks_for_longer()  # the lock has read the record again
        planned = folder.record.get("plan", {}).get("learning_rate", 0)
        if folder.has_begun() and settings["learning_rate"] == planned:  # named or not, it is one
            settings["learning_rate"] = folder.record["settings"].get("learning_rate")
        if folder.has_begun():
            computing.keep_precision(settings, folder.record)
        compared = {k: x for k, x in settings.items() if not (longer and k in plans.LENGTH)}
        folder.check_settings(compared, UNRECORDED)
        if (results := folder.results()) and not longer:
            return results
        self._refuse_other_model()
        if longer:  # the folder changes only in `fit`, once all the input has been read
            plans.last_before_decay(folder, settings["steps"])
            return None
        if folder.steps() and folder.record.get("draws") != DRAWS:
            log.warning(
                "An earlier release began this run. From here on its dropout masks and pretraining "
                "rows are as random as before, but are not those that it would have drawn."
            )
        folder.begin(settings)
        folder.note(draws=DRAWS)
        return None

    def _asks_for_longer(self) -> bool:
        return self.lasting and plans.asks_for_another_length(self.folder, self.settings)

    def _settled(self, plan: Plan) -> Row:
        if self._longer:
            plans.change_length(self.folder, plan.steps, self.settings)
        return plans.settle(self.folder, plan)

    def _refuse_other_model(self) -> None:
        ours = self.folder.record.get("files", ())
        others = [file for file in model_files(self.folder.path) if file.name not in ours]
        if self.recipe.lora and ADAPTER not in ours and (self.folder.path / ADAPTER).exists():
            others.append(self.folder.path / ADAPTER)
        if others:
            raise InputError(
                f"{others[0]} is not this run's, and would be overwritten. Move that model away "
                "and run this again, or name another folder."
            )

    def settle_length(self, model: TaskModel, examples: Batches, start: TaskModel | None) -> None:
        """Once the examples are made: an embedder answers as long texts as the one it came from."""
        config = model.encoder.config
        if self.recipe.max_length or config.modest(config.max_positions) == config.max_positions:
            return
        if examples.max_length >= model.max_length:
            message = "Training reads %d tokens at a time; %s raises that, up to %d."
            log.info(message, model.max_length, argument("max_length"), config.max_positions)
        if isinstance(start, Embedder):
            model.max_length = start.max_length

    def fit(
        self,
        model: TaskModel,
        examples: Batches,
        plan: Plan,
        validation: Validation | None = None,
        save_last: bool = False,
        objective: Objective | None = None,
    ) -> Row:
        """Train from the last checkpoint to the end, and leave the best weights in the model.

        `save_last` gives the last step a checkpoint, for a job that may still stop after it.
        """
        recipe = self.recipe
        family_holding(model.encoder)  # before any work, as the result is saved in that format
        plan = Plan(**self.workers.on_chief(lambda: self._settled(plan)))
        steps, rate = plan.steps, plan.learning_rate
        warmup, hold = plan.shares(self.settings["warmup"], self.settings["hold"])
        log.info("%d steps of %d rows, at a peak rate of %g.", steps, recipe.batch_size, rate)
        if plan.warmup_steps is not None:
            shares = (
                argument("warmup", float(f"{warmup:.6g}")),
                argument("hold", float(f"{hold:.6g}")),
            )
            log.info("As this run's length was changed, its schedule is that of %s %s.", *shares)
        feed = Feed(examples, recipe.batch_size, recipe.seed)
        way = computing.settle(model, feed, steps, recipe, self.folder, self.workers)
        compiler = "compiled by XLA" if way.xla else "without XLA"
        precision = describe_precision(way.precision)
        log.info("Training on %s, in %s, %s.", describe(self.strategy), precision, compiler)
        model.encoder.remat = way.remat
        with self.scope():
            options = {x: self.settings[x] for x in ("weight_decay", "layer_decay", "beta_2")}
            options |= {"warmup": warmup, "hold": hold, "algorithm": recipe.optimizer}
            keras.mixed_precision.set_global_policy(way.precision)  # float16 needs loss scaling
            updater = optimizer(rate, steps, **options)
            keras.mixed_precision.set_global_policy("float32")
            model.compile(
                updater,
                objective,
                accumulate=recipe.accumulate,
                dropout=recipe.dropout,
                jit_compile=way.xla,
            )
            stepper = model.training_steps
            if stepper is None:
                raise InputError(f"A {type(model).__name__} has no loss of its own to train with.")
            build_slots(model.optimizer, stepper.variables(model))
        stepper.seed.assign(recipe.seed)
        own = {f"objective/{name}": v for name, v in stepper.objective.variables.items()}
        state = {"batches": stepper.count} | state_of(model.optimizer, model.named_weights() | own)

        held = turning_points(steps, warmup, hold)[1] if hold and self.lasting else None
        saving = Saving(recipe.checkpoint_every, steps if save_last else held)
        if validation:
            as_served = computing_in("float32", [model])
            validation = replace(validation, score=as_served(validation.score))
        supervisor = Supervisor(
            self.folder, self.workers, stepper, state, steps, saving, validation
        )
        supervisor.resume(model.trainable_weights)
        if not supervisor.finished:
            feed, left = replace(feed, first=supervisor.step), steps - supervisor.step
            models = model, *stepper.objective.other_models
            with supervisor.watching(), computing_in(way.precision, models):
                model.fit(
                    feed, steps_per_epoch=left, callbacks=[supervisor], verbose=0, shuffle=False
                )

        self.history = history = supervisor.history
        if self.workers.is_chief:
            draw_curves(self.folder.path / "curves.png", history["train"], history["dev"])
            supervisor.restore_best()
        return supervisor.best or history["train"][-1]

    def save_model(self, model: TaskModel, results: Row, origin: Row) -> Row:
        """Put the model's files in the run's folder. It is a model once `config.json` is there.

        `origin` has the `job`, the `base`, any `teacher`, and the `data` by role, for the card.
        """

        def write() -> None:
            self._refuse_other_model()  # which may have been put there since the start
            with new_folder(self.folder.path, overwrite=True, mark="config.json") as scratch:
                save(model, scratch)
                if model.encoder.has_lora:
                    _save_adapter(model, scratch / ADAPTER)
                facts, card = self._facts(model, results, origin), scratch / CARD
                card.write_text(cards.card_for(model, facts), "utf-8", "backslashreplace")
                write_json(scratch / PROVENANCE, facts | {"card": digest([card])})
                if (self.folder.path / CARD).exists() and not provenance.own_card(self.folder.path):
                    card.unlink()
                # The card is there to be edited, so a finished run does not check it.
                self.folder.note(files=sorted(x.name for x in scratch.iterdir() if x != card))
                files = sorted(x for x in scratch.rglob("*") if x.is_file() and x != card)
                digests = {x.relative_to(scratch).as_posix(): digest([x]) for x in files}
            self.folder.note(results=results, digests=digests)
            self.folder.prune(self.folder.steps() if self.lasting else ())
            log.info("Saved the model in %s.", self.folder.path)

        self.workers.on_chief(write)
        return results

    def _facts(self, model: TaskModel, results: Row, origin: Row) -> Row:
        settings = {
            name: self.settings.get(name) for name in (*self._choices, *asdict(self.recipe))
        }
        settings |= self.folder.record["plan"] | {"precision": self.folder.record["precision"]}
        if settings.get("labels"):
            settings["labels"] = provenance.plain_name(settings["labels"])
        return origin | {
            "format_version": provenance.FORMAT_VERSION,
            "weights": saved_digest(model),
            "settings": {name: value for name, value in settings.items() if value is not None},
            "versions": provenance.versions(),
            "scores": cards.plain_scores(results),
        }

    def _explained(self, error: tf.errors.OpError | MemoryError) -> Exception:
        if isinstance(error, tf.errors.ResourceExhaustedError | MemoryError):
            cure = f"for memory, try {argument('accumulate')}, or a lower {argument('batch_size')}"
            cause = re.search(r"OOM.*|.*$", str(error).strip())
            return TrainingError(f"Out of memory or disk; {cure}. {cause and cause[0]}")
        if ours := re.search(r"InputError: (.*)", error.message):  # raised inside the pipeline
            return InputError(ours[1])
        if self.workers.several:
            return TrainingError(
                "Another worker has failed or exited, and its own log says why. Restart all to "
                f"resume. ({' '.join(error.message.split())[-300:]})"
            )
        return TrainingError(f"A step failed: {error.message[-800:]}")


def _save_adapter(model: TaskModel, folder: PathLike) -> None:
    """The merged model is whole without it, so a base that no checkpoint has loses nothing."""
    try:
        save(model, folder, format="peft")
    except peft.NoBase as error:
        log.warning("Only the merged model is saved. %s", error.cause)
