"""The two pretraining heads, and the pooler that summarises a text."""

from typing import Any, Self

from keras_bert_layers.activations import check_activation
from keras_bert_layers.backend import Tensor, keras, ops, register
from keras_bert_layers.layers import base
from keras_bert_layers.layers.base import BertLayer, Linear, Shape, activate
from keras_bert_layers.layers.embedding import PositionSegmentEmbedding
from keras_bert_layers.layers.kernels import call_context
from keras_bert_layers.layers.padding import Padded

SIMPLE_ACTIVATIONS = {"tanh": ops.tanh, "sigmoid": ops.sigmoid, "identity": lambda x: x}


@register
class MaskedLMHead(BertLayer):
    """Scores every token of the vocabulary, with weights tied to the embedding matrix.

    `head(states, mask_positions)` takes (batch, length, hidden) and (batch, masks), and gives
    float32 logits (batch, masks, vocabulary). Without positions it scores every state.

    Args:
        embedding: the layer whose embedding matrix is shared. The tie survives saving and cloning.
        activation: of the head's hidden layer: one of a block's. None leaves that layer out.
        **kwargs: as for any Keras layer, such as `name` and `dtype`.

    Example:
        >>> embedding = kbl.PositionSegmentEmbedding(vocab_size=100, hidden_size=16)
        >>> states = embedding(tf.constant([[2, 4, 4, 3]]))
        >>> kbl.MaskedLMHead(embedding)(states, tf.constant([[1, 2]])).shape
        TensorShape([1, 2, 100])
    """

    PARTS = ("dense", "norm", "bias")

    def __init__(
        self,
        embedding: PositionSegmentEmbedding,
        *,
        activation: str | None = "gelu",
        **kwargs: Any,
    ) -> None:
        # Half precision would round positions that come as floats, so `call` casts the rest.
        super().__init__(**kwargs | {"autocast": False})
        base.set_untracked(self, embedding=embedding)
        self.activation = check_activation(activation) if activation else activation

    def build(self, input_shape: Shape) -> None:
        embedding = self.embedding
        width = embedding.embedding_size or embedding.hidden_size
        self.dense = None
        self.norm = None
        if self.activation is not None:
            stddev = embedding.initializer_range
            self.dense = self.new_linear("dense", input_shape[-1], width, stddev)
            self.norm = self.new_norm("norm", width, embedding.layer_norm_epsilon)
        self.bias = self.new_weight("bias", (embedding.vocab_size,))
        self.built = True

    def __call__(self, inputs: Tensor, *args: Tensor, **kwargs: Any) -> Tensor:
        # The table arrives as a tensor. In a functional model the tie is then an edge of the
        # graph, which `clone_model` keeps; a reference to a layer would be copied.
        if "table" not in kwargs:
            kwargs["table"] = self.embedding(inputs, table_only=True)
        return super().__call__(inputs, *args, **kwargs)

    def call(
        self, inputs: Tensor, mask_positions: Tensor | None = None, table: Tensor = None
    ) -> Tensor:
        layout = Padded(ops.ones(ops.shape(inputs)[:2], "bool"))
        x = layout.pack(ops.cast(inputs, self.compute_dtype))
        table = ops.cast(table, self.compute_dtype)
        if mask_positions is not None:
            x, layout = layout.select(x, ops.cast(mask_positions, "int32"))
        if self.activation and self.dense and self.norm:
            x = self.norm(activate(self.dense(x), self.activation))
        kernels = call_context().kernels_for()
        return kernels.token_logits(x, table, ops.cast(self.bias, "float32"), layout)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def compute_output_spec(
        self, inputs: Tensor, mask_positions: Tensor | None = None, **kwargs: object
    ) -> Tensor:
        scored = inputs if mask_positions is None else mask_positions
        rows, masks = scored.shape[:2]
        return self.symbolic((rows, masks, self.embedding.vocab_size), "float32")

    def get_config(self) -> dict[str, object]:
        embedding = keras.saving.serialize_keras_object(self.embedding)
        return super().get_config() | {"embedding": embedding}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        embedding = keras.saving.deserialize_keras_object(config["embedding"])
        return cls(**config | {"embedding": embedding})


@register
class Logits(Linear):
    """A linear layer whose output is float32 under any precision, as losses need."""

    def call(self, x: Tensor) -> Tensor:
        return ops.cast(super().call(x), "float32")

    def compute_output_spec(self, x: Tensor) -> Tensor:
        return self.symbolic(self.compute_output_shape(x.shape), "float32")


@register
class NSPHead(Logits):
    """From the pooled output (batch, hidden), two logits: B follows A, and B is random.

    Args:
        initializer_range: the standard deviation of the new matrix.
        **kwargs: as for any Keras layer, such as `name` and `dtype`.

    Example:
        >>> kbl.NSPHead()(tf.ones((3, 16))).shape
        TensorShape([3, 2])
    """

    def __init__(self, *, initializer_range: float = 0.02, **kwargs: Any) -> None:
        super().__init__(2, initializer_range, **kwargs)


@register
class Activated(Linear):
    """A linear layer, then "tanh", "sigmoid", "identity" or one of a block's activations."""

    def __init__(
        self,
        units: int,
        initializer_range: float = 0.02,
        activation: str = "tanh",
        **kwargs: Any,
    ) -> None:
        super().__init__(units, initializer_range, **kwargs)
        if activation not in SIMPLE_ACTIVATIONS:
            check_activation(activation)
        self.activation = activation

    def call(self, x: Tensor) -> Tensor:
        y = super().call(x)
        if self.activation in SIMPLE_ACTIVATIONS:
            return SIMPLE_ACTIVATIONS[self.activation](y)
        return activate(y, self.activation)


@register
class Pooler(Activated):
    """BERT's pooler: a dense layer on the [CLS] state, given as (B, H) or first of (B, L, H)."""

    SHARED = True

    def call(self, x: Tensor) -> Tensor:
        if len(x.shape) == 3:
            x = x[:, 0]
        return super().call(x)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.units)


@register
class SharedHead(BertLayer):
    """ModernBERT's dense layer, activation and norm, which come before every head of a task.

    It is the encoder's pooler when it is given a text's pooled state, and also reads single tokens.
    """

    SHARED = True
    PARTS = ("dense", "norm")

    def __init__(
        self, activation: str, layer_norm_epsilon: float, initializer_range: float, **kwargs: object
    ) -> None:
        super().__init__(**kwargs)
        self.activation = check_activation(activation)
        self.layer_norm_epsilon = layer_norm_epsilon
        self.initializer_range = initializer_range

    def build(self, input_shape: Shape) -> None:
        width = input_shape[-1] or 0
        self.dense = self.new_linear("dense", width, width, self.initializer_range, use_bias=False)
        self.norm = self.new_norm("norm", width, self.layer_norm_epsilon, center=False)
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        return self.norm(activate(self.dense(x), self.activation))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
