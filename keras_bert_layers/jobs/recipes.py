"""The options of the jobs that train, each declared once, and the named sets of defaults.

`kbl --help` imports this, so it needs no Keras.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Self

from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.options import ALGORITHMS, BETA_2
from keras_bert_layers.models.config import PRECISIONS, SIZES
from keras_bert_layers.options import (
    COUNT,
    FRACTION,
    RATE,
    SEED,
    check_options,
    declared_options,
    option,
)
from keras_bert_layers.tasks.pretrain.options import MASK_RATE

if TYPE_CHECKING:
    from keras_bert_layers.io.places import PathLike

Settings = dict[str, Any]  # by name, as `run.json` has them

# Devlin et al. 2019. Every job but pretraining takes its defaults from these.
PAPER: Settings = {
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
FAST: Settings = {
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
UNRECORDED: Settings = {
    "hold": PAPER["hold"],
    "beta_2": PAPER["beta_2"],
    "dropout": PAPER["dropout"],
    "frequency_bias": False,
    "neighbour_start": False,
    "recipe": "paper",
    "layer_decay": 1.0,
    "family": None,
    "lora": None,
    "dimensions": None,
}


class Trait(Enum):
    """What a training option's declaration may say about it."""

    LENGTH = auto()  # it says how long the run is
    MAY_CHANGE = auto()  # it is not recorded, so a run may resume with another value
    PER_WORKER = auto()  # nor need the workers of one run agree on it


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The options of every job that trains. None leaves the choice to the job."""

    epochs: int | None = option(None, "passes over the data", range=COUNT, traits=[Trait.LENGTH])
    steps: int | None = option(None, "or batches", range=COUNT, traits=[Trait.LENGTH])
    batch_size: int = option(32, "over all replicas (32)", range=COUNT)
    learning_rate: float | None = option(None, "the peak; by default to suit the model", range=RATE)
    warmup: float | None = option(
        None, "the share of the steps in which the learning rate rises", range=FRACTION
    )
    hold: float | None = option(
        None, "the share for which it then stays, before it falls", range=FRACTION
    )
    weight_decay: float | None = option(None, "of matrices", range=FRACTION)
    layer_decay: float = option(
        1.0,
        "the learning rate's share in the last block, and again in each below it (1)",
        range=RATE,
        metavar="F",
    )
    lora: int | None = option(
        None,
        "freeze the encoder and train adapters of this rank, which --out/adapter gets too",
        range=COUNT,
        metavar="RANK",
    )
    optimizer: str | None = option(
        None,
        "lamb is for batches of thousands, and muon for training from scratch",
        choices=ALGORITHMS,
    )
    beta_2: float | None = option(None, "Adam's second beta", range=FRACTION)
    dropout: float | None = option(
        None, "for this run; the saved model keeps its own", range=FRACTION
    )
    max_length: int | None = option(None, "tokens in a row or window", range=COUNT)
    seed: int = option(0, "of the first weights, the order of the rows and dropout (0)", range=SEED)
    precision: str = option(
        "auto",
        "auto takes mixed_bfloat16 with XLA where that is faster, and else float32 (auto)",
        choices=("auto", *PRECISIONS),
    )
    accumulate: int = option(1, "gradient accumulation: run each batch in N pieces", range=COUNT)
    lowercase: bool | None = option(None, "override the model's casing", switch=True)
    # A run knows its model by the weights, whatever their revision.
    revision: str | None = option(
        None, "the model's branch, tag or commit on the Hub", traits=[Trait.PER_WORKER]
    )
    strategy: str = option(
        "auto", "one, mirrored, mirrored:N, multi-worker or tpu:NAME", traits=[Trait.PER_WORKER]
    )
    xla: bool | None = option(
        None,
        "compile the step; by default on a GPU, if the run is long enough to repay it",
        switch=True,
        traits=[Trait.MAY_CHANGE],
    )
    remat: bool | None = option(
        None,
        "gradient checkpointing: compute each block twice, in far less memory; by default if "
        "memory would run short",
        switch=True,
        traits=[Trait.MAY_CHANGE],
    )
    checkpoint_every: int = option(1000, "steps (1000)", range=COUNT, traits=[Trait.MAY_CHANGE])

    def __post_init__(self) -> None:
        if self.epochs is not None and self.steps is not None:
            raise InputError(f"Give either {argument('epochs')} or {argument('steps')}.")
        check_options(self)

    @classmethod
    def among(cls, keywords: Settings) -> Self:
        """Return the recipe that is among a job's keywords."""
        return cls(**{name: keywords[name] for name in RECIPE_KEYWORDS if name in keywords})

    @classmethod
    def names_with(cls, trait: Trait) -> list[str]:
        return [name for name, own in declared_options(cls).items() if trait in own.traits]

    def with_defaults(self, defaults: Settings) -> Self:
        """Fill in what is not given. Another warm-up leaves the start of the decay where it was."""
        filled = {}
        for name in RECIPE_KEYWORDS:
            if name in defaults and getattr(self, name) is None:
                filled[name] = defaults[name]
        if self.warmup is not None and filled.get("hold"):
            decay_start = defaults["warmup"] + defaults["hold"]
            filled["hold"] = max(round(decay_start - self.warmup, 9), 0)
        return replace(self, **filled)


RECIPE_KEYWORDS = tuple(field.name for field in fields(Recipe))


def parse_class_weights(text: str) -> str | dict[str, float]:
    if text.lower() == "balanced":
        return "balanced"
    weights = {}
    for item in text.split(","):
        name, _, weight = item.rpartition("=")
        weights[name.strip()] = RATE.parse(weight)
    return weights


@dataclass(frozen=True, kw_only=True)
class FinetuneOptions:
    """What fine-tuning takes beside a `Recipe`."""

    patience: int | None = option(
        None, "early stopping: stop after N epochs with no better score", range=COUNT
    )
    freeze: int | None = option(
        None, "leave the embeddings and N blocks unchanged", parse=int, metavar="N"
    )
    keep_head: bool | None = option(
        None,
        "go on from the model's own head, with any new labels; by default, if it fits",
        switch=True,
    )
    class_weights: str | Mapping[str | int, float] | None = option(
        None, "balanced, or as in spam=5,ham=1", parse=parse_class_weights, metavar="W"
    )
    calibrate_scores: bool = option(
        False,
        "fit a temperature to --dev, and for multi-label a threshold for each label",
        switch=True,
    )
    min_precision: float | None = option(
        None,
        "abstain on the least sure rows, so that the other answers have this precision",
        range=FRACTION,
        metavar="P",
    )

    def __post_init__(self) -> None:
        check_options(self)


@dataclass(frozen=True, kw_only=True)
class PretrainingOptions:
    """What pretraining takes beside a `Recipe`. None leaves the choice to the named `recipe`."""

    vocab: PathLike | None = option(None, "start afresh with this vocabulary", metavar="DIR")
    size: str | None = option(None, "and this size", choices=tuple(SIZES))
    family: str | None = None
    recipe: str | None = option(
        None,
        "the defaults of other flags: fast from scratch, and paper with --model",
        choices=tuple(RECIPES),
    )
    nsp: bool = option(True, switch=True)
    frequency_bias: bool | None = option(
        None, "start a new masked LM's bias at the log of each token's frequency", switch=True
    )
    neighbour_start: bool | None = option(
        None,
        "in a new BERT, start two heads of each lower block looking at a token's two neighbours",
        switch=True,
    )
    mask_rate: float | None = option(
        None, "the share of the tokens that are masked (the recipe's)", range=FRACTION, metavar="R"
    )
    whole_words: bool = option(False, "mask all the pieces of a word together", switch=True)

    def __post_init__(self) -> None:
        check_options(self)
