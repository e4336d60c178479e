"""Which Keras the package builds on, and TensorFlow for the code that needs it.

`keras` is tf-keras when TF_USE_LEGACY_KERAS=1, and Keras 3 otherwise. `ops` is always Keras 3's:
its functions work inside a tf-keras layer too, so one source serves both. `tf` is imported when it
is first used, so that models can be built, loaded and saved where there is no TensorFlow.
"""

import os
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import keras
import numpy as np
from keras import ops as ops

from keras_bert_layers.errors import InputError, needing_extra

LEGACY = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")
ON_TENSORFLOW = keras.backend.backend() == "tensorflow"

if LEGACY and not TYPE_CHECKING:
    with needing_extra("tf_keras", "tf-keras"):
        import tf_keras as keras

register = keras.saving.register_keras_serializable(package="keras_bert_layers")
HOST = "/device:CPU:0"
Tensor = Any  # of whichever backend runs, or symbolic
Size = int | Tensor  # an integer where shapes are static, and a scalar tensor elsewhere
Gradient = Callable[..., Tensor | Sequence[Tensor]]  # the second result of a `tf.custom_gradient`
T = TypeVar("T")


class _TensorFlow:
    """Stands in for the module, and imports it when an attribute is first read."""

    def __getattr__(self, name: str) -> Any:
        import tensorflow

        return getattr(tensorflow, name)


if TYPE_CHECKING:
    import tensorflow as tf
else:
    tf = _TensorFlow()


def static_shapes_required() -> bool:
    """Whether the code being traced will be compiled by XLA, or by a backend other than TF.

    No public API tells a trace that XLA encloses it.
    """
    return not ON_TENSORFLOW or tf.__internal__.get_enclosing_xla_context() is not None


@contextmanager
def outside_xla() -> Iterator[bool]:
    """Trace into the nearest graph that XLA will not compile, ahead of its call to this one.

    Yields False if there is none, as when Python calls a compiled function itself.
    """
    if not static_shapes_required():
        yield True
        return
    graph = tf.compat.v1.get_default_graph()
    while graph.building_function and not tf.distribute.has_strategy():
        # The caller's graph is in XLA's context while the callee is traced. None leaves that.
        with graph.as_default(), graph.control_dependencies(None):
            if not static_shapes_required():
                yield True
                return
        graph = graph.outer_graph
    yield False


def outside_all_scopes(function: Callable[..., T], *args: object) -> T:
    """Call a function eagerly, with no enclosing graph, tape or strategy. A new thread has none."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *args).result()


def without_autograph(function: Callable[..., T]) -> Callable[..., T]:
    """Spare a function tf-keras's AutoGraph pass, which is slow and which our code never needs.

    tf-keras reads a signature only through TensorFlow's private kind of decorator.
    """
    if not LEGACY:
        return function
    wrapper = tf.autograph.experimental.do_not_convert(function)
    return tf.__internal__.decorator.make_decorator(function, wrapper)


def layers_within(model: keras.Model) -> list[keras.layers.Layer]:
    """List a model and all its layers. The public `layers` misses those inside a user's layer."""
    if not hasattr(model, "_flatten_layers"):
        return []
    return list(model._flatten_layers())


def variables_of(model: keras.Model) -> list[Tensor]:
    """List a model's weights. tf-keras would count a lookup layer's vocabulary among them."""
    return [weight for weight in model.weights if hasattr(weight, "shape")]


def count_train_step(model: keras.Model) -> None:
    """Advance the private step counter that tf-keras's TensorBoard callback reads."""
    if LEGACY:
        model._train_counter.assign_add(1)


def set_policy(layer: keras.layers.Layer, policy: str | keras.mixed_precision.Policy) -> None:
    """Change a built layer's precision. tf-keras has only a private way."""
    if LEGACY:
        layer._set_dtype_policy(policy)
    else:
        layer.dtype_policy = policy


@contextmanager
def unlocked(layer: keras.layers.Layer) -> Iterator[None]:
    """Let a built layer take a new part. Keras 3 allows its own LoRA that, by a private switch."""
    if not LEGACY:
        layer._tracker.unlock()
    yield
    if not LEGACY:
        layer._tracker.lock()


def refuse_other_keras(inputs: Tensor) -> None:
    """Stop a model of the other Keras from using our layers: it would never train them.

    A subclassed tf-keras model passes plain tensors, so only its private call context shows it.
    """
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


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed every global generator for a block, and then put each back where it was.

    Keras and TensorFlow have no public way to read their generators' states.
    """
    from keras.src.backend.common.global_state import GLOBAL_STATE_TRACKER
    from tensorflow.python.eager.context import context

    attributes = [
        (context(), "_seed"),
        (context(), "_rng"),
        (GLOBAL_STATE_TRACKER, "global_random_seed"),
        (GLOBAL_STATE_TRACKER, "global_seed_generator"),
    ]
    if LEGACY:
        from tf_keras.src.backend import _SEED_GENERATOR

        attributes.append((_SEED_GENERATOR, "generator"))
    values = [getattr(owner, name, None) for owner, name in attributes]
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    keras.utils.set_random_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for (owner, name), value in zip(attributes, values, strict=True):
            setattr(owner, name, value)


def object_sharing() -> ModuleType:
    """Keras's private record of the objects met so far in saving or loading one file.

    Its own sharing misses layers that our models make themselves, and those in nested models.
    """
    if LEGACY:
        from tf_keras.src.saving import serialization_lib
    else:
        from keras.src.saving import serialization_lib
    return serialization_lib


def metrics_list_class() -> Any:
    """Return Keras 3's private class for the metrics that it compiled itself.

    Its callbacks look nowhere else to learn whether a metric should rise or fall.
    """
    from keras.src.trainers.compile_utils import MetricsList

    return MetricsList


def uncalled_twin(layer: keras.layers.Layer) -> keras.layers.Layer:
    """Make a layer with the same weights, and no record of calls.

    Keras 3 loads each graph as if it were the first to call its layers. No public API resets that.
    """
    if LEGACY:
        return layer
    twin = object.__new__(type(layer))
    vars(twin).update(vars(layer), _inbound_nodes=[], _outbound_nodes=[])
    return twin
