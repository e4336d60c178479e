"""The Transformer encoder block (Vaswani et al. 2017), normalised after each residual."""

from functools import partial
from typing import Any

from keras_bert_layers.backend import Tensor, ops, register
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.base import BertLayer, Shape, check_activation
from keras_bert_layers.layers.dropout import Dropout
from keras_bert_layers.layers.kernels import current_kernels
from keras_bert_layers.layers.padding import Padded


@register
class EncoderBlock(BertLayer):
    """Self-attention, then a feed-forward layer: (batch, length, hidden) to the same shape.

    Call it as `block(x, padding_mask=mask)`, or let it take the Keras mask of `x`. Outputs are
    zero at padding. With `return_attention=True` it also returns the attention weights,
    (batch, heads, length, length).

    Args:
        num_heads: of attention. They must divide the input's width.
        intermediate_size: the width of the feed-forward layer.
        activation: "gelu" (the exact form), "gelu_tanh" or "relu".
        dropout: the rate on the outputs of attention and of the feed-forward layer.
        attention_dropout: the rate on the attention weights.
        layer_norm_epsilon: added to the variance in each LayerNorm.
        initializer_range: the standard deviation of new matrices.
        unpad: whether to leave padding out of the dense work. By default it is left out,
            except where shapes must be static: on a TPU, on backends other than TensorFlow, and
            in a model of your own under XLA.
        **kwargs: as for any Keras layer, such as `name` and `dtype`.

    Example:
        >>> block = kbl.EncoderBlock(num_heads=2, intermediate_size=64)
        >>> block(tf.ones((1, 3, 16)), padding_mask=tf.constant([[1, 1, 0]])).shape
        TensorShape([1, 3, 16])
    """

    SHARED = True
    PARTS = ("qkv", "attention_out", "attention_norm", "ffn_in", "ffn_out", "ffn_norm")

    def __init__(
        self,
        num_heads: int,
        intermediate_size: int,
        *,
        activation: str = "gelu",
        dropout: float = 0.1,
        attention_dropout: float = 0.1,
        layer_norm_epsilon: float = 1e-12,
        initializer_range: float = 0.02,
        unpad: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads = num_heads
        self.intermediate_size = intermediate_size
        self.activation = check_activation(activation)
        self.dropout = dropout
        self.attention_dropout = attention_dropout
        self.layer_norm_epsilon = layer_norm_epsilon
        self.initializer_range = initializer_range
        self.unpad = unpad
        self.drop_states = Dropout(dropout, dtype=self.dtype_policy)
        self.drop_attention = Dropout(attention_dropout, dtype=self.dtype_policy)

    def build(self, input_shape: Shape) -> None:
        width, inner, stddev = input_shape[-1], self.intermediate_size, self.initializer_range
        if len(input_shape) != 3 or not width or width % self.num_heads:
            raise InputError(
                f"{self.name} needs (batch, length, hidden) inputs with a width that "
                f"{self.num_heads} heads divide; it got {tuple(input_shape)}."
            )
        self.qkv = self.new_linear("qkv", width, 3 * width, stddev)
        self.attention_out = self.new_linear("attention_out", width, width, stddev)
        self.attention_norm = self.new_norm("attention_norm", width, self.layer_norm_epsilon)
        self.ffn_in = self.new_linear("ffn_in", width, inner, stddev)
        self.ffn_out = self.new_linear("ffn_out", inner, width, stddev)
        self.ffn_norm = self.new_norm("ffn_norm", width, self.layer_norm_epsilon)
        self.built = True

    def transform(
        self, x: Tensor, layout: Padded, training: bool | None, positions: Tensor | None = None
    ) -> tuple[Tensor, Padded, Tensor]:
        """The block on a matrix of tokens (N, H). Returns tokens, their layout, and attention."""
        kernels, drop = current_kernels(training), partial(self.drop_states, training=training)
        queries, keys, values = layout.split_heads(kernels.dense(self.qkv, x), self.num_heads)
        mask = layout.mask
        if positions is not None:  # every token is attended to, but only these go on
            queries = ops.take_along_axis(queries, positions[:, None, :, None], axis=2)
            x, layout = layout.select(x, positions)

        weights = kernels.attention_weights(queries, keys, mask)
        heads = kernels.attend(weights, values, partial(self.drop_attention, training=training))
        x = kernels.add_dense(x, self.attention_out, layout.join_heads(heads), drop)
        x = kernels.norm(self.attention_norm, x)

        inner = kernels.dense(self.ffn_in, x, self.activation)
        x = kernels.norm(self.ffn_norm, kernels.add_dense(x, self.ffn_out, inner, drop))
        return x, layout, weights

    def __call__(self, inputs: Tensor, padding_mask: Tensor | None = None, **kwargs: Any) -> Tensor:
        if padding_mask is not None:  # as Keras's own `mask`, it reaches later layers too
            kwargs["mask"] = padding_mask
        return super().__call__(inputs, **kwargs)

    def call(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        training: bool | None = None,
        return_attention: bool = False,
    ) -> Tensor:
        layout = current_kernels().layout(inputs, mask, self.unpad)
        x, _, weights = self.transform(layout.pack(inputs), layout, training)
        states = layout.unpack(ops.cast(x, self.compute_dtype))
        if return_attention:
            real_queries = ops.cast(layout.mask, states.dtype)[:, None, :, None]
            return states, ops.cast(weights, states.dtype) * real_queries
        return states

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        return None if mask is None else ops.cast(mask, "bool")

    def compute_output_spec(
        self, inputs: Tensor, return_attention: bool = False, **kwargs: Any
    ) -> Tensor:
        rows, length, _ = inputs.shape
        states = self.symbolic(inputs.shape)
        weights = self.symbolic((rows, self.num_heads, length, length))
        return (states, weights) if return_attention else states
