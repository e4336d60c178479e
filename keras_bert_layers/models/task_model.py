"""An encoder under a task's head, as a Keras model that compiles and fits with the task's loss."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from inspect import signature, unwrap
from typing import Any, Self

from keras_bert_layers.backend import (
    LEGACY,
    ON_TENSORFLOW,
    Tensor,
    keras,
    static_shapes_required,
    tf,
    without_autograph,
)
from keras_bert_layers.devices.hardware import warn_of_unusable_gpu
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.losses import CrossEntropy, TargetLoss
from keras_bert_layers.fitting.objectives import Batch, Coupled, Objective, OutputLosses
from keras_bert_layers.fitting.optimizers import build_slots, plan_fit
from keras_bert_layers.fitting.shapes import batch_of
from keras_bert_layers.fitting.steps import Steps, real_rows
from keras_bert_layers.io.storage import check_version
from keras_bert_layers.layers.base import named_weights, set_untracked
from keras_bert_layers.layers.windows import SplitWindows, folded
from keras_bert_layers.models import compiling, feeding, parts, shared_weights
from keras_bert_layers.models.datasets import in_label_order
from keras_bert_layers.models.encoder import (
    FORMAT_VERSION,
    Encoder,
    TokenModel,
    policy,
    token_inputs,
)
from keras_bert_layers.models.feeds import Feed, is_dataset
from keras_bert_layers.models.launches import launching, leave_to_keras
from keras_bert_layers.models.settling import Openness, WithOptions, lower_case_if_uncased
from keras_bert_layers.models.training_batches import TrainingBatches
from keras_bert_layers.tasks.abilities import BuildsOnModel
from keras_bert_layers.tasks.body import Body, Layers
from keras_bert_layers.tasks.custom import task_of
from keras_bert_layers.tasks.task import Task
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)


class TaskModel(WithOptions):
    """The encoder is shared, not copied."""

    head: dict[str, keras.layers.Layer]
    max_length: int
    train_function: Any
    training_steps: Steps | None = None
    steps_per_call = 1  # Keras's `steps_per_execution`, which the two Kerases keep differently
    _compile_again: Callable[[], None] | None = None

    def __init__(self, encoder: Encoder, layers: Layers | None = None, /, **kwargs: Any) -> None:
        options = {name: kwargs.pop(name) for name in self.TASK.option_names() if name in kwargs}
        options = {name: value for name, value in options.items() if value is not None}
        openness = Openness(given=frozenset(options), new=True)
        self._refuse_unknown(kwargs)
        if not isinstance(encoder, Encoder):
            raise InputError(
                f"Expected an Encoder, not a {type(encoder).__name__}. Pass its .encoder."
            )
        if self.TASK.label:
            lower_case_if_uncased(encoder)
        options["max_length"] = self._length_for(encoder, options.get("max_length"))
        task, body = self.TASK(**options), body_on(encoder, layers)
        outputs = task.build(body)
        super().__init__(inputs=body.inputs, outputs=outputs, **{"name": task.name} | kwargs)
        set_untracked(self, encoder=encoder, task=task, head=body.head, openness=openness)
        shared_weights.TASK_MODELS.add(self)
        if encoder.source and (new := [x for x in body.head if body.head[x] is not encoder.pooler]):
            # Pretraining is meant to go on from trained heads, and BERT to have its pooler.
            odd = "mlm" in new or ("pooler" in new and encoder.config.family == "bert")
            message = "On %s, these layers are new, and start from random weights: %s."
            log.log(
                logging.WARNING if odd else logging.INFO, message, encoder.source, ", ".join(new)
            )

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Under a strategy, Keras 3 first calls a model on a whole batch, with its packing."""
        return super().__call__(batch_of((inputs,)).inputs, *args, **kwargs)

    def _build_again(self, task: Task) -> None:
        """Make this very model another graph of the same weights, compiled as it was."""
        with self._scope():
            body = body_on(self.encoder, self.head)
            outputs = task.build(body)
            TokenModel.__init__(self, inputs=body.inputs, outputs=outputs, name=self.name)
        self.task = task
        if self._compile_again:
            self._compile_again()

    def _scope(self) -> AbstractContextManager[Any]:
        return self.distribute_strategy.scope() if ON_TENSORFLOW else nullcontext()

    @classmethod
    def _length_for(cls, encoder: Encoder, given: int | None) -> int:
        positions = encoder.config.max_positions
        if given is None:
            usual = encoder.tokenizer.max_length if encoder.tokenizer else positions
            return encoder.config.default_max_length(min(cls.TASK.default_length, usual))
        if not 8 <= given <= positions:
            raise InputError(f"max_length must be from 8 to {positions}, not {given}.")
        return int(given)

    @property
    def tokenizer(self) -> Tokenizer:
        if self.encoder.tokenizer is None:
            raise InputError("This model has no tokenizer. Build it on Encoder(config, tokenizer).")
        return self.encoder.tokenizer

    def options(self) -> dict[str, Any]:
        """With an encoder, all that is needed to build this model again."""
        return self.task.options()

    def named_weights(self) -> dict[str, Tensor]:
        """The weights that the model uses, by path. Only some heads use the pooler."""
        body = self.encoder.named_weights().items()
        return {k: v for k, v in body if not k.startswith("pooler/")} | named_weights(**self.head)

    def get_config(self) -> dict[str, Any]:
        own = {"format_version": FORMAT_VERSION, "encoder": self.encoder.get_config()}
        return own | {"name": self.name} | self.options()

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        check_version(config, FORMAT_VERSION, "This Keras model")
        options = {k: v for k, v in config.items() if k not in ("format_version", "encoder")}
        model = cls(Encoder.from_config(config["encoder"]), **options)
        model.count_as_trained()
        return model

    def default_loss(self) -> tuple[Any, Any]:
        """The loss and the loss weights that `compile` uses when it is given none."""
        objective = self._own_objective()
        return objective.as_keras if objective else (None, None)

    def _own_objective(self) -> Objective | None:
        return self.task.objective()

    def rate_factor(self) -> float:
        """How much the usual learning rate should rise for this head."""
        return self.task.rate_factor

    def compile(
        self,
        optimizer: Any = "adam",
        loss: Any = None,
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
        as_given = {"loss": loss, "accumulate": accumulate, "dropout": dropout} | kwargs
        replicas = self.distribute_strategy.num_replicas_in_sync if ON_TENSORFLOW else 1
        own_objective = self._own_objective()
        own, own_weights = self.default_loss()
        if isinstance(loss, Objective):  # a job's, which takes the place of the task's
            own_objective = loss
            own, own_weights = loss.as_keras
            loss = None
        self._refuse_beside_own_loss(own_objective, loss, kwargs)
        loss = compiling.on_logits(loss, own)
        if loss is None:
            loss = own
            if kwargs.get("loss_weights") is None:
                kwargs["loss_weights"] = own_weights
        kwargs["loss_weights"] = compiling.weights_by_output(kwargs.get("loss_weights"), loss)
        with self._scope():
            optimizer = compiling.with_usual_rate(optimizer, self)
            objective = None
            if accumulate > 0:
                objective = self._objective(own_objective, loss, kwargs["loss_weights"])
            if self._overrides_loss and isinstance(loss, CrossEntropy):
                kwargs.setdefault("metrics", ["accuracy"])
            for key in {"metrics", "weighted_metrics"} & kwargs.keys():
                compiling.refuse_tag_counts(self.task, kwargs[key])
                weighted = key == "weighted_metrics"
                kwargs[key] = compiling.metrics_for(kwargs[key] or None, loss, own, weighted)
            compiling.refuse_unweighted_on_tpu(self, kwargs.get("metrics"))
        auto = kwargs.get("jit_compile") in ("auto", None)
        xla = not auto and bool(kwargs["jit_compile"])
        if accumulate != 1 and not objective:
            raise InputError("accumulate must be positive, and needs TensorFlow and our own loss.")
        if dropout is not None and not (objective and 0 <= dropout < 1):
            raise InputError("dropout must be from 0 to below 1, with TensorFlow and our own loss.")
        if (accumulate != 1 or dropout is not None) and self._replaces_train_step:
            raise InputError("accumulate and dropout need our step: call super().train_step.")
        if replicas > 1 and xla and not objective:
            raise InputError("With several replicas, jit_compile needs the model's own loss.")
        if replicas > 1 and not LEGACY and (kwargs.get("steps_per_execution") or 1) != 1:
            raise InputError(
                "With several replicas, Keras 3 fails unless steps_per_execution is 1."
            )
        if ON_TENSORFLOW and not kwargs.get("run_eagerly"):  # our step compiles its own parts
            kwargs["jit_compile"] = xla and not objective
        self.steps_per_call = kwargs.get("steps_per_execution") or 1
        set_untracked(self, training_steps=None, _had_lora=self.encoder.has_lora)
        super().compile(optimizer=optimizer, loss=loss, **kwargs)
        again = partial(TaskModel.compile, self, self.optimizer, **as_given)
        set_untracked(self, _compile_again=again)
        compiling.check_rate(self)

        if objective:
            metrics = bool(kwargs.get("metrics") or kwargs.get("weighted_metrics"))
            jit_compile = not self.run_eagerly and ("auto" if auto else xla)
            with self._scope():
                steps = Steps(objective, accumulate, metrics, jit_compile, dropout)
            set_untracked(self, training_steps=steps)

    def _refuse_beside_own_loss(
        self, objective: Objective | None, loss: Any, given: Mapping[str, Any]
    ) -> None:
        """Where a head's targets are not its outputs' classes, nothing of Keras's can read them."""
        coupled = isinstance(objective, Coupled) and not loss
        exclusive = objective and (objective.exclusive or coupled)
        if not exclusive or self._overrides_loss:
            return
        if not ON_TENSORFLOW:
            raise InputError("This head trains only on TensorFlow.")
        named = (key for key in ("loss_weights", "metrics", "weighted_metrics") if given.get(key))
        if unused := "loss" if loss is not None else next(named, None):
            raise InputError(
                f"This head has a loss of its own, and takes no {unused}. kbl.evaluate scores it."
            )

    @property
    def _overrides_loss(self) -> bool:
        return type(self).compute_loss is not keras.Model.compute_loss

    @property
    def _replaces_train_step(self) -> bool:
        """Whether a subclass has a step of its own that never names ours."""
        own = unwrap(type(self).train_step).__code__
        return self.overrides("train_step") and "train_step" not in own.co_names

    def overrides(self, *names: str) -> bool:
        """Whether a user's subclass has its own of any of these methods."""
        classes = type(self).__mro__
        return any(name in vars(x) for x in classes[: classes.index(TaskModel)] for name in names)

    @property
    def packs_rows(self) -> bool:
        """Whether a step may pack rows into lanes. A subclass could change them on their way."""
        unpads = self.encoder.blocks[0].unpad is not False
        return unpads and not self.overrides("call", "__call__", "train_step")

    def encoder_mask(self, batch: Batch) -> Tensor:
        """(rows, sequences, width): the padding mask that the encoder sees in a compiled step."""
        assert self.training_steps
        mask = self.training_steps.objective.model_mask(self, batch)
        windows = next((x for x in self.layers if isinstance(x, SplitWindows)), None)
        return mask if windows is None else folded(mask[:, 0], windows.size)

    def _objective(self, own: Objective | None, loss: Any, weights: Any) -> Objective | None:
        """None leaves the step to Keras: for a stock loss, or a subclass's `compute_loss`."""
        if not ON_TENSORFLOW or self._overrides_loss:
            return None
        terms = loss.values() if isinstance(loss, Mapping) else [loss]
        if not all(isinstance(term, TargetLoss) for term in terms):
            return own if loss is None else None
        vocabulary_output = None
        if isinstance(own, OutputLosses) and not self.overrides("call", "__call__"):
            vocabulary_output = own.vocabulary_output  # which a subclass could have changed
        return OutputLosses(loss, weights, vocabulary_output)

    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._check_may_train()
        given = feeding.for_fit(self, _by_keyword(super().fit, x, *args, **kwargs))
        if ON_TENSORFLOW:
            warn_of_unusable_gpu()
            length = feeding.steps_in_epoch(given), given.get("epochs", 1)
            if plan_fit(getattr(self, "optimizer", None), *length, given.get("initial_epoch", 0)):
                self.train_function = None
        if not isinstance(given["x"], Feed):  # a job starts its model before any checkpoint loads
            self.start(TrainingBatches(given))
        self._before_training()
        self._trace_anew_for(train=given["x"], test=given.get("validation_data"))
        return super().fit(**launching(self, given) if ON_TENSORFLOW else given)

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._check_may_train()
        self.settle(None)
        self._before_training()
        leave_to_keras(self)
        return super().train_on_batch(x, in_label_order(self, y), *args, **kwargs)

    def test_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().test_on_batch(x, in_label_order(self, y), *args, **kwargs)

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        given = _by_keyword(super().evaluate, x, *args, **kwargs)
        given = feeding.for_evaluate(self, given)
        self._trace_anew_for(test=given["x"])
        return super().evaluate(**given)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        given = _by_keyword(super().predict, x, *args, **kwargs)
        given, rows = feeding.for_predict(self, given)
        self._trace_anew_for()
        outputs = super().predict(**given)
        return outputs if rows is None else tf.nest.map_structure(lambda x: x[:rows], outputs)

    def _trace_anew_for(self, **datasets: Any) -> None:
        """Given weights or labels of another rank than before, Keras would trace for no rank.

        And its old graphs would leave out a new adapter.
        """
        if vars(self).get("_had_lora", False) != self.encoder.has_lora:
            self.train_function = self.test_function = self.predict_function = None
            set_untracked(self, _had_lora=self.encoder.has_lora)
        specs = (data.element_spec for data in datasets.values() if is_dataset(data))
        set_untracked(self, _filled=any(tf.nest.flatten(x)[0].shape[0] for x in specs))
        for step, data in datasets.items():
            if spec := repr(data.element_spec) if is_dataset(data) else None:
                if vars(self).get(f"_{step}_spec", spec) != spec:
                    setattr(self, f"{step}_function", None)
                set_untracked(self, **{f"_{step}_spec": spec})

    def start(self, batches: Iterable[Batch]) -> None:
        """Give a new head its first weights, from its training data."""
        self.task.start(self.head, ((batch.targets, batch.weights) for batch in batches))
        if isinstance(self.task, BuildsOnModel):
            self.task.start_from_examples(self, batches)

    def add_training_check(self, check: Callable[[TaskModel], None]) -> None:
        """Have `check` called with this model before each training. It raises to refuse."""
        earlier = self._check_may_train

        def both() -> None:
            earlier()
            check(self)

        set_untracked(self, _check_may_train=both)

    def _check_may_train(self) -> None:
        """Replaced by `add_training_check`, as Keras would track a list of the checks."""

    def _before_training(self) -> None:
        shared_weights.drop_fitted_options(self)
        self.openness = Openness(given=self.openness.given)
        if isinstance(self.task, BuildsOnModel) and self.trainable_weights:
            self.task = self.task.once_trained()

    def get_compile_config(self) -> dict[str, Any] | None:
        config, steps = super().get_compile_config(), self.training_steps
        own: dict[str, Any] = {"jit_compile": steps.jit_compile} if steps else {}
        if steps and steps.accumulate > 1:  # only then, as `clone_model` gives a stock model this
            own["accumulate"] = steps.accumulate
        if steps and steps.dropout is not None:
            own["dropout"] = steps.dropout
        return config and config | own

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        steps = self.training_steps
        build_slots(self.optimizer, steps.variables(self) if steps else self.trainable_variables)

    @property
    def metrics(self) -> list[Any]:
        stock = super().metrics
        if self.training_steps is None:
            return stock
        # Keras 3 keeps the metrics of an earlier `compile`, which our step no longer updates.
        stale = ("loss",) if self.training_steps.compiled_metrics else ("loss", "compile_metrics")
        theirs = (metric for metric in stock if not metric.name.endswith(stale))
        return [*self.training_steps.metrics.values(), *theirs, *self.training_steps.directions]

    @without_autograph
    def train_step(self, *args: Any) -> Any:
        if self.training_steps is None:
            return super().train_step(*self._without_filling(args))
        self.training_steps.train(self, *args)
        return self.get_metrics_result()

    @without_autograph
    def test_step(self, *args: Any) -> Any:
        if self.training_steps is None:
            return super().test_step(*self._without_filling(args))
        self.training_steps.test(self, *args)
        return self.get_metrics_result()

    def _without_filling(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Keras's own step would count the rows that only fill up a batch."""
        if not ON_TENSORFLOW or not isinstance(data := args[0], tuple) or len(data) < 3:
            return args
        if not static_shapes_required():
            return (real_rows(Batch(*data), data),)
        if getattr(self, "_filled", False):
            raise InputError(
                "Under XLA, a loss that is not ours would count the rows that fill up a batch. "
                "Leave out the loss, or give it by name; or compile without jit_compile."
            )
        return args

    @without_autograph
    def predict_step(self, *args: Any) -> Any:
        steps = self.training_steps
        if not steps or steps.jit_compile is not True or static_shapes_required():
            return super().predict_step(*args)
        return steps.predict(self, *args)


OurModel = Encoder | TaskModel  # what a checkpoint can hold


def body_on(encoder: Encoder, layers: Layers | None = None) -> Body:
    pooler = partial(parts.pooler, encoder.config, name="pooler", dtype=policy(encoder))
    return Body(encoder, token_inputs(), pooler, layers)


def _by_keyword(method: Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
    names = list(signature(method).parameters)
    if len(args) > len(names) or kwargs.keys() & names[: len(args)]:
        raise TypeError(f"{method.__name__}() got too many values, or two for one argument")
    return dict(zip(names, args, strict=False)) | kwargs


def all_weights(model: OurModel) -> dict[str, Tensor]:
    """A model's weights by path, as checkpoints hold them: with any adapter merged.

    They include its encoder's pooler, even if the head does not use it.
    """
    weights = model.encoder.named_weights() | model.named_weights()
    weights |= {f"{block.name}/qkv/kernel": block.qkv.matrix() for block in model.encoder.blocks}
    return {path: weight for path, weight in weights.items() if "/adapter/" not in path}


def set_options(model: OurModel, asked_by: str, **options: Any) -> None:
    """Change a loaded model, for the caller's argument `asked_by`."""
    if not options.keys() <= asdict(task_of(model)).keys():
        kind = type(model).__name__
        raise InputError(f"{argument(asked_by)} has no use for this model, which is a {kind}.")
    model.task = replace(model.task, **options)
