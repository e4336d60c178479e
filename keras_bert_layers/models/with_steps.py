"""A task model's `compile`, and the steps that it sets up for Keras's loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from inspect import unwrap
from typing import Any

from keras_bert_layers.backend import (
    LEGACY,
    ON_TENSORFLOW,
    Tensor,
    keras,
    static_shapes_required,
    without_autograph,
)
from keras_bert_layers.errors import InputError
from keras_bert_layers.fitting.losses import CrossEntropy, TargetLoss
from keras_bert_layers.fitting.objectives import Batch, Coupled, Objective, OutputLosses
from keras_bert_layers.fitting.optimizers import build_slots
from keras_bert_layers.fitting.shapes import batch_of
from keras_bert_layers.fitting.steps import Steps, real_rows
from keras_bert_layers.layers.base import set_untracked
from keras_bert_layers.layers.windows import SplitWindows, folded
from keras_bert_layers.models import compiling
from keras_bert_layers.models.settling import WithOptions
from keras_bert_layers.models.wrapping.wrapped import Wrapped

KerasArguments = dict[str, Any]  # of `compile`, by name


class WithSteps(WithOptions):
    """A model that trains by our own step, unless its loss is one that only Keras can compute."""

    training_steps: Steps | None = None
    steps_per_call = 1  # Keras's `steps_per_execution`, which the two Kerases keep differently
    _compile_again: Callable[[], None] | None = None
    _had_lora = False  # when Keras's functions were last traced
    _has_filled_batches = False  # whether rows with no weight may fill up the data's last batch

    def __call__(self, inputs: object, *args: object, **kwargs: object) -> Tensor:
        """Under a strategy, Keras 3 first calls a model on a whole batch, with its packing."""
        return super().__call__(batch_of((inputs,)).inputs, *args, **kwargs)

    def compile(
        self,
        optimizer: keras.optimizers.Optimizer | str = "adam",
        loss: object = None,
        *,
        accumulate: int = 1,
        dropout: float | None = None,
        **kwargs: Any,
    ) -> None:
        """Keras's `compile`, with the task's own loss and accuracy by default.

        Args:
            optimizer: any Keras optimizer; `kbl.optimizer` gives BERT's. By default Adam. One that
                is given by name gets a rate that suits the model.
            loss: replaces the task's own. One that is given by name takes logits.
            accumulate: run each batch in this many pieces, one after another, to save memory.
                The update is the same as that of the whole batch.
            dropout: the rate wherever the model has dropout, for this training alone. The config
                keeps its own rates, which a later fine-tuning uses.
            **kwargs: Keras's other arguments. With `jit_compile="auto"`, `fit` on texts or a
                `kbl.dataset` uses XLA on a GPU, if the run is long enough to repay the compiling.

        Example:
            >>> model = kbl.Classifier(encoder, 2)
            >>> model.compile(kbl.optimizer(3e-4), accumulate=4)
        """
        as_given: KerasArguments = dict(kwargs, loss=loss, accumulate=accumulate, dropout=dropout)
        own_objective = self._own_objective()
        own_loss, own_weights = self.default_loss()
        if isinstance(loss, Objective):  # a job's, which takes the place of the task's
            own_objective = loss
            own_loss, own_weights = loss.as_keras
            loss = None
        self._refuse_beside_own_loss(own_objective, loss, kwargs)
        loss = compiling.on_logits(loss, own_loss)
        loss_weights = kwargs.get("loss_weights")
        if loss is None:
            loss = own_loss
            if loss_weights is None:
                loss_weights = own_weights
        kwargs["loss_weights"] = compiling.weights_by_output(loss_weights, loss)

        with self._scope():
            optimizer = compiling.with_usual_rate(optimizer, self)
            objective = None
            if accumulate > 0:
                objective = self._objective(own_objective, loss, kwargs["loss_weights"])
            self._adapt_metrics(kwargs, loss, own_loss)

        asked_for_xla = kwargs.get("jit_compile")
        chooses_xla = asked_for_xla in ("auto", None)
        xla = not chooses_xla and bool(asked_for_xla)
        if not self._can_compile(asked=xla):
            chooses_xla = False
        self._check_step_options(objective, accumulate, dropout)
        self._check_replicas(objective, xla, kwargs.get("steps_per_execution") or 1)
        if ON_TENSORFLOW and not kwargs.get("run_eagerly"):  # our step compiles its own parts
            kwargs["jit_compile"] = xla and not objective

        self.steps_per_call = kwargs.get("steps_per_execution") or 1
        set_untracked(self, training_steps=None, _had_lora=self.encoder.has_lora)
        super().compile(optimizer=optimizer, loss=loss, **kwargs)
        again = partial(WithSteps.compile, self, self.optimizer, **as_given)
        set_untracked(self, _compile_again=again)
        compiling.check_rate(self)
        if not objective:
            return

        has_metrics = bool(kwargs.get("metrics") or kwargs.get("weighted_metrics"))
        jit_compile: bool | str = "auto" if chooses_xla else xla
        if self.run_eagerly:
            jit_compile = False
        with self._scope():
            steps = Steps(objective, accumulate, has_metrics, jit_compile, dropout)
        set_untracked(self, training_steps=steps)

    def default_loss(self) -> tuple[object, object]:
        """Return the loss and the loss weights that `compile` uses when it is given none."""
        objective = self._own_objective()
        if objective is None:
            return None, None
        return objective.as_keras

    def rate_factor(self) -> float:
        """Return what the usual learning rate is multiplied by for this head."""
        return self.task.rate_factor

    def _own_objective(self) -> Objective | None:
        return self.task.objective()

    def _scope(self) -> AbstractContextManager[object]:
        if ON_TENSORFLOW:
            return self.distribute_strategy.scope()
        return nullcontext()

    def _refuse_beside_own_loss(
        self, objective: Objective | None, loss: object, given: KerasArguments
    ) -> None:
        """Refuse losses and metrics if the targets are in a form that only the objective reads."""
        if objective is None or self._overrides_loss:
            return
        coupled = isinstance(objective, Coupled) and not loss
        if not (objective.exclusive or coupled):
            return
        if not ON_TENSORFLOW:
            raise InputError("This head trains only on TensorFlow.")
        unused = [
            name for name in ("loss_weights", "metrics", "weighted_metrics") if given.get(name)
        ]
        if loss is not None:
            unused = ["loss"]
        if unused:
            raise InputError(
                f"This head has a loss of its own, and takes no {unused[0]}. "
                "kbl.evaluate scores it."
            )

    def _objective(self, own: Objective | None, loss: Any, weights: Any) -> Objective | None:
        """Return what our step minimises. None leaves the step to Keras, as for a stock loss."""
        if not ON_TENSORFLOW or self._overrides_loss:
            return None
        if loss is None:
            return own
        terms = loss.values() if isinstance(loss, Mapping) else [loss]
        if not all(isinstance(term, TargetLoss) for term in terms):
            return None
        vocabulary_output = None
        if isinstance(own, OutputLosses) and self._gives_its_heads_outputs:
            vocabulary_output = own.vocabulary_output
        return OutputLosses(loss, weights, vocabulary_output)

    def _adapt_metrics(self, given: KerasArguments, loss: object, own_loss: object) -> None:
        """Replace the metrics among `compile`'s arguments with ones that read our logits."""
        if self._overrides_loss and isinstance(loss, CrossEntropy):
            given.setdefault("metrics", ["accuracy"])
        for name in ("metrics", "weighted_metrics"):
            if name in given:
                compiling.refuse_tag_counts(self.task, given[name])
                weighted = name == "weighted_metrics"
                given[name] = compiling.metrics_for(given[name] or None, loss, own_loss, weighted)
        compiling.refuse_unweighted_on_tpu(self, given.get("metrics"))

    def _can_compile(self, asked: bool) -> bool:
        """Whether XLA can run a training step. Raises if it cannot, and must."""
        obstacle = isinstance(self.encoder, Wrapped) and self.encoder.obstacle_to_xla()
        if obstacle and (asked or compiling.on_tpu(self)):
            raise InputError(
                f"XLA, which jit_compile and a TPU use, cannot run this model. {obstacle}."
            )
        return not obstacle

    def _check_step_options(
        self, objective: Objective | None, accumulate: int, dropout: float | None
    ) -> None:
        if accumulate != 1 and not objective:
            raise InputError("accumulate must be positive, and needs TensorFlow and our own loss.")
        if dropout is not None and not (objective and 0 <= dropout < 1):
            raise InputError("dropout must be from 0 to below 1, with TensorFlow and our own loss.")
        if (accumulate != 1 or dropout is not None) and self._replaces_train_step:
            raise InputError("accumulate and dropout need our step: call super().train_step.")

    def _check_replicas(self, objective: Objective | None, xla: bool, steps_per_call: int) -> None:
        if not ON_TENSORFLOW or self.distribute_strategy.num_replicas_in_sync == 1:
            return
        if xla and not objective:
            raise InputError("With several replicas, jit_compile needs the model's own loss.")
        if not LEGACY and steps_per_call != 1:
            raise InputError(
                "With several replicas, Keras 3 fails unless steps_per_execution is 1."
            )

    def get_compile_config(self) -> KerasArguments | None:
        config = super().get_compile_config()
        steps = self.training_steps
        if not (config and steps):
            return config
        config = config | {"jit_compile": steps.jit_compile}
        if steps.accumulate > 1:  # only then, as `clone_model` gives a stock model this config
            config["accumulate"] = steps.accumulate
        if steps.dropout is not None:
            config["dropout"] = steps.dropout
        return config

    def compile_from_config(self, config: KerasArguments) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        variables = self.trainable_variables
        if self.training_steps:
            variables = self.training_steps.variables(self)
        build_slots(self.optimizer, variables)

    # What a user's subclass has changed.

    def overrides(self, *names: str) -> bool:
        """Whether a subclass has its own of any of these methods."""
        classes = type(self).__mro__
        subclasses = classes[: classes.index(WithSteps)]
        return any(vars(subclass).keys() & names for subclass in subclasses)

    @property
    def _gives_its_heads_outputs(self) -> bool:
        """Whether nothing of a user's comes after the layers of the head."""
        if isinstance(self.encoder, Wrapped) and not self.encoder.last_layers():
            return False
        return not self.overrides("call", "__call__")

    @property
    def _overrides_loss(self) -> bool:
        return type(self).compute_loss is not keras.Model.compute_loss

    @property
    def _replaces_train_step(self) -> bool:
        """Whether a subclass has a step of its own that never calls ours."""
        code = unwrap(type(self).train_step).__code__
        return self.overrides("train_step") and "train_step" not in code.co_names

    @property
    def packs_rows(self) -> bool:
        """Whether a step may pack rows into lanes. A subclass could change them on their way."""
        return self.encoder.packs_rows and not self.overrides("call", "__call__", "train_step")

    # The steps.

    def encoder_mask(self, batch: Batch) -> Tensor:
        """Return the encoder's padding mask in a compiled step: (rows, sequences, width)."""
        assert self.training_steps
        mask = self.training_steps.objective.model_mask(self, batch)
        for layer in self.layers:
            if isinstance(layer, SplitWindows):
                return folded(mask[:, 0], layer.size)
        return mask

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        stock = super().metrics
        steps = self.training_steps
        if steps is None:
            return stock
        # Keras 3 keeps the metrics of an earlier `compile`, which our step no longer updates.
        stale = ("loss",) if steps.compiled_metrics else ("loss", "compile_metrics")
        current = [metric for metric in stock if not metric.name.endswith(stale)]
        return [*steps.metrics.values(), *current, *steps.directions]

    @without_autograph
    def train_step(self, *args: Tensor) -> dict[str, Tensor]:
        if self.training_steps is None:
            return super().train_step(*self._without_filling(args))
        self.training_steps.train(self, *args)
        return self.get_metrics_result()

    @without_autograph
    def test_step(self, *args: Tensor) -> dict[str, Tensor]:
        if self.training_steps is None:
            return super().test_step(*self._without_filling(args))
        self.training_steps.test(self, *args)
        return self.get_metrics_result()

    @without_autograph
    def predict_step(self, *args: Tensor) -> Tensor:
        steps = self.training_steps
        if not steps or steps.jit_compile is not True or static_shapes_required():
            return super().predict_step(*args)
        return steps.predict(self, *args)

    def _without_filling(self, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Drop the rows that only fill up a batch, which Keras's own step would count."""
        data = args[0]
        has_weights = isinstance(data, tuple) and len(data) >= 3
        if not (ON_TENSORFLOW and has_weights):
            return args
        if not static_shapes_required():
            return (real_rows(Batch(*data), data),)
        if self._has_filled_batches:
            raise InputError(
                "Under XLA, a loss that is not ours would count the rows that fill up a batch. "
                "Leave out the loss, or give it by name; or compile without jit_compile."
            )
        return args
