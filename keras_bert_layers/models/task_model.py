"""An encoder under a task's head, as a Keras model.

Each of its bases adds one thing: `WithOptions` the task's options as attributes, `WithSteps` its
`compile`, and `WithFit` its `fit` on texts. This module builds the model, and stores it.
"""

from __future__ import annotations

import logging
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeGuard

from keras_bert_layers.backend import LEGACY, ON_TENSORFLOW, Tensor
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.io.storage import check_version
from keras_bert_layers.layers.base import named_weights, set_untracked
from keras_bert_layers.models import parts, shared_weights
from keras_bert_layers.models.encoder import (
    FORMAT_VERSION,
    Encoder,
    TokenModel,
    policy,
    token_inputs,
)
from keras_bert_layers.models.settling import Openness, lower_case_if_uncased
from keras_bert_layers.models.with_fit import WithFit
from keras_bert_layers.models.wrapping.checking import refuse_probabilities, refuse_reading_padding
from keras_bert_layers.models.wrapping.wrapped import Wrapped, is_wrapped
from keras_bert_layers.tasks.abilities import Wraps
from keras_bert_layers.tasks.body import Body, Layers
from keras_bert_layers.tasks.custom import task_of
from keras_bert_layers.tasks.options import Options
from keras_bert_layers.tasks.own_body import OwnBody
from keras_bert_layers.tasks.task import Task
from keras_bert_layers.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

OF_OUR_HEADS = {"dropout", "pooling", "dense", "truncate_dim"}  # options that only they read

# A `.keras` file keeps each weight under the first attribute that leads to it, which must not be
# `layers`. Keras 3 takes the names in alphabetical order, and tf-keras in reverse.
USERS_MODEL = "wrapped" if LEGACY else "inner"


class TaskModel(WithFit):
    """The model of the task `TASK`. It shares its encoder, and does not copy it.

    Args:
        encoder: or a user's `Wrapped` model, which has the head too.
        layers: head layers that exist already, by name, to use in place of new ones.
        **kwargs: the task's options, and the arguments of `keras.Model`.
    """

    max_length: int

    def __init__(
        self, encoder: Encoder | Wrapped, layers: Layers | None = None, /, **kwargs: Any
    ) -> None:
        options = {}
        for name in self.TASK.option_names():
            value = kwargs.pop(name, None)
            if value is not None:
                options[name] = value
        openness = Openness(given=frozenset(options), new=True)
        self._refuse_unknown(kwargs)
        if not isinstance(encoder, Encoder | Wrapped):
            raise InputError(
                f"Expected an Encoder, not a {type(encoder).__name__}. Pass its .encoder; or for a "
                f"whole model of your own, use {type(self).__name__}.wrap."
            )
        if isinstance(encoder, Wrapped):
            options |= encoder.options()
        elif self.TASK.label:
            lower_case_if_uncased(encoder)
        options["max_length"] = self._length_for(encoder, options.get("max_length"))

        task = self.TASK(**options)
        body, outputs = _built(task, encoder, layers)
        kwargs.setdefault("name", task.name)
        super().__init__(inputs=body.inputs, outputs=outputs, **kwargs)
        set_untracked(self, encoder=encoder, task=task, head=body.head, openness=openness)
        if isinstance(encoder, Wrapped):
            set_untracked(self, **{USERS_MODEL: encoder.model})
        shared_weights.TASK_MODELS.add(self)
        _log_new_layers(encoder, body.head)

    @classmethod
    def _around(cls, wrapped: Wrapped, *args: Any, **options: Any) -> Self:
        """Make a model of a user's own, and try it. `options` are the constructor's."""
        for name in sorted(options.keys() & OF_OUR_HEADS):
            raise InputError(f"A wrapped model has its own head, so {name}= has no use.")
        if wrapped.takes_pairs:
            if "pairs" not in cls.TASK.option_names():
                raise InputError(f"A {cls.__name__} reads single texts, and this model two.")
            options["pairs"] = True
        options.setdefault("max_length", cls._length_for(wrapped, None))
        model = cls(wrapped, *args, **options)
        if ON_TENSORFLOW:
            assert isinstance(model.task, Wraps)
            if model.task.wants_logits():
                refuse_probabilities(wrapped)
            refuse_reading_padding(wrapped)
        return model

    def _build_again(self, task: Task) -> None:
        """Make this very model another graph of the same weights, compiled as it was."""
        with self._scope():
            body, outputs = _built(task, self.encoder, self.head)
            TokenModel.__init__(self, inputs=body.inputs, outputs=outputs, name=self.name)
        self.task = task
        if self._compile_again:
            self._compile_again()

    @classmethod
    def _length_for(cls, encoder: Encoder | Wrapped, given: int | None) -> int:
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
        """Return all that is needed, beside an encoder, to build this model again."""
        return self.task.options()

    def named_weights(self) -> dict[str, Tensor]:
        """Return the weights that the model uses, by path. Only some heads use the pooler."""
        of_encoder = self.encoder.named_weights().items()
        weights = {path: weight for path, weight in of_encoder if not path.startswith("pooler/")}
        return weights | named_weights(**self.head)

    def _obj_type(self) -> str:
        """Have a wrapped model's weights saved in the user's own structure, under `USERS_MODEL`.

        Keras 3 would save a "Functional" by its layers, which are our rewriting of that structure.
        No public hook changes the order. For a "Layer" it goes by the names of the attributes.
        """
        return "Layer" if is_wrapped(self) else super()._obj_type()

    def get_config(self) -> dict[str, object]:
        key = "wrapped" if is_wrapped(self) else "encoder"
        encoder = self.encoder.get_config()
        config = {"format_version": FORMAT_VERSION, key: encoder, "name": self.name}
        return config | self.options()

    @classmethod
    def from_config(cls, config: Options, custom_objects: object = None) -> Self:
        check_version(config, FORMAT_VERSION, "This Keras model")
        if "wrapped" in config:
            model = cls(Wrapped.from_config(config["wrapped"]), **keywords_in(config))
        else:
            model = cls(Encoder.from_config(config["encoder"]), **keywords_in(config))
        model.count_as_trained()
        return model


OurModel = Encoder | TaskModel  # what a checkpoint can hold


def is_ours(model: object) -> TypeGuard[OurModel]:
    """Whether we built all of a model, so that no layer of a user's is in it."""
    return isinstance(model, OurModel) and not is_wrapped(model)


def _built(
    task: Task, encoder: Encoder | Wrapped, layers: Layers | None
) -> tuple[Body | OwnBody, Tensor]:
    """Build a task's graph. Return its body, which has its inputs and head, and its outputs."""
    if isinstance(encoder, Encoder):
        if task.further_inputs:
            raise InputError("Further inputs are for a model of your own. Build it, and use wrap.")
        body = body_on(encoder, layers)
        return body, task.build(body)
    if not (isinstance(task, Wraps) and task.name == encoder.task):
        raise InputError(
            "A wrapped model has its head built in, so no other can be put on its .encoder. Call "
            "your own layers under the new head, and wrap that model too."
        )
    own = OwnBody(encoder, encoder.new_inputs(), encoder.config.vocab_size, layers)
    return own, task.build_around(own)


def body_on(encoder: Encoder, layers: Layers | None = None) -> Body:
    """Return an encoder as a task sees it while it builds its head."""
    pooler = partial(parts.pooler, encoder.config, name="pooler", dtype=policy(encoder))
    return Body(encoder, token_inputs(), pooler, layers)


def keywords_in(config: Options) -> Options:
    """Return the constructor's keywords that a task model's Keras config holds."""
    others = "format_version", "encoder", "wrapped"
    return {name: x for name, x in config.items() if name not in others}


def _log_new_layers(encoder: Encoder | Wrapped, head: Layers) -> None:
    """Say which layers start from random weights on an encoder that was loaded."""
    new = [name for name, layer in head.items() if layer is not encoder.pooler]
    if not (encoder.source and new):
        return
    # Pretraining is meant to go on from trained heads, and BERT to have its pooler.
    unexpected = "mlm" in new or ("pooler" in new and encoder.config.family == "bert")
    level = logging.WARNING if unexpected else logging.INFO
    message = "On %s, these layers are new, and start from random weights: %s."
    log.log(level, message, encoder.source, ", ".join(new))


def all_weights(model: OurModel) -> dict[str, Tensor]:
    """Return a model's weights by path, as checkpoints hold them: with any adapter merged.

    They include its encoder's pooler, even if the head does not use it.
    """
    weights = model.encoder.named_weights() | model.named_weights()
    weights |= {f"{block.name}/qkv/kernel": block.qkv.matrix() for block in model.encoder.blocks}
    return {path: weight for path, weight in weights.items() if "/adapter/" not in path}


def set_options(model: OurModel, asked_by: str, **options: Any) -> None:
    """Change a loaded model's options, for the caller's argument `asked_by`."""
    if not options.keys() <= set(task_of(model).option_names()):
        kind = type(model).__name__
        raise InputError(f"{argument(asked_by)} has no use for this model, which is a {kind}.")
    model.task = replace(model.task, **options)
