"""The steps that every job that trains goes through: load, read, build, identify, fit, report."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from keras_bert_layers.data.types import Report
from keras_bert_layers.fitting.batching import Batches, Examples
from keras_bert_layers.fitting.objectives import Objective
from keras_bert_layers.fitting.supervisor import Validation
from keras_bert_layers.io.places import PathLike
from keras_bert_layers.jobs import origins
from keras_bert_layers.jobs.overlap import Overlap
from keras_bert_layers.jobs.plans import Plan
from keras_bert_layers.jobs.recipes import Recipe, Settings
from keras_bert_layers.jobs.training import Training
from keras_bert_layers.models.task_model import OurModel, TaskModel


@dataclass(frozen=True, kw_only=True)
class Identity:
    """What tells a run from another, beside its recipe. A run resumes only if it is the same.

    Attributes:
        task: the name that `run.json` records.
        fingerprints: of the data, and of the weights and settings of the models.
        choices: the job's own arguments.
        command: the words after `kbl`, for the card.
        sources: the models that the run begins with, by role, for the card. `base` is the one
            that is trained on, or None.
    """

    task: str
    fingerprints: Settings
    choices: Settings
    command: str
    sources: Mapping[str, OurModel | None]


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a job trains on, and for how long.

    Attributes:
        data: by role, `train` and any `dev`, for the card.
        overlap: how much of the dev data is also training data, for the report.
        objective: replaces the task's own.
        save_last: gives the last step a checkpoint, for a job whose report may still fail.
    """

    examples: Batches
    plan: Plan
    data: Mapping[str, origins.DataOrigin]
    validation: Validation | None = None
    overlap: Overlap | None = None
    objective: Objective | None = None
    save_last: bool = False


class Job(ABC):
    """A job that trains. `run` calls a subclass's steps, each of which keeps what later ones need.

    Every worker runs every step. Work for the chief alone goes through `training.workers`.
    """

    extendable: ClassVar[bool] = False  # whether a finished run can be made longer

    recipe: Recipe
    training: Training

    def run(self, out: PathLike, recipe: Recipe) -> Report:
        """Train in the folder `out`, or resume the run that is there. Returns its results."""
        with Training(out, recipe, self.extendable) as training:
            self.recipe = recipe
            self.training = training
            self.load()
            self.read()
            model = self.build()

            identity = self.identify()
            finished = training.begin(identity.task, identity.fingerprints, identity.choices)
            if finished:
                return self.report_again(finished)
            origin = {"job": identity.command} | origins.of_models(identity.sources)

            if recipe.lora is not None:
                model.encoder.enable_lora(recipe.lora)
            setup = self.set_up()
            best = training.fit(
                model,
                setup.examples,
                setup.plan,
                setup.validation,
                setup.save_last,
                setup.objective,
            )

            results = self.report(best)
            if setup.overlap:
                results = results | setup.overlap.report()
            return training.save_model(model, results, origin | {"data": setup.data})

    @abstractmethod
    def load(self) -> None:
        """Open the models that the job begins with, through `training.open`."""

    @abstractmethod
    def read(self) -> None:
        """Read the data, as far as is needed to build the model and to identify the run."""

    @abstractmethod
    def build(self) -> TaskModel:
        """Return the model to train, built under `training.scope`."""

    @abstractmethod
    def identify(self) -> Identity:
        """Return what the run is known by. Nothing has been written before this."""

    @abstractmethod
    def set_up(self) -> Setup:
        """Make the examples, and give any new weights their first values."""

    @abstractmethod
    def report(self, best: Report) -> Report:
        """Finish the model, and return the results. `best` has the `step` whose weights it has."""

    def report_again(self, results: Report) -> Report:
        """Return the results of a run that had already finished, given those that it stored."""
        return results

    def plan(self, epoch_rows: float, epochs: int, learning_rate: float, max_length: int) -> Plan:
        """Return the recipe's plan, given the job's defaults for what it leaves open."""
        recipe = self.recipe
        steps = recipe.steps
        if steps is None:
            steps = math.ceil((recipe.epochs or epochs) * epoch_rows / recipe.batch_size)
        return Plan(steps, recipe.learning_rate or learning_rate, max_length)

    def steps_in_epoch(self, examples: Examples) -> int:
        return math.ceil(len(examples) / self.recipe.batch_size)


def usual_epochs(model: TaskModel, steps_in_epoch: int) -> int:
    """Return three, or for a small file as many as give the model enough steps to learn."""
    enough_steps = 400 if model.encoder.config.hidden_size <= 512 else 100
    return min(max(math.ceil(enough_steps / steps_in_epoch), 3), 40)
