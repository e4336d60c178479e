"""int8 and half precision, which an export gets only if they agree with float32."""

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


class Comparison:
    """Compares other signatures with the `exact` ones: on some rows, or else on built-in texts."""

    def __init__(self, exact: Signatures, rows: list[Row]) -> None:
        self.rows, self.count = rows, len(rows or samples.VARIED)
        built_in = COSINE._replace(measure="cosine of the outputs on built-in texts")
        self.measure, self._score, self.poor = exact.task.agreement() if rows else built_in
        self._expected = self._outputs("float32", exact)

    def score(self, name: str, signatures: Signatures) -> float:
        return self._score(self._expected, self._outputs(name, signatures))

    def report(self, name: str, value: float, instead: str, seen: int = 0) -> dict[str, Any]:
        """The manifest's `agreement`. A poor one stops the export, and advises what to use."""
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
        sizes = {"calibrated_on": seen, "compared_on": self.count}
        return {"measure": self.measure, "value": value} | sizes

    def _outputs(self, name: str, signatures: Signatures) -> list[Row]:
        if self.rows:
            return _answers(f"Comparing: {name}", signatures, self.rows)
        return _raw_outputs(signatures)


def half_agreement(
    half: Signatures, exact: Signatures, source: calibration.Source | None, reading: Reading
) -> dict[str, Any]:
    """How a model in half precision agrees with `exact`."""
    seen, unseen = _sample(source, exact, reading)
    comparison, name = Comparison(exact, seen + unseen), str(half.run.passes.precision)
    other = "mixed_bfloat16" if name == "mixed_float16" else "mixed_float16"
    instead = f"{argument('precision', other)} or {argument('precision', 'float32')}"
    return comparison.report(name, comparison.score(name, half), instead)


def narrowed(
    signatures_with: Callable[..., Signatures],
    exact: Signatures,
    needs: list[str],
    source: calibration.Source | None,
    reading: Reading,
) -> tuple[Packed, dict[str, Any]]:
    """A CPU's kernels for some needs, and how they agree with `exact` on texts they never saw.

    `signatures_with` makes the model's signatures, given `kernels`.
    """
    seen, unseen = _sample(source, exact, reading)
    half = "bfloat16" if cpu.BFLOAT16 in needs else "float32"
    name = "int8" if cpu.VNNI in needs else half
    if name != "int8":
        seen, unseen = [], seen + unseen
    imitated = bool(cpu.fault_of(tuple(needs)))
    if imitated:
        log.warning("This CPU cannot serve %s, so the comparison imitates it in float32.", name)

    def maker(careful: bool) -> Callable[..., Packed]:
        if name != "int8":
            return partial(Packed, half)
        recording = calibration.Recording(covariances=careful)
        _answers("Calibrating", signatures_with(kernels=recording), seen)
        return partial(Quantized, layers_within(exact.run.model), recording.inputs, half)

    comparison = Comparison(exact, unseen)
    aim = INT8_COSINE if (name, comparison.measure) == ("int8", COSINE.measure) else comparison.poor
    if _has_newer_block(exact.run.model):
        comparison.poor = aim
    for careful in (False, True) if name == "int8" else (False,):
        make = maker(careful)
        kernels = make()
        tried = make(imitated=True) if imitated else kernels
        value = comparison.score(name, signatures_with(kernels=tried))
        if value >= aim:
            break
        if name == "int8" and not careful:
            message = "The %s is %.4f, so the weights are rounded with more care."
            log.info(message, comparison.measure, value)
    instead = f"{argument('target', 'x86')} in float32"
    return kernels, comparison.report(name, value, instead, len(seen))


def _sample(
    source: calibration.Source | None, exact: Signatures, reading: Reading
) -> tuple[list[Row], list[Row]]:
    return ([], []) if source is None else calibration.sample(source, exact.task, reading)


def _has_newer_block(model: Any) -> bool:
    """Whether int8 must reach its aim. For BERT's block, the task's own limit is enough."""
    design = isinstance(model, OurModel) and model.encoder.config.design
    return bool(design and (design.gated or design.relative or design.repeated))


def _answers(label: str, signatures: Signatures, rows: list[Row]) -> list[Row]:
    predictor = Predictor(signatures.task, signatures)
    return list(progress(label, predictor.stream(rows), unit="rows", total=len(rows)))


def _raw_outputs(signatures: Signatures) -> list[Row]:
    """The model's outputs for some texts that may not be its kind of text.

    Logits that only rule a token out would swamp the others. And a head's lone number
    may lie near zero, so it is compared across the texts.
    """
    rows = [samples.outputs_of(signatures, number) for number in range(len(samples.VARIED))]
    rows = [{name: x[x != PADDING_LOGIT] for name, x in row.items()} for row in rows]
    if all(x.size == 1 for x in rows[0].values()):
        return [{name: np.concatenate([row[name] for row in rows]) for name in rows[0]}]
    return rows
