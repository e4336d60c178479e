"""Which Keras the package builds on.

`keras` is tf-keras when TF_USE_LEGACY_KERAS=1, and Keras 3 otherwise. `ops` is always Keras 3's:
its functions work inside a tf-keras layer too, so one source serves both.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

import keras as keras3
from keras import ops

from keras_bert_layers.errors import InputError, require

__all__ = ["LEGACY", "ON_TENSORFLOW", "Tensor", "keras", "ops", "register"]

LEGACY = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")
ON_TENSORFLOW = keras3.backend.backend() == "tensorflow"

keras: Any = require("tf_keras", "tf-keras") if LEGACY else keras3
register = keras.saving.register_keras_serializable(package="keras_bert_layers")

Tensor = Any  # of whichever backend runs, or symbolic


def static_shapes_required() -> bool:
    """Whether the code being traced will be compiled by XLA, or by a backend other than TF."""
    if not ON_TENSORFLOW:
        return True
    import tensorflow as tf

    return tf.__internal__.get_enclosing_xla_context() is not None


def as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    """Spare a function tf-keras's AutoGraph pass, which is slow and which our code never needs."""
    if not LEGACY:
        return function
    import tensorflow as tf

    wrapper = tf.autograph.experimental.do_not_convert(function)
    return tf.__internal__.decorator.make_decorator(function, wrapper)  # keeps the signature


def build_slots(model: Any) -> None:
    """Create a compiled model's optimizer variables now, so that saved ones can be loaded."""
    optimizer = model.optimizer
    optimizer = getattr(optimizer, "inner_optimizer", optimizer) if LEGACY else optimizer
    optimizer.build(model.trainable_variables)


def refuse_other_keras(inputs: Any) -> None:
    """Stop a model of the other Keras from using our layers: it would never train them."""
    package = type(inputs).__module__.partition(".")[0]
    legacy = sys.modules.get("tf_keras.src.engine.base_layer_utils")
    if not LEGACY and (package == "tf_keras" or (legacy and legacy.call_context().in_call)):
        raise InputError(
            "This is a Keras 3 layer inside a tf_keras model. Set TF_USE_LEGACY_KERAS=1 "
            "before importing keras_bert_layers."
        )
    if LEGACY and package == "keras":
        raise InputError(
            "This is a tf_keras layer inside a Keras 3 model. Unset TF_USE_LEGACY_KERAS, "
            "or build the model with tf_keras."
        )
