"""Which kernels an export gets, and what they need of a server."""

from collections.abc import Sequence

import tensorflow as tf

from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.inference import cpu
from keras_bert_layers.models.config import PRECISIONS

TARGETS = ("portable", "x86", "x86-bf16")


def choose(target: str | None, precision: str, xla: bool, calibrated: bool) -> list[str]:
    """What the arguments of `export` need of a CPU. A portable export needs nothing."""
    int8, bfloat16 = precision == "int8", precision == "mixed_bfloat16"
    if not (int8 or precision in PRECISIONS):
        raise InputError(f"precision must be one of {(*PRECISIONS, 'int8')}, not {precision!r}.")
    if target not in (None, *TARGETS):
        raise InputError(f"target must be 'portable', 'x86' or 'x86-bf16', not {target!r}.")
    portable = target == "portable" or (target is None and not int8)
    if calibrated and bfloat16 and portable:
        raise InputError(
            f"{argument('calibrate')} checks bfloat16 on a CPU; add {argument('target', 'x86')}."
        )
    if int8 != calibrated and not bfloat16:
        both = f"{argument('precision', 'int8')} and {argument('calibrate')}"
        raise InputError(f"{both} go together: int8 needs texts like those that it will serve.")
    if portable and int8:
        raise InputError(f"int8 runs only on x86-64; leave out {argument('target', target)}.")
    if portable:
        return []
    if xla or precision == "mixed_float16":
        for_gpus = argument("xla", True) if xla else argument("precision", precision)
        raise InputError(f"{for_gpus} is for GPUs, and does not go with x86 or int8 exports.")
    if target == "x86-bf16" and precision == "float32":
        raise InputError(
            f"{argument('target', target)} goes with {argument('precision', 'int8')} or "
            f"{argument('precision', 'mixed_bfloat16')}. For float32, use "
            f"{argument('target', 'x86')}."
        )
    cpu.require([cpu.X86], "Such an export")
    return [cpu.X86, *[cpu.VNNI] * int8, *[cpu.BFLOAT16] * (bfloat16 or target == "x86-bf16")]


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
