"""Keeping shared weights shared in a `.keras` file, wherever in a model they are used.

An encoder's parts may also be in other encoders, task models, or a user's own graphs. Each is saved
with an identity, and loading makes one set of weights for each identity.
"""

from collections.abc import Callable
from typing import TypeVar

from keras_bert_layers.backend import keras, object_sharing, uncalled_twin

KEY = "identity"
Layer = TypeVar("Layer", bound=keras.layers.Layer)


def identity_of(layer: keras.layers.Layer) -> str:
    return vars(layer).get("twins") or f"kbl-{id(layer)}"


def once_per_file(identity: str | None, make: Callable[[], Layer], in_graph: bool = False) -> Layer:
    """Return the layer of this identity in the file being loaded, or else `make` a new one.

    Args:
        in_graph: whether Keras will replay its calls, as it does not inside our own models.
    """
    record = object_sharing()
    found = None if identity is None else record.get_shared_object(identity)
    if found is None:
        layer = make()
        record.record_object_after_deserialization((layer, in_graph), identity)
        return layer
    layer, replayed = found
    if not (in_graph or replayed):
        return layer
    vars(layer)["twins"] = identity_of(layer)
    return uncalled_twin(layer)
