"""The Transformer encoder block (Vaswani et al. 2017), for every family of encoders."""

from functools import partial
from typing import Any

from keras_bert_layers.activations import check_activation
from keras_bert_layers.backend import ON_TENSORFLOW, Tensor, ops, register, tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.attention import Attention
from keras_bert_layers.layers.base import (
    BertLayer,
    LayerNorm,
    Linear,
    Shape,
    mark_level,
)
from keras_bert_layers.layers.dropout import Dropout, with_same_masks
from keras_bert_layers.layers.feed_forward import FeedForward
from keras_bert_layers.layers.kernels import Kernels, current_kernels
from keras_bert_layers.layers.positions import Positions, Relative
from keras_bert_layers.layers.relative import KINDS

BIASED = ("qkv", "attention_out", "ffn_in", "ffn_out", "norms")


@register
class EncoderBlock(BertLayer):
    """Self-attention, then a feed-forward layer: (batch, length, hidden) to the same shape.

    Call it as `block(x, padding_mask=mask)`, or let it take the Keras mask of `x`. Outputs are
    zero at padding. With `return_attention=True` it also returns the attention weights,
    (batch, heads, length, length). The defaults are BERT's block.

    Args:
        num_heads: of attention. They must divide the input's width.
        intermediate_size: the width of the feed-forward layer.
        activation: "gelu" (the exact form), "gelu_tanh", "relu" or "silu".
        norm: "post" normalises each residual sum, and "pre" the input of each part.
        gated: multiply the feed-forward layer's activation by a second product, as in GeGLU.
        bias: whether products and norms have one. Or a list of those that do, from "qkv",
            "attention_out", "ffn_in", "ffn_out" and "norms".
        rotary_base: turn queries and keys by their positions, with this base, such as 10000.
        window: how far a token sees to each side. By default it sees the whole row.
        relative: "bias" for MPNet's relative positions, or "disentangled" for DeBERTa's. Such a
            block is called with `relative=encoder.relative(mask)`.
        input_norm: with `norm="pre"`, False suits the first block, whose input is normalised.
        output_norm: with `norm="pre"`, True suits the last block, and normalises its output.
        dropout: the rate on the outputs of attention and of the feed-forward layer.
        attention_dropout: the rate on the attention weights.
        layer_norm_epsilon: added to the variance in each LayerNorm.
        initializer_range: the standard deviation of new matrices.
        unpad: whether to leave padding out of the dense work. By default it is left out,
            except where shapes must be static: under XLA, on a TPU, and on backends other than
            TensorFlow. There a task model's training step packs its rows, unless this is False.
        remat: in training, keep only the block's input, and compute the rest again for the
            gradient. It needs TensorFlow.
        **kwargs: as for any Keras layer, such as `name` and `dtype`.

    Example:
        >>> block = kbl.EncoderBlock(num_heads=2, intermediate_size=64)
        >>> block(tf.ones((1, 3, 16)), padding_mask=tf.constant([[1, 1, 0]])).shape
        TensorShape([1, 3, 16])
    """

    SHARED = True
    PARTS = (
        *("qkv", "attention_out", "attention_norm"),
        *("ffn_in", "ffn_gate", "ffn_out", "ffn_norm", "final_norm", "adapter"),
    )

    def __init__(
        self,
        num_heads: int,
        intermediate_size: int,
        *,
        activation: str = "gelu",
        norm: str = "post",
        gated: bool = False,
        bias: bool | list[str] | tuple[str, ...] = True,
        rotary_base: float | None = None,
        window: int | None = None,
        relative: str | None = None,
        input_norm: bool = True,
        output_norm: bool = False,
        dropout: float = 0.1,
        attention_dropout: float = 0.1,
        layer_norm_epsilon: float = 1e-12,
        initializer_range: float = 0.02,
        unpad: bool | None = None,
        remat: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.adapter: Any = None  # not on the class, whose attributes tf-keras does not track
        self.num_heads, self.intermediate_size = num_heads, intermediate_size
        self.activation, self.gated = check_activation(activation), gated
        self.norm, self.input_norm, self.output_norm = norm, input_norm, output_norm
        self.bias = tuple(bias) if isinstance(bias, list) else bias
        self.rotary_base, self.window, self.relative = rotary_base, window, relative
        self.dropout, self.attention_dropout = dropout, attention_dropout
        self.layer_norm_epsilon, self.initializer_range = layer_norm_epsilon, initializer_range
        self.unpad, self.remat = unpad, remat
        self._check_settings()
        self.drop_states = Dropout(dropout, dtype=self.dtype_policy)
        self.drop_attention = Dropout(attention_dropout, dtype=self.dtype_policy)

    def _equations(
        self, x: Tensor, positions: Positions, training: bool | None, wanted: Tensor | None
    ) -> Tensor:
        """The block on tokens (N, H). All are attended to, but only those `wanted` go on."""
        kernels, layout = current_kernels(training), positions.layout
        before, after = partial(self._norm, "pre", kernels), partial(self._norm, "post", kernels)
        add = partial(kernels.add_dense, drop=partial(self.drop_states, training=training))

        heads = self.attention(before(self.attention_norm, x), positions, training, wanted)
        x, layout = (x, layout) if wanted is None else layout.select(x, wanted)
        x = after(self.attention_norm, add(x, self.attention.out, layout.join_heads(heads)))

        inner = self.feed_forward(before(self.ffn_norm, x), training)
        x = after(self.ffn_norm, add(x, self.feed_forward.out, inner))
        return before(self.final_norm, x)

    def transform(
        self, x: Tensor, positions: Positions, training: bool | None, wanted: Tensor | None = None
    ) -> Tensor:
        """The equations, which with `remat` run once more for the gradient."""
        if bool(self.relative) != bool(positions.relative):
            raise InputError(f"{self.name} takes `relative` in a call if, and only if, it has one.")
        width = self.num_heads if self.relative == "bias" else x.shape[-1]
        if positions.relative and (found := positions.relative[0].shape[-1]) != width:
            raise InputError(
                f"{self.name} needs a `relative` table {width} wide, and this one is {found} wide. "
                "Take it from an encoder of the block's own kind and size."
            )
        if not (self.remat and training):
            return self._equations(x, positions, training, wanted)
        if not ON_TENSORFLOW:
            raise InputError("remat needs the TensorFlow backend.")
        table, rows = positions.relative or (None, None)

        def run(x: Tensor, *table: Tensor) -> Tensor:  # only its arguments get a gradient
            own = Positions(positions.layout, table and (*table, rows), positions.lanes)
            return self._equations(x, own, training, wanted)

        return tf.recompute_grad(with_same_masks(run))(x, *[table] * bool(self.relative))

    def build(self, input_shape: Shape) -> None:
        width, inner = input_shape[-1], self.intermediate_size
        parts = self.num_heads * (2 if self.rotary_base else 1)  # rotation needs pairs
        if len(input_shape) != 3 or not width or width % parts:
            raise InputError(
                f"{self.name} needs (batch, length, hidden) inputs with a width that "
                f"{self.num_heads} heads divide{', into even sizes' if self.rotary_base else ''}; "
                f"it got {tuple(input_shape)}."
            )
        biased = self.bias if isinstance(self.bias, tuple) else BIASED * self.bias

        def linear(name: str, inputs: int, units: int) -> Linear:
            has_bias = name.replace("gate", "in") in biased
            return self.new_linear(name, inputs, units, self.initializer_range, has_bias)

        def norm(name: str) -> LayerNorm:
            return self.new_norm(name, width, self.layer_norm_epsilon, "norms" in biased)

        # The block owns its parts' layers, as `.keras` files know them by these attributes.
        self.qkv = linear("qkv", width, 3 * width)
        self.attention_out = linear("attention_out", width, width)
        self.attention_norm = norm("attention_norm") if self.input_norm else None
        self.ffn_in = linear("ffn_in", width, inner)
        self.ffn_gate = linear("ffn_gate", width, inner) if self.gated else None
        self.ffn_out = linear("ffn_out", inner, width)
        self.ffn_norm = norm("ffn_norm")
        self.final_norm = norm("final_norm") if self.output_norm else None
        settings = self.num_heads, self.rotary_base, self.window, self.relative
        self.attention = Attention(self.qkv, self.attention_out, self.drop_attention, *settings)
        self.feed_forward = FeedForward(self.ffn_in, self.ffn_gate, self.ffn_out, self.activation)
        self.built = True
        mark_level(self, block=True)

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
        relative: Relative | None = None,
    ) -> Tensor:
        kernels = current_kernels()
        layout = kernels.layout(inputs, mask, self.unpad)
        x, positions = layout.pack(inputs), Positions(layout, relative)
        states = layout.unpack(ops.cast(self.transform(x, positions, training), self.compute_dtype))
        if not return_attention:
            return states
        x = self._norm("pre", kernels, self.attention_norm, x)
        weights = ops.cast(self.attention.weights(x, positions), states.dtype)
        return states, weights * ops.cast(layout.mask, states.dtype)[:, None, :, None]

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        return None if mask is None else ops.cast(mask, "bool")

    def compute_output_spec(
        self, inputs: Tensor, return_attention: bool = False, **kwargs: Any
    ) -> Tensor:
        rows, length, _ = inputs.shape
        states = self.symbolic(inputs.shape)
        weights = self.symbolic((rows, self.num_heads, length, length))
        return (states, weights) if return_attention else states

    def _norm(self, place: str, kernels: Kernels, layer: LayerNorm | None, x: Tensor) -> Tensor:
        return kernels.norm(layer, x) if layer is not None and place == self.norm else x

    def _check_settings(self) -> None:
        def require(name: str, holds: object, rule: str) -> None:
            if not holds:
                raise InputError(f"{name} must be {rule}, not {getattr(self, name)!r}.")

        bias, window, base, pre = self.bias, self.window, self.rotary_base, self.norm == "pre"
        listed = isinstance(bias, tuple) and {*bias} <= {*BIASED}
        require("norm", pre or self.norm == "post", '"post" or "pre"')
        require("bias", listed or isinstance(bias, bool), f"True, False or a list from {BIASED}")
        require(
            "rotary_base", base is None or (isinstance(base, int | float) and base > 1), "above 1"
        )
        require("window", window is None or (type(window) is int and window > 0), "1 or more")
        for name in ("gated", "input_norm", "output_norm", "remat"):
            require(name, getattr(self, name) in (True, False), "True or False")
        require("relative", self.relative in (None, *KINDS), f"one of {KINDS}")
        require("relative", not (self.relative and (window or base)), "None, with a window or base")
        require("input_norm", pre or self.input_norm, 'True unless norm is "pre"')
        require("output_norm", pre or not self.output_norm, 'False unless norm is "pre"')
