"""An encoder as a task sees it while it builds its head."""

from collections.abc import Callable, Mapping, Sequence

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
        new_pooler: Callable[[], Pooler | SharedHead],
        given: Layers | None = None,
    ) -> None:
        self.encoder = encoder
        self.config = encoder.config
        self.inputs = inputs
        self.new_pooler = new_pooler
        self.given = given or {}
        self.dtype = encoder.embedding.dtype_policy
        self.head: dict[str, keras.layers.Layer] = {}

    def states(
        self,
        inputs: Mapping[str, Tensor] | None = None,
        positions: Tensor = None,
        first_only: bool = False,
    ) -> Tensor:
        """Return the last states: all of them, those at `positions`, or that of [CLS]."""
        inputs = inputs or self.inputs
        mask = inputs["padding_mask"]
        x = self.encoder.embedding(inputs["token_ids"], inputs["segment_ids"], padding_mask=mask)
        stack = BlockStack(self.encoder.blocks, first_only, name="blocks", dtype=self.dtype)
        keywords = {}
        if self.encoder.relative:
            keywords["relative"] = self.encoder.relative(mask)
        if positions is None:
            return stack(x, mask, **keywords)
        return stack(x, mask, positions, **keywords)

    def for_tokens(self, states: Tensor) -> Tensor:
        """Return states as a head on single tokens reads them."""
        if self.config.head_activation:  # in ModernBERT, every head begins with the same layer
            return self.pooler()(states)
        return states

    def for_texts(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Return the pooler's output, which is what a head on whole texts reads."""
        states = self.states(inputs, first_only=self.config.pooling != "mean")
        return self.pooler()(pooled(self.config.pooling, states, inputs["padding_mask"]))

    def vectors(
        self,
        inputs: Mapping[str, Tensor],
        pooling: str,
        normalize: bool,
        dense: Sequence[tuple[int, str]],
        truncate_dim: int | None,
    ) -> Tensor:
        """Return an embedder's output, given its options."""
        states = self.states(inputs, first_only=pooling == "cls")
        normalize_first = normalize and not dense
        vectors = Pooling(pooling, normalize_first, dtype="float32")(states, inputs["padding_mask"])
        for number, (units, activation) in enumerate(dense):
            layer = Activated(units, activation=activation, name=f"dense_{number}", dtype="float32")
            vectors = self.add(layer)(vectors)
        if truncate_dim is not None and not 0 < truncate_dim <= vectors.shape[-1]:
            raise InputError(
                f"truncate_dim must be from 1 to {vectors.shape[-1]}, not {truncate_dim}."
            )
        if dense or truncate_dim:
            return Finish(normalize and not normalize_first, truncate_dim, dtype="float32")(vectors)
        return vectors

    def add(self, layer: keras.layers.Layer) -> keras.layers.Layer:
        """Make a layer part of the head. Returns the one to use, which may be a `given` one."""
        return self.head.setdefault(layer.name, self.given.get(layer.name, layer))

    def pooler(self) -> Pooler | SharedHead:
        """Add the encoder's pooler to the head, or a new one if it has none."""
        return self.add(self.encoder.pooler or self.new_pooler())

    def logits(self, units: int, name: str, stddev: float | None = None) -> Logits:
        """Add a linear layer to the head. By default it is initialised as in the model's family."""
        usual = self.config.initializer_range
        if self.config.design.scaled_logits:
            usual = self.config.hidden_size**-0.5
        return self.add(Logits(units, stddev or usual, name=name, dtype=self.dtype))

    def dropout(self, rate: float | None, per_token: bool = False) -> Dropout:
        """Return the dropout before a head's last layer. None takes the config's rate."""
        if rate is None:
            rate = self.config.dropout_of_head(per_token)
        return Dropout(rate, dtype=self.dtype)


def pooled(pooling: str | None, states: Tensor, mask: Tensor) -> Tensor:
    """Return what the pooler reads. With no `pooling`, it takes the state of [CLS] by itself."""
    if not pooling:
        return states
    return Pooling(pooling, False, dtype="float32")(states, mask)
