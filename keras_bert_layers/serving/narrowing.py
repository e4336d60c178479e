"""Kernels in int8 or bfloat16, which an export gets only if they agree with float32."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from keras_bert_layers.backend import layers_within
from keras_bert_layers.data.names import Row
from keras_bert_layers.data.table import Reading
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.inference import cpu
from keras_bert_layers.inference.packed import Packed
from keras_bert_layers.inference.predicting import Predictor
from keras_bert_layers.inference.signatures import Signatures
from keras_bert_layers.io.progress import progress
from keras_bert_layers.layers.pooling import PADDING_LOGIT
from keras_bert_layers.metrics.agreement import COSINE
from keras_bert_layers.models.task_model import OurModel
from keras_bert_layers.serving import calibration, samples
from keras_bert_layers.serving.quantization import Quantized

log = logging.getLogger(__name__)

INT8_COSINE = 0.998


def narrowed(
    signatures_with: Callable[..., Signatures],
    exact: Signatures,
    needs: list[str],
    source: calibration.Source | None,
    reading: Reading,
) -> tuple[Packed, dict[str, Any]]:
    """The kernels for some needs, and how they agree with `exact` on texts that they never saw.

    `signatures_with` makes the model's signatures, given `kernels`.
    """
    seen, unseen = ([], []) if source is None else calibration.sample(source, exact.task, reading)
    half = "bfloat16" if cpu.BFLOAT16 in needs else "float32"
    name = "int8" if cpu.VNNI in needs else half
    seen, unseen = (seen, unseen) if name == "int8" else ([], seen + unseen)
    if imitated := bool(cpu.fault_of(tuple(needs))):
        log.warning("This CPU cannot serve %s, so the comparison imitates it in float32.", name)

    def maker(careful: bool) -> Callable[..., Packed]:
        if name != "int8":
            return partial(Packed, half)
        recording = calibration.Recording(covariances=careful)
        _answers("Calibrating", signatures_with(kernels=recording), seen)
        return partial(Quantized, layers_within(exact.run.model), recording.inputs, half)

    def outputs(key: str, side: Signatures) -> list[Row]:
        return _answers(f"Comparing: {key}", side, unseen) if unseen else _raw_outputs(side)

    built_in = COSINE._replace(measure="cosine of the outputs on built-in texts")
    measure, score, poor = exact.task.agreement() if unseen else built_in
    aim = INT8_COSINE if (name, measure) == ("int8", COSINE.measure) else poor
    poor = aim if _has_newer_block(exact.run.model) else poor
    ours, count = outputs("float32", exact), len(unseen or samples.VARIED)
    for careful in (False, True) if name == "int8" else (False,):
        kernels = (make := maker(careful))()
        tried = make(imitated=True) if imitated else kernels
        if (value := score(ours, outputs(name, signatures_with(kernels=tried)))) >= aim:
            break
        if name == "int8" and not careful:
            log.info("The %s is %.4f, so the weights are rounded with more care.", measure, value)
    if not value >= poor:
        cure = "Calibrate on more texts like those that you will serve, or use" if seen else "Use"
        if not unseen:
            cure = f"Compare them on your own texts with {argument('calibrate')}, or use"
        raise InputError(
            f"Nothing is exported, as {name} agrees poorly with float32 ({measure}: {value:.4f} on "
            f"{count} texts, below {poor:g}). {cure} {argument('target', 'x86')} in float32."
        )
    if unseen and score(ours, ours[1:] + ours[:1]) >= poor:
        raise InputError(
            "Nothing is exported: float32 gives nearly all of these texts one answer, so they "
            f"cannot show whether {name} agrees. Give {argument('calibrate')} more varied texts."
        )
    report = {"measure": measure, "value": value, "calibrated_on": len(seen), "compared_on": count}
    return kernels, report


def _has_newer_block(model: Any) -> bool:
    """Whether int8 must reach its aim. For BERT's block, the task's own limit is enough."""
    design = isinstance(model, OurModel) and model.encoder.config.design
    return bool(design and (design.gated or design.relative or design.repeated))


def _answers(label: str, signatures: Signatures, rows: list[Row]) -> list[Row]:
    predictor = Predictor(signatures.task, signatures)
    return list(progress(label, predictor.stream(rows), unit="rows", total=len(rows)))


def _raw_outputs(signatures: Signatures) -> list[Row]:
    """The model's outputs for some texts that may not be its kind of text.

    Logits that only rule a token out would swamp the others. And the lone number of one of our
    linear heads may lie near zero, so it is compared across the texts.
    """
    rows = [samples.outputs_of(signatures, number) for number in range(len(samples.VARIED))]
    rows = [{name: x[x != PADDING_LOGIT] for name, x in row.items()} for row in rows]
    if isinstance(signatures.run.model, OurModel) and all(x.size == 1 for x in rows[0].values()):
        return [{name: np.concatenate([row[name] for row in rows]) for name in rows[0]}]
    return rows
