"""The callback that puts `kbl.evaluate`'s scores in the logs of `model.fit`."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self, TypeVar

from keras_bert_layers.backend import keras, outside_all_scopes, tf
from keras_bert_layers.errors import InputError, argument, refuse_unknown
from keras_bert_layers.fitting import monitors
from keras_bert_layers.fitting.workers import Workers
from keras_bert_layers.jobs.scorers import KEYWORDS, plain_scores, scoring
from keras_bert_layers.metrics.directions import direction_of

T = TypeVar("T")
VALIDATION = "val"  # the prefix that Keras gives the metrics of `validation_data`
WRITING = ("errors", "keep", "run", "overwrite", "against")


class Scores(keras.callbacks.Callback):
    """Puts `kbl.evaluate`'s scores in each epoch's logs, as `val_f1` and so on.

    List it before the callbacks that read them, and give those a `mode`. If either is amiss, `fit`
    stops before its first step. A MultiTask's scores have their head's name, as in `val_slots_f1`.
    The metrics of `validation_data` keep their names: beside its `val_accuracy`, this callback's is
    `val_scores_accuracy`.

    Args:
        data: held-out data, as `kbl.evaluate` takes it. It is read once, when `fit` begins.
        prefix: starts each name. Give each of several such callbacks its own.
        **keywords: those of `kbl.evaluate` that write no file, such as `label` and `max_length`.

    Example:
        >>> import keras
        >>> model = kbl.Classifier(encoder, ["bad", "good"])
        >>> model.compile()
        >>> dev = {"text": ["Good tea.", "Stale tea."], "label": ["good", "bad"]}
        >>> best = keras.callbacks.EarlyStopping("val_f1", mode="max", restore_best_weights=True)
        >>> rows = {"text": ["Fine tea.", "Cold tea."], "label": ["good", "bad"]}
        >>> fitted = model.fit(rows, epochs=2, callbacks=[kbl.Scores(dev), best], verbose=0)
        >>> len(fitted.history["val_f1"])
        2
    """

    def __init__(self, data: object, *, prefix: str = VALIDATION, **keywords: Any) -> None:
        super().__init__()
        for name in WRITING:
            if name in keywords:
                raise InputError(
                    f"kbl.Scores only logs scores. Give {argument(name)} to kbl.evaluate, "
                    "after fit."
                )
        refuse_unknown(keywords, [*KEYWORDS, "prefix"], "kbl.Scores")
        if not prefix:
            raise InputError("Without a prefix, the scores would replace the training metrics.")
        self.data = data
        self.prefix = prefix
        self.keywords = keywords
        self._cleanup = ExitStack()

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """KerasTuner copies its callbacks for each trial. They share the data."""
        twin = copy.copy(self)
        twin._cleanup = ExitStack()
        return twin

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        fit = monitors.fit_around(self)
        for other in fit.before:
            if isinstance(other, Scores) and other.prefix == self.prefix:
                raise InputError(
                    "Two kbl.Scores would log the same names. Give one another prefix, as in "
                    'prefix="test".'
                )
        fit.refuse_earlier_loggers()
        self._beside_validation = fit.validates and self.prefix == VALIDATION
        self._cleanup.close()  # a fit that failed has left its data open
        reading = scoring(self.model, self.data, self.keywords)
        self._report = _without_strategy(lambda: self._cleanup.enter_context(reading))
        self._workers = Workers(self.model.distribute_strategy)
        self._check_monitors(fit)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        for score, value in self._scores().items():
            name = f"{self.prefix}_{score}"
            if self._beside_validation and score in logs:  # validation has training's metrics
                name = f"{self.prefix}_scores_{score}"
            if name in logs:
                raise InputError(f"The logs have {name} already. Give kbl.Scores another prefix.")
            logs[name] = value

    def on_train_end(self, logs: dict[str, float] | None = None) -> None:
        self._cleanup.close()
        del self._report  # which holds the rows

    def _scores(self) -> dict[str, float]:
        """Return the report's scores, without its counts and intervals."""
        report = plain_scores(_without_strategy(self._report), joiner="_")
        scores = {name: float(x) for name, x in report.items() if isinstance(x, float)}
        return self._workers.gather(scores)[0]  # workers may differ in the last digit

    def _check_monitors(self, fit: monitors.Fit) -> None:
        """Only a report shows which scores there are, so a monitor costs one more scoring."""
        names = {name for name in fit.monitored() if name.startswith(f"{self.prefix}_")}
        if self._beside_validation:
            names -= {f"{VALIDATION}_{name}" for name in monitors.metric_names(self.model)}
        if not names:
            return
        for score in self._scores():
            for name in names & {f"{self.prefix}_{score}", f"{self.prefix}_scores_{score}"}:
                fit.check_monitors(name, direction_of(score, self.model.task.directions))


def _without_strategy(function: Callable[[], T]) -> T:
    """Each worker scores all the data alone. tf-keras runs callbacks in the strategy's scope."""
    if tf.distribute.has_strategy():
        return outside_all_scopes(function)
    return function()
