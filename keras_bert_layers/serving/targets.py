"""What an export is made for: its target and precision, and what those need of a server."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_bert_layers.backend import keras, layers_within
from keras_bert_layers.devices.hardware import Device
from keras_bert_layers.devices.passes import Passes
from keras_bert_layers.inference import cpu
from keras_bert_layers.layers.block import EncoderBlock
from keras_bert_layers.serving.options import INT8, check_choices

# What the kernels of each precision need of a CPU, beside x86-64.
X86_NEEDS = {
    "float32": [],
    "mixed_bfloat16": [cpu.BFLOAT16],
    "int8": [cpu.VNNI],
    "int8_bfloat16": [cpu.VNNI, cpu.BFLOAT16],
}
# A server's GPU is unknown, so an export calls no kernel of cuDNN's, which needs a recent one.
ANY_GPU = Device("GPU")


class Target(NamedTuple):
    """The kind of server that an export is for, and how its model runs there."""

    name: str
    needs: list[str]  # of the server's CPU
    passes: Passes

    @property
    def is_narrow(self) -> bool:
        """Whether it has a CPU's kernels in int8 or bfloat16."""
        return cpu.VNNI in self.needs or cpu.BFLOAT16 in self.needs


def x86_precision(needs: Sequence[str]) -> str:
    """Name the precision whose kernels need just this of a CPU."""
    by_needs = {(cpu.X86, *own): precision for precision, own in X86_NEEDS.items()}
    return by_needs[tuple(needs)]


def choose(
    model: keras.Model,
    target: str | None,
    precision: str | None,
    xla: bool | None,
    calibrated: bool,
) -> Target:
    """Check the arguments of `export`, and return the target that they mean."""
    check_choices(target, precision, xla, calibrated)
    if target is None:
        target = "x86" if precision in INT8 else "portable"
    if target == "gpu" and precision is None:
        precision = _half_precision_for(model)
    if target == "gpu":
        return Target(target, [], Passes.on(ANY_GPU, precision, compiled=xla is not False))
    if target == "portable":
        return Target(target, [], Passes(precision=precision, compiled=bool(xla)))
    cpu.require([cpu.X86], "Such an export")
    return Target(target, [cpu.X86, *X86_NEEDS[precision or "float32"]], Passes())


def _half_precision_for(model: keras.Model) -> str:
    """Choose float16, which is the more exact and which every GPU has, unless it could overflow.

    In a pre-norm model, such as ModernBERT, the residual stream grows towards float16's limit.
    """
    blocks = (layer for layer in layers_within(model) if isinstance(layer, EncoderBlock))
    return "mixed_bfloat16" if any(block.norm == "pre" for block in blocks) else "mixed_float16"


class Guard(tf.saved_model.experimental.TrackableResource):
    """Makes an export fail to load on a CPU that would answer wrongly, or never.

    A loader initialises every resource, even where warm-up is turned off. The methods with
    underscores are the ones that TensorFlow asks subclasses to write.
    """

    def __init__(self, needs: Sequence[str]) -> None:
        super().__init__()
        self.needs = tuple(needs)

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=(), shared_name="guard")  # unused

    def _initialize(self) -> tf.Operation:
        fault = cpu.kernel_fault(self.needs)
        return tf.debugging.Assert(fault == "", [fault])
