"""A run's schedule, which it keeps when it resumes, and how a run is made longer."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.optimizers import turning_points
from keras_bert_layers.fitting.run_folder import RunFolder

log = logging.getLogger(__name__)

LENGTH = ("steps", "epochs")  # the settings that say how long a run is


class Plan(NamedTuple):
    """What a job's defaults made of a recipe."""

    steps: int
    learning_rate: float
    max_length: int
    warmup_steps: int | None = None  # in a run that was made longer, which keeps its first warm-up

    def shares(self, warmup: float, hold: float) -> tuple[float, float]:
        """The shares of the steps in which the rate rises and holds, given the recipe's."""
        if self.warmup_steps is None:
            return warmup, hold
        rising = self.warmup_steps / self.steps
        return rising, max(warmup + hold - rising, 0)


def settle(folder: RunFolder, plan: Plan) -> dict[str, Any]:
    """The plan to follow: a run that has begun keeps its own, even if our defaults have changed."""
    if not folder.steps():
        folder.note(plan={name: x for name, x in plan._asdict().items() if x is not None})
    return folder.record["plan"]


def asks_for_another_length(folder: RunFolder, settings: Mapping[str, Any]) -> bool:
    before = folder.record.get("settings", {})
    return folder.has_begun() and any(before.get(name) != settings[name] for name in LENGTH)


def last_before_decay(folder: RunFolder, steps: int | None = None) -> int:
    """The checkpoint from which a run can go on to more steps. Raises if it cannot."""
    plan, settings = Plan(**folder.record["plan"]), folder.record["settings"]
    _, held = turning_points(plan.steps, *plan.shares(settings["warmup"], settings.get("hold", 0)))
    usable = [step for step in folder.steps() if step <= held]
    if steps is not None and steps <= plan.steps:
        cause = f"and this command asks for {steps}; a run can only be made longer"
    elif not settings.get("hold"):
        cause = f"which cannot be changed, as its rate never holds ({argument('hold')} was 0)"
    elif not usable:
        cause = f"whose checkpoints from before the decay, up to step {held}, are gone"
    else:
        return usable[-1]
    raise InputError(
        f"{folder.path} holds a run of {plan.steps} steps, {cause}. Repeat its command to resume "
        "it, or name another folder."
    )


def lengthen(folder: RunFolder, steps: int, settings: Mapping[str, Any]) -> None:
    """Go back to before the decay, and record the longer plan."""
    start, plan = last_before_decay(folder, steps), Plan(**folder.record["plan"])
    warm, _ = turning_points(plan.steps, *plan.shares(settings["warmup"], settings["hold"]))
    log.info("Making the run %d steps long, not %d. It keeps its warm-up.", steps, plan.steps)
    # In this order, a run that is killed in between is still the shorter one.
    folder.prune([step for step in folder.steps() if step <= start])
    folder.reopen(settings=settings, plan=plan._replace(steps=steps, warmup_steps=warm)._asdict())
