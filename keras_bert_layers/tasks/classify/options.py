"""A classifier's options."""

import math
from dataclasses import dataclass, field

from keras_bert_layers.errors import InputError
from keras_bert_layers.options import Range, option
from keras_bert_layers.tasks.options import (
    FITTED,
    SHAPES_EXAMPLES,
    SHAPES_MODEL,
    STORED_IF_SET,
    TaskOptions,
)

MULTI_CLASS = "multi-class"
MULTI_LABEL = "multi-label"
REGRESSION = "regression"
KINDS = (MULTI_CLASS, MULTI_LABEL, REGRESSION)
TEMPERATURE = Range(float, 1e-30, math.inf, "a positive number", "T")


@dataclass(frozen=True, kw_only=True)
class ClassifyOptions(TaskOptions):
    """`Classifier` explains each. With no `kind`, they have yet to be suited to their data."""

    name = "classify"

    labels: list[str] = field(default_factory=list)
    kind: str = option("", "The kind of problem. Default: inferred from the labels.", choices=KINDS)
    pairs: bool = False
    dropout: float | None = None
    sigmoid: bool = option(False, traits=[STORED_IF_SET])
    logit: bool = option(False, traits=[STORED_IF_SET])
    long_texts: str = option(
        "start",
        "What to read of a text over the maximum length: its start, its two ends, or all of it in "
        "sliding windows. Default: windows if over a tenth of the texts are that long, or else "
        "start.",
        choices=("start", "ends", "windows"),
        traits=[STORED_IF_SET, SHAPES_MODEL, SHAPES_EXAMPLES],
    )
    temperature: float = option(1.0, range=TEMPERATURE, traits=[STORED_IF_SET, FITTED])
    thresholds: list[float] | None = option(None, traits=[STORED_IF_SET, FITTED])
    abstain_below: float | None = option(None, traits=[STORED_IF_SET, FITTED])

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.abstain_below is None:
            return
        if self.kind != MULTI_CLASS or not 0 <= self.abstain_below <= 1:
            raise InputError("abstain_below is a score from 0 to 1, for a multi-class model.")

    @property
    def is_logit(self) -> bool:
        """Whether its one output is a logit, as a reranker's is."""
        return self.sigmoid or self.logit

    def require_consistent(self) -> None:
        """Check the options against each other, once the labels are known."""
        count = len(self.labels)
        if not self.kind:
            raise InputError(f"A classifier needs a kind, which is one of {', '.join(KINDS)}.")
        if self.kind != MULTI_LABEL and (self.kind == REGRESSION) != (count == 1):
            raise InputError(f"A {self.kind} model cannot have {count} labels.")
        if self.is_logit and self.kind != REGRESSION:
            given = "sigmoid" if self.sigmoid else "logit"
            raise InputError(f"{given} is for regression, not {self.kind}.")
        if self.temperature != 1 and self.kind == REGRESSION:
            raise InputError("temperature is a positive number, for a model that has classes.")
        if self.thresholds is None:
            return
        if self.kind != MULTI_LABEL or len(self.thresholds) != count:
            raise InputError("thresholds are for multi-label, with one for each label.")
