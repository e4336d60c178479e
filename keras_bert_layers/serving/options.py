"""Which of an export's options go together. The command checks them before it imports Keras."""

from collections.abc import Sequence

from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.models.config import EXPORT_PRECISIONS, TARGETS

INT8 = ("int8", "int8_bfloat16")


def check_choices(
    target: str | None, precision: str | None, xla: bool | None, calibrated: bool
) -> None:
    """Raise if these arguments of `export` suit no model."""
    _check_choice("precision", precision, EXPORT_PRECISIONS)
    _check_choice("target", current_target(target), TARGETS)
    int8 = precision in INT8
    if int8 and target not in (None, "x86"):
        raise InputError(
            f"{precision} runs only on x86-64; leave out {argument('target', target)}."
        )
    if int8 and not calibrated:
        both = f"{argument('precision', precision)} and {argument('calibrate')}"
        raise InputError(f"{both} go together: int8 needs texts like those that it will serve.")
    if calibrated and precision == "float32":
        raise InputError(
            f"{argument('calibrate')} is for int8 or half precision. Leave it out, or give one of "
            f"those in place of {argument('precision', precision)}."
        )
    if calibrated and precision is None and target != "gpu":
        raise InputError(
            f"{argument('calibrate')} is for int8 or half precision; give {argument('precision')}."
        )
    if (int8 or target == "x86") and (xla or precision == "mixed_float16"):
        for_gpus = argument("xla", True) if xla else argument("precision", precision)
        raise InputError(f"{for_gpus} is for GPUs, and does not go with x86 or int8 exports.")


def current_target(target: str | None) -> str | None:
    """Return the target, unless it is one that only earlier releases had."""
    if target == "x86-bf16":
        raise InputError(
            f"The target x86-bf16 is gone. For int8, give {argument('precision', 'int8_bfloat16')} "
            f"and no target. Otherwise give {argument('target', 'x86')}."
        )
    return target


def in_place_of_batch() -> str:
    return (
        f"Exports no longer batch requests themselves, so leave {argument('batch')} out. For a "
        f"GPU, give {argument('target', 'gpu')}, whose printed command has the server batch them."
    )


def _check_choice(name: str, value: str | None, known: Sequence[str]) -> None:
    if value is not None and value not in known:
        raise InputError(f"{argument(name)} must be one of {', '.join(known)}; not {value!r}.")
