"""The options of the jobs that train, each declared once, and the named sets of defaults.

`kbl --help` imports this, so it needs no Keras.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Self

from keras_bert_layers.errors import InputError, argument
from keras_bert_layers.fitting.options import ALGORITHMS, BETA_2, STRATEGIES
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
# Found by measurement: `make recipes` changes one choice at a time. Dropout, and leaving out
# either start, cost the most. Muon pays only in longer runs.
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

    epochs: int | None = option(
        None,
        "Passes over the data. Default: 3, or up to 40 for a small file. Pretraining has no "
        "default, and needs this or --steps.",
        range=COUNT,
        traits=[Trait.LENGTH],
    )
    steps: int | None = option(
        None,
        "Optimizer steps to train for, in place of --epochs.",
        range=COUNT,
        traits=[Trait.LENGTH],
    )
    batch_size: int = option(32, "Rows in a batch, over all devices. Default: 32.", range=COUNT)
    learning_rate: float | None = option(
        None,
        "The peak learning rate. Default: by the model's width and the task; for fine-tuning a "
        "classifier, 3e-4 for BERT-Tiny and 3e-5 for BERT-base.",
        range=RATE,
    )
    warmup: float | None = option(
        None, "The share of the steps in which the learning rate rises from 0.", range=FRACTION
    )
    hold: float | None = option(
        None,
        "The share of the steps in which the learning rate stays at its peak, before it decays.",
        range=FRACTION,
    )
    weight_decay: float | None = option(
        None, "Weight decay, of matrices but not of biases or norms.", range=FRACTION
    )
    layer_decay: float = option(
        1.0,
        "Layer-wise learning rate decay: the last layer gets F times the rate, and each layer "
        "below it F times that. Default: 1.",
        range=RATE,
        metavar="F",
    )
    lora: int | None = option(
        None,
        "Freeze the encoder, and train LoRA adapters of this rank. The run's adapter/ folder gets "
        "them in PEFT's format. Default: train all the weights.",
        range=COUNT,
        metavar="RANK",
    )
    optimizer: str | None = option(
        None,
        "The optimizer. LAMB is for batches of thousands, and Muon for pretraining from scratch.",
        choices=ALGORITHMS,
    )
    beta_2: float | None = option(None, "Adam's second beta.", range=FRACTION)
    dropout: float | None = option(
        None, "The dropout rate for this run. The saved model keeps its own.", range=FRACTION
    )
    max_length: int | None = option(
        None,
        "The maximum sequence length, in tokens. Default: the model's, but 384 for question "
        "answering, 512 for a model that takes thousands, and 128 in pretraining.",
        range=COUNT,
    )
    seed: int = option(
        0, "The random seed of new weights, shuffling and dropout. Default: 0.", range=SEED
    )
    precision: str = option(
        "auto",
        "Train in float32 or in mixed precision. Default: auto, which takes mixed_bfloat16 on a "
        "TPU, and on a recent GPU if the run is long enough to repay compiling.",
        choices=("auto", *PRECISIONS),
    )
    accumulate: int = option(
        1,
        "Gradient accumulation: run each batch in N pieces, for the same update in less memory. "
        "Default: 1.",
        range=COUNT,
    )
    lowercase: bool | None = option(
        None,
        "Whether to lower-case the text. Default: as the model's tokenizer does, or yes if its "
        "vocabulary has no capitals.",
        switch=True,
    )
    # A run knows its model by the weights, whatever their revision.
    revision: str | None = option(
        None,
        "The model's branch, tag or commit on the Hugging Face Hub. Default: main.",
        metavar="NAME",
        traits=[Trait.PER_WORKER],
    )
    strategy: str = option(
        "auto",
        f"The tf.distribute strategy: {STRATEGIES}. Default: auto, which uses every GPU, and any "
        "cluster in TF_CONFIG.",
        metavar="NAME",
        traits=[Trait.PER_WORKER],
    )
    xla: bool | None = option(
        None,
        "Compile the training step with XLA. Default: on a GPU, if the run is long enough to "
        "repay it.",
        switch=True,
        traits=[Trait.MAY_CHANGE],
    )
    remat: bool | None = option(
        None,
        "Gradient checkpointing: compute each layer twice, in far less memory. Default: only if a "
        "batch would not fit the device.",
        switch=True,
        traits=[Trait.MAY_CHANGE],
    )
    checkpoint_every: int = option(
        1000,
        "Steps between the checkpoints from which a stopped run resumes. Default: 1000.",
        range=COUNT,
        traits=[Trait.MAY_CHANGE],
    )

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

    def require_length(self, has_epochs: bool = True) -> None:
        """Check that the run's length is given, for a job that has no usual one."""
        if not self.steps and not (self.epochs and has_epochs):
            for_text = f"for text, {argument('epochs')} will also do"
            raise InputError(f"Say how long to train with {argument('steps')}; {for_text}.")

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
        None,
        "Early stopping: stop after N epochs with no better score on --dev. Default: run every "
        "epoch.",
        range=COUNT,
    )
    freeze: int | None = option(
        None,
        "Freeze the embeddings and the lowest N layers. Default: freeze nothing.",
        parse=int,
        metavar="N",
    )
    keep_head: bool | None = option(
        None,
        "Go on from the model's own trained head, with any new labels added. Default: if that "
        "head fits the data.",
        switch=True,
    )
    class_weights: str | Mapping[str | int, float] | None = option(
        None,
        "Weigh the classes in the loss: balanced, or by name, as in spam=5,ham=1. Default: equal "
        "weights.",
        parse=parse_class_weights,
        metavar="W",
    )
    calibrate_scores: bool = option(
        False,
        "Calibrate the scores on --dev by temperature scaling. For multi-label, also tune each "
        "label's threshold.",
        switch=True,
    )
    min_precision: float | None = option(
        None,
        "Abstain on the least confident rows, so that the other answers have this precision on "
        "--dev, such as 0.9. Default: answer every row.",
        range=FRACTION,
        metavar="P",
    )

    def __post_init__(self) -> None:
        check_options(self)

    def refuse_what_needs_dev(self) -> None:
        if self.patience:
            raise InputError(f"Early stopping needs {argument('dev')}.")
        if self.calibrate_scores:
            raise InputError(f"{argument('calibrate_scores', True)} needs {argument('dev')}.")
        if self.min_precision is not None:
            raise InputError(f"{argument('min_precision')} needs {argument('dev')}.")


@dataclass(frozen=True, kw_only=True)
class PretrainingOptions:
    """What pretraining takes beside a `Recipe`. None leaves the choice to the named `recipe`."""

    vocab: PathLike | None = option(
        None,
        "Train from scratch, with this vocabulary from kbl vocab or from a model. Needs --size.",
        metavar="DIR",
    )
    size: str | None = option(
        None,
        "The size of a model that is trained from scratch. Needs --vocab.",
        choices=tuple(SIZES),
    )
    family: str | None = None
    recipe: str | None = option(
        None,
        "The set of defaults for the optimizer and masking; paper is the BERT paper's. Default: "
        "fast from scratch, and paper with --model.",
        choices=tuple(RECIPES),
    )
    nsp: bool = option(True, switch=True)
    frequency_bias: bool | None = option(
        None,
        "Start a new masked LM's bias at the log of each token's frequency. Default: in the fast "
        "recipe.",
        switch=True,
    )
    neighbour_start: bool | None = option(
        None,
        "In a new BERT, start two attention heads of each lower layer at a token's neighbours. "
        "Default: in the fast recipe.",
        switch=True,
    )
    mask_rate: float | None = option(
        None, "The share of the tokens that are masked.", range=FRACTION, metavar="R"
    )
    whole_words: bool = option(
        False, "Whole word masking: mask all the pieces of a word together.", switch=True
    )

    def __post_init__(self) -> None:
        check_options(self)

    def refuse_mixed_starts(self, recipe: Recipe, continued: bool) -> None:
        """Check that the options are all for a new model, or all for one that is continued."""
        afresh = bool(self.vocab)
        if continued == afresh or afresh != bool(self.size):
            to_start = f"{argument('vocab')} and {argument('size')} to start afresh"
            raise InputError(f"Give either {argument('model')} to continue, or {to_start}.")
        if continued and self.family:
            raise InputError(f"{argument('family')} is for a new model, and this one has its own.")
        if self.neighbour_start and (continued or self.family == "modernbert"):
            given = argument("neighbour_start", True)
            raise InputError(f"{given} is for a new BERT, so leave it out.")
        if recipe.lora and not continued:
            raise InputError(
                f"{argument('lora')} adapts a trained model: name one with {argument('model')}."
            )
