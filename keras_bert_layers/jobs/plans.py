"""A run's schedule, which it keeps when it resumes, and how its length is changed."""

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
    warmup_steps: int | None = None  # of a run whose length was changed, and whose warm-up was not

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
    """The checkpoint from which a run can go on to another length. Raises if it cannot.

    The decay must not have begun there, neither in the run's own schedule nor in the new one.
    """
    plan, settings = Plan(**folder.record["plan"]), folder.record["settings"]
    warmup, hold = settings["warmup"], settings.get("hold", 0)
    _, held = turning_points(plan.steps, *plan.shares(warmup, hold))
    usable = [step for step in folder.steps() if step <= held]
    if steps is not None and steps <= plan.steps:
        done = plan.steps if "results" in folder.record else max(folder.steps(), default=0)
        _, new_held = turning_points(steps, warmup, hold)
        if done > new_held:
            raise InputError(
                f"{folder.path} holds a run of {plan.steps} steps, which has done {done}. In one "
                f"of {steps}, the learning rate would have begun to fall after step {new_held}. "
                "Ask for more steps, repeat the run's own command, or name another folder."
            )
    if usable:
        return usable[-1]
    if hold:
        cause = f"whose checkpoints from before the decay, up to step {held}, are gone"
    else:
        cause = f"which cannot be changed, as its rate never holds ({argument('hold')} was 0)"
    raise InputError(
        f"{folder.path} holds a run of {plan.steps} steps, {cause}. Repeat its command to resume "
        "it, or name another folder."
    )


def change_length(folder: RunFolder, steps: int, settings: Mapping[str, Any]) -> None:
    """Go back to before the decay, and record the new plan. It keeps a warm-up that fits in it."""
    start = last_before_decay(folder, steps)
    old = Plan(**folder.record["plan"])
    warm, _ = turning_points(old.steps, *old.shares(settings["warmup"], settings["hold"]))
    new_warm, _ = turning_points(steps, settings["warmup"], settings["hold"])
    new = old._replace(steps=steps, warmup_steps=warm)
    if warm > max(start, new_warm):  # it has not ended, and is too long for the new length
        new = old._replace(steps=steps, warmup_steps=None)
    log.info("Making the run %d steps long, not %d.", steps, old.steps)
    # In this order, a run that is killed in between still has its old length.
    folder.prune([step for step in folder.steps() if step <= start])
    folder.reopen(settings=settings, plan=new._asdict())
