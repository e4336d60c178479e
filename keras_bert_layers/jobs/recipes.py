"""The settings of a training job, and the named sets of defaults for them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Self

from keras_bert_layers.errors import InputError, argument, require_switches
from keras_bert_layers.fitting.optimizers import BETA_2
from keras_bert_layers.tasks.pretrain.examples import MASK_RATE

# Devlin et al. 2019. Fine-tuning and distillation use these too.
PAPER: Mapping[str, Any] = {
    "optimizer": "adamw",
    "warmup": 0.1,
    "hold": 0.0,
    "beta_2": BETA_2,
    "weight_decay": 0.01,
    "dropout": None,  # the model's own
    "mask_rate": MASK_RATE,
    "frequency_bias": False,
    "neighbour_start": False,
}
# Found by measurement: see docs/figures.md.
FAST: Mapping[str, Any] = {
    "optimizer": "muon",
    "warmup": 0.1,
    "hold": 0.5,
    "beta_2": 0.95,
    "weight_decay": 0.1,
    "dropout": 0.0,
    "mask_rate": 0.3,
    "frequency_bias": True,
    "neighbour_start": True,
}
RECIPES = {"fast": FAST, "paper": PAPER}

# What a run did, if the release that began it did not have the setting.
UNRECORDED = {name: PAPER[name] for name in ("hold", "beta_2", "dropout")}
UNRECORDED |= {"frequency_bias": False, "neighbour_start": False}
UNRECORDED |= {"recipe": "paper", "layer_decay": 1.0, "family": None, "lora": None}
UNRECORDED |= {"the model's vectors": None, "dimensions": None}


COUNTS = "epochs", "steps", "batch_size", "lora", "max_length", "accumulate", "checkpoint_every"
SHARES = "warmup", "hold", "weight_decay", "beta_2", "dropout"
RANGES: Mapping[tuple[str, ...], tuple[Any, float, float, str]] = {
    COUNTS: (Integral, 1, math.inf, "a positive whole number"),
    SHARES: (Real, 0, 1, "at least 0 and below 1"),
    ("learning_rate", "layer_decay"): (Real, 1e-30, math.inf, "a positive number"),
    ("seed",): (Integral, 0, 2**31, "a whole number from 0 to 2147483647"),
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of every training job. None leaves the choice to the job."""

    epochs: int | None = None
    steps: int | None = None
    batch_size: int = 32
    learning_rate: float | None = None
    warmup: float | None = None
    hold: float | None = None
    weight_decay: float | None = None
    layer_decay: float = 1.0
    lora: int | None = None
    optimizer: str | None = None
    beta_2: float | None = None
    dropout: float | None = None
    max_length: int | None = None
    seed: int = 0
    precision: str = "auto"
    accumulate: int = 1
    lowercase: bool | None = None
    # These say where and how often, and may change when a run resumes.
    revision: str | None = None  # on the Hub. The run knows its model by the weights
    strategy: str = "auto"
    xla: bool | None = None
    remat: bool | None = None
    checkpoint_every: int = 1000

    def __post_init__(self) -> None:
        require_switches(lowercase=self.lowercase, xla=self.xla, remat=self.remat)
        if self.epochs is not None and self.steps is not None:
            raise InputError(f"Give either {argument('epochs')} or {argument('steps')}.")
        for names, (kind, low, high, wanted) in RANGES.items():
            for name in names:
                value = getattr(self, name)
                if value is None:
                    continue
                if not (isinstance(value, kind) and low <= value < high):
                    raise InputError(f"{argument(name)} must be {wanted}, not {value!r}.")
                plain = int(value) if kind is Integral else float(value)  # it may be NumPy's
                object.__setattr__(self, name, plain)

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Fill in what is not given. Another warm-up leaves the start of the decay where it was."""
        filled = {name: x for name, x in defaults.items() if getattr(self, name, 0) is None}
        if self.warmup is not None and filled.get("hold"):
            filled["hold"] = max(round(defaults["warmup"] + defaults["hold"] - self.warmup, 9), 0)
        return replace(self, **filled)


SETTINGS = tuple(field.name for field in fields(Recipe))


def pretraining_rate(recipe: str, width: int, continued: bool) -> float:
    if continued:
        return 1e-4 if width <= 512 else 3e-5
    if recipe == "fast":
        return 0.32 / width
    return min(max(1e-3 * (128 / width) ** 1.3, 1e-4), 1e-3)
