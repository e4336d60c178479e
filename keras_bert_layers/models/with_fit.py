"""A task model's `fit`, `evaluate` and `predict`, which take texts and tables too."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from inspect import signature
from typing import Any, Self

from keras_bert_layers.backend import ON_TENSORFLOW, Tensor, keras, tf
from keras_bert_layers.devices.hardware import warn_of_unusable_gpu
from keras_bert_layers.fitting.objectives import Batch
from keras_bert_layers.fitting.optimizers import plan_fit
from keras_bert_layers.layers.base import set_untracked
from keras_bert_layers.models import feeding
from keras_bert_layers.models.datasets import in_label_order
from keras_bert_layers.models.feeding import Arguments
from keras_bert_layers.models.feeds import Feed, is_dataset
from keras_bert_layers.models.launches import launching, leave_to_keras
from keras_bert_layers.models.settling import Openness
from keras_bert_layers.models.shared_weights import drop_fitted_options
from keras_bert_layers.models.training_batches import TrainingBatches
from keras_bert_layers.models.with_steps import WithSteps
from keras_bert_layers.models.wrapping.wrapped import Wrapped
from keras_bert_layers.tasks.abilities import BuildsOnModel
from keras_bert_layers.tasks.body import Layers


class WithFit(WithSteps):
    """A model that turns its data into batches, and starts its head from them, for Keras."""

    head: dict[str, keras.layers.Layer]
    train_function: Any

    def fit(self, x: object = None, *args: object, **kwargs: object) -> keras.callbacks.History:
        self._check_may_train()
        given = feeding.for_fit(self, _by_keyword(super().fit, x, *args, **kwargs))
        if ON_TENSORFLOW:
            warn_of_unusable_gpu()
            self._plan_schedule(given)
        if not isinstance(given["x"], Feed):  # a job starts its model before any checkpoint loads
            self.start(TrainingBatches(given))
        self._before_training()
        self._retrace_for(train=given["x"], test=given.get("validation_data"))
        if ON_TENSORFLOW:
            given = launching(self, given)
        return super().fit(**given)

    def evaluate(self, x: object = None, *args: object, **kwargs: object) -> Tensor:
        given = feeding.for_evaluate(self, _by_keyword(super().evaluate, x, *args, **kwargs))
        self._retrace_for(test=given["x"])
        return super().evaluate(**given)

    def predict(self, x: object, *args: object, **kwargs: object) -> Tensor:
        given, rows = feeding.for_predict(self, _by_keyword(super().predict, x, *args, **kwargs))
        self._retrace_for()
        outputs = super().predict(**given)
        if rows is None:
            return outputs
        return tf.nest.map_structure(lambda output: output[:rows], outputs)

    def train_on_batch(
        self, x: object, y: object = None, *args: object, **kwargs: object
    ) -> Tensor:
        self._check_may_train()
        self.settle(None)
        self._before_training()
        leave_to_keras(self)
        return super().train_on_batch(x, in_label_order(self, y), *args, **kwargs)

    def test_on_batch(self, x: object, y: object = None, *args: object, **kwargs: object) -> Tensor:
        return super().test_on_batch(x, in_label_order(self, y), *args, **kwargs)

    def start(self, batches: Iterable[Batch]) -> None:
        """Give a new head its first weights, from its training data."""
        self.task.start(self.last_layers(), ((batch.targets, batch.weights) for batch in batches))
        if isinstance(self.task, BuildsOnModel):
            self.task.start_from_examples(self, batches)

    def last_layers(self) -> Layers:
        """Return the layers of the head by name, which in a wrapped model are the user's."""
        if isinstance(self.encoder, Wrapped):
            return self.head | self.encoder.last_layers()
        return self.head

    def add_training_check(self, check: Callable[[Self], None]) -> None:
        """Have `check` called with this model before each training. It raises to refuse."""
        earlier = self._check_may_train

        def both() -> None:
            earlier()
            check(self)

        set_untracked(self, _check_may_train=both)

    def _check_may_train(self) -> None:
        """Replaced by `add_training_check`, as Keras would track a list of the checks."""

    def _plan_schedule(self, given: Arguments) -> None:
        """Tell the learning rate's schedule how long this `fit` is."""
        optimizer = getattr(self, "optimizer", None)
        per_epoch = feeding.steps_in_epoch(given)
        changed = plan_fit(
            optimizer, per_epoch, given.get("epochs", 1), given.get("initial_epoch", 0)
        )
        if changed:
            self.train_function = None

    def _before_training(self) -> None:
        drop_fitted_options(self)
        self.openness = Openness(given=self.openness.given)
        if isinstance(self.task, BuildsOnModel) and self.trainable_weights:
            self.task = self.task.once_trained()

    def _retrace_for(self, **data: tf.data.Dataset) -> None:
        """Drop those of Keras's traced functions that do not suit the `train` or `test` data.

        Given weights or labels of another rank than before, Keras would trace for no rank at all.
        And its old graphs would leave out a new adapter.
        """
        if self._had_lora != self.encoder.has_lora:
            self.train_function = None
            self.test_function = None
            self.predict_function = None
            set_untracked(self, _had_lora=self.encoder.has_lora)

        specs = {step: x.element_spec for step, x in data.items() if is_dataset(x)}
        batch_sizes = [tf.nest.flatten(spec)[0].shape[0] for spec in specs.values()]
        set_untracked(self, _has_filled_batches=any(batch_sizes))  # a static size shows that
        for step, spec in specs.items():
            if vars(self).get(f"_{step}_spec") not in (None, repr(spec)):
                setattr(self, f"{step}_function", None)
            set_untracked(self, **{f"_{step}_spec": repr(spec)})


def _by_keyword(method: Callable[..., object], *args: object, **kwargs: object) -> Arguments:
    """Return the arguments of a call to one of Keras's methods, all by name."""
    names = list(signature(method).parameters)
    if len(args) > len(names) or kwargs.keys() & names[: len(args)]:
        raise TypeError(f"{method.__name__}() got too many values, or two for one argument")
    return dict(zip(names, args, strict=False)) | kwargs
