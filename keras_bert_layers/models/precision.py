"""Tracing a model in another precision than it was built in, without copying it."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from keras_bert_layers.backend import keras, layers_within, set_policy
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.layers.base import Level
from keras_bert_layers.layers.block import EncoderBlock
from keras_bert_layers.layers.embedding import PositionSegmentEmbedding
from keras_bert_layers.layers.heads import MaskedLMHead, SharedHead
from keras_bert_layers.layers.relative import RelativePositions
from keras_bert_layers.layers.stack import BlockStack
from keras_bert_layers.models.config import PRECISIONS

ENCODING = PositionSegmentEmbedding | RelativePositions | EncoderBlock | BlockStack
HEAVY = ENCODING | MaskedLMHead | SharedHead  # these two heads read many tokens

Policies = dict[keras.layers.Layer, keras.mixed_precision.Policy]


@contextmanager
def computing_in(precision: str | None, models: Iterable[keras.Model]) -> Iterator[None]:
    """Run the encoder and any masked LM in this precision, in all that a `with` block traces.

    The other heads do little arithmetic, and keep their own. Weights are float32 either way.
    None changes nothing.
    """
    check_precision(precision)
    if precision is None:
        yield
        return
    before: Policies = {}
    for model in models:
        before |= {layer: layer.dtype_policy for layer in _heavy_layers(model)}
    with _changed_to(precision, before):
        yield


def all_in_float32(model: keras.Model) -> AbstractContextManager[None]:
    """Run in float32 every layer of a model that was built under a mixed policy."""
    layers = [x for x in layers_within(model) if x.dtype_policy.name.startswith("mixed")]
    return _changed_to("float32", {layer: layer.dtype_policy for layer in layers})


@contextmanager
def _changed_to(precision: str, before: Policies) -> Iterator[None]:
    _set_policies(dict.fromkeys(before, keras.mixed_precision.Policy(precision)))
    try:
        yield
    finally:
        _set_policies(before)


def check_precision(precision: str | None) -> None:
    if precision not in (None, *PRECISIONS):
        raise InputError(
            f"{argument('precision')} must be one of {', '.join(PRECISIONS)}; not {precision!r}."
        )


def _heavy_layers(model: keras.Model) -> Iterator[keras.layers.Layer]:
    for part in layers_within(model):
        if isinstance(part, HEAVY):
            yield from layers_within(part)


def _set_policies(policies: Policies) -> None:
    for layer, policy in policies.items():
        set_policy(layer, policy)
        for weight in layer.weights:
            level = getattr(weight, "level", Level())
            if level.block_dtype:
                level.block_dtype = layer.compute_dtype
