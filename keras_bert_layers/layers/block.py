"""The Transformer encoder block (Vaswani et al. 2017), for every family of encoders."""

from dataclasses import replace

from keras_bert_layers.activations import check_activation
from keras_bert_layers.backend import ON_TENSORFLOW, Tensor, ops, register, tf
from keras_bert_layers.errors import InputError
from keras_bert_layers.layers.attention import Attention
from keras_bert_layers.layers.base import BertLayer, LayerNorm, Linear, LowRank, Shape, mark_level
from keras_bert_layers.layers.dropout import Dropout
from keras_bert_layers.layers.dropout_keys import DropoutKeys, with_same_masks
from keras_bert_layers.layers.feed_forward import FeedForward
from keras_bert_layers.layers.kernels import call_context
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
        gated: multiply the feed-forward layer's activation by a second matmul, as in GeGLU.
        bias: whether linear layers and norms have one. Or a list of those that do, from "qkv",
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
        remat: gradient checkpointing. In training, keep only the block's input, and compute the
            rest again for the gradient. It needs TensorFlow.
        **kwargs: as for any Keras layer, such as `name` and `dtype`.

    Example:
        >>> block = kbl.EncoderBlock(num_heads=2, intermediate_size=64)
        >>> block(tf.ones((1, 3, 16)), padding_mask=tf.constant([[1, 1, 0]])).shape
        TensorShape([1, 3, 16])
    """

    SHARED = True
    PARTS = (
        "qkv",
        "attention_out",
        "attention_norm",
        "ffn_in",
        "ffn_gate",
        "ffn_out",
        "ffn_norm",
        "final_norm",
        "adapter",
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
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        # Not on the class, whose attributes tf-keras does not track.
        self.adapter: LowRank | None = None
        self.num_heads = num_heads
        self.intermediate_size = intermediate_size
        self.activation = check_activation(activation)
        self.norm = norm
        self.gated = gated
        self.bias = tuple(bias) if isinstance(bias, list) else bias
        self.rotary_base = rotary_base
        self.window = window
        self.relative = relative
        self.input_norm = input_norm
        self.output_norm = output_norm
        self.dropout = dropout
        self.attention_dropout = attention_dropout
        self.layer_norm_epsilon = layer_norm_epsilon
        self.initializer_range = initializer_range
        self.unpad = unpad
        self.remat = remat
        self._check_settings()
        self.drop_states = Dropout(dropout, dtype=self.dtype_policy)
        self.drop_attention = Dropout(attention_dropout, dtype=self.dtype_policy)

    def _equations(self, x: Tensor, positions: Positions, wanted: Tensor | None) -> Tensor:
        """Run the block on tokens (N, H).

        Each part adds its output to the `residual` itself, so that an export can fuse that addition
        into the part's last matmul.
        """

        def norm(layer: LayerNorm | None, x: Tensor) -> Tensor:
            return x if layer is None else positions.kernels.norm(layer, x)

        if self.norm == "post":
            x = norm(self.attention_norm, self.attention(x, positions, residual=x, wanted=wanted))
            x = norm(self.ffn_norm, self.feed_forward(x, positions, residual=x))
            return x

        x = self.attention(norm(self.attention_norm, x), positions, residual=x, wanted=wanted)
        x = self.feed_forward(norm(self.ffn_norm, x), positions, residual=x)
        return norm(self.final_norm, x)

    def transform(self, x: Tensor, positions: Positions, wanted: Tensor | None = None) -> Tensor:
        """Run the block on tokens (N, H), and return all of them, or the `wanted` slots (B, P)."""
        self._check_relative(positions.relative, x.shape[-1])
        if self.remat and positions.training:
            return self._checkpointed(x, positions, wanted)
        return self._equations(x, positions, wanted)

    def _checkpointed(self, x: Tensor, positions: Positions, wanted: Tensor | None) -> Tensor:
        """Run the equations now, and again with the same dropout masks for the gradient."""
        if not ON_TENSORFLOW:
            raise InputError("remat needs the TensorFlow backend.")
        table, rows = positions.relative or (None, None)

        def run(keys: DropoutKeys, x: Tensor, table: Tensor | None = None) -> Tensor:
            relative = None if table is None else (table, rows)
            own_positions = replace(positions, dropout_keys=keys, relative=relative)
            return self._equations(x, own_positions, wanted)

        checkpointed = tf.recompute_grad(with_same_masks(run, positions.dropout_keys))
        if table is None:
            return checkpointed(x)
        return checkpointed(x, table)  # a tensor gets a gradient only if it is an argument

    def build(self, input_shape: Shape) -> None:
        width = self._checked_width(input_shape)
        inner = self.intermediate_size

        def linear(name: str, inputs: int, units: int) -> Linear:
            return self.new_linear(name, inputs, units, self.initializer_range, self._biased(name))

        def norm(name: str) -> LayerNorm:
            return self.new_norm(name, width, self.layer_norm_epsilon, self._biased("norms"))

        # The block owns its parts' layers, as `.keras` files know them by these attributes.
        self.qkv = linear("qkv", width, 3 * width)
        self.attention_out = linear("attention_out", width, width)
        self.attention_norm = norm("attention_norm") if self.input_norm else None
        self.ffn_in = linear("ffn_in", width, inner)
        self.ffn_gate = linear("ffn_gate", width, inner) if self.gated else None
        self.ffn_out = linear("ffn_out", inner, width)
        self.ffn_norm = norm("ffn_norm")
        self.final_norm = norm("final_norm") if self.output_norm else None

        self.attention = Attention(
            qkv=self.qkv,
            out=self.attention_out,
            drop_weights=self.drop_attention,
            drop_output=self.drop_states,
            num_heads=self.num_heads,
            rotary_base=self.rotary_base,
            window=self.window,
            relative=self.relative,
        )
        self.feed_forward = FeedForward(
            up=self.ffn_in,
            gate=self.ffn_gate,
            out=self.ffn_out,
            drop_output=self.drop_states,
            activation=self.activation,
        )
        self.built = True
        mark_level(self, block=True)

    def __call__(
        self, inputs: Tensor, padding_mask: Tensor | None = None, **kwargs: object
    ) -> Tensor:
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
        context = call_context()
        kernels = context.kernels_for(training)
        layout = kernels.layout(inputs, mask, self.unpad)
        positions = Positions(layout, kernels, training, context.dropout_keys, relative)

        x = layout.pack(inputs)
        states = layout.unpack(ops.cast(self.transform(x, positions), self.compute_dtype))
        if not return_attention:
            return states

        if self.norm == "pre" and self.attention_norm is not None:
            x = kernels.norm(self.attention_norm, x)
        weights = ops.cast(self.attention.weights(x, positions), states.dtype)
        return states, weights * ops.cast(layout.mask, states.dtype)[:, None, :, None]

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        return None if mask is None else ops.cast(mask, "bool")

    def compute_output_spec(
        self, inputs: Tensor, return_attention: bool = False, **kwargs: object
    ) -> Tensor:
        rows, length, _ = inputs.shape
        states = self.symbolic(inputs.shape)
        if not return_attention:
            return states
        return states, self.symbolic((rows, self.num_heads, length, length))

    def _biased(self, part: str) -> bool:
        if not isinstance(self.bias, tuple):
            return self.bias
        if part == "ffn_gate":
            return "ffn_in" in self.bias
        return part in self.bias

    def _checked_width(self, input_shape: Shape) -> int:
        width = input_shape[-1]
        divisor = self.num_heads
        rule = f"{self.num_heads} heads divide"
        if self.rotary_base:  # rotation needs pairs
            divisor *= 2
            rule += ", into even sizes"
        if len(input_shape) != 3 or not width or width % divisor:
            raise InputError(
                f"{self.name} needs (batch, length, hidden) inputs with a width that {rule}; "
                f"it got {tuple(input_shape)}."
            )
        return width

    def _check_relative(self, relative: Relative | None, hidden_size: int) -> None:
        if self.relative and not relative:
            raise InputError(
                f"{self.name} was built with relative={self.relative!r}, so call it with "
                "relative=encoder.relative(mask)."
            )
        if not relative:
            return
        if not self.relative:
            raise InputError(
                f"{self.name} was built with relative=None, so call it without `relative`."
            )
        needed = self.num_heads if self.relative == "bias" else hidden_size
        found = relative[0].shape[-1]
        if found != needed:
            raise InputError(
                f"{self.name} needs a `relative` table {needed} wide, and this one is {found} "
                "wide. Take it from an encoder of the block's own kind and size."
            )

    def _check_settings(self) -> None:
        def require(name: str, holds: object, rule: str) -> None:
            if not holds:
                raise InputError(f"{name} must be {rule}, not {getattr(self, name)!r}.")

        require("norm", self.norm in ("post", "pre"), '"post" or "pre"')
        if not isinstance(self.bias, bool):
            listed = isinstance(self.bias, tuple) and set(self.bias) <= set(BIASED)
            require("bias", listed, f"True, False or a list from {BIASED}")
        if self.rotary_base is not None:
            is_number = isinstance(self.rotary_base, int | float)
            require("rotary_base", is_number and self.rotary_base > 1, "above 1")
        if self.window is not None:
            require("window", type(self.window) is int and self.window > 0, "1 or more")
        for name in ("gated", "input_norm", "output_norm", "remat"):
            require(name, getattr(self, name) in (True, False), "True or False")
        require("relative", self.relative in (None, *KINDS), f"one of {KINDS}")
        if self.window or self.rotary_base:
            require("relative", not self.relative, "None, with a window or base")
        if self.norm == "post":
            require("input_norm", self.input_norm, 'True unless norm is "pre"')
            require("output_norm", not self.output_norm, 'False unless norm is "pre"')
