"""The callbacks beside one that adds scores to the logs: whether they would read those rightly."""

import inspect
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from keras_bert_layers.backend import keras
from keras_bert_layers.errors import InputError
from keras_bert_layers.metrics.directions import Direction

Callback: TypeAlias = keras.callbacks.Callback
LOGGERS = (
    keras.callbacks.CSVLogger,
    keras.callbacks.History,
    keras.callbacks.RemoteMonitor,
    keras.callbacks.TensorBoard,
)


class Fit(NamedTuple):
    """A call of `fit`, as one of its callbacks sees it.

    Attributes:
        before: the callbacks that get each epoch's logs before that one does.
        after: the rest.
        validates: whether it has validation data.
    """

    before: Sequence[Callback] = ()
    after: Sequence[Callback] = ()
    validates: bool = False

    def monitored(self) -> set[str]:
        """Return the names in the logs by which any callback decides."""
        return {_monitor_of(callback) for callback in (*self.before, *self.after)} - {""}

    def refuse_earlier_loggers(self) -> None:
        for callback in self.before:
            if isinstance(callback, LOGGERS):
                raise _too_early(callback, "the scores")

    def check_monitors(self, name: str, direction: Direction | None) -> None:
        """Raise if a callback that monitors this score would miss it, or take worse for better."""
        for callback in self.before:
            if _monitor_of(callback) == name:
                raise _too_early(callback, name)
        for callback in self.after:
            if _monitor_of(callback) == name and hasattr(callback, "monitor_op"):
                _check_mode(callback, direction)


def fit_around(callback: Callback) -> Fit:
    """Return the `fit` that is calling this callback. A loop of the user's own may show nothing.

    Neither Keras tells a callback of the others, so this reads two arguments in the call's frame.
    """
    frame = inspect.currentframe()
    while frame:
        given = frame.f_locals.get("callbacks")
        if isinstance(given, keras.callbacks.CallbackList) and callback in given.callbacks:
            place = given.callbacks.index(callback)
            validates = frame.f_locals.get("validation_data") is not None
            return Fit(given.callbacks[:place], given.callbacks[place + 1 :], validates)
        frame = frame.f_back
    return Fit()


def metric_names(model: keras.Model) -> set[str]:
    """Return the names of a model's metrics. Those given to `compile` show once they are built."""
    names: set[str] = set()
    for metric in model.metrics:
        names.update(each.name for each in getattr(metric, "metrics", [metric]))
    return names


def _monitor_of(callback: Callback) -> str:
    """Return the name by which a callback decides, or an empty one."""
    if isinstance(callback, keras.callbacks.ModelCheckpoint) and not callback.save_best_only:
        return ""
    name = getattr(callback, "monitor", "")
    return name if isinstance(name, str) else ""


def _too_early(callback: Callback, what: str) -> InputError:
    kind = type(callback).__name__
    return InputError(
        f"Callbacks run in their order, so {kind} would not see {what}. List kbl.Scores before it."
    )


def _check_mode(callback: Callback, direction: Direction | None) -> None:
    """tf-keras guesses a direction from the name. Keras 3 knows only those of a model's metrics."""
    name = callback.monitor
    if callback.monitor_op is not None:
        mode = "max" if callback.monitor_op(1e9, -1e9) else "min"
    elif name.removeprefix("val_") in metric_names(callback.model) and callback.mode == "auto":
        return
    else:
        mode = callback.mode
    kind = type(callback).__name__
    if direction is None:
        if mode == "auto":
            raise InputError(f'{kind} cannot tell if {name} should rise. Give mode="max" or "min".')
    elif mode != direction:
        better = "higher" if direction == "max" else "lower"
        raise InputError(f'A {better} {name} is better, so give {kind} mode="{direction}".')
