"""A run's schedule, which it keeps when it resumes, and how its length is changed."""

import logging
from typing import NamedTuple

from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.optimizers import turning_points
from keras_bert_layers.fitting.run_folder import RunFolder
from keras_bert_layers.jobs.recipes import Recipe, Settings, Trait

log = logging.getLogger(__name__)

LENGTH = Recipe.names_with(Trait.LENGTH)


class Plan(NamedTuple):
    """A run's length, peak learning rate and longest row, once the job's defaults are applied."""

    steps: int
    learning_rate: float
    max_length: int
    warmup_steps: int | None = None  # of a run whose length was changed, and whose warm-up was not

    def shares(self, warmup: float, hold: float) -> tuple[float, float]:
        """Return the shares of the steps in which the learning rate rises and holds."""
        if self.warmup_steps is None:
            return warmup, hold
        rising = self.warmup_steps / self.steps
        return rising, max(warmup + hold - rising, 0)


def settle(folder: RunFolder, plan: Plan) -> Settings:
    """Return the plan to follow. A run that has begun keeps its own, whatever the defaults are."""
    if not folder.steps():
        folder.note(plan={name: x for name, x in plan._asdict().items() if x is not None})
    return folder.record["plan"]


def asks_for_another_length(folder: RunFolder, settings: Settings) -> bool:
    before = folder.record.get("settings", {})
    return folder.has_begun() and any(before.get(name) != settings[name] for name in LENGTH)


def last_before_decay(folder: RunFolder, steps: int | None = None) -> int:
    """Return the checkpoint from which a run can go on to another length. Raises if it cannot.

    The decay must not have begun there, neither in the run's own schedule nor in the new one.
    """
    plan = Plan(**folder.record["plan"])
    warmup = folder.record["settings"]["warmup"]
    hold = folder.record["settings"].get("hold", 0)
    _, held = turning_points(plan.steps, *plan.shares(warmup, hold))
    if steps is not None and steps <= plan.steps:
        _, new_held = turning_points(steps, warmup, hold)
        _refuse_too_short(folder, plan, steps, new_held)
    usable = [step for step in folder.steps() if step <= held]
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


def _refuse_too_short(folder: RunFolder, plan: Plan, steps: int, decay_start: int) -> None:
    done = max(folder.steps(), default=0)
    if "results" in folder.record:
        done = plan.steps
    if done > decay_start:
        raise InputError(
            f"{folder.path} holds a run of {plan.steps} steps, which has done {done}. In one "
            f"of {steps}, the learning rate would have begun to fall after step {decay_start}. "
            "Ask for more steps, repeat the run's own command, or name another folder."
        )


def change_length(folder: RunFolder, steps: int, settings: Settings) -> None:
    """Go back to before the decay, and record the new plan. It keeps a warm-up that fits in it."""
    start = last_before_decay(folder, steps)
    old = Plan(**folder.record["plan"])
    warm, _ = turning_points(old.steps, *old.shares(settings["warmup"], settings["hold"]))
    new_warm, _ = turning_points(steps, settings["warmup"], settings["hold"])
    new = old._replace(steps=steps, warmup_steps=warm)
    if warm > max(start, new_warm):  # the warm-up has not ended, and is too long for these steps
        new = old._replace(steps=steps, warmup_steps=None)
    log.info("Making the run %d steps long, not %d.", steps, old.steps)
    # In this order, a run that is killed in between still has its old length.
    folder.prune([step for step in folder.steps() if step <= start])
    folder.reopen(settings=settings, plan=new._asdict())
