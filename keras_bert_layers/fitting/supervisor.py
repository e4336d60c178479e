"""The callback that makes `model.fit` safe to stop: checkpoints, signals, and the best model."""

import copy
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from keras_bert_layers.backend import Tensor, keras
from keras_bert_layers.errors import Interrupted, TrainingError
from keras_bert_layers.fitting.reporting import Reporter
from keras_bert_layers.fitting.run_folder import RunFolder
from keras_bert_layers.fitting.steps import Steps
from keras_bert_layers.fitting.workers import Workers

log = logging.getLogger(__name__)

KEPT_CHECKPOINTS = 3
LOOK_SECONDS = 1.0  # between looks at the device for the progress line


@dataclass(frozen=True)
class Validation:
    """Call `score` every so many steps. Stop when its main entry has not risen `patience` times."""

    score: Callable[[], dict[str, Any]]
    main: Callable[[dict[str, Any]], str] | None  # names that entry. Without one, no step is best
    every: int
    patience: int | None = None
    data: str | None = None  # a fingerprint of held-out data that may change when the run resumes


@dataclass(frozen=True)
class Saving:
    """When to write a checkpoint. The step `kept` has one, which later ones do not displace."""

    every: int
    kept: int | None = None

    def due(self, step: int) -> bool:
        return step % self.every == 0 or step == self.kept


class Supervisor(keras.callbacks.Callback):
    """Watches one run.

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
        self.folder, self.workers, self.stepper, self.state = folder, workers, stepper, state
        self.steps, self.saving, self.validation = steps, saving, validation
        self.window = max(1, min(50, steps // 20))  # steps that shown metrics are averaged over
        self.step = 0
        self.history: dict[str, Any] = {"train": [], "dev": []}
        self.signal = 0
        self.looked, self.next_look = (0, time.monotonic()), 0
        self.reporter: Reporter | None = None
        self._writer = ThreadPoolExecutor(1, "checkpoints")
        self._writing: Future[None] | None = None

    def resume(self) -> None:
        self.step = max(self.folder.steps(), default=0)
        self.looked = self.step, time.monotonic()
        if len(set(found := self.workers.gather(self.step))) > 1:
            raise TrainingError(
                f"The workers found checkpoints of steps {sorted(set(found))} in "
                f"{self.folder.path}. They must all share that folder."
            )
        if self.step:
            self.history = self.folder.restore(self.step, self.state)
            log.info("Resuming after step %d of %d.", self.step, self.steps)
        if self.validation and (data := self.validation.data):
            if self.history.get("dev_data", data) != data:
                log.info("The held-out text is another, so its curve starts anew.")
                self.history["dev"] = []
            self.history["dev_data"] = data

    @property
    def best(self) -> dict[str, Any] | None:
        """The step and scores of the best validation so far; of equals, the first."""
        if not (self.validation and self.validation.main and (dev := self.history["dev"])):
            return None
        main = self.validation.main({k: x for k, x in dev[0].items() if k != "step"})
        return max(dev, key=lambda scores: scores[main])

    @property
    def finished(self) -> bool:
        patience, dev = self.validation and self.validation.patience, self.history["dev"]
        stalled = bool(patience and dev and len(dev) - 1 - dev.index(self.best) >= patience)
        return self.step >= self.steps or stalled

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Report progress, and turn SIGTERM and Ctrl-C into a checkpoint. A second one kills."""

        def note(number: int, frame: Any) -> None:
            self.signal = number
            signal.signal(number, signal.SIG_DFL)

        main = threading.current_thread() is threading.main_thread()
        before = {n: signal.signal(n, note) for n in (signal.SIGTERM, signal.SIGINT) if main}
        if self.workers.is_chief:
            self.reporter = Reporter(self.folder.path / "logs", self.step, self.steps)
        try:
            yield
        finally:
            self._writer.shutdown()
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)
            if self.reporter:
                self.reporter.close()

    def on_train_batch_end(self, batch: int, logs: Mapping[str, Any]) -> None:
        self.step += 1
        validating = self.validation and self._due(self.validation.every)
        due = validating or self._due(self.window) or self.saving.due(self.step)
        # Workers must all look at the same steps, so there a signal waits for the next look.
        if due or self.step >= self.next_look or (self.signal and not self.workers.several):
            self._look(self.validation if validating else None)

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
        pace = (self.step - self.looked[0]) / (time.monotonic() - self.looked[1])
        if self.reporter:
            self.reporter.show(self.step, metrics, int(self.stepper.tokens.numpy()))
        if validation:
            self._validate(validation)
        if self._due(self.window) or self.finished:
            self._record("train", metrics)
            for metric in self.stepper.metrics.values():
                metric.reset_state()

        signals, paces = zip(*self.workers.gather([self.signal, pace]), strict=True)
        stop, best = max(signals), self.best["step"] if self.best else None
        due = bool(stop) or self.saving.due(self.step) or best == self.step < self.steps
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
        """Raises whatever went wrong in writing it."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()
            if self.reporter:
                self.reporter.flush()

    def _write(self, step: int, arrays: Any, history: Any, best: int | None) -> None:
        self.folder.save(step, arrays, history)
        lasting = best or 0, self.saving.kept or 0
        self.folder.prune([*self.folder.steps()[-KEPT_CHECKPOINTS:], *lasting])

    def _due(self, every: int) -> bool:
        return self.step % every == 0 or self.step == self.steps

    def _record(self, group: str, values: Mapping[str, Any]) -> None:
        self.history[group].append({"step": self.step, **values})
        if self.reporter:
            self.reporter.write(group, self.step, values)

    def _validate(self, validation: Validation) -> None:
        scores, when = validation.score(), f"Step {self.step}"
        if validation.main:  # workers may differ in the last digit, and must agree on when to stop
            main, when = validation.main(scores), f"Epoch {self.step / validation.every:.3g}"
            scores = scores | {main: self.workers.gather(float(scores[main]))[0]}
        self._record("dev", scores)
        shown = (f"{name} {x:.4f}" for name, x in scores.items() if isinstance(x, float))
        log.info("%s, dev: %s", when, ", ".join(shown))
