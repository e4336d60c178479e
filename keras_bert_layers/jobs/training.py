"""One run of training: its folder, `model.fit`, and the saved model. `skeleton.py` drives it."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Self

import tensorflow as tf

from keras_bert_layers.backend import Tensor, keras, seeded
from keras_bert_layers.checkpoints import load, save
from keras_bert_layers.checkpoints.formats import peft
from keras_bert_layers.checkpoints.formats.huggingface import family_holding
from keras_bert_layers.data.types import Report
from keras_bert_layers.devices.hardware import describe, describe_precision
from keras_bert_layers.errors import InputError, TrainingError, argument
from keras_bert_layers.fitting.batching import Batches, check_batch_size
from keras_bert_layers.fitting.objectives import Objective
from keras_bert_layers.fitting.optimizers import build_slots, optimizer, state_of, turning_points
from keras_bert_layers.fitting.reporting import draw_curves
from keras_bert_layers.fitting.run_folder import RunFolder
from keras_bert_layers.fitting.steps import Steps
from keras_bert_layers.fitting.strategies import strategy
from keras_bert_layers.fitting.supervisor import Saving, Scores, Supervisor, Validation
from keras_bert_layers.fitting.workers import Workers
from keras_bert_layers.io import provenance
from keras_bert_layers.io.digests import digest
from keras_bert_layers.io.model_files import CARD, PROVENANCE, model_files
from keras_bert_layers.io.places import PathLike, place_of
from keras_bert_layers.io.storage import new_folder, write_json
from keras_bert_layers.jobs import cards, computing, plans
from keras_bert_layers.jobs.plans import Plan
from keras_bert_layers.jobs.recipes import (
    PAPER,
    RECIPE_KEYWORDS,
    UNRECORDED,
    Recipe,
    Settings,
    Trait,
)
from keras_bert_layers.jobs.scorers import plain_scores
from keras_bert_layers.models.feeds import Feed
from keras_bert_layers.models.fingerprint import saved_digest
from keras_bert_layers.models.precision import computing_in
from keras_bert_layers.models.surgery import rebuild
from keras_bert_layers.models.task_model import OurModel, TaskModel
from keras_bert_layers.models.wrapping.wrapped import refuse_wrapped

log = logging.getLogger(__name__)

DRAWS = 3  # rises whenever a seed and a step come to give other rows or masks
ADAPTER = "adapter"  # a folder in the run's, beside the merged model


class Training:
    """One run, as a context. Enter it first, as a strategy must be; then build under `scope`.

    Inside it the process is seeded and in float32. It leaves both as it found them.

    Args:
        extendable: whether the checkpoints outlast the run, which can then be made longer.

    Attributes:
        settings: as `begin` records them.
        history: the metrics and scores, once `fit` has ended.
        cleanup: closes when the run ends, in whatever way.
    """

    def __init__(self, out: PathLike, recipe: Recipe, extendable: bool = False) -> None:
        self.extendable = extendable
        self.recipe = recipe.with_defaults(PAPER)
        self.settings: Settings = {}
        self.history: dict[str, list[Scores]] = {}
        self.cleanup = ExitStack()
        self._choices: Settings = {}
        self._changes_length = False
        self.strategy = strategy(recipe.strategy)  # first, or other workers would wait for this one
        self.folder = RunFolder(place_of(out))
        self.scope = self.strategy.scope
        self.workers = Workers(self.strategy)
        check_batch_size(recipe.batch_size, self.strategy)
        computing.check(recipe, self.strategy)

    def __enter__(self) -> Self:
        self.cleanup.enter_context(_global_policy("float32"))  # half precision is the step's alone
        self.cleanup.enter_context(seeded(self.recipe.seed))
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.cleanup.close()
        if isinstance(error, tf.errors.OpError | MemoryError):
            raise _explained(error, self.workers) from error

    def begun_with(self) -> Settings:
        """Return the settings of a run that has begun, whose choices stand. A new run has none."""

        def read() -> Settings:
            return self.folder.record["settings"] if self.folder.has_begun() else {}

        return self.workers.on_chief(read)

    def open(
        self,
        model: object,
        revision: str | None,
        opener: Callable[..., OurModel] = load,
        role: str = "model",
    ) -> OurModel:
        """Return the model to start from, where the strategy wants it. One in memory is copied.

        `role` is what the run's fingerprints call the model that is built on it.
        """
        refuse_wrapped(model, "a run saves its model in Hugging Face's format. Use `model.fit`")
        lowercase = self.recipe.lowercase
        with self.scope():
            if not isinstance(model, OurModel):
                opened = opener(model, revision=revision, lowercase=lowercase)
            elif revision is None and lowercase is None:
                opened = rebuild(model, dtype="float32")
            else:
                stray = argument("revision" if revision else "lowercase")
                raise InputError(f"{stray} is for a checkpoint, and this model is loaded already.")
        if self.begun_with().get(f"the {role}'s lowercase") is False:
            opened.encoder.open_casing = False
        return opened

    # Taking the folder.

    def begin(self, task: str, fingerprints: Settings, choices: Settings) -> Report | None:
        """Take the folder for the run that these identify. Returns its results, if it has any."""
        self._choices = choices
        settings = {"task": task} | fingerprints | choices | asdict(self.recipe)
        for name in Recipe.names_with(Trait.PER_WORKER):
            del settings[name]
        self.workers.compare(settings)
        for name in Recipe.names_with(Trait.MAY_CHANGE):
            del settings[name]
        self.settings = settings
        results = self.workers.on_chief(self._take_folder)
        if results:
            log.info("The run in %s has already finished.", self.folder.path)
        return results

    def _take_folder(self) -> Report | None:
        folder = self.folder
        if "results" not in folder.record or self._asks_for_longer():
            self.cleanup.enter_context(folder.held())
        self._changes_length = self._asks_for_longer()  # the lock has read the record again
        self._compare_settings()
        results = folder.results()
        if results and not self._changes_length:
            return results
        self._refuse_other_model()
        if self._changes_length:  # the folder changes only in `fit`, once all the input is read
            plans.last_before_decay(folder, self.settings["steps"])
            return None
        if folder.steps() and folder.record.get("draws") != DRAWS:
            log.warning(
                "An earlier release began this run. From here on its dropout masks and pretraining "
                "rows are as random as before, but are not those that it would have drawn."
            )
        folder.begin(self.settings)
        folder.note(draws=DRAWS)
        return None

    def _compare_settings(self) -> None:
        """Refuse settings that would change a run. Naming what a default chose is no change."""
        record = self.folder.record
        if self.folder.has_begun():
            if self.settings["learning_rate"] == record.get("plan", {}).get("learning_rate", 0):
                self.settings["learning_rate"] = record["settings"].get("learning_rate")
            computing.keep_precision(self.settings, record)
        compared = dict(self.settings)
        if self._changes_length:
            for name in plans.LENGTH:
                del compared[name]
        self.folder.check_settings(compared, UNRECORDED)

    def _asks_for_longer(self) -> bool:
        return self.extendable and plans.asks_for_another_length(self.folder, self.settings)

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

    # Fitting.

    def settle_length(self, model: TaskModel, examples: Batches, start: TaskModel | None) -> None:
        """Say if training reads less than the encoder could, and set the length to answer at.

        Call it once the examples are made. `start` is the model whose head is kept, if any.
        """
        config = model.encoder.config
        if (
            self.recipe.max_length
            or config.default_max_length(config.max_positions) == config.max_positions
        ):
            return
        if examples.max_length >= model.max_length:
            message = "Training reads %d tokens at a time; %s raises that, up to %d."
            log.info(message, model.max_length, argument("max_length"), config.max_positions)
        if start and start.task.keeps_length:
            model.max_length = start.max_length

    def fit(
        self,
        model: TaskModel,
        examples: Batches,
        plan: Plan,
        validation: Validation | None = None,
        save_last: bool = False,
        objective: Objective | None = None,
    ) -> Report:
        """Train from the last checkpoint to the end, and leave the best weights in the model.

        Returns their `step` and scores. `skeleton.Setup` explains the arguments.
        """
        family_holding(model.encoder)  # before any work, as the result is saved in that format
        plan = self._settle_plan(plan)
        feed = Feed(examples, self.recipe.batch_size, self.recipe.seed)
        how = computing.settle(model, feed, plan.steps, self.recipe, self.folder, self.workers)
        compiler = "compiled by XLA" if how.xla else "without XLA"
        precision = describe_precision(how.precision)
        log.info("Training on %s, in %s, %s.", describe(self.strategy), precision, compiler)
        stepper = self._compile(model, objective, plan, how)

        if validation:
            as_served = computing_in("float32", [model])
            score = as_served(validation.score)
            validation = replace(validation, score=score, directions=model.task.directions)
        state = _state_of(model, stepper)
        saving = self._saving(plan, save_last)
        supervisor = Supervisor(
            self.folder, self.workers, stepper, state, plan.steps, saving, validation
        )
        supervisor.resume(model.trainable_weights)
        if not supervisor.finished:
            models = [model, *stepper.objective.other_models]
            with supervisor.watching(), computing_in(how.precision, models):
                model.fit(
                    replace(feed, first=supervisor.step),
                    steps_per_epoch=plan.steps - supervisor.step,
                    callbacks=[supervisor],
                    verbose=0,
                    shuffle=False,
                )

        self.history = supervisor.history
        if self.workers.is_chief:
            draw_curves(self.folder.path / "curves.png", self.history["train"], self.history["dev"])
            supervisor.restore_best()
        return supervisor.best or self.history["train"][-1]

    def _settle_plan(self, asked: Plan) -> Plan:
        """Record the plan, or take that of a run that has begun, and show it."""

        def settle() -> Settings:
            if self._changes_length:
                plans.change_length(self.folder, asked.steps, self.settings)
            return plans.settle(self.folder, asked)

        plan = Plan(**self.workers.on_chief(settle))
        message = "%d steps of %d rows, at a peak rate of %g."
        log.info(message, plan.steps, self.recipe.batch_size, plan.learning_rate)
        if plan.warmup_steps is not None:
            warmup, hold = self._shares(plan)
            log.info(
                "As this run's length was changed, its schedule is that of %s %s.",
                argument("warmup", float(f"{warmup:.6g}")),
                argument("hold", float(f"{hold:.6g}")),
            )
        return plan

    def _shares(self, plan: Plan) -> tuple[float, float]:
        return plan.shares(self.settings["warmup"], self.settings["hold"])

    def _compile(
        self, model: TaskModel, objective: Objective | None, plan: Plan, how: computing.Computing
    ) -> Steps:
        warmup, hold = self._shares(plan)
        model.encoder.remat = how.remat
        with self.scope():
            with _global_policy(how.precision):  # under float16 it scales the loss
                updater = optimizer(
                    plan.learning_rate,
                    plan.steps,
                    warmup=warmup,
                    hold=hold,
                    algorithm=self.settings["optimizer"],
                    weight_decay=self.settings["weight_decay"],
                    layer_decay=self.settings["layer_decay"],
                    beta_2=self.settings["beta_2"],
                )
            model.compile(
                updater,
                objective,
                accumulate=self.recipe.accumulate,
                dropout=self.recipe.dropout,
                jit_compile=how.xla,
            )
            stepper = model.training_steps
            if stepper is None:
                raise InputError(f"A {type(model).__name__} has no loss of its own to train with.")
            build_slots(model.optimizer, stepper.variables(model))
        stepper.seed.assign(self.recipe.seed)
        return stepper

    def _saving(self, plan: Plan, save_last: bool) -> Saving:
        """Say when to save. A run can be made longer from its last step before the decay."""
        warmup, hold = self._shares(plan)
        kept = None
        if save_last:
            kept = plan.steps
        elif hold and self.extendable:
            _, kept = turning_points(plan.steps, warmup, hold)
        return Saving(self.recipe.checkpoint_every, kept)

    # Saving the model.

    def save_model(self, model: TaskModel, results: Report, origin: Mapping[str, object]) -> Report:
        """Put the model's files in the run's folder. It is a model once `config.json` is there.

        `origin` has the `job`, the models that it began with, and its `data`, for the card.
        """

        def write() -> None:
            self._refuse_other_model()  # which may have been put there since the start
            with new_folder(self.folder.path, overwrite=True, mark="config.json") as scratch:
                save(model, scratch)
                if model.encoder.has_lora:
                    _save_adapter(model, scratch / ADAPTER)
                self._write_card(model, self._facts(model, results, origin), scratch)
                digests = self._note_files(scratch)
            self.folder.note(results=results, digests=digests)
            self.folder.prune(self.folder.steps() if self.extendable else ())
            log.info("Saved the model in %s.", self.folder.path)

        self.workers.on_chief(write)
        return results

    def _write_card(self, model: TaskModel, facts: Settings, scratch: Path) -> None:
        """Write the card and its facts. A card that the user has edited stays."""
        card = scratch / CARD
        card.write_text(cards.card_for(model, facts), "utf-8", "backslashreplace")
        write_json(scratch / PROVENANCE, facts | {"card": digest([card])})
        if (self.folder.path / CARD).exists() and not provenance.own_card(self.folder.path):
            card.unlink()

    def _note_files(self, scratch: Path) -> dict[str, str]:
        """Record the model's files and return their digests, but for the editable card's."""
        card = scratch / CARD
        self.folder.note(files=sorted(entry.name for entry in scratch.iterdir() if entry != card))
        files = sorted(entry for entry in scratch.rglob("*") if entry.is_file() and entry != card)
        return {file.relative_to(scratch).as_posix(): digest([file]) for file in files}

    def _facts(self, model: TaskModel, results: Report, origin: Mapping[str, object]) -> Settings:
        settings = {name: self.settings.get(name) for name in (*self._choices, *RECIPE_KEYWORDS)}
        settings |= self.folder.record["plan"]
        settings["precision"] = self.folder.record["precision"]
        if settings.get("labels"):
            settings["labels"] = provenance.plain_name(settings["labels"])
        return {
            **origin,
            "format_version": provenance.FORMAT_VERSION,
            "weights": saved_digest(model),
            "settings": {name: value for name, value in settings.items() if value is not None},
            "versions": provenance.versions(),
            "scores": plain_scores(results),
        }


@contextmanager
def _global_policy(name: str) -> Iterator[None]:
    before = keras.mixed_precision.global_policy()
    keras.mixed_precision.set_global_policy(name)
    try:
        yield
    finally:
        keras.mixed_precision.set_global_policy(before)


def _state_of(model: TaskModel, stepper: Steps) -> dict[str, Tensor]:
    """Return every variable that the next step depends on, by its name in a checkpoint."""
    weights = dict(model.named_weights())
    for name, variable in stepper.objective.variables.items():
        weights[f"objective/{name}"] = variable
    return {"batches": stepper.count} | state_of(model.optimizer, weights)


def _explained(error: tf.errors.OpError | MemoryError, workers: Workers) -> Exception:
    """Return an error of ours that says what went wrong in TensorFlow, and what to do."""
    if isinstance(error, tf.errors.ResourceExhaustedError | MemoryError):
        cure = f"for memory, try {argument('accumulate')}, or a lower {argument('batch_size')}"
        cause = re.search(r"OOM.*|.*$", str(error).strip())
        return TrainingError(f"Out of memory or disk; {cure}. {cause and cause[0]}")
    raised_in_pipeline = re.search(r"InputError: (.*)", error.message)
    if raised_in_pipeline:
        return InputError(raised_in_pipeline[1])
    if workers.several:
        return TrainingError(
            "Another worker has failed or exited, and its own log says why. Restart all to "
            f"resume. ({' '.join(error.message.split())[-300:]})"
        )
    return TrainingError(f"A step failed: {error.message[-800:]}")


def _save_adapter(model: TaskModel, folder: PathLike) -> None:
    """Save the adapter, if a checkpoint has its base. The merged model is whole without it."""
    try:
        save(model, folder, format="peft")
    except peft.NoBase as error:
        log.warning("Only the merged model is saved. %s", error.cause)
