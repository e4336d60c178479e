"""Training a float32 model in half precision, so that it is still scored as it will be served."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from keras_bert_layers.backend import keras, layers_within, set_policy
from keras_bert_layers.layers.base import Level
from keras_bert_layers.layers.heads import MaskedLMHead
from keras_bert_layers.layers.stack import BlockStack


@contextmanager
def computing_in(precision: str, models: Iterable[keras.Model]) -> Iterator[None]:
    """Whatever is traced here runs the encoder and any masked LM in this precision.

    The other heads do little arithmetic, and keep their own. Weights are float32 either way.
    """
    layers = [layer for model in models for layer in _heavy_layers(model)]
    before = [layer.dtype_policy for layer in layers]
    _set_policies(layers, [keras.mixed_precision.Policy(precision)] * len(layers))
    try:
        yield
    finally:
        _set_policies(layers, before)


def _heavy_layers(model: keras.Model) -> Iterator[keras.layers.Layer]:
    heavy = (x for x in layers_within(model) if isinstance(x, BlockStack | MaskedLMHead))
    for part in filter(None, [model.encoder.embedding, model.encoder.relative, *heavy]):
        yield from layers_within(part)
    if model.encoder.config.head_activation and "pooler" in model.head:  # it reads every token
        yield from layers_within(model.head["pooler"])


def _set_policies(layers: list[keras.layers.Layer], policies: list[object]) -> None:
    for layer, policy in zip(layers, policies, strict=True):
        set_policy(layer, policy)
        for weight in layer.weights:
            level = getattr(weight, "level", Level())
            if level.block_dtype:
                level.block_dtype = layer.compute_dtype
