"""What our layers share: how weights are made and named, and the smallest building blocks."""

import math
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from inspect import signature
from typing import Any, Protocol, Self

import numpy as np

from keras_bert_layers import backend
from keras_bert_layers.backend import LEGACY, ON_TENSORFLOW, Tensor, keras, ops, register, tf
from keras_bert_layers.layers.sharing import KEY, identity_of, once_per_file

Shape = Sequence[int | None]
Store = MutableMapping[str, np.ndarray]  # one layer's weights in a Keras file
ROOT_HALF = math.sqrt(0.5)

_blank = ContextVar("blank", default=False)


@contextmanager
def blank_weights() -> Iterator[None]:
    """Build layers without drawing random weights, when all of them are about to be loaded."""
    token = _blank.set(True)
    try:
        yield
    finally:
        _blank.reset(token)


def set_untracked(owner: object, **references: object) -> None:
    """Set attributes that Keras does not track, so that their weights are not the owner's."""
    for name, value in references.items():
        object.__setattr__(owner, name, value)


def named_weights(**parts: object) -> dict[str, Tensor]:
    """Return the variables of some layers by path, such as `block_0/qkv/kernel`.

    Training checkpoints store these paths, so they never change. A part may be None.
    """
    named: dict[str, Tensor] = {}
    for name, part in parts.items():
        if isinstance(part, BertLayer):
            inner = named_weights(**{key: getattr(part, key) for key in part.PARTS})
            named |= {f"{name}/{path}": weight for path, weight in inner.items()}
        elif part is not None:
            named[name] = part
    return named


@dataclass(eq=False)
class Level:
    """Marks the weights of one block or embedding, for layer-wise decay and for Muon.

    Attributes:
        depth: 1 for an encoder's last block, and more for each below it. A model of a user's own
            leaves it to the order of its weights.
        block_dtype: what a block computes in. An embedding has None.
    """

    depth: int | None = None
    block_dtype: str | None = None


def mark_level(layer: keras.layers.Layer, depth: int | None = None, block: bool = False) -> None:
    level = Level(depth)
    if block:
        level.block_dtype = layer.compute_dtype
    for weight in layer.weights:
        set_untracked(weight, level=level)


class LowRank(Protocol):
    """A LoRA adapter, as the layer that it adapts sees it."""

    down: Tensor
    up: Tensor

    def factors(self, dtype: str = "float32") -> tuple[Tensor, Tensor]:
        """Return two thin matrices, whose product is added to the kernel."""


class BertLayer(keras.layers.Layer):
    """The base of our layers, which makes their weights and their configs."""

    SHARED = False  # whether it can be a part of an encoder
    PARTS: tuple[str, ...] = ()  # the attributes that hold weights or sublayers
    OPTIONS: tuple[str, ...] = ()  # further attributes that a subclass wants in its config

    def __init_subclass__(cls) -> None:
        if "call" in vars(cls):
            cls.call = backend.without_autograph(cls.call)

    def __init__(self, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    def __call__(self, inputs: Tensor, *args: Tensor, **kwargs: Any) -> Tensor:
        backend.refuse_other_keras(inputs)
        return super().__call__(inputs, *args, **kwargs)

    def get_config(self) -> dict[str, object]:
        """Return our constructor's arguments, each of which is kept as an attribute of its name."""
        ours: Any = next(c for c in type(self).__mro__ if "keras_bert_layers." in c.__module__)
        names = signature(ours.__init__).parameters.keys() - {"self", "args", "kwargs"}
        own = {name: getattr(self, name) for name in (*sorted(names), *self.OPTIONS)}
        config = super().get_config() | own
        if self.SHARED:
            config[KEY] = identity_of(self)
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = {name: value for name, value in config.items() if name != KEY}
        return once_per_file(config.get(KEY), lambda: cls(**arguments), in_graph=True)

    def load_own_variables(self, store: Store) -> None:
        if len(store.keys()) or "twins" not in vars(self):  # else a twin has loaded them
            super().load_own_variables(store)

    def symbolic(self, shape: Shape, dtype: str | None = None) -> Tensor:
        """Make an output for Keras 3's `compute_output_spec`, which spares it tracing `call`."""
        return keras.KerasTensor(tuple(shape), dtype or self.compute_dtype)

    def new_weight(
        self, name: str, shape: Shape, initializer: str | keras.initializers.Initializer = "zeros"
    ) -> Tensor:
        # Never cast behind our back: norms need float32 under mixed precision.
        option = "experimental_autocast" if LEGACY else "autocast"
        no_cast = {option: False}
        return self.add_weight(name=name, shape=tuple(shape), initializer=initializer, **no_cast)

    def new_matrix(self, name: str, shape: Shape, stddev: float) -> Tensor:
        # A new initializer for each weight: a shared one repeats its values.
        normal = keras.initializers.TruncatedNormal(stddev=stddev)
        if _blank.get():
            return self.new_weight(name, shape, "zeros")
        return self.new_weight(name, shape, normal)

    def new_linear(
        self, name: str, inputs: int | None, units: int, stddev: float, use_bias: bool = True
    ) -> "Linear":
        layer = Linear(units, stddev, use_bias, name=name, dtype=self.dtype_policy)
        layer.build((None, inputs))
        return layer

    def new_norm(self, name: str, width: int, epsilon: float, center: bool = True) -> "LayerNorm":
        layer = LayerNorm(epsilon, center, name=name, dtype=self.dtype_policy)
        layer.build((None, width))
        return layer


@register
class Linear(BertLayer):
    """`x @ kernel + bias` over the last axis."""

    PARTS = ("kernel", "bias")
    adapter: LowRank | None = None  # adds to the kernel, so other kernels must read `matrix()`

    def __init__(
        self, units: int, initializer_range: float = 0.02, use_bias: bool = True, **kwargs: object
    ) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.initializer_range = initializer_range
        self.use_bias = use_bias

    def build(self, input_shape: Shape) -> None:
        shape = (input_shape[-1], self.units)
        self.kernel = self.new_matrix("kernel", shape, self.initializer_range)
        self.bias = self.new_weight("bias", (self.units,)) if self.use_bias else None
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        y = ops.matmul(x, ops.cast(self.kernel, self.compute_dtype))
        if self.adapter is not None:  # through the thin matrices, which is far cheaper to train
            down, up = self.adapter.factors(self.compute_dtype)
            y += ops.matmul(ops.matmul(x, down), up)
        if self.use_bias:
            y = ops.add(y, ops.cast(self.bias, self.compute_dtype))
        return y

    def matrix(self) -> Tensor:
        """Return the kernel, with any adapter merged into it."""
        if self.adapter is None:
            return self.kernel
        return ops.add(self.kernel, ops.matmul(*self.adapter.factors()))

    def save_own_variables(self, store: Store) -> None:
        """Keras's files hold the merged kernel, so that they open without an adapter too."""
        values = {"0": self.matrix(), "1": self.bias}
        for name, value in (values | named_weights(adapter=self.adapter)).items():
            if value is not None:
                store[name.replace("/", "_")] = ops.convert_to_numpy(value)

    def load_own_variables(self, store: Store) -> None:
        names = list(store.keys())
        merged = {name: store[name] for name in names if name.isdecimal()}
        if self.adapter is None or not names:
            super().load_own_variables(merged)
            return

        before = ops.convert_to_numpy(self.kernel)
        super().load_own_variables(merged)
        up = self.adapter.up
        if "adapter_up" in names and store["adapter_up"].shape == tuple(up.shape):
            self.adapter.down.assign(store["adapter_down"])
            up.assign(store["adapter_up"])
        else:
            up.assign(ops.zeros(up.shape))
        unmerged = ops.convert_to_numpy(self.kernel - ops.matmul(*self.adapter.factors()))
        if np.allclose(before, unmerged, 0, 1e-6):  # the same kernel, but for rounding
            unmerged = before
        self.kernel.assign(unmerged)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)


class LayerNorm(BertLayer):
    """Layer normalisation over the last axis, always computed in float32."""

    PARTS = ("scale", "offset")

    def __init__(self, epsilon: float, center: bool = True, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon
        self.center = center  # whether it has an offset

    def build(self, input_shape: Shape) -> None:
        self.scale = self.new_weight("scale", input_shape[-1:], "ones")
        self.offset = self.new_weight("offset", input_shape[-1:]) if self.center else None
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        x = ops.cast(x, "float32")
        x = x - ops.mean(x, axis=-1, keepdims=True)
        x = x * ops.rsqrt(ops.mean(ops.square(x), axis=-1, keepdims=True) + self.epsilon)
        x = x * ops.cast(self.scale, "float32")
        if self.center:
            x = ops.add(x, ops.cast(self.offset, "float32"))
        return ops.cast(x, self.compute_dtype)


def dot_rows(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b'` over the last two axes, without making the transpose."""
    if ON_TENSORFLOW:
        return tf.matmul(a, b, transpose_b=True)
    return ops.matmul(a, ops.swapaxes(b, -1, -2))


def activate(x: Tensor, name: str, training: bool | None = False) -> Tensor:
    if name == "gelu" and training:  # x Φ(x), arranged so that the gradient keeps one tensor fewer
        x = x * ROOT_HALF
        return x * (ROOT_HALF + ROOT_HALF * ops.erf(x))
    if name == "gelu":  # in the form that TFLite's converter knows, as it has no `erf`
        return (0.5 * x) * (ops.erf(x * ROOT_HALF) + 1.0)
    if name == "silu":
        return x * ops.sigmoid(x)
    if name == "gelu_tanh":
        return ops.gelu(x, approximate=True)
    return ops.relu(x)
