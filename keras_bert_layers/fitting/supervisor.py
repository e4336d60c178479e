"""The callback that makes `model.fit` safe to stop: checkpoints, signals and early stopping."""

import copy
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from keras_bert_layers.backend import Tensor, keras
from keras_bert_layers.errors import Interrupted, TrainingError
from keras_bert_layers.fitting.reporting import Reporter
from keras_bert_layers.fitting.run_folder import RunFolder
from keras_bert_layers.fitting.steps import Steps
from keras_bert_layers.fitting.workers import Workers
from keras_bert_layers.metrics.directions import Direction, direction_of

log = logging.getLogger(__name__)

KEPT_CHECKPOINTS = 3
LOOK_SECONDS = 1.0  # between looks at the device for the progress line

Scores = dict[str, Any]  # by name. Most are floats


@dataclass(frozen=True)
class Validation:
    """How to score the dev data, and for early stopping, how often it may fail to improve.

    Attributes:
        score: is called `every` so many steps.
        main: names the score that decides.
        data: a fingerprint of held-out data that may change when the run resumes.
        scores_start: whether the model can answer before any training, and so may be the best.
        by_epoch: whether `every` is an epoch.
        directions: those that the task declares for its scores.
    """

    score: Callable[[], Scores]
    main: Callable[[Scores], str]
    every: int
    patience: int | None = None
    data: str | None = None
    scores_start: bool = False
    by_epoch: bool = True
    directions: Mapping[str, Direction] = field(default_factory=dict)

    def merit(self, scores: Scores) -> float:
        """Return the main score, with such a sign that higher is better. NaN is the worst."""
        main = self.main({name: x for name, x in scores.items() if name != "step"})
        direction = direction_of(main, self.directions)
        if direction is None:
            raise TrainingError(
                f"The score {main} chooses the best weights, and it is not known whether higher "
                f'is better. Give the task directions = {{"{main}": "max"}}, or "min".'
            )
        if math.isnan(scores[main]):
            return -math.inf
        return scores[main] if direction == "max" else -scores[main]


@dataclass(frozen=True)
class Saving:
    """When to write a checkpoint. The step `kept` has one, which later ones do not displace."""

    every: int
    kept: int | None = None

    def due(self, step: int) -> bool:
        return step % self.every == 0 or step == self.kept


class Supervisor(keras.callbacks.Callback):
    """Watches one run: it reports, validates, saves checkpoints and stops early.

    Args:
        stepper: what runs the steps, and has their metrics.
        state: every variable that the next step depends on, by the name that checkpoints give it.
    """

    def __init__(
        self,
        folder: RunFolder,
        workers: Workers,
        stepper: Steps,
        state: Mapping[str, Tensor],
        steps: int,
        saving: Saving,
        validation: Validation | None,
    ) -> None:
        super().__init__()
        self.folder = folder
        self.workers = workers
        self.stepper = stepper
        self.state = state
        self.steps = steps
        self.saving = saving
        self.validation = validation
        self.window = max(1, min(50, steps // 20))  # steps that shown metrics are averaged over
        self.step = 0
        self.history: dict[str, Any] = {"train": [], "dev": []}
        self.signal = 0
        self.looked = 0, time.monotonic()  # the step and time of the last look at the metrics
        self.next_look = 0
        self.reporter: Reporter | None = None
        self._writer = ThreadPoolExecutor(1, "checkpoints")
        self._writing: Future[None] | None = None
        self._first_weights: list[tuple[Tensor, np.ndarray]] = []  # while the start is the best
        self._lost: set[int] = set()  # the steps that were scored, and have no checkpoint

    def resume(self, weights: Iterable[Tensor]) -> None:
        """Score the start if it counts, and load the last checkpoint. `weights` are trained."""
        start = []
        if self.validation and self.validation.scores_start:
            start = [{"step": 0} | self._scores(self.validation)]
            self._first_weights = [(weight, np.array(weight.numpy())) for weight in weights]
        self.step = max(self.folder.steps(), default=0)
        self.looked = self.step, time.monotonic()
        found = self.workers.gather(self.step)
        if len(set(found)) > 1:
            raise TrainingError(
                f"The workers found checkpoints of steps {sorted(set(found))} in "
                f"{self.folder.path}. They must all share that folder."
            )
        if self.step:
            self.history = self.folder.restore(self.step, self.state)
            log.info("Resuming after step %d of %d.", self.step, self.steps)
        if self.validation:
            self._resume_scores(self.validation, start)

    def _resume_scores(self, validation: Validation, start: list[Scores]) -> None:
        later = [scores for scores in self.history["dev"] if scores["step"]]
        changed = bool(later) and self.history.get("dev_data") != validation.data
        if changed:
            log.info("The dev data has changed, so earlier dev scores are dropped.")
            later = []
        self.history |= {"dev": start + later, "dev_data": validation.data}
        self._lost = {scores["step"] for scores in later} - set(self.folder.steps())
        if changed:
            self._validate(validation)

    @property
    def best(self) -> Scores | None:
        """The step and scores of the best weights so far.

        Ties go to the higher accuracy, as a ranking may be perfect long before the classes are
        right; and then to the earliest step after the start.
        """
        scored = [scores for scores in self.history["dev"] if scores["step"] not in self._lost]
        if not (self.validation and scored):
            return None
        merit = self.validation.merit
        return max(scored, key=lambda x: (merit(x), x.get("accuracy", 0), x["step"] > 0))

    def restore_best(self) -> None:
        best = self.best
        if best is None or best["step"] == self.step:
            return
        if best["step"]:
            log.info("Keeping the weights of step %d, which scored best.", best["step"])
            self.folder.restore(best["step"], self.state)
            return
        log.warning(
            "Training did not beat the starting model on the dev data, so the result has the "
            "starting weights. Try a lower learning rate, or more data."
        )
        for weight, value in self._first_weights:
            weight.assign(value)

    @property
    def finished(self) -> bool:
        return self.step >= self.steps or self._out_of_patience()

    def _out_of_patience(self) -> bool:
        if not (self.validation and self.validation.patience and self.best):
            return False
        dev = self.history["dev"]
        since_best = len(dev) - 1 - dev.index(self.best)
        return since_best >= self.validation.patience

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Report progress, and turn SIGTERM and Ctrl-C into a checkpoint. A second one kills."""

        def note(number: int, frame: FrameType | None) -> None:
            self.signal = number
            signal.signal(number, signal.SIG_DFL)

        before = {}
        if threading.current_thread() is threading.main_thread():
            before = {n: signal.signal(n, note) for n in (signal.SIGTERM, signal.SIGINT)}
        if self.workers.is_chief:
            self.reporter = Reporter(self.folder.path / "logs", self.step, self.steps)
            if self.history["dev"] and not self.step:
                self.reporter.write("dev", 0, self.history["dev"][0])
        try:
            yield
        finally:
            self._writer.shutdown()
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)
            if self.reporter:
                self.reporter.close()

    def on_train_batch_end(self, batch: int, logs: Mapping[str, object]) -> None:
        self.step += 1
        validation = None
        if self.validation and self._due(self.validation.every):
            validation = self.validation
        due = validation or self._due(self.window) or self.saving.due(self.step)
        # Workers must all look at the same steps, so there a signal waits for the next look.
        if due or self.step >= self.next_look or (self.signal and not self.workers.several):
            self._look(validation)

    def _look(self, validation: Validation | None) -> None:
        """Read the metrics, then report, validate and save as is due.

        This is the only wait for the device. Metrics are sums, so a loss that was not finite shows.
        """
        self.model.train_function.flush()
        metrics = {name: float(metric.result()) for name, metric in self.stepper.metrics.items()}
        if not math.isfinite(metrics["loss"]):
            self._await_checkpoint()
            raise TrainingError(
                f"The loss is {metrics['loss']} at step {self.step}. {self.folder.advice()}"
            )
        last_step, last_time = self.looked
        pace = (self.step - last_step) / (time.monotonic() - last_time)
        if self.reporter:
            self.reporter.show(self.step, metrics, int(self.stepper.tokens.numpy()))
        if validation:
            self._validate(validation)
        if self._due(self.window) or self.finished:
            self._record("train", metrics)
            for metric in self.stepper.metrics.values():
                metric.reset_state()

        signals, paces = zip(*self.workers.gather([self.signal, pace]), strict=True)
        stop = max(signals)
        best = self.best["step"] if self.best else None
        is_new_best = best == self.step and self.step < self.steps
        due = bool(stop) or self.saving.due(self.step) or is_new_best
        last = bool(stop) or self.finished
        self.workers.on_chief(lambda: self._keep_checkpoints(due, last, best))
        if stop:
            raise Interrupted(stop, f"Saved step {self.step}. Run the same command to resume.")
        self.model.stop_training = self.finished
        self.looked = self.step, time.monotonic()
        self.next_look = self.step + int(min(paces) * LOOK_SECONDS)

    def _keep_checkpoints(self, due: bool, last: bool, best: int | None) -> None:
        """Copy the state to the host if that is due. A thread writes it while training goes on."""
        if due or (self._writing and self._writing.done()):
            self._await_checkpoint()
        if due:
            arrays = {name: np.asarray(variable.numpy()) for name, variable in self.state.items()}
            write = partial(self._write, self.step, arrays, copy.deepcopy(self.history), best)
            self._writing = self._writer.submit(copy_context().run, write)
        if last:
            self._await_checkpoint()

    def _await_checkpoint(self) -> None:
        """Wait until the last checkpoint is written, and raise whatever went wrong in that."""
        writing = self._writing
        self._writing = None
        if writing:
            writing.result()
            if self.reporter:
                self.reporter.flush()

    def _write(
        self,
        step: int,
        arrays: dict[str, np.ndarray],
        history: Mapping[str, object],
        best: int | None,
    ) -> None:
        self.folder.save(step, arrays, history)
        lasting = best or 0, self.saving.kept or 0
        self.folder.prune([*self.folder.steps()[-KEPT_CHECKPOINTS:], *lasting])

    def _due(self, every: int) -> bool:
        return self.step % every == 0 or self.step == self.steps

    def _record(self, group: str, values: Mapping[str, object]) -> None:
        self.history[group].append({"step": self.step, **values})
        if self.reporter:
            self.reporter.write(group, self.step, values)

    def _validate(self, validation: Validation) -> None:
        self._record("dev", self._scores(validation))
        if self.best and self.best["step"]:
            self._first_weights = []

    def _scores(self, validation: Validation) -> Scores:
        # Workers may differ in the last digit, and must agree on when to stop.
        scores = self.workers.gather(validation.score())[0]
        if not self.step:
            when = "Start"
        elif validation.by_epoch:
            when = f"Epoch {self.step / validation.every:.3g}"
        else:
            when = f"Step {self.step}"
        shown = (f"{name} {x:.4f}" for name, x in scores.items() if isinstance(x, float))
        log.info("%s, dev: %s", when, ", ".join(shown))
        return scores
