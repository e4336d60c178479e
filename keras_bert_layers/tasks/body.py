"""An encoder as a task sees it while it builds its head."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from keras_bert_layers.backend import Tensor, keras
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.dropout import Dropout
from keras_bert_layers.layers.heads import Activated, Logits, Pooler, SharedHead
from keras_bert_layers.layers.pooling import Finish, Pooling
from keras_bert_layers.layers.stack import BlockStack

Layers = Mapping[str, keras.layers.Layer]


class Body:
    """Hands out an encoder's states, and layers in its precision.

    Attributes:
        inputs: the model's.
        head: the layers with weights that the task has added, by name.
        given: layers that exist already. Each takes the place of a new one of its name.
    """

    def __init__(
        self,
        encoder: keras.Model,
        inputs: dict[str, Tensor],
        new_pooler: Callable[[], Any],
        given: Layers | None = None,
    ) -> None:
        self.encoder, self.config, self.inputs = encoder, encoder.config, inputs
        self.new_pooler, self.given = new_pooler, given or {}
        self.dtype = encoder.embedding.dtype_policy
        self.head: dict[str, keras.layers.Layer] = {}

    def states(
        self,
        inputs: Mapping[str, Tensor] | None = None,
        positions: Tensor = None,
        first_only: bool = False,
    ) -> Tensor:
        """The last states: all of them, those at `positions`, or that of [CLS]."""
        inputs = inputs or self.inputs
        mask, relative = inputs["padding_mask"], self.encoder.relative
        x = self.encoder.embedding(inputs["token_ids"], inputs["segment_ids"], padding_mask=mask)
        stack = BlockStack(self.encoder.blocks, first_only, name="blocks", dtype=self.dtype)
        more = {"relative": relative(mask)} if relative else {}
        return stack(x, mask, *([] if positions is None else [positions]), **more)

    def for_tokens(self, states: Tensor) -> Tensor:
        """States as a head on single tokens reads them."""
        return self.pooler()(states) if self.config.head_activation else states

    def for_texts(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """The pooler's output."""
        states = self.states(inputs, first_only=self.config.pooling != "mean")
        return self.pooler()(pooled(self.config, states, inputs["padding_mask"]))

    def vectors(
        self,
        inputs: Mapping[str, Tensor],
        pooling: str,
        normalize: bool,
        dense: Sequence[Any],
        truncate_dim: int | None,
    ) -> Tensor:
        """An embedder's output, given its options."""
        states, early = self.states(inputs, first_only=pooling == "cls"), normalize and not dense
        vectors = Pooling(pooling, early, dtype="float32")(states, inputs["padding_mask"])
        for number, (units, activation) in enumerate(dense):
            layer = Activated(units, activation=activation, name=f"dense_{number}", dtype="float32")
            vectors = self.add(layer)(vectors)
        if truncate_dim is not None and not 0 < truncate_dim <= vectors.shape[-1]:
            raise InputError(
                f"truncate_dim must be from 1 to {vectors.shape[-1]}, not {truncate_dim}."
            )
        if dense or truncate_dim:
            return Finish(normalize and not early, truncate_dim, dtype="float32")(vectors)
        return vectors

    def add(self, layer: keras.layers.Layer) -> keras.layers.Layer:
        return self.head.setdefault(layer.name, self.given.get(layer.name, layer))

    def pooler(self) -> Pooler | SharedHead:
        return self.add(self.encoder.pooler or self.new_pooler())

    def logits(self, units: int, name: str, stddev: float | None = None) -> Logits:
        config = self.config
        usual = (
            config.hidden_size**-0.5 if config.design.scaled_logits else config.initializer_range
        )
        return self.add(Logits(units, stddev or usual, name=name, dtype=self.dtype))

    def dropout(self, rate: float | None, per_token: bool = False) -> Dropout:
        if rate is None:
            rate = self.config.dropout_of_head(per_token)
        return Dropout(rate, dtype=self.dtype)


def pooled(config: Any, states: Tensor, mask: Tensor) -> Tensor:
    """What the pooler reads. BERT's takes the state of [CLS] by itself."""
    return (
        Pooling(config.pooling, False, dtype="float32")(states, mask) if config.pooling else states
    )
