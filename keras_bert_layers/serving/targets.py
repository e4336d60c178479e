"""Which kernels an export gets, what they need of a server, and for int8 how well they agree."""

import logging
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_bert_layers.backend import layers_within
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.table import Reading
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.inference import cpu
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.inference.signatures import Signatures
from keras_bert_layers.io.progress import progress
from keras_bert_layers.models.config import PRECISIONS
from keras_bert_layers.serving import calibration
from keras_bert_layers.serving.quantization import Imitated, Quantized

log = logging.getLogger(__name__)


def choose(
    target: str | None, precision: str, xla: bool, calibrated: bool
) -> tuple[str, list[str]]:
    """The target that the arguments of `export` ask for, and what it needs of a CPU."""
    int8 = precision == "int8"
    if not (int8 or precision in PRECISIONS):
        raise InputError(f"precision must be one of {(*PRECISIONS, 'int8')}, not {precision!r}.")
    if target not in (None, "portable", "x86"):
        raise InputError(f"target must be 'portable' or 'x86', not {target!r}.")
    if int8 != calibrated:
        both = f"{argument('precision', 'int8')} and {argument('calibrate')}"
        raise InputError(f"{both} go together: int8 needs texts like those that it will serve.")
    if target == "portable" and int8:
        raise InputError(f"int8 runs only on x86-64; leave out {argument('target', target)}.")
    if target != "x86" and not int8:
        return "portable", []
    if xla or precision.startswith("mixed"):
        for_gpus = argument("xla", True) if xla else argument("precision", precision)
        raise InputError(f"{for_gpus} is for GPUs, and does not go with x86 or int8 exports.")
    cpu.require([cpu.X86], "Such an export")
    return "x86", [cpu.X86, cpu.VNNI] if int8 else [cpu.X86]


class Int8Guard(tf.saved_model.experimental.TrackableResource):
    """Makes an int8 export fail to load on a CPU that would answer wrongly, or never.

    A loader initialises every resource, even where warm-up is turned off. The methods with
    underscores are the ones that TensorFlow asks subclasses to write.
    """

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=(), shared_name="int8_guard")  # unused

    def _initialize(self) -> tf.Operation:
        fault = cpu.int8_fault()
        return tf.debugging.Assert(fault == "", [fault])


def quantize(
    signatures_with: Callable[..., Signatures], source: calibration.Source, reading: Reading
) -> tuple[Signatures, dict[str, Any]]:
    """A model's signatures in int8, and how they agree with float32's on texts that they never saw.

    `signatures_with` makes the model's signatures, given `kernels`.
    """
    recording = calibration.Recording()
    recorded = signatures_with(kernels=recording)
    seen, unseen = calibration.sample(source, recorded.task, reading)
    _answers("Calibrating", recorded, seen)
    layers = layers_within(recorded.run.model)
    quantized = compared = signatures_with(kernels=Quantized(layers, recording.inputs))
    if cpu.fault_of((cpu.VNNI,)):
        log.warning("This CPU cannot serve int8, so the comparison imitates it in float32.")
        compared = signatures_with(kernels=Imitated(layers, recording.inputs))

    measure, score, poor = recorded.task.agreement()
    sides = {"float32": signatures_with(), "int8": compared}
    exact, rounded = (_answers(f"Comparing: {name}", side, unseen) for name, side in sides.items())
    value = score(exact, rounded)
    if not value >= poor:
        raise InputError(
            f"Nothing is exported, as int8 agrees poorly with float32 ({measure}: {value:.3f} on "
            f"{len(unseen)} texts, below {poor:g}). Calibrate on more texts like those that you "
            f"will serve, or use {argument('target', 'x86')} in float32."
        )
    if score(exact, exact[1:] + exact[:1]) >= poor:
        raise InputError(
            "Nothing is exported: float32 gives nearly all of these texts one answer, so they "
            f"cannot show whether int8 agrees. Give {argument('calibrate')} more varied texts."
        )
    report = {"measure": measure, "value": value, "calibrated_on": len(seen)}
    return quantized, report | {"compared_on": len(unseen)}


def _answers(label: str, signatures: Signatures, rows: list[Row]) -> list[Row]:
    predictor = Predictor(signatures.task, signatures)
    return list(progress(label, predictor.stream(rows), unit="rows", total=len(rows)))
