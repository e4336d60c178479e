"""int8 and half precision, which an export gets only if they agree with float32."""

import logging
from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np

from keras_bert_layers.backend import keras, layers_within
from keras_bert_layers.data.table import Reading
from keras_bert_layers.data.types import Answer, Row
from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.inference import cpu
from keras_bert_layers.inference.manifest import MeasuredAgreement
from keras_bert_layers.inference.packed import Packed
from keras_bert_layers.inference.predictor import Predictor
from keras_bert_layers.inference.signatures import Signatures
from keras_bert_layers.io.progress import progress
from keras_bert_layers.layers.pooling import PADDING_LOGIT
from keras_bert_layers.metrics.agreement import COSINE
from keras_bert_layers.models.task_model import is_ours
from keras_bert_layers.serving import calibration, samples
from keras_bert_layers.serving.calibration import CalibrationData
from keras_bert_layers.serving.quantization import Quantized
from keras_bert_layers.serving.targets import x86_precision

log = logging.getLogger(__name__)

INT8_COSINE = 0.998


class Comparison:
    """Compares other signatures with the `exact` ones: on some rows, or else on built-in texts."""

    def __init__(self, exact: Signatures, rows: list[Row]) -> None:
        self.rows = rows
        if rows:
            self.count = len(rows)
            agreement = exact.task.agreement()
        else:
            self.count = len(samples.VARIED)
            agreement = COSINE._replace(measure="cosine of the outputs on built-in texts")
        self.measure, self._score, self.poor = agreement
        self._expected = self._outputs("float32", exact)

    def score(self, name: str, signatures: Signatures) -> float:
        return self._score(self._expected, self._outputs(name, signatures))

    def report(self, name: str, value: float, instead: str, seen: int = 0) -> MeasuredAgreement:
        """Return the manifest's `agreement`. A poor one stops the export, and says what to use."""
        if not value >= self.poor:
            cure = "Use"
            if seen:
                cure = "Calibrate on more texts like those that you will serve, or use"
            elif not self.rows:
                cure = f"Compare them on your own texts with {argument('calibrate')}, or use"
            raise InputError(
                f"Nothing is exported, as {name} agrees poorly with float32 ({self.measure}: "
                f"{value:.4f} on {self.count} texts, below {self.poor:g}). {cure} {instead}."
            )
        shifted = self._expected[1:] + self._expected[:1]
        if self.rows and self._score(self._expected, shifted) >= self.poor:
            raise InputError(
                "Nothing is exported: float32 gives nearly all of these texts one answer, so they "
                f"cannot show whether {name} agrees. Give {argument('calibrate')} more varied "
                "texts."
            )
        return MeasuredAgreement(
            measure=self.measure, value=value, calibrated_on=seen, compared_on=self.count
        )

    def _outputs(self, name: str, signatures: Signatures) -> list[Answer]:
        if self.rows:
            return _answers(f"Comparing: {name}", signatures, self.rows)
        return _raw_outputs(signatures)


def half_agreement(
    half: Signatures, exact: Signatures, data: CalibrationData | None, reading: Reading
) -> MeasuredAgreement:
    """Measure how a model in half precision agrees with `exact`."""
    seen, unseen = _sample(data, exact, reading)
    comparison = Comparison(exact, seen + unseen)
    name = str(half.run.passes.precision)
    other = "mixed_bfloat16" if name == "mixed_float16" else "mixed_float16"
    instead = f"{argument('precision', other)} or {argument('precision', 'float32')}"
    return comparison.report(name, comparison.score(name, half), instead)


def narrowed(
    signatures_with: Callable[..., Signatures],
    exact: Signatures,
    needs: list[str],
    data: CalibrationData | None,
    reading: Reading,
) -> tuple[Packed, MeasuredAgreement]:
    """Make a CPU's int8 or bfloat16 kernels, and compare them with `exact` on unseen texts.

    `signatures_with` makes the model's signatures, given `kernels`.
    """
    seen, unseen = _sample(data, exact, reading)
    dtype = "bfloat16" if cpu.BFLOAT16 in needs else "float32"
    is_int8 = cpu.VNNI in needs
    name = x86_precision(needs) if is_int8 else dtype
    if not is_int8:  # only int8 is calibrated
        unseen = seen + unseen
        seen = []
    imitated = bool(cpu.fault_of(tuple(needs)))
    if imitated:
        log.warning("This CPU cannot serve %s, so the comparison imitates it in float32.", name)

    comparison = Comparison(exact, unseen)
    aim = comparison.poor
    if is_int8 and comparison.measure == COSINE.measure:
        aim = INT8_COSINE
    if _has_newer_block(exact.run.model):
        comparison.poor = aim

    def tried(make: Callable[..., Packed]) -> tuple[Packed, float]:
        kernels = make()
        runnable = make(imitated=True) if imitated else kernels
        return kernels, comparison.score(name, signatures_with(kernels=runnable))

    def calibrated(covariances: bool) -> Callable[..., Packed]:
        recording = calibration.Recording(covariances)
        _answers("Calibrating", signatures_with(kernels=recording), seen)
        return partial(Quantized, layers_within(exact.run.model), recording.inputs, dtype)

    if is_int8:
        kernels, value = tried(calibrated(covariances=False))
        if not value >= aim:
            message = "The %s is %.4f, so the weights are rounded with more care."
            log.info(message, comparison.measure, value)
            kernels, value = tried(calibrated(covariances=True))
    else:
        kernels, value = tried(partial(Packed, dtype))
    instead = f"{argument('target', 'x86')} in float32"
    return kernels, comparison.report(name, value, instead, len(seen))


def _sample(
    data: CalibrationData | None, exact: Signatures, reading: Reading
) -> tuple[list[Row], list[Row]]:
    if data is None:
        return [], []
    return calibration.sample(data, exact.task, reading)


def _has_newer_block(model: keras.Model) -> bool:
    """Whether int8 must reach its aim. For BERT's block, the task's own limit is enough."""
    if not is_ours(model):
        return False
    design = model.encoder.config.design
    return bool(design.gated or design.relative or design.repeated)


def _answers(label: str, signatures: Signatures, rows: list[Row]) -> list[Answer]:
    predictor = Predictor(signatures.task, signatures)
    return list(progress(label, predictor.stream(rows), unit="rows", total=len(rows)))


def _raw_outputs(signatures: Signatures) -> list[Answer]:
    """Return the model's outputs for the built-in texts, which may not be its kind of text.

    Logits that only rule a token out would swamp the others. And a head's lone number
    may lie near zero, so it is compared across the texts.
    """
    rows = []
    for number in range(len(samples.VARIED)):
        outputs = samples.outputs_of(signatures, number)
        rows.append({name: x[x != PADDING_LOGIT] for name, x in outputs.items()})
    if all(x.size == 1 for x in rows[0].values()):
        rows = [{name: np.concatenate([row[name] for row in rows]) for name in rows[0]}]
    return cast(list[Answer], rows)  # like the answers of a user's own model
